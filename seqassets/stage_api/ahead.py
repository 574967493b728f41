"""What a stage may know of its input before that is built."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import pyarrow as pa

from seqassets.stage_api.output import BadRow
from seqassets.stage_api.task import Batch, Task
from seqassets.store.shards.rows import Rows

_FIRST_ROWS = 1000


@dataclass(frozen=True)
class Ahead:
    """The nearest rows that exist before a stage, and the stages that they have yet to pass."""

    rows: Sequence[Rows]
    """One for each split that has any. Of a source that is not built, only the first rows."""
    stages: Sequence[tuple[str, Any]]
    """In order, each stage's `use` and the stage itself."""
    schema: pa.Schema
    """That of all of the nearest rows. A source's first rows may lack some of its columns."""

    @cached_property
    def first_rows(self) -> pa.RecordBatch:
        return next(self.rows[0].batches(_FIRST_ROWS))

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        return Task(self.rows).batches(columns=columns)

    def refuse(self, origin: Any, problem: str) -> NoReturn:
        """Stop over one of the rows. The error names the row's file and line."""
        raise BadRow(problem, int(origin))
