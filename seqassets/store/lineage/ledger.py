"""Ledgers: what became of each input. A shard has one for rows, a reading one for lines.

They are Parquet with delta encoding, so a run of consecutive numbers takes almost no space.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from seqassets.store.layout import Store
from seqassets.store.objects import map_object
from seqassets.store.records import Manifest, Reading

LEDGER = "ledger.parquet"

# An entry has a `split` and `row` if it went into the output, and a `reason` if it was set aside.
# The `value` of one that gave a row is described in line_ranges.py.
_OUTCOME = [
    ("split", pa.string()),
    ("row", pa.int64()),
    ("reason", pa.string()),
    ("value", pa.string()),
]
ORIGINS = pa.schema([("origin", pa.int64()), *_OUTCOME])
"""`origin` counts through the shard's inputs, and `row` through its part of `split`."""
LINES = pa.schema([("file", pa.int64()), ("line", pa.int64()), *_OUTCOME])
"""`file` indexes the reading's files, and `row` counts through the reading's rows of `split`."""

_GROUP_ROWS = 1 << 17
_NAMED = ["split", "reason"]
_NAMES = pa.dictionary(pa.int32(), pa.string())


class LedgerWriter:
    """Streams a ledger's entries to its file."""

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        import pyarrow.parquet as pq

        numbers = [field.name for field in schema if field.type == pa.int64()]
        # Parquet would otherwise look up the same few names again for every row.
        kinds = [_NAMES if field.name in _NAMED else field.type for field in schema]
        self._schema = pa.schema(zip(schema.names, kinds, strict=True))
        self._waiting: list[pa.RecordBatch] = []
        self._waiting_rows = 0
        self._writer = pq.ParquetWriter(
            path,
            self._schema,
            compression="zstd",
            use_dictionary=_NAMED,
            column_encoding=dict.fromkeys(numbers, "DELTA_BINARY_PACKED"),
            write_statistics=[*numbers, "reason"],
            store_schema=False,
            write_batch_size=_GROUP_ROWS,
        )

    def add(self, count: int, **columns: Any) -> None:
        """Add `count` entries. A column is a sequence, or one value for all; the rest are null."""
        arrays = [_as_column(columns.get(field.name), field.type, count) for field in self._schema]
        self._waiting.append(pa.record_batch(arrays, schema=self._schema))
        self._waiting_rows += count
        if self._waiting_rows >= _GROUP_ROWS:
            self._flush()

    def close(self) -> None:
        self._flush()
        self._writer.close()

    def _flush(self) -> None:
        if self._waiting_rows:
            self._writer.write_table(pa.Table.from_batches(self._waiting).unify_dictionaries())
        self._waiting, self._waiting_rows = [], 0


def _as_column(values: Any, kind: pa.DataType, count: int) -> pa.Array:
    if values is None:
        return pa.nulls(count, kind)
    if isinstance(values, str):
        return pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), [values], safe=False)
    if isinstance(values, int | np.integer):
        return pa.repeat(pa.scalar(values, kind), count)
    return values.cast(kind) if isinstance(values, pa.Array) else pa.array(values, kind)


def ledger_file(store: Store, manifest: Manifest) -> pa.Buffer:
    """A shard's ledger, checked and mapped."""
    (file,) = (file for file in manifest.files if file.name == LEDGER)
    return map_object(store, file)


def checked_lines_file(store: Store, reading: Reading) -> pa.Buffer:
    """A reading's ledger, checked and mapped."""
    return map_object(store, reading.lines_file)


def read_ledger(ledger: pa.Buffer, columns: list[str] | None = None) -> pa.Table:
    import pyarrow.parquet as pq

    with pq.ParquetFile(ledger) as file:
        return file.read(columns, use_threads=False)


def all_row_groups(ledger: pa.Buffer) -> Iterator[pa.Table]:
    import pyarrow.parquet as pq

    with pq.ParquetFile(ledger) as file:
        for number in range(file.num_row_groups):
            yield file.read_row_group(number, use_threads=False)


def row_groups(ledger: pa.Buffer, column: str, values: Any) -> Iterator[pa.Table]:
    """Those row groups of a ledger whose statistics allow one of these values in the column."""
    import pyarrow.parquet as pq

    wanted = np.sort(values)
    with pq.ParquetFile(ledger) as file:
        place = file.schema_arrow.get_field_index(column)
        for number in range(file.num_row_groups):
            known = file.metadata.row_group(number).column(place).statistics
            if known.has_min_max and (
                wanted.searchsorted(known.min) < wanted.searchsorted(known.max, "right")
            ):
                yield file.read_row_group(number, use_threads=False)
