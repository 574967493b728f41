"""Handing Arrow columns of text or ids to the native code, and taking its text back."""

from collections.abc import Iterable
from typing import IO, Annotated, Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets import _text
from seqassets.stage_api import Column, Holds
from seqassets.stage_api.columns import (
    Numbers,
    conversation_text,
    holds_conversations,
    holds_ids,
    is_text,
    real_tokens,
)

TEXT_OR_IDS = Holds(
    "text, conversations or lists of ids",
    lambda kind: is_text(kind) or holds_conversations(kind) or holds_ids(kind),
)
TextOrIds = Annotated[Column, TEXT_OR_IDS]


class Chunk(NamedTuple):
    """Bytes or ids, and where in them each row starts and stops."""

    items: NDArray[Any]
    starts: Numbers
    stops: Numbers
    is_text: bool


def read_columns(column: str) -> list[str]:
    """Those that `chunk_of` may need."""
    return [column, "attention_mask"] if column == "input_ids" else [column]


def text_chunk(values: pa.Array) -> Chunk:
    """Text or bytes, which are not copied. A null row is empty."""
    if values.null_count == len(values):
        nowhere = np.zeros(len(values), np.int64)
        return Chunk(np.empty(0, np.uint8), nowhere, nowhere, is_text=True)
    _, offset_bytes, text = values.buffers()
    is_large = values.type in (pa.large_string(), pa.large_binary())
    stop = values.offset + len(values) + 1
    offsets = np.frombuffer(offset_bytes, np.int64 if is_large else np.int32, stop)
    offsets = offsets[values.offset :].astype(np.int64, copy=False)
    starts, stops = offsets[:-1], offsets[1:]
    if values.null_count:
        stops = np.where(values.is_valid().to_numpy(zero_copy_only=False), stops, starts)
    return Chunk(np.frombuffer(text, np.uint8), starts, stops, is_text=True)


def chunk_of(rows: pa.RecordBatch, column: str) -> Chunk:
    """Text, what a conversation says, or ids less their padding.

    A system message is left out: a long one that all rows share would make them all alike.
    """
    if not holds_ids(rows[column].type):
        return text_chunk(conversation_text(rows[column], without=["system"]))
    ids, offsets = real_tokens(rows, column)
    return Chunk(ids, offsets[:-1], offsets[1:], is_text=False)


def native_column(batches: Iterable[pa.RecordBatch], column: str) -> _text.Column:
    return _text.Column([chunk_of(rows, column) for rows in batches])


def mapped_column(chunks: Iterable[Chunk], file: IO[bytes]) -> _text.Column:
    """`native_column` for copies of rows, which may not fit in memory. The file holds them."""
    written = []
    for chunk in chunks:
        place = slice(file.tell(), file.tell() + chunk.items.nbytes)
        written.append((place, chunk.items.dtype, chunk[1:]))
        file.write(chunk.items.data)
    file.flush()
    mapped = np.memmap(file, np.uint8, "r+")
    return _text.Column([Chunk(mapped[at].view(kind), *bounds) for at, kind, bounds in written])


def from_bytes(kind: pa.DataType, values: NDArray[np.uint8], offsets: Numbers) -> pa.Array:
    """An array of `large_string` or `large_binary`, over memory that native code has filled."""
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(values)]
    return pa.Array.from_buffers(kind, len(offsets) - 1, buffers)
