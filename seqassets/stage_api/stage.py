"""The class that every stage, built in or the user's own, derives from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import pyarrow as pa
from pydantic import model_validator

from seqassets.stage_api.check_settings import CheckSettings
from seqassets.stage_api.context import Context
from seqassets.stage_api.hooks import StageHooks, overrides
from seqassets.stage_api.module_source import record_source
from seqassets.stage_api.output import Output
from seqassets.stage_api.resources import Select
from seqassets.stage_api.setting_types import (
    OnlyFor,
    RunOnly,
    named_columns,
    setting_notes,
)
from seqassets.stage_api.task import Input, Task
from seqassets.stage_api.transforms import transformed
from seqassets.store.shards.rows import Rows

# A slow `transform` gets parts of a batch, so that its progress can be shown.
_PROGRESS_STEPS = 20
_FEWEST_ROWS_A_CALL = 100


class Stage(StageHooks):
    """One step of a pipeline. Its settings are typed fields; its docstring says what a row is.

    To map each row to one row, define `transform`. To drop, add or combine rows, define `build`.
    If an output shard needs more than the input shard of the same number, define `plan` too.
    The engine does the rest: it names, writes, counts and checks the shards, on any workers.

    >>> class Upper(seqassets.Stage):
    ...     column: seqassets.TextColumn
    ...
    ...     def transform(self, batch):
    ...         return batch.append_column("upper", pc.utf8_upper(batch[self.column]))
    """

    version: ClassVar[int | None] = None
    """Raise it when the output changes. With None, any change to the source code counts."""

    input: RunOnly[str | None] = None
    checks: RunOnly[CheckSettings] = CheckSettings()
    drop: list[str] = []

    _context: Context

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not cls.__module__.startswith("seqassets."):
            record_source(cls)

    def transform(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Give as many rows as came in, in their order. The input's other columns are kept."""
        raise NotImplementedError

    def build(self, task: Task, out: Output) -> None:
        """Make one shard: write its rows or files, and set aside the rows that go no further."""
        needed, step = named_columns(self), self.batch_rows
        if not overrides(type(self), "batch_rows"):
            # The size depends on the rows alone, never on the clock, so the result does too.
            step = max(task.row_count // _PROGRESS_STEPS, _FEWEST_ROWS_A_CALL)
        for batch in task.batches(self.batch_rows):
            batch = out.keep_filled(batch, *needed)
            if batch.rows.num_rows:
                out.write_with(batch, transformed(self.transform, batch, task, step))

    def summarize(self, part: Rows) -> Any:
        """Reduce one part of the input to JSON values or an Arrow table, for `plan`. Cached."""
        return None

    def plan(self, input: Input) -> Sequence[Task]:
        """One task for each output shard, and no more than the input has shards."""
        if not self.partitioned:
            return [Task([input.split(name) for name in input.splits])]
        return [Task(input.shard(number)) for number in range(input.shard_count)]

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        """Refuse an input that the stage cannot work on, before any task starts."""

    def prepare(self) -> None:
        """Import and download what the tasks need. It runs once in each process, untimed."""

    def locate(self, setting: str, select: Select | None = None) -> Path:
        """The local path for a `File`, `Pretrained` or `Upstream` setting, downloaded if needed.

        `select` picks other files of a repository than `select_files` does. They are in no
        fingerprint, so use them for checks, and not for the output.
        """
        resource = self._context.resources[setting]
        return resource.fetch(select or (lambda names: self.select_files(setting, names)))

    @model_validator(mode="after")
    def _refuse_settings_without_effect(self) -> Self:
        for setting, rule in setting_notes(self, OnlyFor):
            default = type(self).model_fields[setting].get_default(call_default_factory=True)
            if getattr(self, setting) != default and getattr(self, rule.setting) not in rule.values:
                choices = " or ".join(rule.values)
                raise ValueError(f"{setting}: applies only to {rule.setting}: {choices}. Remove it")
        return self
