"""The native MIDI core, built from native/midi. Long calls release the GIL."""

from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

from seqassets.errors import SeqassetsError, UsageError

# By name, such as "notes.pitch" or "cells": the offsets and the values of a list column.
_Columns: TypeAlias = dict[str, tuple[NDArray[np.int32], NDArray[Any]]]
# Input rows, each with a reason or a warning.
_Remarks: TypeAlias = list[tuple[int, str]]
# The pieces, their hashes, the rows that gave none, and the warnings.
_Parsed: TypeAlias = tuple[_Columns, NDArray[np.uint64], _Remarks, _Remarks]

class Unreadable(SeqassetsError):
    """A file or record gives no piece. The message is a short reason."""

class Damaged(SeqassetsError):
    """Stored columns hold something that no parser writes."""

class BadRequest(UsageError):
    """The message says what to change."""

class Piece:
    @property
    def note_count(self) -> int: ...
    @property
    def bar_count(self) -> int: ...
    @property
    def tracks(self) -> list[tuple[int, bool, int]]:
        """Each track's instrument, whether it is drums, and its note count."""
    def to_midi(self) -> bytes: ...

def read_midi(file: bytes, as_midigpt: bool = False) -> tuple[Piece, list[str]]: ...
def read_midi_files(
    offsets: NDArray[np.int64], data: NDArray[np.uint8], as_midigpt: bool = False
) -> _Parsed: ...
def read_jagged_records(offsets: NDArray[np.int64], data: NDArray[np.uint8], /) -> _Parsed: ...
def read_jagged_header(header: bytes, /) -> NDArray[np.void]:
    """Records with the fields split, start, end and size."""

class Quantize:
    floor: ClassVar[Quantize]
    nearest: ClassVar[Quantize]

def vocab_size(encoder: str, /) -> int: ...
def window_lengths(encoder: str, /) -> list[int]: ...
def encode(
    piece: Piece,
    encoder: str,
    quantize: Quantize,
    start_bar: int,
    num_bars: int,
    tracks: Sequence[int],
    infill: Sequence[tuple[int, int]],
    genre: int | None,
    velocity: bool,
    microtiming: bool,
    /,
) -> list[int]: ...
def decode(ids: NDArray[np.int64], encoder: str, /) -> Piece: ...

class SamplerSettings:
    def __init__(
        self,
        *,
        encoder: str,
        quantize: Quantize,
        num_bars: Sequence[int],
        min_tracks: int,
        max_tracks: int,
        transpose: int,
        velocity_jitter: float,
        infill: float,
        max_length: int,
        fill_rows: bool,
        seed: int,
    ) -> None: ...

class Batch:
    def pad(self, with_mask: bool, label_padding: int | None, /) -> NDArray[np.int64]:
        """The ids, then the mask and the labels if asked for, stacked on the first axis."""
    def lengths(self) -> NDArray[np.int32]:
        """One a row."""
    def window_counts(self) -> NDArray[np.int32]:
        """One a row."""
    def origins(self) -> NDArray[np.void]:
        """One a window: piece, start_bar, num_bars, track_count, transposition, velocity_factor."""
    def tracks(self) -> NDArray[np.int32]:
        """One a track of a window."""
    def infill(self) -> NDArray[np.uint16]:
        """One a track of a window, with a bit for each bar."""

class Sampler:
    def __init__(self, chunks: Sequence[_Columns], settings: SamplerSettings, /) -> None: ...
    def draw(self, epoch: int, rows: NDArray[np.uint64], threads: int, /) -> Batch: ...
