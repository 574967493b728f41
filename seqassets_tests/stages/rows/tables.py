"""Seeded tables with nulls, NaN, ties and one very frequent key."""

import numpy as np
import pyarrow as pa


def random_table(seed, count=500):
    rng = np.random.default_rng(seed)

    def with_nulls(values):
        return pa.array(values, mask=rng.random(count) < 0.06)

    keys = np.where(rng.random(count) < 0.5, 0, rng.integers(1, 40, count))
    return pa.table(
        {
            "id": np.arange(count),
            "kind": with_nulls([f"k{key}" for key in keys]),
            "n": with_nulls(rng.integers(-3, 4, count)),
            "x": with_nulls(rng.choice([np.nan, -0.0, 0.0, np.inf, *rng.normal(size=30)], count)),
            "word": with_nulls(rng.choice(["", "a", "B", "ab", "é", "z" * 20], count).tolist()),
        }
    )


def write_table(lab, table, name="a.arrow"):
    with pa.ipc.new_stream(lab.folder / name, table.schema) as writer:
        writer.write_table(table)


def query(table, sql):
    """DuckDB's answer, where the table is `t`."""
    import duckdb

    connection = duckdb.connect(config={"threads": 1})
    # A copy, since DuckDB leaves filters on an Arrow table to Arrow, which has other rules for NaN.
    connection.from_arrow(table).create("t")
    return connection.sql(sql).to_arrow_table()


def lines_of(lab, stage, row, split="train"):
    """The ids of the source rows that a row traces to."""
    from seqassets.store.lineage.lineage import Lineage

    lineage = Lineage(lab.project._store, lab.version(stage))
    found = lineage.sources(np.array([lineage.positions.start(split) + row]))
    return sorted(line - 1 for line in found["line"].to_pylist())
