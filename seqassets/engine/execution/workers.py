"""Where tasks run: in this process, or in a pool of new ones."""

import gc
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar, cast

from seqassets.errors import SeqassetsError

T = TypeVar("T")


class Workers(Protocol):
    """Where tasks run: `ThisProcess`, `Threads`, a `ProcessPool` or a `Cluster`."""

    @property
    def count(self) -> int:
        """How many tasks can run at once."""

    def start(self, work: Callable[..., T], *arguments: Any) -> Callable[[], T]:
        """Begin one call, and give a function that waits for its result."""

    def run(
        self, work: Callable[..., T], calls: Sequence[tuple[Any, ...]]
    ) -> Iterator[tuple[int, T]]:
        """Make each call, and yield its index and result as it finishes."""

    def close(self) -> None:
        """Stop at once, abandoning whatever still runs."""


def in_order(started: Iterable[Callable[[], T]], ahead: int) -> Iterator[T]:
    """The results of calls that are started only as needed, to keep `ahead` of them under way."""
    waiting: deque[Callable[[], T]] = deque()
    for result in started:
        waiting.append(result)
        if len(waiting) > ahead:
            yield waiting.popleft()()
    while waiting:
        yield waiting.popleft()()


class ThisProcess:
    count = 1

    def start(self, work: Callable[..., T], *arguments: Any) -> Callable[[], T]:
        return lambda: work(*arguments)

    def run(
        self, work: Callable[..., T], calls: Sequence[tuple[Any, ...]]
    ) -> Iterator[tuple[int, T]]:
        for index, arguments in enumerate(calls):
            yield index, work(*arguments)

    def close(self) -> None:
        pass


class Threads:
    """Threads of this process, for tasks that mostly wait. `stop` makes the running ones end."""

    def __init__(self, count: int, stop: Callable[[], None]) -> None:
        self.count, self._stop, self._executor = count, stop, ThreadPoolExecutor(count)

    def start(self, work: Callable[..., T], *arguments: Any) -> Callable[[], T]:
        return self._executor.submit(work, *arguments).result

    def run(
        self, work: Callable[..., T], calls: Sequence[tuple[Any, ...]]
    ) -> Iterator[tuple[int, T]]:
        return _as_finished(self._executor, work, calls)

    def close(self) -> None:
        self._stop()
        self._executor.shutdown(cancel_futures=True)


class ProcessPool:
    """Local workers, from loky, since multiprocessing would run the caller's script again."""

    def __init__(self, count: int) -> None:
        from loky import ProcessPoolExecutor

        self.count = count
        limits = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")
        environment = dict.fromkeys(limits, str(max(1, core_count() // count)))
        # loky replaces a worker that grows by 300 MB, and a model would then be loaded again.
        environment["LOKY_MAX_MEMORY_LEAK_SIZE"] = str(1 << 62)
        # Without this, glibc returns each large block to the system, and must fault it in again.
        environment["MALLOC_TOP_PAD_"] = environment["MALLOC_MMAP_THRESHOLD_"] = str(32 << 20)
        self._executor = ProcessPoolExecutor(
            count, initializer=_start_worker, initargs=(os.getpid(),), env=environment
        )

    def start(self, work: Callable[..., T], *arguments: Any) -> Callable[[], T]:
        with _explaining_deaths():
            future = self._executor.submit(work, *arguments)

        def result() -> T:
            with _explaining_deaths():
                return cast(T, future.result())

        return result

    def run(
        self, work: Callable[..., T], calls: Sequence[tuple[Any, ...]]
    ) -> Iterator[tuple[int, T]]:
        with _explaining_deaths():
            yield from _as_finished(self._executor, work, calls)

    def close(self) -> None:
        self._executor.shutdown(kill_workers=True)


def _as_finished(
    executor: Executor, work: Callable[..., T], calls: Sequence[tuple[Any, ...]]
) -> Iterator[tuple[int, T]]:
    futures = {executor.submit(work, *call): index for index, call in enumerate(calls)}
    for future in as_completed(futures):
        yield futures[future], future.result()


@contextmanager
def _explaining_deaths() -> Iterator[None]:
    from loky import BrokenProcessPool

    try:
        yield
    except BrokenProcessPool as error:
        raise SeqassetsError(
            "A worker process died, most often for lack of memory. Finished shards are kept: "
            "build again, with fewer --workers."
        ) from error


def core_count() -> int:
    from loky import cpu_count

    return int(cpu_count())


def _start_worker(parent: int) -> None:
    # Ctrl-C reaches the whole process group, and the parent decides what happens.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # At its usual pace the collector takes a sixth of the time of a worker's imports.
    gc.set_threshold(50_000)
    threading.Thread(target=_exit_without, args=(parent,), daemon=True).start()


def _exit_without(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
