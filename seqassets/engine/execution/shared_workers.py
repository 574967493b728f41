"""The workers that a build's sources and stages take turns to use."""

from contextlib import AbstractContextManager

from seqassets.engine.execution.board import Board, FolderBoard
from seqassets.engine.execution.cluster import Cluster
from seqassets.engine.execution.workers import ProcessPool, ThisProcess, Workers, core_count
from seqassets.engine.progress import Reporter
from seqassets.graph.operation import Compute
from seqassets.store.layout import Store

# Below this much input, starting processes takes longer than they save.
_START_BYTES = 64_000_000
_REUSE_BYTES = 8_000_000


class SharedWorkers:
    """Starts a pool, or joins a cluster, when work first calls for it, and keeps it for the next.

    `Build` owns one. Whoever leaves tasks unfinished, or workers unfit for other work, closes it.
    """

    def __init__(self, compute: Compute, reporter: Reporter) -> None:
        self.compute, self._reporter = compute, reporter
        self._running: Workers | None = None

    def count_for(self, size: float) -> int:
        """How many local processes should share so many bytes of input."""
        least = _REUSE_BYTES if self._running else _START_BYTES
        return self.compute.workers or (core_count() if size >= least else 1)

    @property
    def cluster(self) -> Cluster | None:
        if not self.compute.scheduler:
            return None
        if not isinstance(self._running, Cluster):
            self._running = Cluster(self.compute.scheduler, self._reporter)
        return self._running

    def board(self, store: Store, message: bytes = b"") -> AbstractContextManager[Board]:
        """A board that any workers which `get` gives can reach."""
        return (self.cluster.board if self.cluster else FolderBoard.open)(store, message)

    def get(self, count: int) -> Workers:
        """The cluster if the build has one, and otherwise at least `count` local processes."""
        if self.cluster:
            return self.cluster
        if count <= 1:
            return ThisProcess()
        if not self._running or self._running.count < count:
            self.close()
            self._running = ProcessPool(count)
        return self._running

    def close(self) -> None:
        if running := self._running:
            self._running = None
            running.close()
