"""The `splits:` setting, and the stages that cut one split into several by it."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Annotated, Any, Literal

import pyarrow as pa
from pydantic import PlainValidator

from seqassets.stage_api import SPLIT_NAME, SeqassetsError, Stage, UsageError, require_splits

REST = "rest"
Size = int | float | Literal["rest"]


def share_of(size: Size) -> Fraction:
    """As it was written: as floats, 0.29 of 100 rows would round down to 28."""
    return Fraction(str(size)) if isinstance(size, float) else Fraction(0)


def _checked(splits: Any) -> Any:
    if not isinstance(splits, dict) or not splits:
        raise ValueError("give each split its size, as in {train: 0.9, test: rest}")
    for name, size in splits.items():
        if not SPLIT_NAME.fullmatch(str(name)):
            raise ValueError(f'"{name}" cannot name a split: use letters, digits and _')
        is_count, is_share = type(size) is int and size > 0, type(size) is float and 0 < size <= 1
        if not (is_count or is_share or size == REST):
            raise ValueError(
                f"{name}: {size} is no size. Give a number of rows, a share such as 0.1, or rest"
            )
    if list(splits.values()).count(REST) > 1:
        raise ValueError("only one split can take the rest")
    if (total := sum(map(share_of, splits.values()))) > 1:
        raise ValueError(f"the shares add up to {float(total):g}. Lower them to 1 or less")
    return splits


Splits = Annotated[Any, PlainValidator(_checked)]


class SplittingStage(Stage):
    """A stage that deals the rows of one split into `splits`. Other splits pass through."""

    samples = True

    splits: Splits = None
    from_split: str | None = None

    @property
    def new_splits(self) -> list[str]:
        return list(self.splits or [])

    def output_splits(self, splits: Sequence[str]) -> Sequence[str]:
        if not self.splits:
            return splits
        source = self.from_split or splits[0]
        return list(dict.fromkeys([*self.new_splits, *(name for name in splits if name != source)]))

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        if self.splits:
            self._source_split(splits)

    def _source_split(self, splits: Sequence[str]) -> str:
        if self.from_split is None and len(splits) > 1:
            raise UsageError(
                f"The input has the splits {', '.join(splits)}. "
                "Say with from_split: which one to draw from."
            )
        source = self.from_split or splits[0]
        require_splits("from_split", [source], splits)
        if clash := (set(self.new_splits) & set(splits)) - {source}:
            raise UsageError(
                f'the input already has a split "{min(clash)}", which passes through. Give the '
                "new one another name.",
                setting="splits",
            )
        return source

    def _runs(self, row_count: int, source: str, unit: str = "rows") -> Mapping[str, range]:
        """Each split's run of consecutive rows, in the order written."""
        counts = {
            name: size if isinstance(size, int) else int(share_of(size) * row_count)
            for name, size in self.splits.items()
        }
        shares = [name for name, size in self.splits.items() if isinstance(size, float)]
        if sum(map(share_of, self.splits.values())) == 1:
            counts[shares[-1]] += row_count - sum(counts[name] for name in shares)
        if (asked := sum(counts.values())) > row_count:
            raise SeqassetsError(
                f"splits: asks for {asked:,} {unit}, and the input's split "
                f'"{source}" has {row_count:,}. Lower the sizes, or give one split the size rest.',
                setting="splits",
            )
        runs, start = {}, 0
        for name, size in self.splits.items():
            runs[name] = range(start, start + (row_count - asked if size == REST else counts[name]))
            start = runs[name].stop
        return runs


def within(runs: Mapping[str, range], start: int, stop: int) -> dict[str, range]:
    """What there is of each run between two row numbers."""
    cut = {name: range(max(run.start, start), min(run.stop, stop)) for name, run in runs.items()}
    return {name: run for name, run in cut.items() if run}
