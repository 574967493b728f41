"""Reads a file to the end as a build does, again if its schema widened on the way."""

from dataclasses import dataclass
from functools import reduce
from unittest import mock

import pyarrow as pa

from seqassets.sources.files import text_stream as blocks
from seqassets.sources.files.finding import find_files
from seqassets.sources.reading import read_file
from seqassets.sources.settings import Source
from seqassets.sources.shaping.schemas import conform, widen


@dataclass
class Result:
    table: pa.Table
    lines: list
    skipped: list
    warnings: list

    @property
    def rows(self):
        return self.table.to_pylist()

    def __getitem__(self, column):
        return self.table[column].to_pylist()


def read(path, content=None, *, need=(), block_bytes=blocks.BLOCK_BYTES, **settings):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    (file,) = find_files(Source(path=path.name, **settings), path.parent, "source")
    asked = {"named": need, "required": dict.fromkeys(need, "stages.first")}
    with mock.patch.object(blocks, "BLOCK_BYTES", block_bytes):
        chunks = list(read_file(file, **asked))
        schemas = [chunk.rows.schema for chunk in chunks]
        schema = reduce(widen, schemas) if schemas else pa.schema([])
        if any(other != schema for other in schemas):
            chunks = list(read_file(file, schema=schema, **asked))
            assert all(chunk.rows.schema == schema for chunk in chunks)
    assert all(len(chunk.lines) == len(chunk.rows) for chunk in chunks)
    table = pa.Table.from_batches([conform(chunk.rows, schema) for chunk in chunks], schema)
    table.validate(full=True)
    return Result(
        table,
        [line for chunk in chunks for line in chunk.lines.tolist()],
        [record for chunk in chunks for record in chunk.skipped],
        [warning for chunk in chunks for warning in chunk.warnings],
    )
