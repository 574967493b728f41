from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.stage_api import Batch, Column, Exchange, Input, Limit, Output, Rows, SeqassetsError
from seqassets.stages.rows.choosing import ChoosingStage, listed
from seqassets.stages.rows.ranking import comparable, has_key, table_of


class Top(ChoosingStage):
    """One row of the input, in its order, that is among those with the highest values."""

    version = 1

    by: Column
    order: Literal["highest", "lowest"] = "highest"

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        super().check(schema, splits)
        kind = comparable(pa.nulls(0, schema.field(self.by).type)).type
        if not (pa.types.is_primitive(kind) or pa.types.is_decimal(kind)):
            raise SeqassetsError(
                f'"{self.by}" holds {kind}, and top ranks by numbers or times. Add types: '
                f"{{{self.by}: float64}} to the source, or make a number with a derive stage.",
                setting="by",
            )

    def reject_limits(self, schema: pa.Schema) -> Sequence[Limit]:
        if pa.types.is_temporal(schema.field(self.by).type):
            return []
        setting, kept = ("rows", f"{self.rows:,}") if self.rows else ("share", f"{self.share:.1%}")
        note = f"The {self.order} {kept} of each {'group' if self.per else 'split'} stay."
        is_minimum = self.order == "highest"
        return [Limit("not_top", setting, None, self.by, is_minimum=is_minimum, note=note)]

    def _candidates(self, input: Input, parts: list[Rows]) -> tuple[Exchange, tuple[str, str]]:
        direction = "descending" if self.order == "highest" else "ascending"
        return input.exchange(self._scores, parts), ("score", direction)

    def _scores(self, part: Rows) -> pa.Table:
        def scores(rows: pa.RecordBatch) -> dict[str, Any]:
            return {
                "key": self._groups(rows, part.split),
                "score": comparable(rows[self.by]),
                "keep": self._takes_part(rows),
            }

        return table_of(part, self.needed_columns(), scores)

    def _takes_part(self, rows: pa.RecordBatch) -> NDArray[np.bool_]:
        return has_key(rows, listed(self.per)) & has_key(rows, [self.by])

    def _kept(self, batch: Batch, is_chosen: NDArray[np.bool_], out: Output) -> Batch:
        return out.keep(batch, is_chosen, "not_top", batch.rows[self.by])
