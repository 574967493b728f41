"""What a stage may know of its input before that is built."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from seqassets.stage_api.output import BadRow
from seqassets.stage_api.task import Batch, Task
from seqassets.store.shards.rows import Rows


@dataclass(frozen=True)
class Ahead:
    """The nearest rows that exist before a stage, and the stages that they have yet to pass."""

    rows: Sequence[Rows]
    """One for each split that has any. Of a source that is not built, only the first rows."""
    stages: Sequence[tuple[str, Any]]
    """In order, each stage's `use` and the stage itself."""

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        return Task(self.rows).batches(columns=columns)

    def refuse(self, origin: Any, problem: str) -> NoReturn:
        """Stop over one of the rows. The error names the row's file and line."""
        raise BadRow(problem, int(origin))
