"""The class that every stage, built in or the user's own, derives from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import pyarrow as pa

from seqassets.errors import SeqassetsError, UsageError, suggest
from seqassets.settings import Settings
from seqassets.stage_api.check_settings import CheckSettings, ValueCheck
from seqassets.stage_api.module_source import SOURCE_AS_RUN, source_on_disk
from seqassets.stage_api.output import Output
from seqassets.stage_api.resources import Resource, usual_files
from seqassets.stage_api.setting_types import Role, RunOnly, settings_in_role
from seqassets.stage_api.task import Input, Task
from seqassets.store.layout import Store
from seqassets.store.shards.rows import BATCH_ROWS, Rows


@dataclass(frozen=True)
class Context:
    """What the engine tells a stage about its surroundings."""

    place: str
    store: Store
    resources: Mapping[str, Resource]


class Stage(Settings):
    """One step of a pipeline. Its settings are typed fields; its docstring says what a row is.

    To map each row to one row, define `transform`. For anything else define `build`, and `plan`
    too if an output shard does not come from the input shard of the same number.
    """

    version: ClassVar[int | None] = None
    """Raise it when the output changes. With None, any change to the source code counts."""
    partitioned: ClassVar[bool] = True
    """False for a stage that sums up its whole input in one task."""
    holds_rows: ClassVar[bool] = True
    """False for a stage that writes only files."""
    samples: ClassVar[bool] = False
    """True lets the stage leave input rows unselected, neither used nor set aside."""
    multithreaded: ClassVar[bool] = False
    """True if one task keeps every core busy, so that by default it gets no more workers."""
    reads_at_random: ClassVar[bool] = False
    """True if tasks jump about in the whole input. Finished shards then leave it the page cache."""
    batch_rows: ClassVar[int] = BATCH_ROWS
    """The most rows that `transform` is given at once."""
    value_checks: ClassVar[tuple[ValueCheck, ...]] = ()
    """The checks on the values that it makes, besides row accounting and leakage."""

    input: RunOnly[str | None] = None
    checks: RunOnly[CheckSettings] = CheckSettings()
    drop: list[str] = []

    _context: Context

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not cls.__module__.startswith("seqassets."):
            SOURCE_AS_RUN[cls.__module__] = source_on_disk(cls.__module__)

    def transform(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Give as many rows as came in. The input's other columns are kept."""
        raise NotImplementedError

    def build(self, task: Task, out: Output) -> None:
        """Make one shard: write its rows or files, and set aside the rows that go no further."""
        needed = settings_in_role(self, Role.COLUMN).values()
        for batch in task.batches(self.batch_rows):
            batch = out.keep_filled(batch, *needed)
            if batch.rows.num_rows:
                out.write_with(batch, self._transformed(batch.rows))

    def summarize(self, part: Rows) -> Any:
        """Reduce one part of the input to JSON values or an Arrow table, for `plan`. Cached."""
        return None

    def plan(self, input: Input) -> Sequence[Task]:
        """One task for each output shard, and no more than the input has shards."""
        if not self.partitioned:
            return [Task([input.split(name) for name in input.splits])]
        return [Task(input.shard(number)) for number in range(input.shard_count)]

    def needs_whole_input(self) -> bool:
        """False if each shard can be built as soon as the input shard of its number exists."""
        return not self.partitioned or type(self).plan is not Stage.plan

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        """Refuse an input that the stage cannot work on, before any task starts."""

    def prepare(self) -> None:
        """Import and download what the tasks need. It runs once in each process, untimed."""

    def output_splits(self, splits: Sequence[str]) -> Sequence[str]:
        """The splits that the asset has even if no row lands in them, given the input's."""
        return splits

    def groups(self, rows: pa.RecordBatch) -> pa.RecordBatch | None:
        """For the leakage check: the group of each of its own rows, which no two splits share."""
        return None

    def wanted_device(self) -> str:
        """`cpu`, `cuda:N`, or `cuda` for one worker on each visible GPU, if there are any."""
        return "cpu"

    def needed_columns(self) -> list[str]:
        """The columns that the input must have."""
        return list(settings_in_role(self, Role.COLUMN).values())

    def needs_every_record(self) -> bool:
        """True refuses a source that set any record aside, for rows whose numbers matter."""
        return False

    def select_files(self, setting: str, names: Sequence[str]) -> Sequence[str]:
        """Which files of the folder or repository that `setting` names the stage needs."""
        return usual_files(setting, names)

    def locate(self, setting: str) -> Path:
        """The local path for a `File`, `Pretrained` or `Upstream` setting, downloaded if needed."""
        resource = self._context.resources[setting]
        return resource.fetch(lambda names: self.select_files(setting, names))

    def _bound_to(self, context: Context) -> Self:
        stage = self.model_copy()
        stage._context = context
        return stage

    def _transformed(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        result = self.transform(rows)
        if isinstance(result, pa.Table) and result.num_rows:
            result = pa.concat_batches(result.to_batches())
        if not isinstance(result, pa.RecordBatch | pa.Table):
            kind = type(result).__name__
            raise SeqassetsError(f"transform returned a {kind}. Return a pyarrow.RecordBatch.")
        if result.num_rows != rows.num_rows:
            raise SeqassetsError(
                f"transform was given {rows.num_rows:,} rows and returned {result.num_rows:,}. "
                "To drop or add rows, define build instead, which accounts for them."
            )
        return result

    def _error(self, cause: str, setting: str) -> SeqassetsError:
        return SeqassetsError(f"{cause} Set {setting}: in {self._context.place}.")

    def _only_where(self, choice: str, values_for: Mapping[str, Sequence[str]]) -> None:
        """For a validator: refuse a setting that does nothing under the value of `choice`."""
        for setting, values in values_for.items():
            is_set = getattr(self, setting) != type(self).model_fields[setting].default
            if is_set and getattr(self, choice) not in values:
                raise ValueError(
                    f"{setting}: applies only to {choice}: {' or '.join(values)}. Remove it"
                )

    def _require_type(
        self, schema: pa.Schema, column: str, fits: Callable[[pa.DataType], bool], wanted: str
    ) -> None:
        kind = schema.field(column).type
        if not (fits(kind) or pa.types.is_null(kind)):
            raise SeqassetsError(
                f'{self._context.place} needs {wanted} in the column "{column}", which holds '
                f"{kind}. Name another column, or set its type under types: in the source."
            )

    def _require_splits(self, setting: str, named: Sequence[str], splits: Sequence[str]) -> None:
        for name in named:
            if name not in splits:
                raise UsageError(
                    f'{self._context.place}.{setting}: the input has no split "{name}". '
                    + suggest(name, splits)
                )


class DroppingStage(Stage):
    """A stage that only drops rows, and so can leave some splits as they are."""

    only_splits: list[str] | None = None

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        self._require_splits("only_splits", self.only_splits or [], splits)

    def applies_to(self, split: str) -> bool:
        return self.only_splits is None or split in self.only_splits
