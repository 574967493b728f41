"""The attributes and methods of `Stage` that few stages need. Every one has a safe default."""

from collections.abc import Sequence
from typing import ClassVar

import pyarrow as pa

from seqassets.columns.batches import BATCH_ROWS
from seqassets.settings import Settings
from seqassets.stage_api.ahead import Ahead
from seqassets.stage_api.check_settings import ValueCheck
from seqassets.stage_api.limits import Limit
from seqassets.stage_api.resources import usual_files
from seqassets.stage_api.setting_types import Role, named_columns, settings_in_role


class StageHooks(Settings):
    """A base of `Stage`. A stage overrides these as it does those of `Stage` itself."""

    # These describe an output that is not the usual rows, shard for shard.

    partitioned: ClassVar[bool] = True
    """False for a stage that sums up its whole input in one task."""
    holds_rows: ClassVar[bool] = True
    """False for a stage that writes only files."""
    samples: ClassVar[bool] = False
    """True lets the stage leave input rows unselected, neither used nor set aside."""

    def output_splits(self, splits: Sequence[str]) -> Sequence[str]:
        """The splits that the asset has even if no row lands in them, given the input's."""
        return splits

    def libraries(self) -> Sequence[str]:
        """The installed packages whose releases give other output. An upgrade makes it due."""
        return []

    # These ask more of the input, or less.

    def needed_columns(self) -> list[str]:
        """The columns that the input must have. By default, those that `Column` settings name."""
        return named_columns(self)

    def needs_whole_input(self) -> bool:
        """False if each shard can be built as soon as the input shard of its number exists."""
        return not self.partitioned or overrides(type(self), "plan")

    def needs_every_record(self) -> bool:
        """True refuses a source that set any record aside, for rows whose numbers matter."""
        return False

    def check_ahead(self, ahead: Ahead) -> None:
        """Refuse what `check` or `build` is sure to refuse later. It cannot call `locate`.

        `plan` calls it, and so does a build before each stage that leads to this one.
        """

    def select_files(self, setting: str, names: Sequence[str]) -> Sequence[str]:
        """Which files of the folder or repository that `setting` names the stage needs.

        By default all; but of a `Pretrained` called `model` or `tokenizer`, those that load one.
        """
        is_pretrained = setting in settings_in_role(self, Role.PRETRAINED)
        return usual_files(setting, names) if is_pretrained else names

    # These add checks on the output.

    value_checks: ClassVar[tuple[ValueCheck, ...]] = ()
    """The checks on the values that it makes, besides row accounting and leakage."""

    def groups(self, rows: pa.RecordBatch) -> pa.RecordBatch | None:
        """For the leakage check: the group of each of its own rows, which no two splits share."""
        return None

    def joins_rows(self) -> bool:
        """For the leakage check: true if it lays rows end to end, so no model sees one alone."""
        return False

    # These serve the report.

    def reject_limits(self, schema: pa.Schema) -> Sequence[Limit]:
        """The thresholds by which it sets rows aside, given the input's schema."""
        return []

    def concealed(self, texts: pa.Array) -> pa.Array:
        """These texts without what the stage hides. Quotes from before it are shown so."""
        return texts

    # These change only the speed.

    batch_rows: ClassVar[int] = BATCH_ROWS
    """The most rows that `transform` is given at once."""
    multithreaded: ClassVar[bool] = False
    """True if one task keeps every core busy, so that by default it gets no more workers."""
    reads_at_random: ClassVar[bool] = False
    """True if tasks jump about in the whole input. Their output then leaves the page cache."""

    def wanted_device(self) -> str:
        """`cpu`, `cuda:N`, or `cuda` for one worker on each visible GPU, if there are any."""
        return "cpu"


def overrides(stage: type[StageHooks], method: str) -> bool:
    """Whether a stage class replaces the default of this method."""
    return sum(method in vars(base) for base in stage.__mro__) > 1
