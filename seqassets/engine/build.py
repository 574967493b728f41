"""The one loop that builds assets: read the sources, run what is due, check and publish."""

import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from itertools import groupby
from typing import Self

from seqassets.engine.checks.checker import Checker, CheckResult
from seqassets.engine.checks.inputs import check_input
from seqassets.engine.error_context import error_context, plain_errors
from seqassets.engine.execution.cluster import check_reachable
from seqassets.engine.execution.job import Job
from seqassets.engine.execution.shared_workers import SharedWorkers
from seqassets.engine.execution.stage_run import ShardsFailed, StageRun
from seqassets.engine.ingest.ingest import Ingest
from seqassets.engine.ingest.quiet_period import wait_until_quiet
from seqassets.engine.planning.due_shards import due_shards, exhausted_shards, why_skipped
from seqassets.engine.planning.planner import Planner
from seqassets.engine.planning.runs import Run, plan_runs
from seqassets.engine.progress import Reporter
from seqassets.engine.publish import Publisher
from seqassets.engine.reports.staleness import stale_reason, stale_reasons
from seqassets.engine.results import AssetResult
from seqassets.errors import SeqassetsError, UsageError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.nodes import Pipeline, SourceNode, StageNode
from seqassets.graph.operation import Compute, Schedule
from seqassets.store.upkeep.leases import Lease, blocking_gc
from seqassets.store.versions import Versions
from seqassets.wording import counted, duration

Runner = Callable[["Build", Sequence[Run]], object]
"""Carries out runs, by calling `Build.step` for each of their assets in order."""


def run_directly(build: "Build", runs: Sequence[Run]) -> None:
    """The `Runner` that keeps no record outside the store. `defs` has one that uses Dagster."""
    for run in runs:
        for asset in run.assets:
            build.step(asset, run.shards)


