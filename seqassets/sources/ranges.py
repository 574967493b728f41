"""Dividing a large file into ranges that can be read apart, each by another process.

A format that allows this has `ranges(request)` beside its `read`. A range's end is only a guess at
where a record ends. If the reader finds it wrong, the file is read from start to end instead.
"""

from typing import NamedTuple

RANGE_BYTES = 64 << 20


class FileRange(NamedTuple):
    """Whole records of a file. `start` and `stop` count bytes, or in Parquet row groups."""

    start: int
    stop: int
    line: int
    """The number of its first line or record."""
    is_last: bool


class NotDivisible(Exception):
    """The file's ranges would not give the rows that one pass over it gives."""
