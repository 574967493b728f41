"""A `Board` that a Dask scheduler holds. Only a `Cluster` imports this, as it needs the extra."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.metadata import version
from typing import Any, ClassVar

from distributed import Client, SchedulerPlugin, get_worker
from distributed.utils import sync

from seqassets.engine.execution.board import SHARE, BuildStopped
from seqassets.engine.execution.profiler_deadlock import prevent_profiler_deadlock
from seqassets.errors import SeqassetsError
from seqassets.store.layout import Store, process_name

# A worker tells the scheduler of its progress no more often, so most short tasks never do.
_SECONDS_BETWEEN_REPORTS = 0.5


@dataclass
class _Posted:
    client: str
    message: bytes
    shares: bytearray = field(default_factory=bytearray)


class _Boards(SchedulerPlugin):  # type: ignore[misc]
    """Keeps boards in the scheduler's memory. Those of a build go when it does, even if killed."""

    name, idempotent = "seqassets", True

    def start(self, scheduler: Any) -> None:
        prevent_profiler_deadlock()
        self._posted: dict[str, _Posted] = {}
        for handler in (self.post, self.remove, self.read, self.report, self.shares):
            scheduler.handlers[f"seqassets_{handler.__name__}"] = handler

    def remove_client(self, scheduler: Any, client: str) -> None:
        self._posted = {name: each for name, each in self._posted.items() if each.client != client}

    def post(self, board: str, client: str, message: bytes) -> None:
        self._posted[board] = _Posted(client, message)

    def remove(self, board: str) -> None:
        self._posted.pop(board, None)

    def read(self, board: str) -> bytes | None:
        return self._posted[board].message if board in self._posted else None

    def report(self, board: str, number: int, share: float) -> bool:
        if posted := self._posted.get(board):
            start, stop = number * SHARE.itemsize, (number + 1) * SHARE.itemsize
            posted.shares.extend(bytes(max(stop - len(posted.shares), 0)))
            posted.shares[start:stop] = SHARE.type(share).tobytes()
        return posted is not None

    def shares(self, board: str) -> bytes:
        return bytes(self._posted[board].shares) if board in self._posted else b""


@dataclass(frozen=True)
class Probe:
    """A key that the build has put in its store, by which a worker knows that it has that store."""

    store: Store
    key: str

    @staticmethod
    @contextmanager
    def put(store: Store) -> Iterator["Probe"]:
        probe = Probe(store, str(store.cache("sent") / f"probe-{uuid.uuid4().hex}"))
        store.storage.put(probe.key, version("seqassets").encode(), durable=False)
        try:
            yield probe
        finally:
            # `gc` frees one that is left.
            with suppress(SeqassetsError):
                store.storage.delete([probe.key])


@lru_cache(maxsize=1)
def _require_store(probe: Probe) -> None:
    store, worker = probe.store, f"The worker {process_name()}"
    try:
        if release := store.storage.get(probe.key):
            # Putting it again shows that this worker may write.
            store.storage.put(probe.key, release, durable=False)
    except (SeqassetsError, OSError) as error:
        own = " A worker takes these from its own environment, as the build sends none."
        raise SeqassetsError(
            f"{worker} cannot use the store. {error}{own if store.url else ''}"
        ) from None
    if not release and store.url:
        raise SeqassetsError(
            f"{worker} finds another store at {store.url} than the build does. Start it with the "
            "build's AWS_ENDPOINT_URL."
        )
    if not release:
        raise SeqassetsError(
            f"{worker} cannot see the store {store.root}. Set store: to a bucket, as in "
            "s3://bucket/prefix, or mount that folder on every worker under the same path."
        )
    if release.decode() != version("seqassets"):
        raise SeqassetsError(
            f"{worker} has seqassets {version('seqassets')}, and the build has {release.decode()}. "
            "Give the workers the same release, and restart them."
        )


@dataclass(frozen=True)
class SchedulerBoard:
    name: str
    probe: Probe
    _client: Any = field(default=None, compare=False)
    """This and `_message` stay in the build's process."""
    _message: bytes = field(default=b"", compare=False, repr=False)
    _reported_at: ClassVar[float] = 0.0

    @staticmethod
    def install(client: Client) -> None:
        client.register_plugin(_Boards())

    @staticmethod
    @contextmanager
    def open(client: Client, probe: Probe, message: bytes) -> Iterator["SchedulerBoard"]:
        board = SchedulerBoard(uuid.uuid4().hex, probe, client, message)
        board._ask("post", client=client.id, message=message)
        try:
            yield board
        finally:
            with suppress(BuildStopped):
                board._ask("remove")

    def __reduce__(self) -> tuple[Any, ...]:
        return SchedulerBoard, (self.name, self.probe)

    def read(self) -> bytes:
        if self._client:
            return self._message
        if (message := self._ask("read")) is None:
            raise BuildStopped
        _require_store(self.probe)
        return bytes(message)

    def report(self, number: int, share: float) -> None:
        if time.monotonic() - self._reported_at < _SECONDS_BETWEEN_REPORTS:
            return
        if not self._ask("report", number=number, share=float(share)):
            raise BuildStopped
        SchedulerBoard._reported_at = time.monotonic()

    def shares(self) -> bytes:
        # If the scheduler is lost, the tasks' results say so.
        with suppress(BuildStopped):
            return bytes(self._ask("shares"))
        return b""

    def _ask(self, request: str, **arguments: Any) -> Any:
        if self._client and self._client.status != "running":
            raise BuildStopped("The build has lost its Dask scheduler. Finished shards are kept.")
        own = self._client or get_worker()
        handler = getattr(own.scheduler, f"seqassets_{request}")
        try:
            return sync(own.loop, handler, board=self.name, **arguments)
        except (OSError, RuntimeError) as error:
            raise BuildStopped(
                f"The Dask scheduler does not answer: {error}. Finished shards are kept."
            ) from error
