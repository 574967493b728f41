"""Copying chosen rows out of mapped Arrow chunks, and hashing them. Built from `native/rows`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Buffer

LONGEST_HASHED: int

def short_hashes(
    data: NDArray[np.uint8], offsets: NDArray[np.int64], seed: int, /
) -> NDArray[np.uint64]:
    """XXH3's 128-bit digest of each piece. It is not set for one longer than `LONGEST_HASHED`."""

def guard_mapping(start: int, size: int, message: str, /) -> None:
    """Exit with this message, and not by SIGBUS, if the file mapped here is cut short."""

class Selection:
    @property
    def byte_count(self) -> int: ...
    @property
    def longest(self) -> int: ...
    @property
    def null_count(self) -> int: ...
    def lengths(self) -> NDArray[np.int64]: ...
    def validity(self) -> NDArray[np.bool_]: ...
    def copy_to(self, target: Buffer, /) -> None:
        """Lay the rows' items end to end in a buffer of `byte_count` bytes."""

    def padded(self, kind: str, filler: int, on_left: bool, /) -> NDArray[Any]:
        """A matrix. `kind` is numpy's: "i" and "u" widen to int64, and "f" is padded with 0."""

    def attention_mask(self, on_left: bool, /) -> NDArray[np.int64]: ...

class Column:
    def __init__(
        self,
        item_size: int,
        offset_size: int,
        row_length: int,
        chunks: Sequence[tuple[int, Buffer | None, Buffer | None, Buffer | None, int]],
        /,
    ) -> None:
        """A chunk is its row count, items, offsets, validity bits and the first of those bits."""

    def select(self, numbers: NDArray[np.int64], /) -> Selection:
        """Raises IndexError for a row that is not there, and ValueError for damaged offsets."""
