"""Each row's place in the order of its group, found on workers.

The rows of an exchange have their group as their `key`, and may have a `weight`. A small input goes
to workers group by group. A large one is first cut into runs of about equal length, so that even a
single group is shared out.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from seqassets.stage_api import Exchange, Rows, digest
from seqassets.stage_api.columns import Hashes, Numbers, is_empty, row_hashes

RUN_ROWS = 250_000
_MOST_RUNS_UNCUT = 8
_SAMPLES_A_RUN = 16

Order = Sequence[tuple[str, str]]
"""Columns, each `ascending` or `descending`. Without `position` among them, rows may tie."""

BY_POSITION = ("position", "ascending")


class Ranks(NamedTuple):
    """A bucket in order. The numbers are weights, or without that column, counts of rows."""

    rows: pa.Table
    groups: NDArray[np.uint64]
    before: Numbers
    """Of the rows of the group that come before this one."""
    tied: Numbers
    """Of this row and those that tie with it."""
    total: Numbers
    """Of the whole group."""


def decide_in_order(
    entries: Exchange, order: Order, row_count: int, function: Callable[..., pa.Table], **more: Any
) -> Exchange:
    """Decide by `function(bucket, **more, **ranking)`, which calls `ranks(bucket, **ranking)`.

    `row_count` may be an upper bound.
    """
    if row_count > _MOST_RUNS_UNCUT * RUN_ROWS:
        step = max(1, RUN_ROWS // _SAMPLES_A_RUN)
        sample = entries.decide(partial(_sample, order=order, step=step), rowwise=True).collect()
        sample = sample.sort_by(_within_groups(order))
        firsts = sample.take(np.arange(0, len(sample), _SAMPLES_A_RUN))
        entries = entries.decide(partial(_into_runs, order=order, firsts=firsts), rowwise=True)
        more["edges"] = entries.decide(_edges).collect()
    return entries.decide(partial(function, order=order, **more))


def ranks(bucket: pa.Table, order: Order, edges: pa.Table | None = None) -> Ranks:
    rows = (_with_group(bucket) if edges is None else bucket).sort_by(_within_groups(order))
    groups, weights = rows["group"].to_numpy(), _weights(rows)
    starts = weights.cumsum() - weights
    is_first = _changes(groups)
    group_start, total = _run_sums(is_first, starts, weights)
    if BY_POSITION not in map(tuple, order):
        for name, _ in order:
            is_first |= _changes(rows[name].to_numpy())
        starts, weights = _run_sums(is_first, starts, weights)
    before = starts - group_start
    if edges is not None and len(rows):
        runs, run, group, weight = rows["key"].to_numpy(), *map(np.asarray, edges.columns)
        # Only the first group can begin in an earlier run, and only the last go on in a later one.
        earlier = weight[(group == groups[0]) & (run < runs[0])].sum() * (groups == groups[0])
        later = weight[(group == groups[-1]) & (run > runs[-1])].sum() * (groups == groups[-1])
        before, total = before + earlier, total + earlier + later
    return Ranks(rows, groups, before, weights, total)


def has_key(rows: pa.RecordBatch, columns: Sequence[str]) -> NDArray[np.bool_]:
    """False where all of these columns are null, NaN or empty. With no column, it is true."""
    values = [comparable(rows[name]) for name in columns]
    empty = [np.asarray(pc.or_(is_empty(own), own.is_null(nan_is_null=True))) for own in values]
    return ~np.all(empty, axis=0) if columns else np.ones(len(rows), np.bool_)


def comparable(column: pa.Array) -> pa.Array:
    """The values in a type that Arrow sorts, and in which equal values have equal bytes."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_floating(column.type):
        # Adding 0 turns -0 into 0. NaN has two signs as well.
        column = pc.add(column.cast(pa.float64()), 0.0)
        return pc.if_else(pc.is_nan(column), np.nan, column)
    return column


