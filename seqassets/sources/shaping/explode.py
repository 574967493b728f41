"""Makes a row of each item of a list, in chunks that the other columns' copies keep small."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.columns.tokens import is_list
from seqassets.errors import SeqassetsError
from seqassets.sources.chunk import Chunk, Skipped
from seqassets.sources.request import Request
from seqassets.wording import size

_CHUNK_BYTES = 64 << 20
# This is just over what one Arrow column of text can hold.
_MAX_COPIES_BYTES = 2_200_000_000


def explode(chunk: Chunk, name: str, request: Request) -> Iterator[Chunk]:
    lists = chunk.rows.column(name)
    if pa.types.is_null(lists.type):
        lists = pa.nulls(len(lists), pa.list_(pa.null()))
    if not is_list(lists.type):
        raise SeqassetsError(
            f'The column "{name}" of {request.file.name} holds {lists.type}, not only lists. '
            f"Set explode: in {request.place} to a column of lists."
        )
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    others = chunk.rows.drop_columns([name])
    longest = int(lengths.max(initial=0))
    # This is exact for one record, and an upper bound for several.
    copies = others.nbytes * longest
    if copies > _CHUNK_BYTES and len(lists) > 1:
        for half in _halves(chunk):
            yield from explode(half, name, request)
        return
    if copies > _MAX_COPIES_BYTES:
        largest = max(others.schema.names, key=lambda other: others.column(other).nbytes)
        raise SeqassetsError(
            f"{request.file.name}, line {chunk.lines[0]}: explode: would copy the other columns "
            f'for each of the {longest:,} items of "{name}". That makes {size(copies)}, over the '
            f'limit of {size(_MAX_COPIES_BYTES)} for one record. Leave "{largest}" out with '
            f"columns: in {request.place}."
        )
    empty = [Skipped(int(line), "empty", "", False) for line in chunk.lines[lengths == 0]]
    chunk = replace(chunk, skipped=[*chunk.skipped, *empty])
    items, parents = lists.flatten(), np.repeat(np.arange(len(lists)), lengths)
    step = max(1, len(items) if copies <= _CHUNK_BYTES else _CHUNK_BYTES // others.nbytes)
    for start in range(0, max(1, len(items)), step):
        part = slice(start, start + step)
        columns = {
            other: items[part] if other == name else others.column(other).take(parents[part])
            for other in chunk.rows.schema.names
        }
        rows = pa.record_batch(columns, metadata=chunk.rows.schema.metadata)
        yield replace(chunk, rows=rows, lines=chunk.lines[parents[part]])
        chunk = replace(chunk, skipped=(), warnings=(), name_lists={})


def _halves(chunk: Chunk) -> tuple[Chunk, Chunk]:
    half = len(chunk.rows) // 2
    before = [record for record in chunk.skipped if record.line < chunk.lines[half]]
    after = [record for record in chunk.skipped if record.line >= chunk.lines[half]]
    return (
        replace(chunk, rows=chunk.rows[:half], lines=chunk.lines[:half], skipped=before),
        Chunk(chunk.rows[half:], chunk.lines[half:], after, position=chunk.position),
    )
