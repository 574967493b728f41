"""Gives a file the columns of its `key=value` folders, as if they were its own."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import pyarrow as pa

from seqassets.sources.chunk import Chunk
from seqassets.sources.request import Request, match_key


class _ReadersRequest(Request):
    """A reader must not miss a column that the folders give."""

    @cached_property
    def needed(self) -> dict[str, str]:
        given = set(map(match_key, self.file.partition))
        return {name: why for name, why in super().needed.items() if match_key(name) not in given}


def read_with_partition(
    read: Callable[[Request], Iterator[Chunk]], request: Request
) -> tuple[Request, Iterator[Chunk]]:
    """The request to shape the file's chunks by, and those chunks."""
    if not (file := request.file).partition:
        return request, read(request)
    constants = {k: v for k, v in file.settings.constants.items() if k not in file.partition}
    file = replace(file, settings=file.settings.model_copy(update={"constants": constants}))
    request = replace(request, file=file)
    chunks = read(_ReadersRequest(**vars(request)))
    return request, (replace(c, rows=_with_columns(c.rows, file.partition)) for c in chunks)


def _with_columns(rows: pa.RecordBatch, values: Mapping[str, str | None]) -> pa.RecordBatch:
    """A column that the file has keeps its values and type, and only gaps in text are filled."""
    if not rows.num_columns:
        return rows
    own = {match_key(name): index for index, name in enumerate(rows.schema.names)}
    for name, value in values.items():
        if (index := own.get(match_key(name))) is None:
            rows = rows.append_column(name, pa.repeat(value, len(rows)))
        elif value is not None and rows[index].type in (pa.null(), pa.string()):
            filled = rows[index].cast(pa.string()).fill_null(value)
            rows = rows.set_column(index, rows.field(index).with_type(pa.string()), filled)
    return rows
