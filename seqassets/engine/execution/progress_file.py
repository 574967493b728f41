"""How workers tell a build how far their tasks have come."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from seqassets.engine.progress import Update, in_background
from seqassets.errors import SeqassetsError


@dataclass(frozen=True)
class ProgressFile:
    """A share from 0 to 1 for each task, in a scratch folder that the build and its workers see."""

    folder: Path

    @property
    def _path(self) -> Path:
        return self.folder / "progress.f4"

    @contextmanager
    def followed(self, weights: NDArray[np.float64], update: Update) -> Iterator[None]:
        """Start all tasks at 0, and keep passing the weighted sum of their shares to `update`."""
        np.zeros(len(weights), np.float32).tofile(self._path)

        def follow(finished: threading.Event) -> None:
            while not finished.wait(0.25):
                update(float((np.fromfile(self._path, np.float32) * weights).sum()))

        with in_background(follow):
            yield

    @contextmanager
    def of_task(self, number: int) -> Iterator[Update]:
        """Gives the function with which one task reports its share."""
        with self._path.open("r+b", buffering=0) as file:

            def report(share: float) -> None:
                # A cluster's workers outlive a cancelled build. Its folder vanishing stops them.
                if not self.folder.exists():
                    raise SeqassetsError("The build was stopped.")
                file.seek(4 * number)
                file.write(np.float32(share).tobytes())

            yield report
