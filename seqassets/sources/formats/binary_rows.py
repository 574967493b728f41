"""Gathers records that are read one by one, each a whole file, into chunks."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from seqassets.sources.chunk import Chunk, Skipped
from seqassets.sources.files import text_stream as blocks

_MOST_RECORDS = 4096


class BinaryRow(NamedTuple):
    line: int
    label: str | None
    content: bytes


def in_chunks(
    records: Iterable[BinaryRow | Skipped], schema: pa.Schema, position: Callable[[], int]
) -> Iterator[Chunk]:
    """`schema` has the label's column and then the content's."""
    waiting: list[BinaryRow | Skipped] = []
    size = 0
    for record in records:
        waiting.append(record)
        size += len(record.content) if isinstance(record, BinaryRow) else 0
        if size >= blocks.BLOCK_BYTES or len(waiting) == _MOST_RECORDS:
            yield _chunk(waiting, schema, position())
            waiting, size = [], 0
    yield _chunk(waiting, schema, position())


def _chunk(records: list[BinaryRow | Skipped], schema: pa.Schema, position: int) -> Chunk:
    rows = [record for record in records if isinstance(record, BinaryRow)]
    return Chunk(
        pa.record_batch([[row.label for row in rows], [row.content for row in rows]], schema),
        np.array([row.line for row in rows], np.int64),
        [record for record in records if isinstance(record, Skipped)],
        position=position,
    )
