"""What a build and its workers share about some tasks: one message, and each one's progress."""

import os
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from seqassets.engine.progress import Update, in_background
from seqassets.errors import SeqassetsError
from seqassets.store.layout import Store

SHARE = np.dtype("<f4")


class BuildStopped(SeqassetsError):
    """A cluster's workers outlive a cancelled build. Its board vanishing stops their tasks."""

    def __init__(self, message: str = "The build was stopped.") -> None:
        super().__init__(message)


class Board(Hashable, Protocol):
    """A small handle that each task carries: a `FolderBoard`, or a `SchedulerBoard`."""

    def read(self) -> bytes:
        """The message. A worker calls this before it touches the store."""

    def report(self, number: int, share: float) -> None:
        """Say how much of a task is done, from 0 to 1."""

    def shares(self) -> bytes:
        """For the build: a `SHARE` for each task, as far as the last that has reported."""


@dataclass(frozen=True)
class FolderBoard:
    """The board of processes on one machine."""

    folder: Path

    @staticmethod
    @contextmanager
    def open(store: Store, message: bytes) -> Iterator["FolderBoard"]:
        with store.scratch() as folder:
            (folder / "message").write_bytes(message)
            (folder / "shares").touch()
            yield FolderBoard(folder)

    def read(self) -> bytes:
        return (self.folder / "message").read_bytes()

    def report(self, number: int, share: float) -> None:
        with (self.folder / "shares").open("r+b", buffering=0) as file:
            os.pwrite(file.fileno(), SHARE.type(share).tobytes(), number * SHARE.itemsize)

    def shares(self) -> bytes:
        return (self.folder / "shares").read_bytes()


@contextmanager
def followed(
    board: Board, weights: NDArray[np.float64], update: Update
) -> Iterator[NDArray[np.float64]]:
    """Keep passing the weighted sum of the tasks' shares to `update`.

    Gives an array in which the build sets the shares that it knows, as of tasks that have ended.
    """
    known = np.zeros(len(weights))

    def follow(finished: threading.Event) -> None:
        while not finished.wait(0.25):
            shares, reported = known.copy(), np.frombuffer(board.shares(), SHARE)
            shares[: len(reported)] = np.maximum(shares[: len(reported)], reported)
            update(float((shares * weights).sum()))

    with in_background(follow):
        yield known
