"""Dividing a large file into ranges that can be read apart, each by another process.

A format that allows this has `ranges(request)` beside its `read`. A range's end is only a guess at
where a record ends. If the reader finds it wrong, the file is read from start to end instead.
"""

import codecs
import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from seqassets.sources.files.decoding import count_line_ends, has_lone_cr
from seqassets.sources.files.opening import Decompressed, open_file
from seqassets.sources.files.source_file import SourceFile

RANGE_BYTES = 64 << 20
LINE_END = re.compile(rb"\n")
BLANK_LINE = re.compile(rb"\n\r?\n")
# Each block is gone over several times, so it should stay in the processor's cache.
_SCAN_BYTES = 1 << 18
# Quotes that stay open for longer are probably text, as in 5" disks.
_LONGEST_QUOTE_BYTES = 4 << 20


class FileRange(NamedTuple):
    """Whole records of a file. `start` and `stop` count bytes, or in Parquet row groups."""

    start: int
    stop: int
    line: int
    """The number of its first line or record."""
    is_last: bool


class NotDivisible(Exception):
    """The file's ranges would not give the rows that one pass over it gives."""


def line_ranges(
    file: SourceFile, record_end: re.Pattern[bytes] = LINE_END, *, has_quotes: bool = False
) -> Iterator[FileRange]:
    """Each range ends at a `record_end` outside quotes, and is given as soon as it is found."""
    if file.remote or codecs.lookup(file.settings.encoding or "utf-8").name != "utf-8":
        raise NotDivisible
    with open_file(file) as handle:
        # UTF-16 and UTF-32 start with one of these.
        is_wide = handle.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, b"\0\0")
        if is_wide or Decompressed(file, handle).is_compressed:
            raise NotDivisible
        size, start, line = handle.seek(0, 2), handle.seek(0), 1
        while start < size:
            lines, quotes = _count(handle, start + RANGE_BYTES, has_quotes)
            lines += _go_to_record_end(handle, record_end, quotes if has_quotes else None)
            if (stop := handle.tell()) == start:
                raise NotDivisible
            yield FileRange(start, stop, line, stop >= size)
            start, line = stop, line + lines


def _count(handle: BinaryIO, stop: int, has_quotes: bool) -> tuple[int, int]:
    """The line ends and quotes from here to `stop`."""
    lines = quotes = 0
    while (left := stop - handle.tell()) > 0 and (data := _read(handle, min(left, _SCAN_BYTES))):
        lines += count_line_ends(data)
        if has_quotes and b'"' in data:
            quotes += int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord('"')))
    return lines, quotes


def _go_to_record_end(handle: BinaryIO, record_end: re.Pattern[bytes], quotes: int | None) -> int:
    """Move past the next record's end, and give the line ends on the way."""
    lines, began = 0, handle.tell()
    while data := _read(handle, _SCAN_BYTES):
        counted = 0
        for found in record_end.finditer(data):
            if quotes is not None:
                quotes += data.count(b'"', counted, counted := found.end())
            if not quotes or quotes % 2 == 0 or handle.tell() - began > _LONGEST_QUOTE_BYTES:
                handle.seek(found.end() - len(data), 1)
                return lines + data.count(b"\n", 0, found.end())
        lines += count_line_ends(data)
        if quotes is not None:
            quotes += data.count(b'"', counted)
    return lines


def _read(handle: BinaryIO, size: int) -> bytes:
    data = handle.read(size)
    if data.endswith(b"\r"):
        data += handle.read(1)
    # Only a pass over the whole file can tell whether such a CR ends a line.
    if has_lone_cr(data):
        raise NotDivisible
    return data
