"""Read MIDI files, and turn them into the tokens of MIDI-GPT's encoders."""

from seqassets.midi.encoder import Encoder
from seqassets.midi.piece import Piece, read_midi

__all__ = ["Encoder", "Piece", "read_midi"]
