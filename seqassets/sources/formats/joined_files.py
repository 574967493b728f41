"""Notices Parquet and Arrow files that were joined with `cat`.

Libraries read only one of them: the last footer's offsets point into the first file. That footer
leaves at least as many bytes unaccounted for as lie before its own file, so the seam is within that
many of the start. A sound file has few such bytes, and costs next to nothing to check.
"""

import io
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from seqassets.errors import SeqassetsError
from seqassets.sources.request import Request
from seqassets.store.shards.arrow_objects import TRAILER_MARK

PARQUET_MAGIC, ARROW_MAGIC = b"PAR1", b"ARROW1"
_SCAN_BYTES = 1 << 20
_MOST_TRAILER_BYTES = 1 << 30
# In Arrow's footer, the slots of the dictionaries' and the batches' blocks, and a block's layout.
_BLOCK_SLOTS = (2, 3)
_BLOCK = struct.Struct("<qi4xq")


def check_parquet(handle: BinaryIO, metadata: pq.FileMetaData, request: Request) -> None:
    ends = [len(PARQUET_MAGIC)]
    if metadata.num_row_groups:
        group = metadata.row_group(metadata.num_row_groups - 1)
        for column in map(group.column, range(group.num_columns)):
            start = column.dictionary_page_offset or column.data_page_offset
            ends.append(start + column.total_compressed_size)
    footer_start = _footer_start(handle, handle.seek(0, io.SEEK_END), PARQUET_MAGIC)
    for seam in _seams(handle, PARQUET_MAGIC, footer_start - max(ends)):
        # Text may hold the same letters, but not after a footer.
        if (start := _footer_start(handle, seam, PARQUET_MAGIC)) > 0:
            with suppress(pa.ArrowException, OSError):
                pq.read_metadata(pa.BufferReader(_read(handle, start, seam - start)))
                raise _joined(request, "holds several Parquet files")


def check_arrow_file(handle: BinaryIO, request: Request) -> None:
    """For a file whose footer pyarrow has accepted."""
    size = handle.seek(0, io.SEEK_END)
    footer_start = _footer_start(handle, size, ARROW_MAGIC)
    end = max(_block_ends(_read(handle, footer_start, size - footer_start)), default=0)
    if any(_seams(handle, ARROW_MAGIC, footer_start - end)):
        raise _joined(request, "holds several Arrow files")


def check_arrow_stream(read: Callable[[int], bytes], request: Request) -> None:
    """`read` gives what follows the stream's last batch. Padding may, and a store's own trailer."""
    rest = read(len(TRAILER_MARK))
    if rest == TRAILER_MARK:
        read(min(int.from_bytes(read(8), "little"), _MOST_TRAILER_BYTES))
        rest = read(_SCAN_BYTES)
    while rest:
        if rest.strip(b"\0\r\n"):
            raise _joined(request, "goes on after its Arrow stream ends, like several files")
        rest = read(_SCAN_BYTES)


def _joined(request: Request, what: str) -> SeqassetsError:
    return SeqassetsError(
        f"{request.file.name} {what} joined end to end, as by cat, and only one could be read. "
        f"Keep the files apart, and give their folder or a glob as {request.place}.path."
    )


def _seams(handle: BinaryIO, magic: bytes, last: int) -> Iterator[int]:
    """The places up to `last` where one file's closing magic meets another's opening one."""
    for start in range(0, last, _SCAN_BYTES):
        block = _read(handle, start, min(_SCAN_BYTES, last - start) + 2 * len(magic))
        yield from (start + match.start() + len(magic) for match in re.finditer(magic * 2, block))


def _footer_start(handle: BinaryIO, end: int, magic: bytes) -> int:
    """Both formats end with a footer, its length in four bytes, and the magic."""
    length_at = max(end - len(magic) - 4, 0)
    return length_at - int.from_bytes(_read(handle, length_at, 4), "little")


def _block_ends(footer: bytes) -> Iterator[int]:
    """Where each batch ends in the file. The footer is a FlatBuffer, and pyarrow hides this."""

    def number(kind: str, at: int) -> int:
        return int(struct.unpack_from(f"<{kind}", footer, at)[0])

    table = number("I", 0)
    slots = table - number("i", table)
    for entry in (4 + 2 * slot for slot in _BLOCK_SLOTS):
        if entry < number("H", slots) and (field := number("H", slots + entry)):
            vector = table + field + number("I", table + field)
            blocks = footer[vector + 4 :][: number("I", vector) * _BLOCK.size]
            yield from map(sum, _BLOCK.iter_unpack(blocks))


def _read(handle: BinaryIO, start: int, size: int) -> bytes:
    handle.seek(start)
    return handle.read(size)
