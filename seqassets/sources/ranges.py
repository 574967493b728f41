"""Dividing a large file into ranges that can be read apart, each by another process.

A format that allows this has `ranges(request)` beside its `read`. A range's end is only a guess at
where a record ends. If the reader finds it wrong, the file is read from start to end instead.
"""

import codecs
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from seqassets.sources.files.decoding import count_byte, count_line_ends, has_lone_cr
from seqassets.sources.files.opening import Decompressed, open_file
from seqassets.sources.files.source_file import SourceFile

RANGE_BYTES = 64 << 20
# Each block is gone over several times, so it should stay in the processor's cache.
_SCAN_BYTES = 1 << 18
# Quotes that stay open for longer are probably text, as in 5" disks.
_LONGEST_RECORD_BYTES = 4 << 20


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
    file: SourceFile, *, by_paragraph: bool = False, has_quotes: bool = False
) -> Iterator[FileRange]:
    """Each range ends with a line or a paragraph, outside quotes, and is given once it is found."""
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
            longest, was_line_end = handle.tell() + _LONGEST_RECORD_BYTES, False
            while data := _checked(handle, handle.readline(_SCAN_BYTES)):
                may_end = not by_paragraph or (was_line_end and data.isspace())
                was_line_end = data.endswith(b"\n")
                lines, quotes = lines + was_line_end, quotes + has_quotes * data.count(b'"')
                if was_line_end and ((may_end and quotes % 2 == 0) or handle.tell() > longest):
                    break
            if (stop := handle.tell()) == start:
                raise NotDivisible
            yield FileRange(start, stop, line, stop >= size)
            start, line = stop, line + lines


def _count(handle: BinaryIO, stop: int, has_quotes: bool) -> tuple[int, int]:
    """The line ends and quotes from here to `stop`."""
    lines = quotes = 0
    while data := _checked(handle, handle.read(min(max(stop - handle.tell(), 0), _SCAN_BYTES))):
        lines += count_line_ends(data)
        if has_quotes and b'"' in data:
            quotes += count_byte(data, ord('"'))
    return lines, quotes


def _checked(handle: BinaryIO, data: bytes) -> bytes:
    if data.endswith(b"\r"):
        data += handle.read(1)
    # Only a pass over the whole file can tell whether such a CR ends a line.
    if has_lone_cr(data):
        raise NotDivisible
    return data
