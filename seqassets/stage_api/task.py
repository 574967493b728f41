"""What a stage is given: its whole input to plan from, and one task at a time to build."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from seqassets.columns.batches import BATCH_ROWS
from seqassets.columns.ranges import Numbers
from seqassets.columns.tokens import unflatten
from seqassets.stage_api.exchange import Decider, Exchange, Function
from seqassets.stage_api.published import Published
from seqassets.store.records import Span
from seqassets.store.shards.keyed_rows import KeyedRows
from seqassets.store.shards.rows import AssetFiles, Rows


class Batch(NamedTuple):
    """Consecutive input rows of one split."""

    split: str
    rows: pa.RecordBatch
    origins: Numbers
    """The number of each row, counted from 0 through the task's inputs, laid end to end."""

    def filter(self, wanted: Any) -> "Batch":
        """The rows where `wanted` is true. Unlike `out.keep`, it gives the others no fate."""
        mask = pa.array(wanted, pa.bool_()).fill_null(False)
        origins = self.origins[mask.to_numpy(zero_copy_only=False)]
        return self._replace(rows=self.rows.filter(mask), origins=origins)

    def without_columns(self) -> "Batch":
        """The same rows, unread. `out.write_with` passes them on without comparing any column."""
        return PartialBatch(self.split, self.rows.select([]), self.origins)


class PartialBatch(Batch):
    """A batch with only some of its input's columns. `out.write_with` passes on the others too."""

    __slots__ = ()


def _ignore(share: float) -> None:
    pass


@dataclass
class Task:
    """The work for one shard. Its output may depend only on `inputs`, `params` and the settings."""

    inputs: Sequence[Rows] = ()
    params: Mapping[str, Any] = field(default_factory=dict)
    """JSON values, numpy arrays or Arrow tables."""
    previous: KeyedRows = field(init=False, repr=False, compare=False)
    """In `build`: the keyed rows of the published version, if it has the same settings and code."""
    published: Published | None = field(default=None, init=False, repr=False, compare=False)
    """In `build`: the published version, even if other settings or older code made it."""
    _lookup_starts: Mapping[Rows, int] = field(default_factory=dict, init=False, repr=False)
    _on_progress: Callable[[float], None] = field(default_factory=lambda: _ignore, init=False)

    @property
    def row_count(self) -> int:
        """The number of rows in all its inputs."""
        return sum(len(rows) for rows in self.inputs)

    def batches(
        self, max_rows: int = BATCH_ROWS, columns: Sequence[str] | None = None
    ) -> Iterator[Batch]:
        """Every input row in order, with its split and its origin. Progress follows along.

        Given `columns`, only those of them that the input has are read.

        >>> count = sum(len(batch.rows) for batch in task.batches())
        """
        start, total = 0, self.row_count
        kind = Batch if columns is None else PartialBatch
        for rows in self.inputs:
            for batch in (rows if columns is None else rows.select(columns)).batches(max_rows):
                stop = start + batch.num_rows
                yield kind(rows.split, batch, np.arange(start, stop))
                self.report(stop / total)
                start = stop

    def joint_origins(self, origins: Numbers, other: Rows, numbers: Numbers) -> pa.Array:
        """Origins for rows that also draw on the rows `numbers` of `other`, where -1 is none."""
        both = np.stack([origins, numbers + self._lookup_starts[other]], axis=1)
        kept = np.stack([np.ones(len(numbers), np.bool_), numbers >= 0], axis=1)
        return unflatten(both[kept], np.append(0, np.cumsum(1 + kept[:, 1])))

    def report(self, share: float) -> None:
        """Say how much of the task is done, from 0 to 1."""
        self._on_progress(share)


class Input:
    """The asset that a stage reads. The `Rows` that it hands out are the inputs of tasks."""

    def __init__(
        self,
        files: AssetFiles,
        summary_of: Callable[[Rows], Any],
        max_tasks: int | None,
        *,
        regroup: bool = False,
        decider: Decider | None = None,
    ) -> None:
        """With `regroup`, neighbouring shards count as one, to make at most `max_tasks`."""
        stored = len(files.shards)
        self.asset, self.splits = files.asset, list(files.splits)
        self.shard_count = min(stored, max_tasks or stored) if regroup else stored
        self.max_tasks = max_tasks
        """How many tasks `plan` may give. None where the stage decides its pipeline's shards."""
        self.assets: Mapping[str, Input] = {}
        """For a stage with an `InputAsset` setting, each input, by its name in that setting."""
        self._files, self._summary_of, self._decider = files, summary_of, decider
        self._spans: dict[Span, Rows] = {}
        self._unselected: int | None = None

    @property
    def schema(self) -> pa.Schema:
        """The columns. There must be at least one row."""
        return self._files.files[0].schema()

    def shard(self, number: int) -> list[Rows]:
        """A shard's parts: its rows of each split that it has any of."""
        shards = self._files.shards[self._stored(number) : self._stored(number + 1)]
        splits = dict.fromkeys(file.part.split for files in shards for file in files)
        return [self.split(split, number, number + 1) for split in splits]

    def parts(self, split: str | None = None) -> list[Rows]:
        """The parts of one split, or of all, in the order of their shards."""
        parts = (part for number in range(self.shard_count) for part in self.shard(number))
        return [part for part in parts if split in (None, part.split)]

    def split(self, name: str, first: int = 0, stop: int | None = None) -> Rows:
        """A whole split, or what lies in the shards from `first` up to `stop`, as one input."""
        stop = self.shard_count if stop is None else stop
        span = Span(
            asset=self.asset, split=name, first=self._stored(first), stop=self._stored(stop)
        )
        # Tasks that read the same rows share one object, so they are hashed and mapped once.
        if span not in self._spans:
            self._spans[span] = Rows(span, self._files.of_span(span), range(first, stop))
        return self._spans[span]

    def summary(self, part: Rows) -> Any:
        """What the stage's `summarize` gave for one of `parts()`."""
        return self._summary_of(part)

    def exchange(self, function: Function, parts: Sequence[Rows] | None = None) -> Exchange:
        """The tables that workers make of these parts, or of all, to decide on by their keys."""
        assert self._decider, "the engine gives an input its decider"
        return self._decider.start(function, self.parts() if parts is None else parts)

    def leave(self, count: int) -> None:
        """Say that the plan leaves so many rows unselected. The `accounting` check holds to it."""
        self._unselected = (self._unselected or 0) + count

    def _stored(self, shard: int) -> int:
        return shard * len(self._files.shards) // self.shard_count
