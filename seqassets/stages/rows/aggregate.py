import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

from seqassets.stage_api import (
    Batch,
    Input,
    Output,
    Rows,
    Stage,
    Task,
    UsageError,
    aggregate_sql,
    sql_columns,
)
from seqassets.stage_api.columns import (
    BATCH_ROWS,
    Numbers,
    features_of,
    is_list,
    joined_ranges,
    offsets_of,
    rows_per_batch,
    with_cx_block,
    with_features,
)
from seqassets.stages.rows.choosing import Columns, listed
from seqassets.stages.rows.derive import Expression, in_usual_type
from seqassets.stages.rows.gathering import Draw, deal_in_order, drawn, even_bounds, gathering_tasks
from seqassets.stages.rows.ranking import BY_POSITION, group_hashes, has_key, table_of
from seqassets.stages.rows.sql_errors import evaluate_or_refuse

_GROUP = "_seqassets_group"
_CALL = re.compile(r'\s*(\w+)\s*\(\s*"?([^"()]+?)"?\s*\)\s*')
_MEANS = ("avg", "mean")
# These give one of a column's own values, so its classes or its tokenizer still apply.
_PICKS = ("first", "last", "any_value", "min", "max", "mode")


class Aggregate(Stage):
    """One row for each key of a split, with what SQL aggregates make of the rows that have it."""

    version = 1
    reads_at_random = True

    by: Columns
    columns: dict[str, Expression] = Field(min_length=1)
    """An expression sees a key's rows in the input's order, and the new columns before it."""

    @model_validator(mode="after")
    def _keeps_its_keys(self) -> Self:
        if both := self.columns.keys() & set(listed(self.by)):
            raise ValueError(f'"{min(both)}" is in by:, so it is kept. Remove it from columns:')
        return self

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        # Each is tried with those before it, so that an error names the right one.
        expressions = list(self._sql(schema).items())
        for number, (name, _) in enumerate(expressions):
            self._by_sql(schema, dict(expressions[: number + 1]), list, f"columns.{name}")

    def plan(self, input: Input) -> Sequence[Task]:
        return gathering_tasks(input, partial(self._draws, input))

    def build(self, task: Task, out: Output) -> None:
        for (rows, _, decisions), origin in drawn(task):
            assert decisions is not None
            groups = decisions.table()
            for lines in groups.filter(pc.invert(groups["has_key"]))["lines"]:
                out.set_aside(np.asarray(lines.values) + origin, "empty")
            lines = groups.filter(groups["has_key"])["lines"].combine_chunks()
            offsets, start = offsets_of(lines), 0
            step = rows_per_batch(len(rows), rows.size, BATCH_ROWS)
            while start < len(lines):
                stop = min(len(lines), int(offsets.searchsorted(offsets[start] + step)))
                some = _Groups(rows, lines[start:stop], origin)
                out.write(rows.split, self._rows_of(some, out), some.origins)
                task.report((start := stop) / len(lines))

    def _keys(self, schema: pa.Schema) -> list[str]:
        keys = with_cx_block(listed(self.by), schema)
        return [name for name in keys if name not in self.columns]

    def _draws(self, input: Input, split: str) -> list[Draw]:
        """Groups go in the order of their first rows, and each task gets about as many rows."""
        whole, parts = input.split(split), input.parts(split)
        groups = input.exchange(self._hashes, parts).decide(_grouped)
        bounds = even_bounds(len(whole), len(parts))
        dealt = deal_in_order(groups, [BY_POSITION], len(whole), bounds, ["lines", "has_key"])
        return [Draw(whole, {split: len(own)}, own) for own in dealt]

    def _hashes(self, part: Rows) -> pa.Table:
        def hashes(rows: pa.RecordBatch) -> dict[str, Any]:
            high, low = group_hashes(rows, self._keys(part.schema)).T
            return {"key": high, "low": low, "has_key": has_key(rows, listed(self.by))}

        return table_of(part, self._keys(part.schema), hashes)

    def _rows_of(self, groups: "_Groups", out: Output) -> pa.Table:
        schema, expressions = groups.rows.schema, self._sql(groups.rows.schema)
        fields = [schema.field(name) for name in self._keys(schema)]
        firsts = pa.Table.from_batches(groups.first_rows(self._keys(schema)))
        columns, features = [firsts[field.name] for field in fields], features_of(schema)
        kept = {field.name: features[field.name] for field in fields if field.name in features}
        found = self._sql_columns(groups, expressions, out) if expressions else {}
        for name, expression in self.columns.items():
            function, read = _call_on_a_column(expression, schema)
            values = found[name] if name in found else _mean_vectors(groups, read, out)
            is_picked = function in _PICKS and values.type.equals(read.type)
            fields.append(read.with_name(name) if is_picked else pa.field(name, values.type))
            columns.append(values.cast(fields[-1].type))
            if is_picked and read.name in features:
                kept[name] = features[read.name]
        return pa.table(columns, with_features(pa.schema(fields), kept))

    def _sql(self, schema: pa.Schema) -> dict[str, str]:
        """The expressions that DuckDB computes. It has no mean of vectors."""
        calls = {name: _call_on_a_column(text, schema) for name, text in self.columns.items()}
        return {
            name: self.columns[name]
            for name, (function, read) in calls.items()
            if not (function in _MEANS and _holds_vectors(read.type))
        }

    def _sql_columns(
        self, groups: "_Groups", expressions: dict[str, str], out: Output
    ) -> dict[str, pa.Array]:
        read = sql_columns(groups.rows.schema, *expressions.values())
        schema = pa.schema(map(groups.rows.schema.field, read))
        evaluate = partial(self._by_sql, schema, expressions, setting="columns")
        try:
            found = evaluate(lambda: (batch.rows for batch in groups.batches(read)))
        except (UsageError, pa.ArrowInvalid):
            for batch in groups.batches(read):
                evaluate_or_refuse(lambda rows: evaluate(lambda: [rows]), batch, out)
            raise
        for name, values in found.items():
            if len(values) != len(groups.lines):
                problem = "this does not give one value for each key. Leave out unnest."
                raise UsageError(problem, setting=f"columns.{name}")
        return found

    def _by_sql(
        self, schema: pa.Schema, expressions: dict[str, str], batches: Any, setting: str
    ) -> dict[str, pa.Array]:
        own = pa.schema([*schema, (_GROUP, pa.int64())])
        by = [_GROUP, *(name for name in listed(self.by) if name in schema.names)]
        table = aggregate_sql(own, batches, by, expressions, setting)
        return {
            name: in_usual_type(values.combine_chunks(), expression)
            for (name, expression), values in zip(expressions.items(), table.columns, strict=True)
        }


