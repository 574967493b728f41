"""What a build and the process that records it tell each other, and the pipes that carry it."""

import pickle
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import NamedTuple

from seqassets.engine.planning.runs import Run
from seqassets.engine.results import AssetResult

_END = b""


class RunBegan(NamedTuple):
    run: Run
    run_id: str
    shard_count: int | None
    """The pipeline's, if its partition keys may have to change."""


class Said(NamedTuple):
    """A line for the log of the step that is running."""

    message: str
    is_warning: bool = False


class StepEnded(NamedTuple):
    asset: str
    result: AssetResult | None
    """None if the step failed before the asset could be planned."""
    stale_reason: str | None
    is_done: bool
    error: BaseException | None


class StepReached(NamedTuple):
    """Dagster has come to this step, and holds its pool. No `asset` means the end of the run."""

    run_id: str
    asset: str | None


class AllRecorded:
    """The last message of a recorder that has not failed."""


Message = RunBegan | Said | StepEnded | StepReached | AllRecorded | BaseException


class Channel:
    """One end of two pipes. Threads serve both, so neither process ever waits for room in one.

    They only move bytes. Unpickling imports modules, which must not overlap Dagster's import.
    """

    def __init__(self, reading: int, writing: int) -> None:
        self._incoming: SimpleQueue[bytes] = SimpleQueue()
        self._outgoing: SimpleQueue[bytes] = SimpleQueue()
        self._reader = threading.Thread(target=self._read, args=(reading,), daemon=True)
        self._writer = threading.Thread(target=self._write, args=(writing,), daemon=True)
        self._reader.start()
        self._writer.start()

    @property
    def has_ended(self) -> bool:
        """Whether the other end has closed or died. Its messages may still wait to be received."""
        return not self._reader.is_alive()

    def send(self, message: Message) -> None:
        self._outgoing.put(pickle.dumps(message))

    def receive(self) -> Message | None:
        """The next message, or None once there can be no more."""
        if not (content := self._incoming.get()):
            self._incoming.put(_END)
            return None
        message: Message = pickle.loads(content)
        return message

    def close(self) -> None:
        """Deliver what was sent, and send no more."""
        self._outgoing.put(_END)
        self._writer.join()

    def _read(self, descriptor: int) -> None:
        # A process that is killed may leave half a message.
        with Connection(descriptor, writable=False) as pipe, suppress(EOFError, OSError):
            while content := pipe.recv_bytes():
                self._incoming.put(content)
        self._incoming.put(_END)

    def _write(self, descriptor: int) -> None:
        with Connection(descriptor, readable=False) as pipe, suppress(BrokenPipeError):
            while content := self._outgoing.get():
                pipe.send_bytes(content)
            # Closing is not enough, since a process that a stage has forked shares the pipe.
            pipe.send_bytes(_END)
