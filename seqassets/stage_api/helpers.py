"""Work that many stages need, done as the rest of seqassets does it."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from seqassets.columns.ranges import Numbers
from seqassets.errors import UsageError, suggest
from seqassets.sources.files.source_file import SourceFile
from seqassets.sources.files.text_stream import open_text
from seqassets.sources.settings import ReadSettings
from seqassets.store.sql import LazyTable, connect, first_line

_THREAD = threading.local()


def require_splits(setting: str, named: Iterable[str], splits: Sequence[str]) -> None:
    """Refuse a setting that names a split which is not among the input's `splits`."""
    for name in named:
        if name not in splits:
            problem = f'the input has no split "{name}". {suggest(name, splits)}'
            raise UsageError(problem, setting=setting)


def read_lines(path: Path, name: str) -> Iterator[tuple[pa.Array, Numbers]]:
    """A text file's lines that are not blank, in blocks, with their line ends and their numbers.

    The file is decompressed and decoded as a source would be. Errors call it `name`.
    """
    with open_text(SourceFile(path, name, "train", ReadSettings())) as stream:
        yield from (block.filled_lines() for block in stream.blocks())


def evaluate_sql(rows: pa.RecordBatch, expression: str, setting: str) -> pa.Array:
    """The value of a DuckDB expression for each row. Errors name the `setting` that holds it."""
    import duckdb

    relation = _connection().from_arrow(LazyTable(rows.schema, lambda: [rows]))
    try:
        parsed = duckdb.SQLExpression(expression)
        # Filtering refuses aggregates and windows, whose result would depend on the batch.
        relation.filter(parsed.isnull())
        return relation.select(parsed).to_arrow_table()[0].combine_chunks()
    except duckdb.Error as error:
        raise UsageError(
            f"{first_line(error)}. The columns are: "
            f"{', '.join(f'{field.name} ({field.type})' for field in rows.schema)}. Cells of a "
            "CSV file are text unless the source's types: says otherwise.",
            setting=setting,
        ) from error


def _connection() -> Any:
    """One for each thread, since DuckDB's connections cannot be shared."""
    if not hasattr(_THREAD, "connection"):
        # An expression that read a file would make rows depend on something with no fingerprint.
        _THREAD.connection = connect(threads=1, enable_external_access=False)
    return _THREAD.connection
