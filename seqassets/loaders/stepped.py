"""What every loader shares: epochs and steps, ranks, `DataLoader` workers, and resuming."""

from collections.abc import Iterator, Mapping
from typing import Any, Generic, TypeVar

import torch
import torch.distributed as distributed
from torch.utils.data import IterableDataset, get_worker_info

from seqassets.errors import UsageError

B = TypeVar("B")

_MAX_WORKERS = 1024
RUNS = "runs"
"""The setting of an order that only the streaming order has: a hash of where its runs lie."""


class SteppedLoader(IterableDataset[B], Generic[B]):
    """A loader whose batches are a pure function of its settings, the epoch and the step.

    Each pass is the next epoch. Of W workers, each makes every Wth step, so a `DataLoader` with
    `batch_size=None` yields the same batches in the same order for any W.
    """

    def __init__(self, rank: int | None, world_size: int | None) -> None:
        if (rank is None) != (world_size is None):
            raise UsageError("Give both rank and world_size, or neither.")
        if rank is not None and not 0 <= rank < (world_size or 0):
            raise UsageError(
                f"rank is {rank}. It must be from 0 to below world_size, {world_size}."
            )
        self._known_ranks = None if rank is None or world_size is None else (rank, world_size)
        # The (epoch, step) at which each worker's next pass starts. Workers are copies of this
        # object, and shared memory is their only way to tell it, or be told, that time moved on.
        self._next_pass = torch.zeros(_MAX_WORKERS, 2, dtype=torch.int64).share_memory_()
        self._position = self._latest_seek = (0, 0)
        # What this process last left there. Anything else means that workers have made a pass.
        self._expected = (0, 0)
        self._worker_resumes = False

    def _step_count(self, epoch: int) -> int:
        raise NotImplementedError

    def _batch(self, epoch: int, step: int) -> B | None:
        """This rank's part of a step. With None, it sits the step out."""
        raise NotImplementedError

    def _order_settings(self) -> dict[str, Any]:
        """All that the global batches depend on. A state is refused where any of it differs."""
        raise NotImplementedError

    @property
    def rank(self) -> int:
        return self._ranks()[0]

    @property
    def world_size(self) -> int:
        return self._ranks()[1]

    @property
    def epoch(self) -> int:
        """The epoch of the latest pass, or else of the first to come."""
        upcoming = self._upcoming()
        return upcoming[0] if upcoming == self._latest_seek else upcoming[0] - 1

    def __len__(self) -> int:
        """The steps in the whole of `epoch`."""
        return self._step_count(self.epoch)

    def set_epoch(self, epoch: int) -> None:
        """Make `epoch` the next pass. A step that was just loaded for that epoch is kept.

        Without it, each pass is the epoch after the last.

            loader.set_epoch(3)
        """
        upcoming = self._upcoming()
        self._seek(epoch, upcoming[1] if epoch == upcoming[0] else 0)

    def state_dict(self, step: int | None = None) -> dict[str, Any]:
        """Where the loader stands, the same on every rank.

        A plain `DataLoader`'s workers run ahead of the training loop. With them, give `step`: how
        many batches of this epoch are done, those from before a resume included.

            torch.save({"model": model.state_dict(), "loader": loader.state_dict()}, path)
        """
        if step is not None:
            position = (self.epoch, step)
        elif get_worker_info() or self._upcoming() == self._expected:
            position = self._position
        else:
            raise UsageError(
                "DataLoader workers run ahead, so this loader cannot know how many batches were "
                "used. Call state_dict(step=...), or use torchdata's StatefulDataLoader."
            )
        return {"epoch": position[0], "step": position[1], "order": self._order_settings()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from `state`, with any number of ranks and workers.

        A state that would give other batches, because the rows or a setting differ, is refused.

            loader.load_state_dict(torch.load(path)["loader"])
        """
        settings = self._order_settings()
        if (was_streamed := RUNS in state["order"]) != (RUNS in settings):
            then, now = ("bucket", "folder") if was_streamed else ("folder", "bucket")
            raise UsageError(
                f"This state was saved from a store in a {then}, and the loader reads a {now}, "
                f"whose rows are shuffled in another way. Resume from a {then}, which "
                "seqassets copy can fill, or start afresh with set_epoch."
            )
        for name, value in settings.items():
            if (saved := state["order"].get(name)) != value:
                raise UsageError(
                    f"This state was saved with {name} = {saved!r}, and the loader has {value!r}, "
                    "so its batches are others. Make them agree, or start afresh with set_epoch."
                )
        if worker := get_worker_info():
            # StatefulDataLoader gives each worker back its own state: its own next step.
            self._position, self._worker_resumes = (state["epoch"], state["step"]), True
            self._begin(worker.id, worker.num_workers, state["epoch"])
        else:
            self._seek(state["epoch"], state["step"])

    def __iter__(self) -> Iterator[B]:
        if not (worker := get_worker_info()):
            return self._pass_alone()
        if not self._worker_resumes:
            epoch, step = self._upcoming(worker.id)
            self._position = (epoch, step + worker.id)
            self._begin(worker.id, worker.num_workers, epoch)
        self._worker_resumes = False
        return self._batches(*self._position, stride=worker.num_workers)

    def __getstate__(self) -> dict[str, Any]:
        self._ranks()  # A spawned worker has no process group to ask.
        return self.__dict__.copy()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._next_pass.share_memory_()

    def _pass_alone(self) -> Iterator[B]:
        epoch, step = self._position = self._upcoming()
        self._begin(0, 1, epoch)
        self._expected = self._upcoming()
        yield from self._batches(epoch, step, stride=1)
        self._position = self._upcoming()

    def _batches(self, epoch: int, first: int, stride: int) -> Iterator[B]:
        for step in range(first, self._step_count(epoch), stride):
            batch = self._batch(epoch, step)
            self._position = (epoch, step + stride)
            if batch is not None:
                yield batch

    def _upcoming(self, worker: int = 0) -> tuple[int, int]:
        epoch, step = self._next_pass[worker].tolist()
        return epoch, step

    def _begin(self, worker: int, workers: int, epoch: int) -> None:
        following = torch.tensor([epoch + 1, 0])
        self._next_pass[worker] = following
        if worker == 0:  # The next pass may have more workers.
            self._next_pass[workers:] = following

    def _seek(self, epoch: int, step: int) -> None:
        if epoch < 0 or step < 0:
            raise UsageError(f"Epochs and steps count from 0, but this is {epoch} and {step}.")
        self._next_pass[:] = torch.tensor([epoch, step])
        self._position = self._latest_seek = self._expected = (epoch, step)

    def _ranks(self) -> tuple[int, int]:
        if not self._known_ranks and distributed.is_available() and distributed.is_initialized():
            self._known_ranks = (distributed.get_rank(), distributed.get_world_size())
        return self._known_ranks or (0, 1)
