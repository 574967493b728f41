"""Read the corpora of MIDI-GPT's Jagged format: `X.arr`, with its index `X.arr.header`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from seqassets.errors import SeqassetsError
from seqassets.midi import _core

SPLITS = ("train", "valid", "test")

_MAX_RECORD_BYTES = 256 << 20
_MAX_LZ4_RATIO = 255


class JaggedRecord(NamedTuple):
    """One entry of the header, with the piece that it points to."""

    split: str
    number: int
    """Its place in the header, from 1, counted across the splits."""
    content: bytes
    """Decompressed, for `parse_jagged_records`. Empty if there is a `problem`."""
    problem: str | None
    """Why it could not be read."""
    stored_size: int
    """The bytes that it takes in the `.arr` file, by the header."""


def read_jagged(path: str | os.PathLike[str]) -> Iterator[JaggedRecord]:
    """Yield the records of an `.arr` file one at a time, in the order of its header.

    That is train, then valid, then test. A damaged record spoils no other. Bytes that the header
    does not list, which a writer leaves if it is interrupted, are not read.
    """
    header = Path(f"{path}.header")
    try:
        items = _core.read_jagged_header(header.read_bytes())
        with Path(path).open("rb") as file:
            for number, item in enumerate(items, 1):
                split, start, end, size = item.item()
                try:
                    content, problem = _read(file, start, end, size), None
                except _core.Unreadable as reason:
                    content, problem = b"", str(reason)
                yield JaggedRecord(SPLITS[split], number, content, problem, max(0, end - start))
    except _core.Unreadable as reason:
        raise SeqassetsError(
            f"{header} is {reason}, so it is no Jagged header. Copy it again from its source."
        ) from None
    except OSError as error:
        raise SeqassetsError(
            f"Cannot read {error.filename or path}: {error.strerror}. A Jagged corpus is two "
            "files side by side, X.arr and X.arr.header; give the path of the first."
        ) from error


def _read(file: BinaryIO, start: int, end: int, size: int) -> bytes:
    if not start < end <= os.fstat(file.fileno()).st_size:
        raise _core.Unreadable("outside the .arr file")
    if max(size, end - start) > _MAX_RECORD_BYTES:
        raise _core.Unreadable("too large")
    file.seek(start)
    block = file.read(end - start)
    content = _decompress(block, size) if 0 < size <= _MAX_LZ4_RATIO * len(block) else None
    # pyarrow does not notice a size that is too great, and returns stale memory after the end.
    if content is None or _decompress(block, size - 1) is not None:
        raise _core.Unreadable("not an LZ4 block of the stated size")
    return content


def _decompress(block: bytes, size: int) -> bytes | None:
    try:
        content: bytes = pa.decompress(block, size, "lz4_raw", asbytes=True)
    except (OSError, ValueError):
        return None
    return content
