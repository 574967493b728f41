"""Read MIDI files, and turn them into the tokens and batches of MIDI-GPT's encoders."""

from typing import TYPE_CHECKING

from seqassets.midi.encoder import Encoder
from seqassets.midi.piece import Piece, read_midi

if TYPE_CHECKING:
    from seqassets.loaders.midi import MidiBatches
else:

    def __getattr__(name):
        # It alone needs torch, which takes seconds to import.
        if name != "MidiBatches":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from seqassets.loaders.midi import MidiBatches

        return MidiBatches


__all__ = ["Encoder", "MidiBatches", "Piece", "read_midi"]
