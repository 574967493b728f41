"""Which rows are in only one of two assets, by a key or by the source line that they came from."""

import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from seqassets.catalog.describe import rows_from
from seqassets.columns.batches import BATCH_ROWS
from seqassets.columns.keys import are_comparable, key_hashes
from seqassets.columns.row_hashes import row_hashes
from seqassets.errors import SeqassetsError, UsageError, suggest
from seqassets.store.layout import Store
from seqassets.store.lineage.lineage import Lineage
from seqassets.store.records import Version
from seqassets.store.snapshot import Snapshot
from seqassets.store.sql import LazyTable, connect, first_line

_EXAMPLES = 5
_ROWS_AT_ONCE = 250_000
_HASHES = pa.schema({"position": pa.int64(), "high": pa.uint64(), "low": pa.uint64()})
# Hashes have one size, however long the keys are, so DuckDB can spill to disk under a small limit.
# It spills a fixed number of pieces and must hold a few, so very large assets need more.
_LEAST_MEMORY, _MEMORY_A_ROW = 128_000_000, 2


def compare(store: Store, first: Version, second: Version, key: Sequence[str]) -> dict[str, Any]:
    """Without a `key`, a row is in both if any of its source records is."""
    import duckdb

    sides = [Lineage(store, version) for version in (first, second)]
    for version in (first, second):
        _check_columns(version, key)
    _check_types(first, second, key)
    rows = max(earlier.version.rows for side in sides for earlier in side.ancestry())
    limit = f"{max(_LEAST_MEMORY, _MEMORY_A_ROW * rows)}B"
    with (
        tempfile.TemporaryDirectory() as spill,
        connect(temp_directory=spill, memory_limit=limit, threads=2) as duck,
    ):
        try:
            for number, side in enumerate(sides):
                hashes = partial(_key_hashes, side, key) if key else partial(_line_hashes, side)
                duck.from_arrow(LazyTable(_HASHES, hashes)).create(f"side{number}")
            found = [
                duck.sql(
                    f"select count(*), min(position, {_EXAMPLES}) from "
                    f"(select position from side{own} except select position from side{own} "
                    f"semi join (select distinct high, low from side{1 - own}) using (high, low))"
                ).fetchall()[0]
                for own in (0, 1)
            ]
        except duckdb.Error as error:
            raise SeqassetsError(f"The assets cannot be compared: {first_line(error)}.") from error
    return {
        "key": list(key),
        "assets": [
            _side(side, count, at or []) for side, (count, at) in zip(sides, found, strict=True)
        ],
    }


def _check_columns(version: Version, key: Sequence[str]) -> None:
    if (schema := version.row_schema) is None:
        raise UsageError(f"{version.asset} holds files, not rows. Compare two assets of rows.")
    for name in key:
        if name not in schema.names:
            raise UsageError(
                f'{version.asset} has no column "{name}". {suggest(name, schema.names)}'
            )


def _check_types(first: Version, second: Version, key: Sequence[str]) -> None:
    for name in key:
        a, b = (v.row_schema.field(name).type for v in (first, second) if v.row_schema)
        if not are_comparable(a, b):
            raise UsageError(
                f'The column "{name}" holds {a} in {first.asset}, and {b} in {second.asset}. '
                "Choose another key, or give both one type."
            )


def _key_hashes(side: Lineage, key: Sequence[str]) -> Iterator[pa.RecordBatch]:
    snapshot, start = Snapshot.of_version(side.store, side.version), 0
    for file in (file for split in snapshot.splits for file in snapshot.files_of(split)):
        for batch in file.batches(columns=key):
            positions = np.arange(start, start := start + len(batch))
            yield pa.record_batch([positions, *key_hashes(batch, key)[0].T], _HASHES)


def _line_hashes(side: Lineage) -> Iterator[pa.RecordBatch]:
    for start in range(0, side.version.rows, _ROWS_AT_ONCE):
        positions = np.arange(start, min(start + _ROWS_AT_ONCE, side.version.rows))
        for places in side.sources(positions, lookups=False).to_batches(BATCH_ROWS):
            hashes = row_hashes(places, ["file", "line"])
            yield pa.record_batch([places["index"].to_numpy() + start, *hashes.T], _HASHES)


def _side(side: Lineage, count: int, positions: list[int]) -> dict[str, Any]:
    snapshot, examples = Snapshot.of_version(side.store, side.version), []
    splits, rows = side.positions.as_rows(np.array(positions, np.int64))
    for position, split, row in zip(positions, splits.to_pylist(), rows.tolist(), strict=True):
        (values,) = rows_from(snapshot, split, row, 1)[1].to_pylist()
        examples.append(
            {"split": split, "row": row, "source": side.location(position), "values": values}
        )
    version = side.version
    return {
        "asset": version.asset,
        "version": version.id,
        "rows": version.rows,
        "only_here": count,
        "examples": examples,
    }
