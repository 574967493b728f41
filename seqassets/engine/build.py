"""Building what is due, one asset at a time, and publishing each asset once it is whole."""

import time
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from seqassets.catalog.tables import index_version
from seqassets.engine.checks.checker import Checker, CheckResult
from seqassets.engine.checks.inputs import check_input
from seqassets.engine.error_context import blamed_on
from seqassets.engine.execution.job import Job
from seqassets.engine.execution.stage_run import StageRun
from seqassets.engine.ingest.ingest import Ingest
from seqassets.engine.ingest.quiet_period import once_quiet
from seqassets.engine.planning.assembly import with_unselected
from seqassets.engine.planning.planner import Planner
from seqassets.engine.planning.plans import AssetPlan
from seqassets.engine.planning.recipes import Resolver, recipe_of
from seqassets.engine.progress import Reporter
from seqassets.errors import SeqassetsError
from seqassets.graph.operation import Compute, Schedule
from seqassets.graph.project_file import Node, Pipeline, ProjectFile
from seqassets.store.records import Version
from seqassets.store.runs import RunRecord
from seqassets.store.shards.keyed_rows import KeyedRows
from seqassets.store.upkeep.leases import Lease, holding_everything
from seqassets.store.versions import Draft, Versions
from seqassets.wording import counted, duration


@dataclass
class Work:
    """What a builder has done for one asset."""

    built: set[int] = field(default_factory=set)
    seconds: float = 0


