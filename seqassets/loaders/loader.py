"""The general loader: an asset's rows as dicts of tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from seqassets.columns.gather import SelectedTable
from seqassets.columns.ranges import Numbers
from seqassets.columns.splits import is_held_out
from seqassets.columns.tokens import PAIR_MASKS
from seqassets.errors import UsageError
from seqassets.loaders.collate import (
    Collator,
    check_labels,
    chosen_columns,
    columns_used,
    stored_lengths,
)
from seqassets.loaders.order import Epoch, Order
from seqassets.loaders.read_ahead import HeldRuns, ReadAhead
from seqassets.loaders.runs import read_run, run_edges
from seqassets.loaders.stepped import RUNS, SteppedLoader
from seqassets.store.hashing import digest
from seqassets.store.shards.in_place import SourceWatch
from seqassets.store.shards.parts import PartFile, PartReader, watch_sources
from seqassets.store.shards.row_checker import RowChecker
from seqassets.store.snapshot import Snapshot

_DEFAULT_BATCH_SIZE = 32
_MEASURED = ["input_ids", *PAIR_MASKS]
# A streaming loader looks this many times in each window for the runs that it will need next.
_STRETCHES_IN_A_WINDOW = 4
_CUT_FOR = "cut_for_ranks"


class Loader(SteppedLoader[dict[str, Any]]):
    """Get one from `Asset.loader`. No row comes twice in an epoch, on any rank.

    Each batch's rows are checked just before it is made, so a damaged row is never given.

        batches = DataLoader(asset.loader("train", 32), batch_size=None, num_workers=4)
    """

    def __init__(
        self,
        snapshot: Snapshot,
        split: str,
        *,
        batch_size: int | None,
        seed: int,
        shuffle: bool,
        drop_last: bool | None,
        rank: int | None,
        world_size: int | None,
        columns: Sequence[str] | None,
        pad_id: int | None,
        padding_side: str,
        group_by_length: bool,
        max_tokens: int | None,
        labels: str | None = None,
    ) -> None:
        super().__init__(rank, world_size)
        for name, size in (("batch_size", batch_size), ("max_tokens", max_tokens)):
            if size is not None and size < 1:
                raise UsageError(f"{name} is {size}. Give 1 or more.")
        if seed < 0:
            raise UsageError(f"seed is {seed}. Give 0 or more.")
        if padding_side not in ("left", "right"):
            raise UsageError(f'padding_side is "{padding_side}". Give "left" or "right".')
        parts = [file.part for file in snapshot.files_of(split)]
        self._snapshot, self._split = snapshot, split
        self._row_count = sum(part.rows for part in parts)
        self._content = digest([part.content for part in parts])[:16]
        self._columns = chosen_columns(snapshot.schema, snapshot.asset, columns)
        self._columns_used = columns_used(snapshot.schema, self._columns)
        check_labels(labels, snapshot.asset, self._columns)
        self._adds_labels = labels is not None
        self._pad_id, self._on_left = pad_id, padding_side == "left"
        self._batch_size = batch_size or (None if max_tokens else _DEFAULT_BATCH_SIZE)
        self._max_tokens = max_tokens
        if drop_last is None:
            drop_last = not is_held_out(split)
        self._choices = (seed, shuffle, drop_last, group_by_length)
        self._planned: tuple[tuple[int, int, int], Epoch] | None = None
        # What a loaded state says of `_cut_for`, or 0. Workers that already run must see it too.
        self._loaded_cut = torch.zeros(1, dtype=torch.int64).share_memory_()
        # `DataLoader` workers share these flags, so that no two check the same batch.
        flags = torch.zeros(RowChecker.flag_count(snapshot.files_of(split)), dtype=torch.bool)
        self._checked_batches = flags.share_memory_()
        self._check_sizes()

    def rows(self, step: int, epoch: int | None = None) -> list[int]:
        """The numbers within the split, as `trace` takes them, of this rank's rows at a step.

        They lead from a spike in the loss to the source lines behind it.

            project.trace("zinc/tokens", split="train", row=loader.rows(step=1200)[0])
        """
        epoch = self.epoch if epoch is None else epoch
        if not 0 <= step < (count := self._step_count(epoch)):
            raise UsageError(f"Epoch {epoch} has the steps 0 to {count - 1}, and not {step}.")
        return list(self._own_rows(epoch, step).tolist())

    def state_dict(self, step: int | None = None) -> dict[str, Any]:
        return super().state_dict(step) | ({_CUT_FOR: self._cut_for} if self._max_tokens else {})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        # A state of 0.2.0 does not say, and that release cut for the ranks that it ran on.
        self._loaded_cut[0] = state.get(_CUT_FOR, self.world_size)

    def __getstate__(self) -> dict[str, Any]:
        # A worker maps the files for itself.
        state = super().__getstate__() | {"_planned": None}
        mapped = ("_collate", "_checker", "_lengths", "_watch")
        return {name: value for name, value in state.items() if name not in mapped}

    def _step_count(self, epoch: int) -> int:
        return len(self._epoch(epoch).starts)

    def _batch(self, epoch: int, step: int) -> dict[str, Any] | None:
        rows = self._own_rows(epoch, step)
        self._checker.check(rows)
        while len(rows):
            # A source that was only touched is mapped again. One with other rows is an error.
            if not self._watch.changed():
                batch = self._collate(rows)
                if not self._watch.changed():
                    return batch
            del self._watch
            vars(self).pop("_collate", None)
        return None

    def _order_settings(self) -> dict[str, Any]:
        return {"content": self._content, **asdict(self._order)}

    @property
    def _cut_for(self) -> int:
        """The number of ranks for which an epoch's last rows are cut under a token budget."""
        return int(self._loaded_cut) or Order.cut_for(self.world_size)

    def _own_rows(self, epoch: int, step: int) -> Numbers:
        return self._epoch(epoch).own_rows(step, *self._ranks())

    def _epoch(self, number: int) -> Epoch:
        key = (number, self.world_size, self._cut_for)
        if self._planned is None or self._planned[0] != key:
            self._planned = (key, self._plan(number))
        return self._planned[1]

    def _plan(self, number: int) -> Epoch:
        return self._order.epoch(number, self._row_count, self._lengths, self._cut_for)

    @property
    def _order(self) -> Order:
        ranks = self.world_size
        return Order(
            *self._choices,
            global_batch_size=self._batch_size and self._batch_size * ranks,
            global_max_tokens=self._max_tokens and self._max_tokens * ranks,
            row_multiple=self._max_tokens and Order.multiple_for(ranks),
        )

    @cached_property
    def _lengths(self) -> Numbers | None:
        if not (self._max_tokens or self._order.group_by_length):
            return None
        return self._stored_lengths()

    def _stored_lengths(self) -> Numbers:
        """Damage to a length only changes the order, until the check of its row stops the pass."""
        table = self._snapshot.unchecked_rows(self._split, _MEASURED)
        lengths = stored_lengths(table, self._snapshot.asset)
        self._checker.check(np.array([lengths.argmin(), lengths.argmax()]))
        return lengths

    @cached_property
    def _checker(self) -> RowChecker:
        files = self._snapshot.files_of(self._split)
        return RowChecker(files, self._columns_read, self._checked_batches.numpy())

    @property
    def _columns_read(self) -> list[str]:
        measured = _MEASURED if self._max_tokens or self._order.group_by_length else []
        return [*self._columns_used, *measured]

    @cached_property
    def _watch(self) -> SourceWatch:
        is_mapped = self._snapshot.maps_source(self._split)
        return watch_sources(self._snapshot.files_of(self._split) if is_mapped else [])

    @cached_property
    def _collate(self) -> Collator:
        return self._collator_of(self._snapshot.unchecked_rows(self._split, self._columns_used))

    def _collator_of(self, table: SelectedTable) -> Collator:
        asset = self._snapshot.asset
        return Collator(table, asset, self._columns, self._pad_id, self._on_left, self._adds_labels)

    def _check_sizes(self) -> None:
        rows = f'"{self._split}" of {self._snapshot.asset}'
        if not self._row_count:
            raise UsageError(f"The split {rows} has no rows. Choose another.")
        if (
            self._max_tokens
            and self._lengths is not None
            and self._lengths.max() > self._max_tokens
        ):
            raise UsageError(
                f"Row {self._lengths.argmax():,} in {rows} has {self._lengths.max():,} tokens, "
                f"more than max_tokens, {self._max_tokens:,}. Raise it, or cut the rows."
            )
        if not len(self):
            raise UsageError(
                f"The split {rows} has {self._row_count:,} rows, fewer than one batch on "
                f"{self.world_size} ranks. Lower batch_size, or pass drop_last=False."
            )


