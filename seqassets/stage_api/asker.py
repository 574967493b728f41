"""Making an `AskingStage`'s requests: many at once, each only once, and each answer kept at once.

Tasks put requests in one queue, and write their rows in order. On the thread of an event loop, as
many *slots* as the concurrency allows take from that queue. A slot goes on to the next request only
when its answer is in the store, so a kill loses at most one answer for each slot.
"""

import asyncio
import inspect
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from xxhash import xxh3_128_digest

from seqassets.errors import SeqassetsError, describe_exception
from seqassets.settings import remember_keys_in_environment
from seqassets.stage_api.output import BadRow, Output
from seqassets.stage_api.task import Batch, Task
from seqassets.store.answers import KeptAnswers
from seqassets.store.layout import Store

if TYPE_CHECKING:
    from seqassets.stage_api.asking import AskingStage

SECONDS_A_REQUEST = "seconds_a_request"
"""The measure of a shard from which `plan` estimates the time of later requests."""

_REQUESTS_A_BATCH = 1024
# A task reads on past a slow request, until it holds this many batches.
_MOST_BATCHES = 16
_SECONDS_BETWEEN_LOOKS = 0.1
# When a row has failed, the other rows' answers that are on their way get this long to arrive.
_GRACE_SECONDS = 30
# If the whole build has ended, they get only this long. Ctrl-C kills a command that lingers.
_SECONDS_AFTER_STOP = 0.5


class SetAside(Exception):
    """Raise it in a `per_row` function to leave the row out, with a reason such as `too_large`.

    `rejects` shows the `detail`, if there is one, in the place of the row's value.
    """

    def __init__(self, reason: str, detail: str | None = None) -> None:
        super().__init__(reason)
        self.detail = detail


@dataclass
class _Shard:
    """The state of one task's requests."""

    counts: Counter[str] = field(default_factory=Counter)
    queued: int = 0
    finished: int = 0
    seconds: float = 0
    failure: tuple[int, str] | None = None
    """The origin of the first row whose request raised, and the problem."""
    has_ended: bool = False


_Pending = Future[bytes | SetAside]


class _Queued(NamedTuple):
    request: Any
    key: bytes | None
    origin: int
    shard: _Shard
    answer: _Pending


class _Waiting(NamedTuple):
    """A batch whose rows are not written yet."""

    batch: Batch
    answers: list[Any]
    pending: set[_Pending]


