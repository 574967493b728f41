"""What `top` and `sample` share: keeping the first rows of each group, in some order."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import Field, PositiveInt, model_validator

from seqassets.stage_api import (
    Batch,
    Column,
    DroppingStage,
    Exchange,
    Input,
    Output,
    Rows,
    Task,
    digest,
)
from seqassets.stages.rows.ranking import (
    BY_POSITION,
    decide_in_order,
    group_hashes,
    has_key,
    ranks,
)
from seqassets.stages.rows.split_sizes import share_of

Columns = Column | Annotated[list[Column], Field(min_length=1)]


def listed(columns: str | list[str] | None) -> list[str]:
    return [columns] if isinstance(columns, str) else list(dict.fromkeys(columns or []))


class ChoosingStage(DroppingStage):
    """A stage that keeps a number or a share of each split's rows, and leaves them in order."""

    rows: PositiveInt | None = None
    share: Annotated[float, Field(gt=0, le=1)] | None = None
    per: Columns | None = None
    """The columns whose values make the groups. Each group gives `rows` or `share`."""

    @model_validator(mode="after")
    def _has_one_size(self) -> Self:
        if (self.rows is None) == (self.share is None):
            raise ValueError("say how many to keep with one of rows: 1000 and share: 0.3")
        return self

    def plan(self, input: Input) -> Sequence[Task]:
        parts = [part for part in input.parts() if self.applies_to(part.split)]
        entries, first = self._candidates(input, parts)
        count = sum(map(len, parts))
        chosen = decide_in_order(entries, [first, BY_POSITION], count, self._first_rows).to_rows()
        shards = map(input.shard, range(input.shard_count))
        return [Task(own, {"chosen": chosen.of(own)} if own else {}) for own in shards]

    def build(self, task: Task, out: Output) -> None:
        out.leave(0)
        for batch in task.batches(columns=self.needed_columns()):
            if self.applies_to(batch.split):
                batch = out.keep(batch, self._takes_part(batch.rows), "empty")
                is_chosen = np.zeros(len(batch.origins), np.bool_)
                is_chosen[task.params["chosen"].on(batch)["row"].to_numpy()] = True
                batch = self._kept(batch, is_chosen, out)
            out.write_with(batch)

    def _candidates(self, input: Input, parts: list[Rows]) -> tuple[Exchange, tuple[str, str]]:
        """The rows to choose from, each with its group as the `key`, and what orders them."""
        raise NotImplementedError

    def _kept(self, batch: Batch, is_chosen: NDArray[np.bool_], out: Output) -> Batch:
        """The chosen rows. It accounts for the others."""
        raise NotImplementedError

    def _takes_part(self, rows: pa.RecordBatch) -> NDArray[np.bool_]:
        """The other rows are set aside as empty."""
        return has_key(rows, listed(self.per))

    def _groups(self, rows: pa.RecordBatch, split: str) -> NDArray[np.uint64]:
        return group_hashes(rows, listed(self.per))[:, 0] ^ np.uint64(int(digest(split)[:16], 16))

    def _first_rows(self, bucket: pa.Table, **ranking: Any) -> pa.Table:
        found = ranks(bucket, **ranking)
        totals, which = np.unique(found.total, return_inverse=True)
        limits = [self.rows or int(share_of(self.share or 0) * total) for total in totals.tolist()]
        return found.rows.select(["position"]).filter(found.before < np.array(limits)[which])
