"""The one loop that builds assets. For each in turn: plan, run what is due, check and publish."""

import time
import uuid
from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from itertools import combinations
from typing import Self

from seqassets.engine.checks.checker import Checker, CheckResult
from seqassets.engine.checks.inputs import check_input
from seqassets.engine.csv_hint import csv_hint
from seqassets.engine.error_context import error_context, plain_errors
from seqassets.engine.exchange.rounds import Run
from seqassets.engine.execution.check_run import run_check
from seqassets.engine.execution.cluster import check_reachable
from seqassets.engine.execution.job import Job
from seqassets.engine.execution.shared_workers import SharedWorkers
from seqassets.engine.execution.stage_run import ShardsFailed, StageRun
from seqassets.engine.failures import Failure
from seqassets.engine.ingest.ingest import Ingest
from seqassets.engine.ingest.quiet_period import wait_until_quiet
from seqassets.engine.look_ahead import check_ahead, routes_ahead
from seqassets.engine.planning.due_shards import failed_shards
from seqassets.engine.planning.planner import Planner
from seqassets.engine.progress import Reporter
from seqassets.engine.publish import Candidate, publish, source_candidate, stage_candidate
from seqassets.engine.results import AssetResult
from seqassets.errors import SeqassetsError, UsageError, without_secrets
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.nodes import SourceNode, StageNode
from seqassets.graph.operation import Compute, Schedule
from seqassets.stage_api.asking import AskingStage
from seqassets.store.upkeep.leases import Lease, blocking_gc, read_leases
from seqassets.store.versions import Versions
from seqassets.wording import counted, duration


@dataclass
class AssetState:
    """What one build has done to one asset so far."""

    allowed: Container[int] | None = None
    """The only shards that it may build, if not all."""
    built: set[int] = field(default_factory=set)
    failed: set[int] = field(default_factory=set)
    """The shards that it does not try again."""
    errors: list[SeqassetsError] = field(default_factory=list)
    checks: list[CheckResult] = field(default_factory=list)
    is_published: bool = False
    seconds: float = 0

    def may_build(self, shard: int) -> bool:
        return shard not in self.failed and (self.allowed is None or shard in self.allowed)


