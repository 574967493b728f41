"""One piece of music, read from a file or decoded from tokens."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from seqassets.errors import SeqassetsError
from seqassets.midi import _core


class Track(NamedTuple):
    """The notes that one track chunk plays on one channel with one program."""

    instrument: int
    """The General MIDI program, from 0."""
    is_drum: bool
    note_count: int


class Piece:
    """Notes by track and bar. `read_midi` and `Encoder.decode` make these."""

    def __init__(self, native: _core.Piece, warnings: Iterable[str] = ()) -> None:
        self._native = native
        self.note_count = native.note_count
        self.bar_count = native.bar_count
        self.warnings = list(warnings)
        """What was amiss in the file, and what was done about it."""

    @property
    def tracks(self) -> list[Track]:
        """The tracks that have notes, by track chunk, channel and program."""
        return [Track(*track) for track in self._native.tracks]

    def to_bytes(self) -> bytes:
        """A playable MIDI file. Tokens carry no tempo, so it is at 120 quarters a minute."""
        return self._native.to_midi()

    def write(self, path: str | os.PathLike[str]) -> None:
        """Save `to_bytes()` as a file."""
        try:
            Path(path).write_bytes(self.to_bytes())
        except OSError as error:
            raise SeqassetsError(f"Cannot write {path}: {error.strerror}.") from error

    def __repr__(self) -> str:
        return f"<Piece: {len(self.tracks)} tracks, {self.bar_count} bars, {self.note_count} notes>"


def read_midi(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview, *, as_midigpt: bool = False
) -> Piece:
    """Read a MIDI file of type 0 or 1, from its path or its bytes.

    A flawed file gives the notes that it still states clearly, and `warnings`. One that cannot be
    laid out in bars at all raises `SeqassetsError`, with the reason.

    A track chunk that sets no program for a channel plays the one that another chunk set there.
    With `as_midigpt` it plays piano, as midigpt 0.4.2 reads it.
    """
    if isinstance(source, bytes | bytearray | memoryview):
        name, content = "these bytes", bytes(source)
    else:
        name = os.fspath(source)
        try:
            content = Path(name).read_bytes()
        except OSError as error:
            raise SeqassetsError(f"Cannot read {name}: {error.strerror}.") from error
    try:
        return Piece(*_core.read_midi(content, as_midigpt))
    except _core.Unreadable as reason:
        raise SeqassetsError(
            f"Cannot read {name}: {reason}. Export it again as a MIDI file of type 0 or 1, "
            "timed in ticks a quarter note."
        ) from None