def group_hashes(rows: pa.RecordBatch, columns: Sequence[str]) -> Hashes:
    """Equal for rows with equal values in these columns. With no column, all rows are equal."""
    if not columns:
        return np.zeros((len(rows), 2), np.uint64)
    return row_hashes(pa.record_batch({name: comparable(rows[name]) for name in columns}), columns)


def content_hashes(rows: pa.RecordBatch, purpose: str, seed: int) -> NDArray[np.uint64]:
    """A hash of each whole row. With one `purpose` for two stages, a seed would draw alike."""
    return row_hashes(rows, rows.schema.names, int(digest([purpose, seed])[:15], 16))[:, 0]


def lots(bucket: pa.Table) -> pa.Table:
    """Turn `content_hashes`, as the `key`, into each row's `lot`, and make its `group` the key.

    Equal rows draw different lots, or a sample would take all of them or none.
    """
    hashes, numbers = bucket["key"].to_numpy(), np.arange(len(bucket))
    copies = numbers - np.maximum.accumulate(numbers * _changes(hashes))
    # These are the steps of SplitMix64.
    lot = hashes + copies.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        lot = (lot ^ (lot >> np.uint64(shift))) * np.uint64(factor)
    return pa.table({"key": bucket["group"], "lot": lot, "position": bucket["position"]})


def table_of(
    part: Rows, columns: Sequence[str] | None, make: Callable[[pa.RecordBatch], dict[str, Any]]
) -> pa.Table:
    """The columns that `make` gives for each batch, with `position`, where its `keep` is true."""
    tables, start = [], 0
    for rows in (part if columns is None else part.select(columns)).batches():
        made = make(rows) | {"position": np.arange(start, start := start + len(rows))}
        keep = made.pop("keep", None)
        tables.append(pa.table(made) if keep is None else pa.table(made).filter(keep))
    return pa.concat_tables(tables)


def _within_groups(order: Order) -> list[tuple[str, str]]:
    return [("group", "ascending"), *((name, direction) for name, direction in order)]


def _with_group(bucket: pa.Table) -> pa.Table:
    return bucket.rename_columns({"key": "group"})


def _sample(bucket: pa.Table, order: Order, step: int) -> pa.Table:
    names = [name for name, _ in _within_groups(order)]
    return _with_group(bucket).select(names).take(np.arange(0, len(bucket), step))


def _into_runs(bucket: pa.Table, order: Order, firsts: pa.Table) -> pa.Table:
    """Make each row's `key` the number of `firsts` that do not come after it."""
    rows = _with_group(bucket)
    both = pa.concat_tables([firsts, rows.select(firsts.schema.names)])
    places = pc.sort_indices(both, _within_groups(order)).to_numpy()
    is_row = places >= len(firsts)
    runs = np.cumsum(~is_row, dtype=np.uint64)[is_row]
    return rows.take(places[is_row] - np.uint64(len(firsts))).append_column("key", [runs])


def _edges(bucket: pa.Table) -> pa.Table:
    """The weight of the first and the last group of each run. No other lies in several runs."""
    table = pa.table({"run": bucket["key"], "group": bucket["group"], "weight": _weights(bucket)})
    sums = table.group_by(["run", "group"], use_threads=False).aggregate([("weight", "sum")])
    sums = sums.select(["run", "group", "weight_sum"]).sort_by(
        [("run", "ascending"), ("group", "ascending")]
    )
    is_first = _changes(sums["run"].to_numpy())
    return sums.filter(is_first | np.roll(is_first, -1))


def _weights(rows: pa.Table) -> Numbers:
    if "weight" in rows.schema.names:
        return np.asarray(rows["weight"].to_numpy())
    return np.ones(len(rows), np.int64)


def _changes(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Where a value is the first, or differs from the one before."""
    return np.append(True, values[1:] != values[:-1])[: len(values)]


def _run_sums(
    is_first: NDArray[np.bool_], starts: Numbers, weights: Numbers
) -> tuple[Numbers, Numbers]:
    """For each row, the first of `starts` in its stretch of rows, and that stretch's weight."""
    which, firsts = is_first.cumsum() - 1, starts[is_first]
    return firsts[which], np.diff(firsts, append=weights.sum())[which]
