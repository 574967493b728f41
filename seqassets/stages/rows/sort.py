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
    even_bounds,
    gathering_tasks,
    numbers_in_order,
    write_drawn,
)
from seqassets.stages.rows.ranking import BY_POSITION, comparable, table_of

_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf)$"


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
        write_drawn(task, out, numbers_in_order)

    def _draws(self, input: Input, split: str) -> list[Draw]:
        whole, parts = input.split(split), input.parts(split)
        numeric = [name for name in listed(self.by) if _holds_numbers(whole, name)]
        order = [
            (f"{kind}{n}", self._direction(name))
            for n, name in enumerate(listed(self.by))
            for kind in (("number", "by") if name in numeric else ("by",))
        ]
        entries = input.exchange(partial(self._values, numeric=numeric), parts).temporary()
        bounds = even_bounds(len(whole), len(parts))
        dealt = deal_in_order(entries, [*order, BY_POSITION], len(whole), bounds)
        return [Draw(whole, {split: len(own)}, own) for own in dealt]

    def _direction(self, name: str) -> str:
        is_reversed = self.descending is True or name in (self.descending or [])
        return "descending" if is_reversed else "ascending"

    def _values(self, part: Rows, numeric: list[str]) -> pa.Table:
        def values(rows: pa.RecordBatch) -> dict[str, Any]:
            columns = {}
            for n, name in enumerate(listed(self.by)):
                columns[f"by{n}"] = comparable(rows[name])
                if name in numeric:
                    numbers = comparable(_without_blanks(rows[name]).cast(pa.float64()))
                    # The text still orders ids that are too long for a float to tell apart.
                    is_long = pc.greater_equal(numbers, 2.0**53)
                    columns[f"by{n}"] = pc.if_else(is_long, rows[name], None)
                    columns[f"number{n}"] = numbers
            return {"key": np.zeros(len(rows), np.uint64), **columns}

        return table_of(part, listed(self.by), values)


def _holds_numbers(rows: Rows, name: str) -> bool:
    """Whether a text column holds nothing but numbers, as one that was read from a CSV file may."""
    return is_text(rows.schema.field(name).type) and not any(
        pc.match_substring_regex(_without_blanks(batch[name]), _NUMBER).false_count
        for batch in rows.select([name]).batches()
    )


def _without_blanks(text: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.equal(text, ""), None, text)