class Build:
    """One build of a graph's assets, used as a context manager.

    It owns the lease that keeps `gc` from its shards, the workers, and the reporter. The command, a
    backfill and `plan --sample` call `run`. A Dagster step calls `step`. Either way, `result` then
    says what happened.
    """

    def __init__(
        self,
        graph: AssetGraph,
        reporter: Reporter,
        *,
        compute: Compute | None = None,
        shards: Container[int] | None = None,
        schedule: Schedule | None = None,
    ) -> None:
        """`shards` are the only ones that may be built, if not all.

        Under a `schedule` nobody is watching, so the build waits until source files are complete,
        goes on past any error, and leaves out the shards that have failed too often.
        """
        self.graph, self.reporter = graph, reporter
        self._compute, self._only, self._schedule = compute or graph.compute, shards, schedule
        self._lease = Lease(graph.store)
        self._workers = SharedWorkers(self._compute, reporter)
        self._planner = Planner(graph, self._lease)
        self._publisher = Publisher(self._planner, reporter)
        self._built: dict[str, set[int]] = defaultdict(set)
        self._left_out: dict[str, set[int]] = defaultdict(set)
        """By asset, the shards that failed or that a failure kept from starting."""
        self._seconds: dict[str, float] = defaultdict(float)
        self._ingested: set[str] = set()
        self._visited: set[str] = set()
        """The assets that `run` has taken up."""
        self._unlimited: set[str] = set()
        """The assets that another pipeline needs whole, whatever `shards` says."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._workers.close()
        self._lease.release()

    def run(
        self, *selection: str, update: bool = False, runner: Runner = run_directly
    ) -> dict[str, AssetResult]:
        """Bring these pipelines and assets up to date. `update` moves hub names to new commits."""
        if self._compute.scheduler:
            check_reachable(self._compute.scheduler)
        assets = self.graph.select(*selection)
        self._pin(assets, update)
        self._visited.update(assets)
        self._unlimited.update(self.graph.with_ancestors(*self.graph.inputs_from_elsewhere(assets)))
        for pipeline, own in self.graph.by_pipeline(assets):
            for _, alike in (
                groupby(own, self._unlimited.__contains__) if self._only else [(0, own)]
            ):
                self._run_pipeline(pipeline, list(alike), runner)
        return {asset: self.result(asset) for asset in assets}

    def step(self, asset: str, shards: Container[int], run_id: str | None = None) -> bool:
        """Build an asset's due shards among these, publish it if it is complete, and log that.

        Gives False if it was skipped, because it needs all of an input that is not complete.
        """
        node, started = self.graph.nodes[asset], datetime.now(UTC)
        shards = shards if node.is_partitioned else {0}
        try:
            if isinstance(node, SourceNode):
                self.ingest(node)
                is_done = True
            else:
                is_done = self._build_stage(self.graph.stage_node(asset), shards)
        except BaseException as error:  # Cancelling a run raises no ordinary exception.
            with suppress(Exception):
                failure = str(error) or repr(error)
                self.result(asset).run_record(shards, run_id, started, failure).save(
                    self.graph.store
                )
            raise
        self.result(asset).run_record(shards, run_id, started).save(self.graph.store)
        return is_done

    def run_unaffected(self, assets: list[str], shards: Container[int], runner: Runner) -> None:
        """After a `step` whose shards failed, build those of these that need none of them."""
        self._run_due(assets, shards, runner, {})

    def ingest(self, node: SourceNode) -> None:
        """Read what changed in a source and publish its rows, once in this build."""
        if node.asset in self._ingested:
            return
        store = self.graph.store
        replaces = Versions(store, node.asset).current_id()
        list_files = partial(Ingest, self.graph, node, self.reporter, self._workers)
        quiet = self._schedule.quiet_seconds if self._schedule else None
        ingest = (
            list_files() if quiet is None else wait_until_quiet(list_files, quiet, self.reporter)
        )
        store.create()
        store.sweep_scratch()
        with plain_errors(node.asset), blocking_gc(store):
            with self._timed(node.asset):
                version = ingest.run()
                self._planner.start_from(version)
                names = enumerate(shard.manifest.fingerprint for shard in version.shards)
                self._built[node.asset].update(n for n, name in names if name in ingest.created)
            self._publisher.publish_source(version, ingest, replaces)
        self._ingested.add(node.asset)

    def check_published(self, asset: str) -> list[CheckResult]:
        """Check the asset's current version, and build nothing."""
        if not (version := Versions(self.graph.store, asset).current()):
            raise SeqassetsError(f"{asset} has not been built, so there is nothing to check.")
        return Checker(self.graph, version).run()

    def result(self, asset: str) -> AssetResult:
        """What the asset has come to so far, also after a failure."""
        plan = self._planner.plan(asset)
        return AssetResult(
            asset,
            manifests=[shard.manifest for shard in plan.shards],
            built=frozenset(self._built[asset]),
            version=plan.version,
            checks=self._publisher.checks.get(asset, []),
            seconds=self._seconds[asset],
        )

    def why_stale(self, asset: str) -> str | None:
        """Why the asset's published version is not up to date, or None if it is."""
        sources = self.graph.sources(self.graph.with_ancestors(asset))
        if all(source.asset in self._ingested for source in sources):
            return stale_reason(self._planner, asset)
        return stale_reasons(self.graph, [asset])[asset]

    def _run_pipeline(self, pipeline: Pipeline, assets: list[str], runner: Runner) -> None:
        sources = self.graph.sources(assets)
        for source in sources:
            self.ingest(source)
        only = self._limit(assets[0])
        if pipeline.first_asset in assets:
            self._count_shards(pipeline.first_asset, only)
        if self._schedule:
            self._leave_out_exhausted(assets, self._schedule)
        # Rows that were just read are part of the first run, so that it records them.
        new = {
            s.asset: {n for n in self._built[s.asset] if only is None or n in only} for s in sources
        }
        just_read = {asset: numbers for asset, numbers in new.items() if numbers}
        self._run_due(assets, only, runner, just_read)
        # A renamed source, say, gives new versions of the same shards. That needs no run.
        for node in self.graph.stages(assets):
            self._publisher.publish_if_complete(node)

    def _run_due(
        self,
        assets: list[str],
        only: Container[int] | None,
        runner: Runner,
        just_read: dict[str, set[int]],
    ) -> None:
        find_due = partial(due_shards, self._planner, assets, only, self._left_out)
        due, previous = {**just_read, **find_due()}, None
        errors: dict[str, SeqassetsError] = {}
        # A failure ends its run. What failed is then left out, and the rest gets another run.
        while due and due != previous:
            if errors and not self._schedule:
                self.reporter.warn(f"{list(errors)[-1]}\nThe other shards go on.")
            only_due, any_failed = only is not None, any(self._left_out.values())
            runs = plan_runs(self.graph, due, only_due=only_due, one_asset_each=any_failed)
            try:
                runner(self, runs)
            except SeqassetsError as error:
                errors[str(error)] = error
                if not (self._schedule or isinstance(error, ShardsFailed)):
                    break
            due, previous = find_due(), due
        if errors:
            first, *others = errors.values()
            raise SeqassetsError("\n".join(errors)) if others else first

    def _count_shards(self, first_asset: str, only: Container[int] | None) -> None:
        """A stage that decides its pipeline's shards may have to sum up its input to know them."""
        if self._planner.plan(first_asset).unsummarized:
            self._build_stage(self.graph.stage_node(first_asset), ())
        numbers = range(len(self._planner.plan(first_asset).shards))
        if only is not None and not any(number in only for number in numbers):
            name = self.graph.nodes[first_asset].pipeline
            raise UsageError(f"{name} has the shards 0 to {numbers[-1]}. Select some of those.")

    def _limit(self, asset: str) -> Container[int] | None:
        return None if asset in self._unlimited else self._only

    def _leave_out_exhausted(self, assets: list[str], schedule: Schedule) -> None:
        for asset, errors in exhausted_shards(self._planner, assets, schedule).items():
            self._left_out[asset].update(errors)
            for number, error in errors.items():
                self.reporter.warn(f"Shard {number} of {asset} is not tried again: {error}")

    def _pin(self, assets: list[str], update: bool = False) -> None:
        for node in self.graph.stages(assets):
            with error_context(node.place):
                self._planner.resolver.pin(node, update=update)

    def _build_stage(self, node: StageNode, shards: Container[int]) -> bool:
        # A Dagster run covers one pipeline, so its steps see to what they need of the others.
        if elsewhere := set(self.graph.inputs_from_elsewhere([node.asset])) - self._visited:
            self.run(*sorted(elsewhere))
        needed = self.graph.with_ancestors(node.asset)
        for source in self.graph.sources(needed):
            # A later step of a run keeps to the rows that its first step read.
            if not self._planner.start_from_published(source.asset):
                self.ingest(source)
        try:
            with plain_errors(node.asset):
                self._pin(needed)
                for earlier in self.graph.stages(needed[:-1]):
                    self._publisher.publish_if_complete(earlier)
                with self._timed(node.asset):
                    self._run_tasks(node, shards)
                self._publisher.publish_if_complete(node)
        except SeqassetsError:
            # Trying these again straight away would only give the same error.
            with suppress(SeqassetsError):
                due = self._planner.plan(node.asset).due
                self._left_out[node.asset].update(number for number in due if number in shards)
            raise
        if reason := why_skipped(self._planner, node, shards):
            self.reporter.warn(reason)
        return not reason

    def _run_tasks(self, node: StageNode, shards: Container[int]) -> None:
        def ready() -> list[int]:
            numbers = [n for n in plan.ready if n in shards and n not in self._left_out[node.asset]]
            only = self._limit(node.asset) if node.is_partitioned else None
            return [number for number in numbers if only is None or number in only]

        plan = self._planner.plan(node.asset)
        if not (plan.unsummarized or ready()):
            return
        job = Job.of(node, self._planner, self._compute, counts_attempts=bool(self._schedule))
        for input in job.inputs.values():
            check_input(node, job.context, input)
        self._planner.forget_after(node.asset)
        with StageRun(job, self._workers, self.reporter) as run:
            if plan.unsummarized:
                run.summarize(plan.unsummarized)
                plan = self._planner.replan(node.asset)
            run.build(plan, ready(), self._built[node.asset])
        self._seconds[node.asset] -= run.start_up
        self._planner.assemble_if_complete(plan)

    @contextmanager
    def _timed(self, asset: str) -> Iterator[None]:
        started, built, seconds = time.time(), len(self._built[asset]), self._seconds[asset]
        yield
        self._seconds[asset] += time.time() - started
        if new := len(self._built[asset]) - built:
            took = duration(self._seconds[asset] - seconds)
            self.reporter.say(f"{asset}: built {counted(new, 'shard')} in {took}")
