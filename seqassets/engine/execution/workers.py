"""Where tasks run: in this process, or in a pool of new ones."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from typing import Any, Protocol, TypeVar

from seqassets.errors import SeqassetsError

T = TypeVar("T")


class Workers(Protocol):
    """Where a stage's tasks run: `ThisProcess`, a `ProcessPool` or a `Cluster`."""

    def run(
        self, work: Callable[..., T], calls: Sequence[tuple[Any, ...]]
    ) -> Iterator[tuple[int, T]]:
        """Make each call, and yield its index and result as it finishes."""

    def close(self) -> None:
        """Stop at once, abandoning whatever still runs."""


class ThisProcess:
    def run(
        self, work: Callable[..., T], calls: Sequence[tuple[Any, ...]]
    ) -> Iterator[tuple[int, T]]:
        for index, arguments in enumerate(calls):
            yield index, work(*arguments)

    def close(self) -> None:
        pass


class ProcessPool:
    """Spawned by loky, which does not run the caller's script again as multiprocessing would."""

    def __init__(self, count: int) -> None:
        from loky import ProcessPoolExecutor

        limits = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")
        environment = dict.fromkeys(limits, str(max(1, core_count() // count)))
        # loky replaces a worker that grows by 300 MB, and a model would then be loaded again.
        environment["LOKY_MAX_MEMORY_LEAK_SIZE"] = str(1 << 62)
        self._executor = ProcessPoolExecutor(
            count, initializer=_start_worker, initargs=(os.getpid(),), env=environment
        )

    def run(
        self, work: Callable[..., T], calls: Sequence[tuple[Any, ...]]
    ) -> Iterator[tuple[int, T]]:
        from loky import BrokenProcessPool

        try:
            futures = {self._executor.submit(work, *call): i for i, call in enumerate(calls)}
            for future in as_completed(futures):
                yield futures[future], future.result()
        except BrokenProcessPool as error:
            raise SeqassetsError(
                "A worker process died, most often for lack of memory. Finished shards are kept: "
                "build again, with fewer --workers."
            ) from error

    def close(self) -> None:
        self._executor.shutdown(kill_workers=True)


def core_count() -> int:
    from loky import cpu_count

    return int(cpu_count())


def _start_worker(parent: int) -> None:
    # Ctrl-C reaches the whole process group, and the parent decides what happens.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_without, args=(parent,), daemon=True).start()


def _exit_without(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
