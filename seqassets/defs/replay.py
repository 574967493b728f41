"""The recorder's own process: it makes a Dagster run for each run that the build tells it of."""

import os
import signal
from collections.abc import Container
from functools import partial

import dagster as dg

from seqassets.defs.channel import Channel, RunBegan, Said, StepEnded, StepReached
from seqassets.defs.compat import fail_run
from seqassets.defs.instance import close_dead_runs, dagster_home, open_instance
from seqassets.defs.partitions import sync_keys
from seqassets.defs.runs import execute_run, watched
from seqassets.engine.checks.checker import CheckResult
from seqassets.engine.progress import Reporter
from seqassets.engine.results import AssetResult
from seqassets.errors import SeqassetsError
from seqassets.graph.asset_graph import AssetGraph


def replay(graph: AssetGraph, channel: Channel, builder: int) -> None:
    """Record runs until the build, in the process `builder`, has no more."""
    # The store's own instance is opened while the sources are read. Any other waits for a run,
    # since a build with none kills this process, which could leave half of its tables made.
    began = None
    opens_early = graph.store.exists and dagster_home(graph.store) == graph.store.dagster_home
    if not opens_early and not (began := channel.receive()):
        return

    def cancel() -> None:
        if os.getppid() == builder:
            os.kill(builder, signal.SIGINT)

    def stop_if_abandoned(run: dg.DagsterRun) -> None:
        # Dagster heeds no signal while it waits for a pool.
        if channel.has_ended:
            fail_run(instance, run, "The build was stopped while it waited for the gpu pool.")
            os._exit(0)

    with open_instance(graph.store) as instance:
        watching = partial(watched, instance, on_cancel=cancel, while_waiting=stop_if_abandoned)
        while isinstance(began := began or channel.receive(), RunBegan):
            close_dead_runs(instance)
            if began.shard_count is not None:
                sync_keys(instance, graph.pipeline_of(began.run.assets[0]), began.shard_count)
            build = _ReportedBuild(graph, channel)
            try:
                with watching(began.run_id, Reporter()):
                    execute_run(instance, build, began.run, began.run_id)
            except (SeqassetsError, KeyboardInterrupt):
                if not build.has_failed:
                    raise
            channel.send(StepReached(began.run_id, None))
            began = None


class _ReportedBuild:
    """Stands in for the build in one run. Its `step` only waits to hear how the real one went."""

    def __init__(self, graph: AssetGraph, channel: Channel) -> None:
        self.graph, self._channel = graph, channel
        # The build has shown its lines already. They are only copied to the step's log here.
        self.reporter = Reporter(lambda line: None)
        self.has_failed = False
        self._ended: dict[str, StepEnded] = {}

    def step(self, asset: str, shards: Container[int], run_id: str | None = None) -> bool:
        self._channel.send(StepReached(str(run_id), asset))
        while asset not in self._ended:
            match self._channel.receive():
                case Said(message, is_warning):
                    (self.reporter.warn if is_warning else self.reporter.say)(message)
                case StepEnded() as ended:
                    self._ended[ended.asset] = ended
                case _:
                    self.has_failed = True
                    raise SeqassetsError("The process was killed. Finished shards are kept.")
        if error := self._ended[asset].error:
            self.has_failed = True
            is_interrupt = isinstance(error, KeyboardInterrupt)
            raise dg.DagsterExecutionInterruptedError() if is_interrupt else error
        return self._ended[asset].is_done

    def result(self, asset: str) -> AssetResult:
        if not (result := self._ended[asset].result):
            raise SeqassetsError(f"{asset} could not be planned.")
        return result

    def why_stale(self, asset: str) -> str | None:
        return self._ended[asset].stale_reason

    def check_published(self, asset: str) -> list[CheckResult]:
        raise AssertionError("A build's runs select assets, never checks alone.")
