"""Which rows differ between two assets or versions, matched by a key or by their source lines."""

import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from seqassets.catalog.describe import rows_from
from seqassets.columns.batches import BATCH_ROWS
from seqassets.columns.keys import are_comparable, key_hashes
from seqassets.columns.row_hashes import row_hashes
from seqassets.errors import SeqassetsError, UsageError, suggest
from seqassets.store.hashing import digest
from seqassets.store.layout import Store
from seqassets.store.lineage.lineage import Lineage
from seqassets.store.records import Version
from seqassets.store.snapshot import Snapshot
from seqassets.store.sql import LazyTable, connect, first_line

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_EXAMPLES = 5
_ROWS_AT_ONCE = 250_000
_HASHES = pa.schema({"position": pa.int64(), "high": pa.uint64(), "low": pa.uint64()})
_WITH_VALUE = _HASHES.append(pa.field("value", pa.uint64()))
# Hashes have one size, however long the keys are, so DuckDB can spill to disk under a small limit.
# It spills a fixed number of pieces and must hold a few, so very large assets need more.
_LEAST_MEMORY, _MEMORY_A_ROW = 128_000_000, 2


def compare(store: Store, first: Version, second: Version, key: Sequence[str]) -> dict[str, Any]:
    """Without a `key`, a row is in both if any of its source records is.

    For two versions of one asset and a `key`, `changed` has the keys whose rows are not the same.
    """
    import duckdb

    sides = [Lineage(store, version) for version in (first, second)]
    for version in (first, second):
        _check_columns(version, key)
    _check_types(first, second, key)
    columns = _shared_columns(first, second) if key and first.asset == second.asset else None
    rows = max(earlier.version.rows for side in sides for earlier in side.ancestry())
    limit = f"{max(_LEAST_MEMORY, _MEMORY_A_ROW * rows)}B"
    with (
        tempfile.TemporaryDirectory() as spill,
        connect(temp_directory=spill, memory_limit=limit, threads=2) as duck,
    ):
        try:
            for number, side in enumerate(sides):
                hashes = partial(_key_hashes, side, key, columns)
                schema = _WITH_VALUE if columns else _HASHES
                table = LazyTable(schema, hashes if key else partial(_line_hashes, side))
                duck.from_arrow(table).create(f"side{number}")
            found = [
                duck.sql(
                    f"select count(*), min(position, {_EXAMPLES}) from "
                    f"(select position from side{own} except select position from side{own} "
                    f"semi join (select distinct high, low from side{1 - own}) using (high, low))"
                ).fetchall()[0]
                for own in (0, 1)
            ]
            changes = {"changed": _changed(duck, sides, columns)} if columns else {}
        except duckdb.Error as error:
            raise SeqassetsError(f"The assets cannot be compared: {first_line(error)}.") from error
    return {
        "key": list(key),
        "assets": [
            _side(side, count, at or []) for side, (count, at) in zip(sides, found, strict=True)
        ],
        **changes,
    }


def _shared_columns(first: Version, second: Version) -> list[str]:
    return [name for name in _names(first) if name in _names(second)]


def _names(version: Version) -> list[str]:
    return list(version.row_schema.names) if version.row_schema else []


def _changed(
    duck: "DuckDBPyConnection", sides: Sequence[Lineage], columns: Sequence[str]
) -> dict[str, Any]:
    """The keys that both sides have, but with other values, another split or more rows."""
    # A sum of hashes ignores the order of a key's rows, and needs no list of them in memory.
    for own in (0, 1):
        duck.execute(
            f"create table keys{own} as select high, low, count(*) as copies, sum(value) as total, "
            f"min(position) as position from side{own} group by high, low"
        )
    duck.execute(
        "create table changed as select high, low, a.copies as copies0, b.copies as copies1, "
        "a.position from keys0 a join keys1 b using (high, low) where a.total != b.total"
    )
    examples = []
    firsts = duck.sql(f"from changed order by position limit {_EXAMPLES}").fetchall()
    for high, low, *copies, _ in firsts:
        of_key = f"where high = {high} and low = {low}"
        # Of several rows with one key, those that the other side lacks come first.
        positions = [
            duck.sql(
                f"select position from side{own} {of_key} order by "
                f"value in (select value from side{1 - own} {of_key}), position limit 1"
            ).fetchall()[0][0]
            for own in (0, 1)
        ]
        places, rows = zip(*map(_example, sides, positions), strict=True)
        differing = [name for name in columns if not _are_equal(rows[0], rows[1], name)]
        examples.append({"columns": differing, "copies": copies, "rows": list(places)})
    return {"keys": duck.sql("select count(*) from changed").fetchall()[0][0], "examples": examples}


def _are_equal(a: pa.RecordBatch, b: pa.RecordBatch, name: str) -> bool:
    return np.array_equal(key_hashes(a, [name])[0], key_hashes(b, [name])[0])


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


def _key_hashes(
    side: Lineage, key: Sequence[str], columns: Sequence[str] | None
) -> Iterator[pa.RecordBatch]:
    """With `columns`, each row also gets a hash of those and of its split."""
    snapshot, start = Snapshot.of_version(side.store, side.version), 0
    for file in (file for split in snapshot.splits for file in snapshot.files_of(split)):
        for batch in file.batches(columns=columns or key):
            positions = np.arange(start, start := start + len(batch))
            found = [positions, *key_hashes(batch, key)[0].T]
            if columns:
                split = np.uint64(int(digest(file.part.split)[:16], 16))
                found.append(key_hashes(batch, columns)[0][:, 0] ^ split)
            yield pa.record_batch(found, _WITH_VALUE if columns else _HASHES)


def _line_hashes(side: Lineage) -> Iterator[pa.RecordBatch]:
    for start in range(0, side.version.rows, _ROWS_AT_ONCE):
        positions = np.arange(start, min(start + _ROWS_AT_ONCE, side.version.rows))
        for places in side.sources(positions, lookups=False).to_batches(BATCH_ROWS):
            hashes = row_hashes(places, ["file", "record_line"])
            yield pa.record_batch([places["index"].to_numpy() + start, *hashes.T], _HASHES)


def _example(side: Lineage, position: int) -> tuple[dict[str, Any], pa.RecordBatch]:
    """A row as the report has it, and as it is stored."""
    splits, rows = side.positions.as_rows(np.array([position], np.int64))
    split, row = splits[0].as_py(), int(rows[0])
    table = rows_from(Snapshot.of_version(side.store, side.version), split, row, 1)[1]
    (stored,) = table.combine_chunks().to_batches()
    place = {"split": split, "row": row, "source": side.location(position)}
    return {**place, "values": stored.to_pylist()[0]}, stored


def _side(side: Lineage, count: int, positions: list[int]) -> dict[str, Any]:
    version = side.version
    return {
        "asset": version.asset,
        "version": version.id,
        "rows": version.rows,
        "columns": _names(version),
        "only_here": count,
        "examples": [_example(side, position)[0] for position in positions],
    }
