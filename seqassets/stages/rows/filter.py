from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Self

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import NonNegativeInt, field_validator, model_validator

from seqassets.columns.values import has_length, real_lengths
from seqassets.errors import UsageError
from seqassets.stage_api.output import Output
from seqassets.stage_api.setting_types import Column
from seqassets.stage_api.stage import DroppingStage
from seqassets.stage_api.task import Batch, Task
from seqassets.store.sql import LazyTable, connect, first_line

if TYPE_CHECKING:
    import duckdb


class Filter(DroppingStage):
    """One row of the input that is within the length bounds and meets the condition."""

    version = 1

    column: Column | None = None
    min_length: NonNegativeInt | None = None
    max_length: NonNegativeInt | None = None
    where: str | None = None

    @field_validator("where")
    @classmethod
    def _is_one_expression(cls, where: str | None) -> str | None:
        if where is not None:
            import duckdb

            try:
                duckdb.SQLExpression(where)
            except duckdb.Error as error:
                raise ValueError(f"this is not one SQL condition ({first_line(error)})") from error
        return where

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
            self._require_type(schema, self.column, has_length, "text or lists")
        if self.where:
            self._meets_condition(pa.RecordBatch.from_pylist([], schema))

    def build(self, task: Task, out: Output) -> None:
        for batch in task.batches():
            out.write(*(self._kept(batch, out) if self.applies_to(batch.split) else batch))

    @property
    def _is_bounded(self) -> bool:
        return self.min_length is not None or self.max_length is not None

    def _kept(self, batch: Batch, out: Output) -> Batch:
        if self.column:
            batch = out.keep_filled(batch, self.column)
            for reason, fits, bound in (
                ("too_short", pc.greater_equal, self.min_length),
                ("too_long", pc.less_equal, self.max_length),
            ):
                if bound is not None and batch.rows.num_rows:
                    wanted = fits(real_lengths(batch.rows, self.column), bound)
                    batch = out.keep(batch, wanted, reason, batch.rows[self.column])
        if self.where:
            shown = batch.rows.column(self.column or 0)
            batch = out.keep(batch, self._meets_condition(batch.rows), "where", shown)
        return batch

    @cached_property
    def _connection(self) -> "duckdb.DuckDBPyConnection":
        # A condition that read a file would make rows depend on something with no fingerprint.
        return connect(threads=1, enable_external_access=False)

    def _meets_condition(self, rows: pa.RecordBatch) -> pa.Array:
        import duckdb

        relation = self._connection.from_arrow(LazyTable(rows.schema, lambda: [rows]))
        try:
            # Filtering refuses aggregates and windows, whose result would depend on the batch.
            relation.filter(duckdb.SQLExpression(str(self.where)))
            answer = relation.select(duckdb.SQLExpression(str(self.where))).to_arrow_table()[0]
        except duckdb.Error as error:
            raise UsageError(
                f"{self._context.place}.where: {first_line(error)}. The columns are: "
                f"{', '.join(f'{field.name} ({field.type})' for field in rows.schema)}. Cells of a "
                "CSV file are text unless the source's types: says otherwise."
            ) from error
        if answer.type != pa.bool_():
            raise UsageError(
                f"{self._context.place}.where gives {answer.type}, not true or false. "
                "Make it a comparison."
            )
        return answer.combine_chunks()
