"""Making a build's runs into Dagster runs, without having the work wait for Dagster.

Dagster takes seconds to import, and milliseconds to record each shard. So the command forks a
process for both, and builds ahead of it. This module is the build's side, and imports no Dagster.
The other side is `replay`.
"""

import faulthandler
import gc
import os
import signal
import sys
import traceback
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NoReturn

from seqassets.defs.channel import (
    AllRecorded,
    Channel,
    Message,
    RunBegan,
    Said,
    StepEnded,
    StepReached,
)
from seqassets.engine.build import Build
from seqassets.engine.planning.runs import Run, may_use_gpu
from seqassets.engine.progress import Reporter
from seqassets.errors import SeqassetsError
from seqassets.graph.asset_graph import AssetGraph


class Recorder:
    """Has Dagster carry out a build's runs in this process. `execute` is the build's `Runner`."""

    def __init__(self) -> None:
        self.run_ids: list[str] = []

    def execute(self, build: Build, runs: Sequence[Run]) -> None:
        from seqassets.defs.instance import open_instance
        from seqassets.defs.runs import execute_runs

        with open_instance(build.graph.store) as instance:
            self.run_ids += execute_runs(instance, build, runs)


class ForkedRecorder(Recorder):
    """Carries out the runs itself, and tells a child process, whose Dagster runs follow behind."""

    def __init__(self, graph: AssetGraph) -> None:
        super().__init__()
        # A cancel in the UI comes as this signal, which a script's background jobs would ignore.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        (child_reads, writes), (reads, child_writes) = os.pipe(), os.pipe()
        builder, self._child = os.getpid(), os.fork()
        for descriptor in (child_reads, child_writes) if self._child else (reads, writes):
            os.close(descriptor)
        if not self._child:
            _record_and_exit(graph, Channel(child_reads, child_writes), builder)
        self._channel = Channel(reads, writes)

    def execute(self, build: Build, runs: Sequence[Run]) -> None:
        first_asset = build.graph.pipeline_of(runs[0].assets[0]).first_asset
        count = len(build.result(first_asset).manifests) if any(r.shards for r in runs) else None
        for run in runs:
            self.run_ids.append(run_id := str(uuid.uuid4()))
            self._channel.send(RunBegan(run, run_id, count if run is runs[0] else None))
            self._run(build, run, run_id)

    def finish(self, reporter: Reporter) -> None:
        """Wait until every run is recorded. After Ctrl-C, the sensor records the rest."""
        try:
            if self.run_ids:
                with reporter.working("Recording the run in Dagster"):
                    self._wait()
        finally:
            os.kill(self._child, signal.SIGKILL)
            os.waitpid(self._child, 0)
            self._channel.close()

    def _run(self, build: Build, run: Run, run_id: str) -> None:
        waiting = list(run.assets)
        while waiting and not may_use_gpu(build.graph.nodes[waiting[0]]):
            if not self._step(build, waiting.pop(0), run, run_id):
                break
        # Only Dagster knows when the gpu pool is free, and which steps it drops after a skipped
        # one. From either on, the build does each step when Dagster reaches it.
        while waiting and (reached := self._receive()) != StepReached(run_id, None):
            for asset in [a for a in waiting if reached == StepReached(run_id, a)]:
                waiting.remove(asset)
                self._step(build, asset, run, run_id)

    def _step(self, build: Build, asset: str, run: Run, run_id: str) -> bool:
        # If the recorder has failed, this raises its error now and not after hours of work.
        while self._channel.has_ended:
            self._receive()
        send = self._channel.send
        try:
            with build.reporter.copying_to(
                lambda line: send(Said(line)), lambda line: send(Said(line, is_warning=True))
            ):
                is_done = build.step(asset, run.shards, run_id)
        except BaseException as error:
            result = reason = None
            with suppress(Exception):
                result = build.result(asset)
                reason = build.why_stale(asset)
            send(StepEnded(asset, result, reason, is_done=False, error=_portable(error)))
            raise
        send(StepEnded(asset, build.result(asset), build.why_stale(asset), is_done, error=None))
        return is_done

    def _wait(self) -> None:
        try:
            self._channel.close()
            while not isinstance(self._receive(), AllRecorded):
                pass
        except KeyboardInterrupt:
            # This lets Dagster end the run that it is in. A second Ctrl-C does not wait for that.
            os.kill(self._child, signal.SIGINT)
            while self._channel.receive() is not None:
                pass
            raise

    def _receive(self) -> Message:
        if (message := self._channel.receive()) is None:
            raise SeqassetsError(
                "The process that records the build in Dagster died, most often for lack of "
                "memory. Build again; finished shards are kept."
            )
        if isinstance(message, BaseException):
            raise message
        return message


@contextmanager
def open_recorder(graph: AssetGraph, reporter: Reporter, *, may_fork: bool) -> Iterator[Recorder]:
    """Open it before the build starts any thread or worker."""
    # On macOS, the system's own libraries do not survive a fork.
    if not may_fork or sys.platform != "linux":
        yield Recorder()
        return
    recorder = ForkedRecorder(graph)
    try:
        yield recorder
    except BaseException:
        # The build's own error says more than any that recording it may give.
        with suppress(SeqassetsError):
            recorder.finish(reporter)
        raise
    recorder.finish(reporter)


def _record_and_exit(graph: AssetGraph, channel: Channel, builder: int) -> NoReturn:
    try:
        # Ctrl-C reaches the terminal's whole process group, and the build decides what happens.
        os.setpgid(0, 0)
        faulthandler.enable(2)
        # Dagster's dependencies would import these only to colour output, and here there is none.
        sys.modules.update(dict.fromkeys(("rich", "pygments")))  # type: ignore[arg-type]
        # Searching for cycles among the million lasting objects of the import would find none.
        gc.disable()
        from seqassets.defs.replay import replay

        gc.freeze()
        gc.enable()
        replay(graph, channel, builder)
        channel.send(AllRecorded())
    except BaseException as error:
        channel.send(_portable(error))
    finally:
        with suppress(BaseException):
            channel.close()
        # The rest of the program, and what it does at exit, belong to the parent.
        os._exit(0)


def _portable(error: BaseException) -> BaseException:
    """Not every exception can be pickled, or unpickled without importing a user's code."""
    if isinstance(error, KeyboardInterrupt):
        return KeyboardInterrupt()
    if isinstance(error, SeqassetsError | OSError):
        return SeqassetsError(str(error))
    return SeqassetsError("".join(traceback.format_exception(error)))