class _Groups:
    """Some whole groups. `lines` has each one's row numbers in `rows`, which start at `origin`."""

    def __init__(self, rows: Rows, lines: pa.Array, origin: int) -> None:
        self.rows, self.lines, self._origin = rows, lines, origin
        self._numbers, self._offsets = lines.flatten().to_numpy(), offsets_of(lines)

    @property
    def origins(self) -> pa.Array:
        return pa.LargeListArray.from_arrays(self._offsets, self._numbers + self._origin)

    def first_rows(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        return self.rows.select(columns).take(self._numbers[self._offsets[:-1]])

    def batches(self, columns: list[str]) -> Iterator[Batch]:
        """Their rows, group after group, with each one's group. A group may exceed memory."""
        done = 0
        for rows in self.rows.select(columns).take(self._numbers):
            places = np.arange(done, done := done + len(rows))
            groups = self._offsets.searchsorted(places, "right") - 1
            rows = rows.select(columns).append_column(_GROUP, pa.array(groups))
            yield Batch(self.rows.split, rows, self._numbers[places] + self._origin)


def _grouped(bucket: pa.Table) -> pa.Table:
    """For each key, its first `position`, and those of all its rows as `lines`."""
    high, low = bucket["key"].to_numpy(), bucket["low"].to_numpy()
    # The bucket is sorted by half of the hash, which very seldom leaves two keys mixed.
    if ((high[1:] == high[:-1]) & (low[1:] != low[:-1])).any():
        bucket = bucket.take(np.lexsort([low, high]))
        low = bucket["low"].to_numpy()
    is_first = np.append(True, (high[1:] != high[:-1]) | (low[1:] != low[:-1]))[: len(bucket)]
    offsets: Numbers = np.append(np.flatnonzero(is_first), len(bucket))
    columns = {
        "key": np.zeros(len(offsets) - 1, np.uint64),
        "position": bucket["position"].filter(is_first),
        "has_key": bucket["has_key"].filter(is_first),
        "weight": np.diff(offsets),
        "lines": pa.LargeListArray.from_arrays(offsets, bucket["position"].to_numpy()),
    }
    return pa.table(columns)


def _call_on_a_column(expression: str, schema: pa.Schema) -> tuple[str, pa.Field]:
    """The function and the column of an expression such as `avg(embedding)`, or else no name."""
    call, fields = _CALL.fullmatch(expression), {field.name.casefold(): field for field in schema}
    if call and call[2].casefold() in fields:
        return call[1].lower(), fields[call[2].casefold()]
    return "", schema.field(0)


def _holds_vectors(kind: pa.DataType) -> bool:
    tests = (pa.types.is_floating, pa.types.is_integer)
    return is_list(kind) and any(test(kind.value_type) for test in tests)


def _mean_vectors(groups: _Groups, field: pa.Field, out: Output) -> pa.Array:
    """Each group's mean, item by item. Null vectors do not count, as in SQL."""
    count = len(groups.lines)
    counts, widths = np.zeros(count, np.int64), np.zeros(count, np.int64)
    sums = np.zeros((count, getattr(field.type, "list_size", 0)))
    for batch in groups.batches([field.name]):
        _, rows, origins = batch.filter(batch.rows[field.name].is_valid())[:3]
        own, lengths = rows[_GROUP].to_numpy(), np.diff(offsets_of(rows[field.name]))
        seen, firsts = np.unique(own, return_index=True)
        widths[seen] = np.where(counts[seen], widths[seen], lengths[firsts])
        if len(uneven := np.flatnonzero(lengths != widths[own])):
            row = uneven[0]
            out.refuse(
                origins[row],
                f'"{field.name}" has {lengths[row]:,} items here, and {widths[own[row]]:,} in an '
                "earlier row with the same key. Only vectors of one length have a mean.",
            )
        sums = np.pad(sums, [(0, 0), (0, max(0, widths.max() - sums.shape[1]))])
        items = rows[field.name].flatten().to_numpy(zero_copy_only=False).astype(np.float64)
        # Adding one item after another makes the sums the same however the rows are batched.
        np.add.at(sums.ravel(), joined_ranges(own * sums.shape[1], lengths), items)
        counts += np.bincount(own, minlength=count)
    item = field.type.value_type if pa.types.is_floating(field.type.value_type) else pa.float64()
    means = (sums / counts.clip(1)[:, None]).astype(item.to_pandas_dtype())
    mask = pa.array(counts == 0)
    if pa.types.is_fixed_size_list(field.type):
        return pa.FixedSizeListArray.from_arrays(pa.array(means.ravel()), sums.shape[1], mask=mask)
    is_item = np.arange(sums.shape[1]) < widths[:, None]
    return pa.ListArray.from_arrays(np.append(0, widths.cumsum()), means[is_item], mask=mask)
