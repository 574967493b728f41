"""Running tasks on a Dask cluster, whose workers need share only the store and the scheduler."""

import asyncio
import pickle
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

from seqassets.engine.execution.board import Board
from seqassets.engine.execution.job import unload_job
from seqassets.engine.execution.profiler_deadlock import prevent_profiler_deadlock
from seqassets.engine.progress import Reporter
from seqassets.errors import SeqassetsError, UsageError, import_extra
from seqassets.store.layout import Store

if TYPE_CHECKING:
    from seqassets.engine.execution.scheduler_board import Probe

T = TypeVar("T")

_CONNECT_SECONDS = 5
# Stages are written for one thread, and a Dask worker may have several.
_ONE_AT_A_TIME = threading.Lock()


def check_reachable(address: str) -> None:
    """Fail now, not after the source has been read."""
    try:
        parts = urlsplit(address if "://" in address else f"tcp://{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port:
        raise UsageError(f'"{address}" is no address of a scheduler. Write tcp://HOST:PORT.')
    try:
        socket.create_connection((host, port), _CONNECT_SECONDS).close()
    except OSError as error:
        raise _unreachable(address, error) from error


class Cluster:
    """`Workers` that are a Dask cluster's. The cluster outlives the build."""

    def __init__(self, address: str, reporter: Reporter) -> None:
        self._distributed, self._address = import_extra("distributed", "dask"), address
        check_reachable(address)
        try:
            self._client = self._distributed.Client(
                address, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except Exception as error:  # Another kind of server on that port can raise anything.
            raise _unreachable(address, error) from error
        self._probe: Probe | None = None
        self._cleanup = ExitStack()
        if not self._client.nthreads():
            reporter.say(f"Waiting for workers to join {address}.")

    @property
    def count(self) -> int:
        return max(len(self._client.nthreads()), 1)

    def board(self, store: Store, message: bytes) -> AbstractContextManager[Board]:
        from seqassets.engine.execution.scheduler_board import Probe, SchedulerBoard

        if not self._probe:
            try:
                SchedulerBoard.install(self._client)
            except Exception as error:  # The scheduler may be unable to import the plugin.
                raise SeqassetsError(
                    f"The Dask scheduler at {self._address} cannot load seqassets ({error}). "
                    "Give it this release too, and restart it."
                ) from error
            self._probe = self._cleanup.enter_context(Probe.put(store))
        return SchedulerBoard.open(self._client, self._probe, message)

    def holds_everywhere(self, test: Callable[..., bool], *arguments: Any) -> bool:
        """Whether there are workers, and `test` is true on each."""
        answers = self._client.run(_in_a_thread, _Call(test, arguments), on_error="return")
        return bool(answers) and all(answer is True for answer in answers.values())

    def start(self, work: Callable[..., T], *arguments: Any) -> Callable[[], T]:
        return partial(self._result, self._client.submit(_call, _Call(work, arguments), pure=False))

    def run(
        self, work: Callable[..., T], calls: Sequence[tuple[Any, ...]]
    ) -> Iterator[tuple[int, T]]:
        futures = self._client.map(_call, [_Call(work, call) for call in calls], pure=False)
        indices = {future.key: index for index, future in enumerate(futures)}
        for future in self._distributed.as_completed(futures, loop=self._client.loop):
            yield indices[future.key], self._result(future)

    def close(self) -> None:
        """Disconnect, which cancels waiting tasks. The cluster stays up, and frees its models."""
        with suppress(Exception):
            if self._client.status == "running":
                self._client.run(unload_job, on_error="ignore")
        self._client.close()
        self._cleanup.close()

    def _result(self, future: Any) -> Any:
        try:
            return future.result()
        except SeqassetsError:
            raise
        except Exception as error:
            raise SeqassetsError(self._describe(error)) from error

    def _describe(self, error: Exception) -> str:
        if isinstance(error, self._distributed.KilledWorker):
            cause = "Several workers died on one shard, most often for lack of memory"
        else:
            cause = f"A task failed on {self._address}: {type(error).__name__}: {error}"
        return (
            f"{cause}. Check the workers' logs, and that they have this release of seqassets. "
            "Finished shards are kept."
        )


class _Call:
    """A call as bytes, so that Dask does not search it for tasks, unpickle it early, or log it."""

    def __init__(self, work: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        import cloudpickle

        self._pickled = cloudpickle.dumps((work, arguments))

    def make(self) -> Any:
        prevent_profiler_deadlock()
        work, arguments = pickle.loads(self._pickled)
        return work(*arguments)


def _call(call: _Call) -> Any:
    with _ONE_AT_A_TIME:
        return call.make()


async def _in_a_thread(call: _Call) -> Any:
    """A worker that did slow work on its event loop would seem dead."""
    return await asyncio.to_thread(call.make)


def _unreachable(address: str, error: Exception) -> SeqassetsError:
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return SeqassetsError(
        f"No Dask scheduler answers at {address}: {cause}. Start one with `dask scheduler`, or "
        "correct --scheduler or compute.scheduler."
    )
