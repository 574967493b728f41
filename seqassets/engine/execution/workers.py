"""Where tasks run: in this process, or in a pool of new ones."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any, Protocol, TypeVar

from seqassets.errors import SeqassetsError

T = TypeVar("T")


class Workers(Protocol):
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

        threads = str(max(1, core_count() // count))
        limits = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")
        self._executor = ProcessPoolExecutor(
            count,
            initializer=_start_worker,
            initargs=(os.getpid(),),
            env=dict.fromkeys(limits, threads),
        )
        self._is_idle = True

    def run(
        self, work: Callable[..., T], calls: Sequence[tuple[Any, ...]]
    ) -> Iterator[tuple[int, T]]:
        from loky import BrokenProcessPool

        try:
            self._is_idle = False
            futures = {self._executor.submit(work, *call): i for i, call in enumerate(calls)}
            for future in as_completed(futures):
                yield futures[future], future.result()
            self._is_idle = True
        except BrokenProcessPool as error:
            raise SeqassetsError(
                "A worker process died, most often for lack of memory. Finished shards are kept: "
                "build again, with fewer --workers."
            ) from error

    def close(self) -> None:
        from loky.backend.utils import kill_process_tree

        # loky ends workers one by one, and each takes a while to unmap a large input. Busy ones
        # are still left to it, since it would wait for ever for the rest of a half-sent result.
        idle = list(self._executor._processes.values()) if self._is_idle else []
        self._executor.shutdown(wait=not idle, kill_workers=True)
        with ThreadPoolExecutor(len(idle) or 1) as threads:
            threads.map(kill_process_tree, idle)


def core_count() -> int:
    from loky import cpu_count

    return int(cpu_count())


def _start_worker(parent: int) -> None:
    from loky import process_executor

    # loky replaces a worker that grows by 300 MB, and a model would then be loaded again.
    process_executor._MAX_MEMORY_LEAK_SIZE = float("inf")
    # Ctrl-C reaches the whole process group, and the parent decides what happens.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_without, args=(parent,), daemon=True).start()


def _exit_without(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
