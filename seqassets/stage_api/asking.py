"""The base of stages that ask something slow or costly about each row, such as a model's server."""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import pyarrow as pa
from pydantic import PositiveInt

from seqassets.stage_api.asker import Asker, SetAside
from seqassets.stage_api.output import Output
from seqassets.stage_api.setting_types import RunOnly
from seqassets.stage_api.stage import Stage
from seqassets.stage_api.task import Batch, Task
from seqassets.store.hashing import digest
from seqassets.store.records import Recipe


class AskingStage(Stage):
    """Turns rows into requests, and answers into rows. The engine sends them, and keeps answers."""

    concurrency: RunOnly[PositiveInt | None] = None
    """The most requests at once in all builds. With None, each worker makes one at a time."""

    _asker: Asker

    def request_columns(self, schema: pa.Schema) -> list[str]:
        """The columns that `requests` reads."""
        return self.needed_columns()

    def requests_a_row(self) -> int:
        return 1

    def requests(self, rows: pa.RecordBatch, warn: Callable[[str], None]) -> list[Any]:
        """Each row's requests in turn, as plain values. A `SetAside` is one that cannot be made."""
        raise NotImplementedError

    def ask(self, request: Any, counts: Counter[str]) -> bytes | Awaitable[bytes]:
        """Give the answer, or raise `SetAside`. It may be `async`, and may add to the `counts`.

        A `SeqassetsError` stops every shard. Any other exception fails this row's shard.
        """
        raise NotImplementedError

    async def disconnect(self) -> None:
        """Close what `ask` has opened. It is called whenever no request is left."""

    def write_answers(self, batch: Batch, answers: list[bytes | SetAside], out: Output) -> None:
        """Give each row its fate. The answers are in the order of the requests."""
        raise NotImplementedError

    def asked_name(self) -> str:
        """Who is asked. Answers are kept under this name, and builds that share it take turns."""
        return type(self).__name__

    def remembered_as(self, recipe: Recipe) -> Any:
        """All that decides an answer besides its request, as JSON values. None keeps no answer."""
        return None

    def check_beside(self, earlier: Stage) -> None:
        """Refuse an earlier stage of the pipeline whose answers would be mistaken for its own."""

    def request_tokens(self, request: Any) -> float:
        """For `plan`: about how many tokens the request has, if it has any."""
        return 0

    def build(self, task: Task, out: Output) -> None:
        self._asker.build(task, out)


def answers_identity(stage: Stage, recipe: Recipe) -> str | None:
    """What a stage's kept answers go by. It is a hash, since the recipe may hold a credential."""
    remembered = stage.remembered_as(recipe) if isinstance(stage, AskingStage) else None
    return None if remembered is None else digest(remembered)


def record_set_aside(
    batch: Batch, asides: Mapping[int, SetAside], out: Output, values: pa.Array | None = None
) -> None:
    """Set aside the batch's rows of these numbers. One with no detail shows its `values`."""
    groups = defaultdict(list)
    for row, aside in asides.items():
        groups[str(aside), aside.detail is None].append(row)
    for (reason, lacks_detail), rows in sorted(groups.items()):
        shown = pa.array([asides[row].detail for row in rows], pa.string())
        if lacks_detail and values is not None:
            shown = values.take(rows)
        out.set_aside(batch.origins[rows], reason, shown)