class _Stretch(NamedTuple):
    """Consecutive steps, and the runs that have this rank's rows in them."""

    epoch: Epoch
    steps: range
    runs: HeldRuns
    collate: Collator


class StreamingLoader(Loader):
    """The loader of a store in a bucket. It fetches the runs of its own rows, ahead of their use.

    The steps of an epoch are cut into stretches. While it makes the batches of one, it fetches for
    the next few.
    """

    _stretch: _Stretch | None = None

    def __getstate__(self) -> dict[str, Any]:
        # The lengths travel along, which saves each worker a request for every stored batch.
        state = super().__getstate__() | {"_lengths": self._lengths}
        return {name: state[name] for name in state.keys() - {"_stretch", "_read_ahead"}}

    def _batch(self, epoch: int, step: int) -> dict[str, Any] | None:
        planned, ranks = self._epoch(epoch), self._ranks()
        if not len(rows := planned.own_rows(step, *ranks)):
            return None
        if not (self._stretch and self._stretch.epoch is planned and step in self._stretch.steps):
            self._stretch = None  # The runs that are used up are freed before the wait.
            window = self._order.steps_in_a_window(planned, len(self._run_edges) - 1)
            size = max(1, window // _STRETCHES_IN_A_WINDOW)
            steps = range(step, len(planned.starts))[: size * _STRETCHES_IN_A_WINDOW]
            now, *later = (steps[start : start + size] for start in range(0, len(steps), size))
            ahead = (planned.own_rows_in(each, *ranks) for each in later)
            runs = self._read_ahead.hold(planned.own_rows_in(now, *ranks), ahead)
            self._stretch = _Stretch(planned, now, runs, self._collator_of(runs.table))
        return self._stretch.collate(self._stretch.runs.places(rows))

    def _order_settings(self) -> dict[str, Any]:
        settings = super()._order_settings()
        # Unshuffled rows come in the same order as from a folder.
        return settings | {RUNS: self._runs_hash} if settings["shuffle"] else settings

    def _plan(self, number: int) -> Epoch:
        ranks = self._cut_for
        return self._order.epoch(number, self._row_count, self._lengths, ranks, self._run_edges)

    def _stored_lengths(self) -> Numbers:
        def of_part(file: PartFile) -> Numbers:
            table = read_run(PartReader(file, _MEASURED), lengths_only=True)
            return stored_lengths(table, self._snapshot.asset)

        files = self._snapshot.files_of(self._split)
        return np.concatenate(self._snapshot.store.storage.each(of_part, files))

    @cached_property
    def _run_edges(self) -> Numbers:
        return run_edges(self._snapshot.files_of(self._split))

    @cached_property
    def _runs_hash(self) -> str:
        return digest(self._run_edges.tolist())[:16]

    @cached_property
    def _read_ahead(self) -> ReadAhead:
        return ReadAhead(self._snapshot.files_of(self._split), self._columns_used, self._run_edges)
