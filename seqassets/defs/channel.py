"""What a build and the process that records it tell each other, and the pipes that carry it."""

import os
import pickle
import threading
from contextlib import suppress
from queue import SimpleQueue
from typing import NamedTuple

from seqassets.engine.planning.runs import Run
from seqassets.engine.results import AssetResult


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
    """The last word of a recorder that has not failed."""


Message = RunBegan | Said | StepEnded | StepReached | AllRecorded | BaseException


class Channel:
    """One end of two pipes. Threads serve both, so neither process ever waits for room in one."""

    def __init__(self, reading: int, writing: int) -> None:
        self._incoming: SimpleQueue[Message | None] = SimpleQueue()
        self._outgoing: SimpleQueue[Message | None] = SimpleQueue()
        self._reader = threading.Thread(target=self._read, args=(reading,), daemon=True)
        self._writer = threading.Thread(target=self._write, args=(writing,), daemon=True)
        self._reader.start()
        self._writer.start()

    @property
    def has_ended(self) -> bool:
        """Whether the other end has closed or died. Its messages may still wait to be received."""
        return not self._reader.is_alive()

    def send(self, message: Message) -> None:
        self._outgoing.put(message)

    def receive(self) -> Message | None:
        """The next message, or None once there can be no more."""
        if (message := self._incoming.get()) is None:
            self._incoming.put(None)
        return message

    def close(self) -> None:
        """Deliver what was sent, and send no more."""
        self._outgoing.put(None)
        self._writer.join()

    def _read(self, descriptor: int) -> None:
        try:
            # A process that is killed may leave half a message.
            with open(descriptor, "rb") as pipe, suppress(EOFError, pickle.UnpicklingError):
                while (message := pickle.load(pipe)) is not None:
                    self._incoming.put(message)
        finally:
            self._incoming.put(None)

    def _write(self, descriptor: int) -> None:
        with suppress(BrokenPipeError), os.fdopen(descriptor, "wb") as pipe:
            while (message := self._outgoing.get()) is not None:
                pickle.dump(message, pipe)
                pipe.flush()
            # Closing is not enough, since a process that a stage has forked shares the pipe.
            pickle.dump(None, pipe)