class Build:
    """One build of a graph's assets. As a context manager, it owns the workers and a lease.

    `run` builds a selection. A Dagster step calls `step` for its one asset instead.

        with Build(graph, Reporter()) as build:
            results = build.run("zinc/tokens")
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
        self._compute, self._shards, self._schedule = compute or graph.compute, shards, schedule
        self._lease, self._cleanup = Lease(graph.store), ExitStack()
        self._workers = SharedWorkers(self._compute, reporter)
        self.planner = Planner(graph, self._lease)
        self.states: dict[str, AssetState] = defaultdict(AssetState)
        self._selected: list[str] = []
        self.run_id = str(uuid.uuid4())
        """The id under which its work is logged. A Dagster run sets its own."""

    def __enter__(self) -> Self:
        self._cleanup.enter_context(self.graph.store.remembering(self.graph.nodes))
        return self

    def __exit__(self, *error: object) -> None:
        self._workers.close()
        self._lease.release()
        self._cleanup.close()

    def run(self, *selection: str, update: bool = False) -> dict[str, AssetResult]:
        """Bring these pipelines and assets up to date. `update` moves hub names to new commits."""
        assets = self.select(*selection, update=update)
        for asset in assets:
            self.try_step(asset)
        self._raise_errors()
        self._check_shards_exist(assets)
        return {asset: self.result(asset) for asset in assets}

    def step(self, asset: str, shards: Container[int] | None = None) -> None:
        """Build an asset's due shards, or those among `shards`. Publish it if it is then complete.

        Each of its inputs must have had a step. A shard whose input is missing stays due.
        """
        node, state = self.graph.nodes[asset], self.states[asset]
        if state.is_published:
            return
        with self._logged(asset, shards), plain_errors(asset), ExitStack() as until_published:
            make_calls = partial(run_check, self.graph, asset, self._workers, self.reporter)
            run = until_published.enter_context(Run(self.graph.store, make_calls))
            if isinstance(node, SourceNode):
                candidate: Candidate | None = self._read_source(node, until_published)
            else:
                stage = self.graph.stage_node(asset)
                self._run_due_shards(stage, shards)
                candidate = stage_candidate(self.planner, stage, self.reporter, run)
            if candidate:
                with error_context(asset):
                    state.checks = Checker(self.graph, candidate.version, run=run).run()
                publish(self.graph.store, candidate, state.checks, self._lease)
                state.is_published = True

    def try_step(self, asset: str, shards: Container[int] | None = None) -> None:
        """Do a `step`, unless an earlier error forbids it. An error is only kept in `states`."""
        if self.may_go_on(asset):
            with suppress(SeqassetsError):
                self.step(asset, shards)

    def may_go_on(self, asset: str) -> bool:
        """Whether the errors so far let this asset be built.

        Failed shards stop nothing. Any other error stops the whole build, or under a schedule only
        the assets that come after the one that failed.
        """
        blocking_assets = self.graph.with_ancestors(asset) if self._schedule else self.graph.nodes
        errors = (error for other in blocking_assets for error in self.states[other].errors)
        return all(isinstance(error, ShardsFailed) for error in errors)

    def select(self, *selection: str, update: bool = False) -> list[str]:
        """The assets that a selection needs, in order. It fails now on what would fail later."""
        if self._compute.scheduler:
            check_reachable(self._compute.scheduler)
        assets = self._selected = self.graph.select(*selection)
        self.pin(assets, update=update)
        self._check_asking_stages(assets)
        self.planner.look_ahead(assets)
        # Shard numbers mean nothing to another pipeline, so it needs its inputs whole.
        needed_whole = self.graph.with_ancestors(*self.graph.inputs_from_elsewhere(assets))
        for asset in assets:
            is_limited = self.graph.nodes[asset].is_partitioned and asset not in needed_whole
            self.states[asset].allowed = self._shards if is_limited else None
        return assets

    def pin(self, assets: list[str], *, update: bool = False) -> None:
        """Check that the files which these stages name exist, and fix hub names to commits."""
        for node in self.graph.stages(assets):
            with error_context(node.place):
                self.planner.resolver.pin(node, update=update)

    def result(self, asset: str) -> AssetResult:
        """What the asset has come to so far, also after a failure."""
        plan, state = self.planner.plan(asset), self.states[asset]
        return AssetResult(
            asset,
            manifests=[shard.manifest for shard in plan.shards],
            built=frozenset(state.built),
            version=plan.version,
            checks=state.checks,
            seconds=state.seconds,
        )

    def leave_out_exhausted(self, asset: str) -> None:
        """Under a schedule, mark as failed the shards that have had all their attempts."""
        if self._schedule:
            plan, limit = self.planner.plan(asset), self._schedule.max_attempts
            state = self.states[asset]
            for number, error in failed_shards(self.graph.store, plan, limit).items():
                if number not in state.failed:
                    state.failed.add(number)
                    self.reporter.warn(f"Shard {number} of {asset} is not tried again: {error}")

    def _check_asking_stages(self, assets: list[str]) -> None:
        for earlier, node in combinations(self.graph.stages(assets), 2):
            if isinstance(node.stage, AskingStage) and earlier.pipeline == node.pipeline:
                with error_context(node.asset, node.place):
                    node.stage.check_beside(earlier.stage)

    def _read_source(self, node: SourceNode, until_published: ExitStack) -> Candidate:
        store, state = self.graph.store, self.states[node.asset]
        replaces = Versions(store, node.asset).current_id()
        list_files = partial(Ingest, self.graph, node, self.reporter, self._workers)
        if self._schedule:
            ingest = wait_until_quiet(list_files, self._schedule.quiet_seconds, self.reporter)
        else:
            ingest = list_files()
        store.create()
        store.sweep_scratch()
        # A new store had no place for the lease until now.
        self._lease.hold([_building(node.pipeline)])
        until_published.enter_context(blocking_gc(store))
        with self._timed(node.asset):
            version = ingest.run()
            self.planner.start_from(version)
            names = enumerate(shard.manifest.fingerprint for shard in version.shards)
            state.built.update(number for number, name in names if name in ingest.created)
        return source_candidate(store, version, ingest, replaces)

    def _run_due_shards(self, node: StageNode, shards: Container[int] | None) -> None:
        state = self.states[node.asset]
        self.leave_out_exhausted(node.asset)
        plan = self.planner.plan(node.asset)
        numbers = self._buildable_shards(node.asset, plan.ready, shards)
        if not (plan.unsummarized or plan.is_undecided or numbers):
            return
        self._announce_earlier_failures()
        job = Job.of(node, self.planner, self._compute, counts_attempts=bool(self._schedule))
        sources = self.graph.sources(self.graph.with_ancestors(node.asset))
        with csv_hint(self.planner.plan(source.asset).version for source in sources):
            for input in job.inputs.values():
                check_input(node, job.context, input)
            self.planner.forget_after(node.asset)
            self._check_later_stages(node)
        with self._timed(node.asset):
            with (
                StageRun(job, self._workers, self.reporter) as run,
                Run(self.graph.store, run.exchange) as exchange,
            ):
                if plan.unsummarized:
                    run.summarize(plan.unsummarized)
                    plan = self.planner.replan(node.asset)
                if plan.exchanges:
                    plan = self.planner.decide(node.asset, exchange, set(numbers))
                run.build(plan, self._buildable_shards(node.asset, plan.ready, shards), state.built)
            state.seconds -= run.start_up
        self.planner.assemble_if_complete(plan)

    def _check_later_stages(self, node: StageNode) -> None:
        """Stop before this stage's work, if a stage after it is sure to refuse the result."""
        # Under a schedule, one stage's error does not hold back the assets before it.
        start = None if self._schedule else self.planner.plan(node.row_input).version
        for route in routes_ahead(self.planner, self._selected):
            if start and route[0] is node and len(route) > 1:
                check_ahead(self.graph.store, start, route)

    def _buildable_shards(
        self, asset: str, numbers: list[int], shards: Container[int] | None
    ) -> list[int]:
        """Those of the shard `numbers` that a step over `shards` is meant to build."""
        allowed = filter(self.states[asset].may_build, numbers)
        return [number for number in allowed if shards is None or number in shards]

    def _announce_earlier_failures(self) -> None:
        """Errors are raised at the end, which may be hours away."""
        if self._schedule:
            return
        for state in self.states.values():
            for error in state.errors:
                self.reporter.warn(f"{error}\nThe other shards go on.")

    def _raise_errors(self) -> None:
        errors: dict[str, SeqassetsError] = {}
        for state in self.states.values():
            errors |= {str(error): error for error in state.errors}
            state.errors.clear()
        if errors:
            first, *others = errors.values()
            raise SeqassetsError("\n".join(errors)) if others else first

    def _check_shards_exist(self, assets: list[str]) -> None:
        """A pipeline's number of shards is known only once its assets have had a step."""
        for pipeline in self.graph.pipelines.values():
            deciding = [asset for asset in pipeline.deciding_assets if asset in assets]
            if deciding and (allowed := self.states[deciding[-1]].allowed) is not None:
                numbers = range(max(len(self.planner.plan(asset).shards) for asset in deciding))
                if not any(number in allowed for number in numbers):
                    raise UsageError(
                        f"{pipeline.name} has the shards 0 to {numbers[-1]}. Select some of those."
                    )

    @contextmanager
    def _logged(self, asset: str, shards: Container[int] | None) -> Iterator[None]:
        """Put a step that builds or fails in the store's log, and keep its error."""
        store, state, started = self.graph.store, self.states[asset], datetime.now(UTC)
        self._lease.hold([_building(self.graph.nodes[asset].pipeline)])
        built_before = frozenset(state.built)

        def log(error: str | None = None) -> None:
            result = replace(self.result(asset), built=frozenset(state.built) - built_before)
            covered = shards or range(len(result.manifests))
            result.run_record(covered, self.run_id, started, error).save(store)

        try:
            yield
        except BaseException as error:  # Cancelling a run raises no ordinary exception.
            if isinstance(error, SeqassetsError):
                self._keep_failure(asset, shards, error)
            # The asset may have no plan, or the disk no room. The first error says more.
            with suppress(Exception):
                log(without_secrets(str(error) or repr(error)))
            raise
        if state.built != built_before:
            log()
        if state.is_published:
            Failure.forget(store, asset)

    def _keep_failure(
        self, asset: str, shards: Container[int] | None, error: SeqassetsError
    ) -> None:
        state = self.states[asset]
        state.errors.append(error)
        with suppress(Exception):
            # Trying these again straight away would only give the same error.
            state.failed.update(
                self._buildable_shards(asset, self.planner.plan(asset).ready, shards)
            )
        failure = Failure(
            run_id=self.run_id, error=str(error), shards=sorted(state.failed), checks=state.checks
        )
        with suppress(OSError):
            if self.graph.store.exists:
                failure.save(self.graph.store, asset)

    @contextmanager
    def _timed(self, asset: str) -> Iterator[None]:
        state = self.states[asset]
        started, built, seconds = time.time(), len(state.built), state.seconds
        yield
        state.seconds += time.time() - started
        if new := len(state.built) - built:
            took = duration(state.seconds - seconds)
            self.reporter.say(f"{asset}: built {counted(new, 'shard')} in {took}")


def is_being_built(graph: AssetGraph, pipeline: str) -> bool:
    """Whether a live build, in any process, has begun on the pipeline."""
    held, _ = read_leases(graph.store)
    return _building(pipeline) in held


def _building(pipeline: str) -> str:
    return f"building:{pipeline}"