class Builder:
    def __init__(
        self,
        project: ProjectFile,
        reporter: Reporter,
        *,
        compute: Compute | None = None,
        shards: Container[int] | None = None,
        schedule: Schedule | None = None,
    ) -> None:
        """Under a `schedule`, it waits for files to be complete and counts failed attempts."""
        self.project, self.reporter, self.schedule = project, reporter, schedule
        self.lease = Lease(project.store)
        self.planner = Planner(project, self.lease)
        self.checks: dict[str, list[CheckResult]] = {}
        self.barred: dict[str, set[int]] = {}
        """By asset, the shards that must not be tried."""
        self.work = {asset: Work() for asset in project.assets}
        self.run_id: str | None = None
        self.shards = shards
        """The only shards that may be built, if not all."""
        self._store, self._compute = project.store, compute or project.compute
        self._ingested: set[str] = set()

    def pin(self, assets: Sequence[str], *, update: bool = False) -> None:
        for asset in assets:
            if node := self.project.pipeline_of(asset).nodes.get(asset):
                with blamed_on(node.place):
                    self.planner.resolver.pin(node, update=update)

    def ingest(self, pipeline: Pipeline) -> AssetPlan:
        """Read what changed in the source and publish `raw`, once in this builder's life."""
        if pipeline.name not in self._ingested:
            versions = Versions(self._store, pipeline.raw)
            before, ingest = versions.current_id(), self._settled_ingest(pipeline)

            def is_still_wanted(version: Version) -> bool:
                is_overtaken = versions.current_id() not in (before, version.id)
                return not is_overtaken and not ingest.changed_files()

            started = time.time()
            self._store.create()
            self._store.sweep_scratch()
            with holding_everything(self._store):
                version = ingest.run()
                self.planner.start_from(version)
                seconds = time.time() - started
                self._check(version)
                self._publish(version, lambda: is_still_wanted(version))
            self._ingested.add(pipeline.name)
            fingerprints = enumerate(shard.manifest.fingerprint for shard in version.shards)
            built = {number for number, name in fingerprints if name in ingest.created}
            self.work[pipeline.raw] = Work(built, seconds)
            if built:
                self._announce(pipeline.raw, len(built), seconds)
        return self.planner.plan(pipeline.raw)

    def build(self, asset: str, shards: Container[int] | None = None) -> AssetPlan:
        """Build the due shards among these whose inputs exist, and publish the asset if whole."""
        pipeline = self.project.pipeline_of(asset)
        if not self.planner.has_started(pipeline.raw):
            self._start_from_published(pipeline)
        if asset == pipeline.raw:
            return self.planner.plan(asset)
        try:
            return self._build(pipeline, asset, shards)
        except SeqassetsError:
            # Trying these again straight away would only give the same error.
            barred = self.barred.setdefault(asset, set())
            with suppress(SeqassetsError):
                barred.update(n for n in self.planner.plan(asset).due if not shards or n in shards)
            raise

    def check_published(self, asset: str) -> None:
        """Put the results for the current version in `checks`."""
        if not (version := Versions(self._store, asset).current()):
            raise SeqassetsError(f"{asset} has not been built, so there is nothing to check.")
        self.checks[asset] = Checker(self._store, self.project.pipeline_of(asset), version).run()

    def _build(self, pipeline: Pipeline, asset: str, shards: Container[int] | None) -> AssetPlan:
        needed = self.project.select(asset)[pipeline.name]
        self.pin(needed)
        for earlier in needed[1:-1]:
            self.publish_if_whole(earlier)
        with self._timed(asset) as work:
            plan = self.planner.plan(asset)
            if plan.needs_summaries or self._ready(plan, shards):
                plan = self._run(pipeline.nodes[asset], plan, shards, work)
        self.publish_if_whole(asset)
        return plan

    def publish_if_whole(self, asset: str) -> None:
        plan, node = self.planner.plan(asset), self.planner.node(asset)
        source = self.planner.plan(node.input).version
        if not (version := plan.version) or not source:
            return
        versions = Versions(self._store, asset)
        if not versions.is_published(version):
            version = with_unselected(self._store, node, version, source)
        elif plan.recipe:  # It was assembled afresh, and lacks the count that the stored one has.
            version = versions.require(version.id)
        self._check(version)
        self._publish(version, lambda: self._is_still_planned(node, version))

    def record(
        self, asset: str, started: datetime, shards: set[int], error: str | None = None
    ) -> None:
        """Add the work on these shards of the asset to the store's log."""
        plan = self.planner.plan(asset)
        built = shards & self.work[asset].built
        whole = shards.intersection(range(len(plan.shards))).difference(plan.due)
        RunRecord(
            run_id=self.run_id,
            asset=asset,
            started=started,
            seconds=(datetime.now(UTC) - started).total_seconds(),
            built=len(built),
            reused=len(whole - built),
            version=plan.version.id if plan.version and not error else None,
            error=error,
        ).save(self._store)

    def _settled_ingest(self, pipeline: Pipeline) -> Ingest:
        def look() -> Ingest:
            return Ingest(self.project, pipeline, self.reporter)

        if not self.schedule:
            return look()
        return once_quiet(look, self.schedule.quiet_seconds, self.reporter)

    def _check(self, version: Version) -> None:
        asset = version.asset
        with blamed_on(asset):
            results = Checker(self._store, self.project.pipeline_of(asset), version).run()
        self.checks[asset] = results
        for result in results:
            if result.blocking and not result.passed:
                is_out = Versions(self._store, asset).is_published(version)
                state = "" if is_out else ", so it is not published"
                raise SeqassetsError(
                    f"{asset} fails the {result.name} check{state}. {result.message}"
                )

    def _start_from_published(self, pipeline: Pipeline) -> None:
        """A later step of a run keeps to the rows that its first step read."""
        current = Versions(self._store, pipeline.raw).current()
        if current and AssetPlan.of_version(self._store, current).version:
            self.planner.start_from(current)
        else:
            self.ingest(pipeline)

    def _ready(self, plan: AssetPlan, shards: Container[int] | None) -> list[int]:
        barred = self.barred.get(plan.asset, ())
        ready = [n for n in plan.due if plan.shards[n].fingerprint and n not in barred]
        if not self.planner.node(plan.asset).stage.partitioned:
            return ready
        limits = [limit for limit in (shards, self.shards) if limit is not None]
        return [number for number in ready if all(number in limit for limit in limits)]

    def _run(
        self, node: Node, plan: AssetPlan, shards: Container[int] | None, work: Work
    ) -> AssetPlan:
        assert plan.recipe and plan.context
        source, files = self.planner.plan(node.input), self.planner.input_files(node)
        check_input(node, plan.context, source.splits, files)
        job = Job(
            asset=node.asset,
            place=node.place,
            project_folder=self.project.folder,
            settings=node.settings,
            recipe=plan.recipe,
            context=plan.context,
            input=node.input,
            input_version=source.version.id if source.version else None,
            splits=source.splits,
            input_files=files,
            previous=KeyedRows(self._store, self.planner.with_same_recipe(plan)),
            has_own_workers=not self._compute.scheduler,
            counts_attempts=self.schedule is not None,
            checks_leakage=len(plan.splits) > 1 and node.stage.checks.leakage != "skip",
        )
        with ExitStack() as stack:
            folder = stack.enter_context(self._store.scratch())
            run = stack.enter_context(closing(StageRun(job, folder, self._compute, self.reporter)))
            stack.callback(self.planner.forget_after, node.asset)
            job.post(folder, len(plan.shards))
            if plan.needs_summaries:
                run.summarize()
                plan = self.planner.replan(node.asset)
            draft = Draft(fingerprints=[shard.fingerprint for shard in plan.shards])
            Versions(self._store, node.asset).write_draft(draft)
            for number in stack.enter_context(closing(run.build(plan, self._ready(plan, shards)))):
                work.built.add(number)
                manifest = plan.shards[number].manifest
                for warning in manifest.warnings if manifest else []:
                    self.reporter.warn(f"{node.asset}: {warning}")
        work.seconds -= run.start_up
        self.planner.settle(plan)
        return plan

    @contextmanager
    def _timed(self, asset: str) -> Iterator[Work]:
        work, started = self.work[asset], time.time()
        built, seconds = len(work.built), work.seconds
        yield work
        work.seconds += time.time() - started
        if len(work.built) > built:
            self._announce(asset, len(work.built) - built, work.seconds - seconds)

    def _announce(self, asset: str, built: int, seconds: float) -> None:
        self.reporter.say(f"{asset}: built {counted(built, 'shard')} in {duration(seconds)}")

    def _publish(self, version: Version, is_still_wanted: Callable[[], bool]) -> None:
        versions = Versions(self._store, version.asset)
        if versions.is_published(version):
            versions.discard_draft()
            versions.mend()
        elif not versions.publish(version, is_still_wanted):
            raise SeqassetsError(
                f"{version.asset} was not published, because its settings or its input changed "
                "while it was being built. Its shards are kept: build again."
            )
        else:
            index_version(self._store, version)

    def _is_still_planned(self, node: Node, version: Version) -> bool:
        for asset, expected in version.input_versions.items():
            if Versions(self._store, asset).current_id() != expected:
                return False
        try:
            project = ProjectFile.load(self.project.path)
            now = project.pipeline_of(node.asset).nodes[node.asset]
        except (SeqassetsError, KeyError):
            # A file in the middle of an edit says nothing against this version.
            return True
        resolver = Resolver(self.project)
        if now.dependencies != node.dependencies or resolver.unpinned(now):
            return False
        inputs = {
            asset: found
            for asset in now.dependencies
            if (found := self.planner.plan(asset).version)
        }
        recipe = recipe_of(now, resolver.context(now, inputs))
        return recipe.identity == version.recipe.identity
