import re
from collections.abc import Sequence
from functools import partial
from typing import Annotated

import pyarrow as pa
from pydantic import AfterValidator, Field

from seqassets.stage_api import (
    Output,
    Stage,
    Task,
    UsageError,
    check_sql,
    evaluate_sql,
    sql_columns,
)
from seqassets.stage_api.columns import TokenInfo, features_of, holds_ids, is_list, with_features
from seqassets.stages.rows.sql_errors import evaluate_or_refuse

Expression = Annotated[str, AfterValidator(partial(check_sql, repeatable=True))]


class Derive(Stage):
    """One row of the input, with columns that SQL expressions add or replace."""

    version = 2

    columns: dict[str, Expression] = Field(min_length=1)
    """An expression sees the input's columns, and the new ones before it, but no replacement."""

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        spellings = {name.casefold(): name for name in schema.names}
        for name in self.columns:
            if name not in schema.names and spellings.setdefault(name.casefold(), name) != name:
                problem = f'SQL cannot tell this from "{spellings[name.casefold()]}". Rename it.'
                raise UsageError(problem, setting=f"columns.{name}")
        self._derived(pa.RecordBatch.from_pylist([], schema))

    def build(self, task: Task, out: Output) -> None:
        columns = sql_columns(task.inputs[0].schema, *self.columns.values())
        for batch in task.batches(columns=columns):
            added = evaluate_or_refuse(self._derived, batch, out)
            out.write_with(batch._replace(rows=self._without_stale_classes(batch.rows)), added)

    def _without_stale_classes(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """The class names of a column that is replaced would mislabel its new numbers."""
        features = features_of(rows.schema)
        if features.keys().isdisjoint(self.columns):
            return rows
        kept = {name: feature for name, feature in features.items() if name not in self.columns}
        others = {
            key: value for key, value in rows.schema.metadata.items() if key != b"huggingface"
        }
        return rows.replace_schema_metadata(with_features(pa.schema([], others), kept).metadata)

    def _derived(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        fields, columns = [], []
        for name, expression in self.columns.items():
            values = in_usual_type(evaluate_sql(rows, expression, f"columns.{name}"), expression)
            fields.append(_field(name, expression, values.type, rows.schema))
            columns.append(values)
            if name not in rows.schema.names:
                rows = rows.append_column(fields[-1], values)
        return pa.record_batch(columns, pa.schema(fields))


def in_usual_type(values: pa.Array, expression: str) -> pa.Array:
    """DuckDB makes decimals of `0.5 * n` and of sums, which no trainer takes."""
    wants_decimals = re.search(r"\b(decimal|numeric)\s*\(", expression, re.IGNORECASE)
    return values.cast(_usual_type(values.type, bool(wants_decimals)))


def _usual_type(kind: pa.DataType, wants_decimals: bool) -> pa.DataType:
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(_usual_type(kind.value_type, wants_decimals), kind.list_size)
    if is_list(kind):
        return pa.list_(_usual_type(kind.value_type, wants_decimals))
    if pa.types.is_decimal(kind) and not wants_decimals:
        return pa.float64() if kind.scale else pa.int64()
    return kind


def _field(name: str, expression: str, kind: pa.DataType, schema: pa.Schema) -> pa.Field:
    """Ids keep the tokenizer of those that they are made from."""
    words = set(re.findall(r"\w+", expression.casefold()))
    read = [f for f in schema if f.name.casefold() in words and TokenInfo.of(f).known()]
    # What is computed item by item, such as a mask, counts as ids only under their own name.
    is_computed = "->" in expression or words & {"for", "lambda", "range", "generate_series"}
    are_ids = holds_ids(kind) and (not is_computed or name in (field.name for field in read))
    infos = set(map(TokenInfo.of, read))
    return (infos.pop() if are_ids and len(infos) == 1 else TokenInfo()).field(name, kind)
