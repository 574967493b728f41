"""Makes a row of each item of a list, in chunks that the other columns' copies keep small."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from seqassets.columns.batches import exploded, row_bytes
from seqassets.columns.tokens import is_list, offsets_of
from seqassets.errors import SeqassetsError
from seqassets.sources.chunk import Chunk, Skipped
from seqassets.sources.request import Request
from seqassets.wording import size

_CHUNK_BYTES = 64 << 20
# This is just over what one Arrow column of text can hold.
_MAX_COPIES_BYTES = 2_200_000_000


def explode(chunk: Chunk, name: str, request: Request) -> Iterator[Chunk]:
    lists = chunk.rows.column(name)
    if not (is_list(lists.type) or pa.types.is_null(lists.type)):
        raise SeqassetsError(
            f'The column "{name}" of {request.file.name} holds {lists.type}, not only lists. '
            f"Set explode: in {request.place} to a column of lists."
        )
    lengths = np.diff(offsets_of(lists)) if is_list(lists.type) else np.zeros(len(lists), np.int64)
    others = chunk.rows.drop_columns([name])
    copies = row_bytes(others) * lengths
    for row in np.flatnonzero(copies > _MAX_COPIES_BYTES)[:1]:
        largest = max(others.schema.names, key=lambda other: others[other].slice(row, 1).nbytes)
        raise SeqassetsError(
            f"{request.file.name}, line {chunk.lines[row]}: explode: would copy the other columns "
            f'for each of the {lengths[row]:,} items of "{name}". That makes {size(copies[row])}, '
            f'over the limit of {size(_MAX_COPIES_BYTES)} for one record. Leave "{largest}" out '
            f"with columns: in {request.place}."
        )
    empty = [Skipped(int(line), "empty", "", False) for line in chunk.lines[lengths == 0]]
    waiting, lines, items_left = [*chunk.skipped, *empty], chunk.lines, lengths.sum()
    for rows, parents in exploded(chunk.rows, name, _CHUNK_BYTES):
        # A record that gave no row goes with the rows around it, since reading may stop early.
        items_left -= len(rows)
        last_line = lines[parents[-1]] if items_left else np.inf
        skipped = [record for record in waiting if record.line <= last_line]
        waiting = [record for record in waiting if record.line > last_line]
        yield replace(chunk, rows=rows, lines=lines[parents], skipped=skipped)
        chunk = replace(chunk, warnings=(), name_lists={})
