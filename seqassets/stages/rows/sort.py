from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import model_validator

from seqassets.stage_api import Input, Output, Rows, SeqassetsError, Stage, Task
from seqassets.stage_api.columns import is_text
from seqassets.stages.rows.choosing import Columns, listed
from seqassets.stages.rows.gathering import (
    Draw,
    deal_in_order,
    drawn,
    even_bounds,
    gathering_tasks,
    numbers_in_order,
    write_drawn,
)
from seqassets.stages.rows.ranking import BY_POSITION, comparable, table_of

_ROWS_LOOKED_AT = 1000


class Sort(Stage):
    """One row of the input, in the order of some columns. Ties keep the input's order."""

    version = 1
    reads_at_random = True

    by: Columns
    descending: bool | list[str] = False
    """True for all of `by`, or those of its columns that go from high to low."""

    @model_validator(mode="after")
    def _reverses_only_its_columns(self) -> Self:
        for name in self.descending if isinstance(self.descending, list) else []:
            if name not in listed(self.by):
                raise ValueError(f'descending: names "{name}", which is not in by:. Add it there')
        return self

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        for name in listed(self.by):
            kind = comparable(pa.nulls(0, schema.field(name).type)).type
            if pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):
                raise SeqassetsError(
                    f'"{name}" holds {kind}, which has no order. Sort by a column that a derive '
                    f"stage makes of it, such as columns: {{length: len({name})}}.",
                    setting="by",
                )

    def plan(self, input: Input) -> Sequence[Task]:
        return gathering_tasks(input, partial(self._draws, input))

    def build(self, task: Task, out: Output) -> None:
        for draw, _ in drawn(task):
            self._warn_of_numbers_as_text(draw.rows, out)
        write_drawn(task, out, numbers_in_order)

    def _draws(self, input: Input, split: str) -> list[Draw]:
        whole, parts = input.split(split), input.parts(split)
        order = [(f"by{n}", self._direction(name)) for n, name in enumerate(listed(self.by))]
        entries = input.exchange(self._values, parts).temporary()
        bounds = even_bounds(len(whole), len(parts))
        dealt = deal_in_order(entries, [*order, BY_POSITION], len(whole), bounds)
        return [Draw(whole, {split: len(own)}, own) for own in dealt]

    def _direction(self, name: str) -> str:
        is_reversed = self.descending is True or name in (self.descending or [])
        return "descending" if is_reversed else "ascending"

    def _values(self, part: Rows) -> pa.Table:
        def values(rows: pa.RecordBatch) -> dict[str, Any]:
            columns = {f"by{n}": comparable(rows[name]) for n, name in enumerate(listed(self.by))}
            return {"key": np.zeros(len(rows), np.uint64), **columns}

        return table_of(part, listed(self.by), values)

    def _warn_of_numbers_as_text(self, rows: Rows, out: Output) -> None:
        """The cells of a CSV file are text. Codes of one length sort alike either way."""
        for name in listed(self.by):
            if is_text(rows.schema.field(name).type):
                text = next(rows.select([name]).batches(_ROWS_LOOKED_AT))[name]
                text = text.filter(pc.not_equal(text, ""))
                is_number = pc.match_substring_regex(text, r"^[-+]?\d*\.?\d+([eE][-+]?\d+)?$")
                if not is_number.false_count and len(pc.binary_length(text).unique()) > 1:
                    out.warn(
                        f'"{name}" holds numbers as text, so "10" sorts before "9". To sort them '
                        f"as numbers, add types: {{{name}: float64}} to the source."
                    )