class Asker:
    """Serves all of one stage's tasks in this process, which may run on several threads."""

    def __init__(self, stage: "AskingStage", store: Store, identity: str | None) -> None:
        """`identity` is what `answers_identity` gives."""
        self._stage, self._limit = stage, stage.concurrency or 1
        remember_keys_in_environment()
        self._kept = None if identity is None else KeptAnswers(store, stage.asked_name())
        self._identity, self._loop = identity, _event_loop(os.getpid())
        self._queue: deque[_Queued] = deque()
        self._unanswered: dict[bytes, _Pending] = {}
        self._slots: set[asyncio.Task[None]] = set()
        self._threads: ThreadPoolExecutor | None = None
        self._unsaved: dict[bytes, bytes] = {}
        self._saving, self._starting = asyncio.Lock(), asyncio.Lock()
        self._queueing, self._entering = threading.Lock(), threading.Lock()
        self._running: dict[int, _Shard] = {}
        self._past_counts: Counter[str] = Counter()
        self._error: SeqassetsError | None = None

    def stop(self) -> None:
        """Have the tasks on other threads end, and send nothing more."""
        self._error = self._error or SeqassetsError("The build was stopped.")

    def counts(self) -> Counter[str]:
        """The sum of what all tasks have counted so far."""
        running = (Counter(dict(shard.counts)) for shard in list(self._running.values()))
        return sum(running, self._past_counts)

    def look_up(self, task: Task) -> Iterator[tuple[Any, bytes | None, bool]]:
        """For `plan`: each of a task's requests, with its key and whether its answer is kept."""
        for batch in self._batches(task):
            requests = self._stage.requests(batch.rows, lambda warning: None)
            requests = [request for request in requests if not isinstance(request, SetAside)]
            if self._kept:
                keys = self._keys(requests)
                are_kept = (answer is not None for answer in self._kept.find(keys))
                yield from zip(requests, keys, are_kept, strict=True)
            else:
                yield from ((request, None, False) for request in requests)

    def build(self, task: Task, out: Output) -> None:
        window: deque[_Waiting] = deque()
        total, read = task.row_count * self._stage.requests_a_row(), 0

        def write_first_if_answered() -> None:
            batch, answers, pending = window[0]
            is_answered = not wait(pending, _SECONDS_BETWEEN_LOOKS).not_done
            if self._error:
                raise self._error
            if shard.failure:
                out.refuse(*shard.failure)
            if is_answered:
                window.popleft()
                answers = [a.result() if isinstance(a, Future) else a for a in answers]
                self._stage.write_answers(batch, answers, out)
            if self._kept:
                self._kept.tidy()
            task.report((read - shard.queued + shard.finished) / total)

        # With no concurrency the shards are spread over workers, each with an asker of its own.
        if self._kept and not self._stage.concurrency:
            self._kept.catch_up()
        with self._serving() as shard:
            for batch in self._batches(task):
                window.append(self._enqueue(batch, shard, out))
                read += len(window[-1].answers)
                while window and (
                    len(window) >= _MOST_BATCHES
                    or len(self._queue) >= max(self._limit, _REQUESTS_A_BATCH)
                    or all(answer.done() for answer in window[0].pending)
                ):
                    write_first_if_answered()
            while window:
                write_first_if_answered()
        if self._kept and self._kept.has_damage and shard.queued:
            out.note("Some kept answers are damaged, and are asked anew. Run seqassets verify.")
        for name, count in (+shard.counts).items():
            out.count(name, count)
        if shard.finished:
            out.measure(SECONDS_A_REQUEST, shard.seconds / shard.finished)

    def _batches(self, task: Task) -> Iterator[Batch]:
        columns = self._stage.request_columns(task.inputs[0].schema)
        rows = max(_REQUESTS_A_BATCH // self._stage.requests_a_row(), 1)
        # Reading runs ahead of the answers, so it must not move the task's own progress.
        return Task(task.inputs).batches(rows, columns)

    def _keys(self, requests: list[Any]) -> list[bytes]:
        # Unlike `repr`, `ascii` does not depend on the Unicode tables of this Python.
        return [xxh3_128_digest(f"{self._identity}{request!a}".encode()) for request in requests]

    def _enqueue(self, batch: Batch, shard: _Shard, out: Output) -> _Waiting:
        """Queue the batch's requests, apart from those that are answered or on their way."""
        requests = self._stage.requests(batch.rows, out.warn)
        origins = batch.origins.repeat(self._stage.requests_a_row()).tolist()
        answers: list[Any] = []
        with self._queueing:
            keys: list[Any] = [None] * len(requests)
            found: list[Any] = keys
            if self._kept:
                keys = self._keys(requests)
                # An answer is kept before it leaves `_unanswered`, so look there first.
                coming = list(map(self._unanswered.get, keys))
                kept = self._kept.find(keys)
                found = [pending or answer for pending, answer in zip(coming, kept, strict=True)]
            new: dict[bytes, _Pending] = {}
            queued, unmade = [], 0
            for request, key, origin, answer in zip(requests, keys, origins, found, strict=True):
                if isinstance(request, SetAside):
                    answer, unmade = request, unmade + 1
                elif answer is None and not (answer := new.get(key)):
                    queued.append(_Queued(request, key, origin, shard, answer := Future()))
                    if key:
                        new[key] = answer
                answers.append(answer)
            self._unanswered.update(new)
            shard.queued += len(queued)
            self._queue.extend(queued)
        shard.counts["reused"] += len(requests) - unmade - len(queued)
        if queued:
            self._loop.call_soon_threadsafe(self._open_slots)
        return _Waiting(batch, answers, {each for each in answers if isinstance(each, Future)})

    @contextmanager
    def _serving(self) -> Iterator[_Shard]:
        """Count a task in. The last one to leave closes the connections and the log."""
        shard = _Shard()
        with self._entering:
            self._running[id(shard)] = shard
        try:
            yield shard
        except BaseException as error:
            # Ctrl-C and a cancelled run raise no ordinary exception.
            if not isinstance(error, Exception):
                self.stop()
            raise
        finally:
            shard.has_ended = True
            with self._entering:
                del self._running[id(shard)]
                if not self._running:
                    asyncio.run_coroutine_threadsafe(self._close_slots(), self._loop).result()
                    if self._kept:
                        self._kept.close()
                self._past_counts = self._past_counts + shard.counts

    def _open_slots(self) -> None:
        self._slots = {slot for slot in self._slots if not slot.done()}
        for _ in range(min(self._limit - len(self._slots), len(self._queue))):
            self._slots.add(asyncio.create_task(self._slot()))

    async def _close_slots(self) -> None:
        late, deadline = self._slots, time.monotonic() + _GRACE_SECONDS
        while late and time.monotonic() < deadline:
            _, late = await asyncio.wait(late, timeout=_SECONDS_BETWEEN_LOOKS)
            if self._error:
                deadline = min(deadline, time.monotonic() + _SECONDS_AFTER_STOP)
        for slot in late:
            slot.cancel()
        await asyncio.gather(*late, return_exceptions=True)
        self._queue.clear()
        self._unanswered.clear()
        if self._threads:
            self._threads.shutdown(wait=False)
            self._threads = None
        await self._stage.disconnect()

    async def _slot(self) -> None:
        while self._queue:
            queued = self._queue.popleft()
            shard = queued.shard
            try:
                # Requests that start in one turn of the loop return as a crowd, in which each
                # waits while all the others are handled. So only one starts in each turn.
                await self._starting.acquire()
                self._loop.call_soon(self._starting.release)
                if not (self._error or shard.failure or shard.has_ended):
                    queued.answer.set_result(await self._answer(queued))
            except BadRow as bad:
                shard.failure = shard.failure or (queued.origin, bad.args[0])
            except SeqassetsError as error:
                self._error = self._error or error
            except (Exception, SystemExit) as error:
                shard.failure = shard.failure or (queued.origin, describe_exception(error))
            finally:
                if not queued.answer.done():
                    lost = SeqassetsError("A shard with one of the same requests failed.")
                    queued.answer.set_exception(lost)
                shard.finished += 1
                if queued.key:
                    del self._unanswered[queued.key]

    async def _answer(self, queued: _Queued) -> bytes | SetAside:
        ask, shard, started = self._stage.ask, queued.shard, time.monotonic()
        shard.counts["requests"] += 1
        answer: Any
        try:
            if inspect.iscoroutinefunction(ask):
                answer = await ask(queued.request, shard.counts)
            else:
                self._threads = self._threads or ThreadPoolExecutor(self._limit)
                # Threads cannot add to one counter safely.
                counts: Counter[str] = Counter()
                try:
                    called = self._threads.submit(_on_a_thread, ask, queued.request, counts)
                    answer = await asyncio.wrap_future(called)
                finally:
                    shard.counts.update(counts)
        except SetAside as aside:
            # The exception itself would keep its frames, and all that they hold.
            return SetAside(str(aside), aside.detail)
        finally:
            shard.seconds += time.monotonic() - started
        if self._kept and queued.key:
            await self._keep(self._kept, queued.key, answer)
        return bytes(answer)

    async def _keep(self, kept: KeptAnswers, key: bytes, answer: bytes) -> None:
        if not kept.store.url:
            kept.add({key: answer})
            return
        # The answers that arrive during one put to a bucket share the next.
        group = self._unsaved
        group[key] = answer
        async with self._saving:
            if group is self._unsaved:
                self._unsaved = {}
                await asyncio.to_thread(kept.add, group)


def _on_a_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except StopIteration as error:
        # The loop's futures cannot carry this one exception, and would never finish.
        raise BadRow(describe_exception(error)) from error


@cache
def _event_loop(process: int) -> asyncio.AbstractEventLoop:
    """A process keeps one loop, because a client in a user's module is tied to its first."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="seqassets-requests", daemon=True).start()
    return loop
