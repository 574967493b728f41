import re
from collections.abc import Sequence
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
from pydantic import NonNegativeInt, field_validator, model_validator

from seqassets.stage_api import (
    Ahead,
    Batch,
    Column,
    DroppingStage,
    Forecast,
    Limit,
    Output,
    Task,
    UsageError,
    check_sql,
    evaluate_sql,
    sql_columns,
    sql_limits,
)
from seqassets.stage_api.columns import TEXT_OR_LISTS, is_text, real_lengths
from seqassets.stages.rows.sql_errors import evaluate_or_refuse

# DuckDB's errors that no further column could put right.
_WRONG_WITH_ANY_COLUMNS = re.compile(
    "Cannot compare values|No function matches|Function with name|not true or false"
)
_MISSING_COLUMN = re.compile("Referenced column .* not found")


class Filter(DroppingStage):
    """One row of the input that is within the length bounds and meets the condition."""

    version = 2

    column: Column | None = None
    min_length: NonNegativeInt | None = None
    max_length: NonNegativeInt | None = None
    where: str | None = None

    @field_validator("where")
    @classmethod
    def _is_one_expression(cls, where: str | None) -> str | None:
        return where if where is None else check_sql(where, "condition", repeatable=True)

    @model_validator(mode="after")
    def _can_keep_something(self) -> Self:
        if self.column is None and (self._is_bounded or self.where is None):
            raise ValueError("set column: to filter by length, or where: to filter by a condition")
        if self.max_length is not None and (self.min_length or 0) > self.max_length:
            raise ValueError("min_length is above max_length, so no row could pass. Swap them")
        return self

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        super().check(schema, splits)
        if self.column and self._is_bounded:
            TEXT_OR_LISTS.check(schema, self.column)
        if self.where:
            self._meets_condition(pa.RecordBatch.from_pylist([], schema))

    def check_ahead(self, ahead: Ahead) -> None:
        if not self.where or not (schema := (forecast := Forecast(ahead)).schema).names:
            return
        try:
            self._meets_condition(pa.RecordBatch.from_pylist([], schema))
        except UsageError as error:
            if _MISSING_COLUMN.search(str(error)):
                is_sure = forecast.is_complete
            else:
                is_sure = set(sql_columns(schema, self.where)) <= set(forecast.exact_names) and (
                    forecast.is_complete or bool(_WRONG_WITH_ANY_COLUMNS.search(str(error)))
                )
            if is_sure:
                raise

    def build(self, task: Task, out: Output) -> None:
        schema = task.inputs[0].schema
        # A reject shows the first column if no other is named. The mask gives padded ids' lengths.
        columns = [self.column or schema.names[0], "attention_mask"]
        columns += sql_columns(schema, self.where) if self.where else []
        for batch in task.batches(columns=columns):
            kept = self._kept(batch, out) if self.applies_to(batch.split) else batch
            out.write_with(kept.without_columns())

    def reject_limits(self, schema: pa.Schema) -> Sequence[Limit]:
        limits = sql_limits(schema, self.where, "where", "where") if self.where else []
        for reason, setting in (("too_short", "min_length"), ("too_long", "max_length")):
            if self.column and (value := getattr(self, setting)) is not None:
                unit = "characters" if is_text(schema.field(self.column).type) else "items"
                limit = Limit(
                    reason,
                    setting,
                    value,
                    f"the number of {unit} in {self.column}",
                    is_minimum=reason == "too_short",
                    figure=partial(real_lengths, name=self.column),
                    columns=[self.column, "attention_mask"],
                )
                limits.append(limit)
        return limits

    @property
    def _is_bounded(self) -> bool:
        return self.min_length is not None or self.max_length is not None

    def _kept(self, batch: Batch, out: Output) -> Batch:
        if self.column:
            batch = out.keep_filled(batch, self.column)
        if self._is_bounded and batch.rows.num_rows:
            batch = self._within_bounds(batch, out)
        if self.where:
            shown = batch.rows.column(self.column or 0)
            wanted = evaluate_or_refuse(self._meets_condition, batch, out)
            batch = out.keep(batch.without_columns(), wanted, "where", shown)
        return batch

    def _within_bounds(self, batch: Batch, out: Output) -> Batch:
        lengths = real_lengths(batch.rows, str(self.column)).to_numpy()
        is_short = lengths < (self.min_length or 0)
        is_long = lengths > (np.inf if self.max_length is None else self.max_length)
        for reason, is_outside in (("too_short", is_short), ("too_long", is_long)):
            if is_outside.any():
                values = batch.rows[self.column].filter(is_outside)
                out.set_aside(batch.origins[is_outside], reason, values)
        return (batch if self.where else batch.without_columns()).filter(~(is_short | is_long))

    def _meets_condition(self, rows: pa.RecordBatch) -> pa.Array:
        answer = evaluate_sql(rows, str(self.where), "where")
        if answer.type != pa.bool_():
            problem = f"this gives {answer.type}, not true or false. Make it a comparison."
            raise UsageError(problem, setting="where")
        return answer
