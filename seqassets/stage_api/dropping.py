"""The `only_splits:` setting, for stages that drop rows."""

from collections.abc import Sequence

import pyarrow as pa

from seqassets.stage_api.helpers import require_splits
from seqassets.stage_api.stage import Stage


class DroppingStage(Stage):
    """A stage that drops rows, and can be told to leave some splits as they are."""

    only_splits: list[str] | None = None

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        require_splits("only_splits", self.only_splits or [], splits)

    def applies_to(self, split: str) -> bool:
        return self.only_splits is None or split in self.only_splits
