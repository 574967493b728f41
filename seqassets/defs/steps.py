"""A Dagster step: it has a build do one asset's range of shards, and records the result."""

import sys
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import Any

import dagster as dg

from seqassets.defs.compat import add_to_plan, assets_of_run, runs_of_same_launch, tag_job_backfill
from seqassets.defs.instance import claim_run
from seqassets.defs.metadata import (
    UP_TO_DATE,
    check_fields,
    overview,
    shard_event,
    shard_metadata,
    up_to_date_check,
)
from seqassets.defs.partitions import (
    asset_key,
    job_name,
    key_count,
    key_of,
    keys_needed,
    shard_of,
    sync_keys,
)
from seqassets.engine.build import Build
from seqassets.engine.checks.checker import Checker, CheckResult
from seqassets.engine.execution.stage_run import ShardsFailed
from seqassets.engine.ingest.ingest import Ingest
from seqassets.engine.progress import Reporter
from seqassets.engine.reports.status import stale_reason, stale_reasons
from seqassets.engine.results import AssetResult
from seqassets.errors import SeqassetsError, without_secrets
from seqassets.graph.nodes import SourceNode
from seqassets.store.versions import Versions
from seqassets.wording import spans

Events = Iterator[dg.AssetMaterialization | dg.MaterializeResult[Any] | dg.AssetCheckResult]

# Set on a run whose range reached the last key, when its first step found more shards than keys.
# It holds for the runs of the same backfill whose ranges end at that key.
_TO_THE_END = "seqassets/includes_new_shards"
# Names the stages that a run left out, since Dagster calls such a run a success.
SKIPPED_TAG = "seqassets/skipped"
_NONE_SKIPPED = "nothing"
# `add_asset_metadata` reads all of a pipeline's dynamic keys at each call. With more than this, it
# is quicker to give each shard a second event.
_MOST_KEYS_FOR_METADATA = 2000


def record_step(context: dg.AssetExecutionContext, build: Build, asset: str) -> Events:
    # Under any other executor, a run outlives the process of each step.
    if _is_in_one_process(context):
        claim_run(context.instance, context.run)
    step = _Step(context, build, asset)
    # "Re-execute from asset failure" selects only the checks of an asset with a green partition.
    is_unfinished = context.run.parent_run_id and context.has_partition_key_range
    if context.selected_asset_keys or is_unfinished:
        return step.materialize()
    return step.check_published()


def _is_in_one_process(context: dg.AssetExecutionContext) -> bool:
    return context.job_def.executor_def.name == dg.in_process_executor.name


class _Step:
    def __init__(self, context: dg.AssetExecutionContext, build: Build, asset: str) -> None:
        self._context, self._instance, self._build = context, context.instance, build
        self._graph, self._asset = build.graph, asset
        self._pipeline = build.graph.pipeline_of(asset)
        self._is_partitioned = build.graph.nodes[asset].is_partitioned
        self._versions = Versions(build.graph.store, asset)
        self._key = asset_key(build.graph, asset)
        keys = assets_of_run(context)
        self._in_run = [name for name in build.graph.nodes if asset_key(build.graph, name) in keys]

    def materialize(self) -> Events:
        context, build, asset = self._context, self._build, self._asset
        build.run_id = context.run.run_id
        shards = self._shards_to_build()
        try:
            with build.reporter.copying_to(context.log.info, context.log.warning):
                self._build_shards(shards)
                is_done = self._is_done(shards)
        except BaseException as error:  # Cancelling a run raises no ordinary exception.
            with suppress(Exception):
                self._plan_new_shards(shards)
                yield from self._failure_events(shards)
            if isinstance(error, ShardsFailed):
                context.log.error(str(error))
                yield from self._go_on_without_failed_shards(shards)
                if advice := self._changed_source_advice():
                    raise SeqassetsError(f"{error}\n{advice}") from None
            raise
        self._tag_skipped(is_done)
        result = build.result(asset)
        if not is_done:
            yield from self._check_events(result.checks)
        elif not context.selected_asset_keys:
            yield from self._check_events(result.checks)
            yield from self._shard_events(shards) if self._is_partitioned else ()
        elif self._is_partitioned:
            yield from self._range_events(result, shards)
        else:
            metadata = self._overview() | _metadata(result, 0)
            yield dg.MaterializeResult(asset_key=self._key, metadata=metadata)
            yield from self._check_events(result.checks)

    def check_published(self) -> Events:
        """For a run that has selected only checks."""
        checks = []
        if any(key.name != UP_TO_DATE for key in self._context.selected_asset_check_keys):
            if not (version := self._versions.current()):
                raise SeqassetsError(
                    f"{self._asset} has not been built, so there is nothing to check."
                )
            checks = Checker(self._graph, version).run()
        return self._check_events(checks)

    def _shards_to_build(self) -> range:
        """A range that reaches the last key also takes the shards that the source has gained."""
        if not self._is_partitioned:
            return range(1)
        first, last = map(shard_of, self._context.partition_key_range)
        stop, run = last + 1, self._context.run
        may_grow = self._asset in self._pipeline.deciding_assets or run.parent_run_id
        has_grown = self._instance.get_runs_count(runs_of_same_launch(run, self._growth_tag()))
        if (may_grow and stop == self._key_count()) or has_grown:
            stop = sys.maxsize
        return range(first, stop)

    def _growth_tag(self) -> dict[str, str]:
        last = self._context.partition_key_range.end
        return {_TO_THE_END: f"{self._pipeline.name} after {last}"}

    def _build_shards(self, shards: range) -> None:
        """The asset's ancestors get a step first, since the run may not have selected them."""
        build, graph, asset = self._build, self._graph, self._asset
        *ancestors, _ = graph.with_ancestors(asset)
        # A run covers one pipeline, so it must build all that it needs of the others.
        elsewhere = graph.with_ancestors(*graph.inputs_from_elsewhere([asset]))
        build.pin([*ancestors, asset])
        for other in ancestors:
            if other in elsewhere:
                build.step(other)
            elif self._must_catch_up(other):
                is_ranged = self._is_partitioned and graph.nodes[other].is_partitioned
                self._build_one(other, shards if is_ranged else None)
            elif not isinstance(graph.nodes[other], SourceNode):
                # This builds no shard. It publishes an input that is complete, or refuses it.
                build.step(other, ())
            # A later step of a run keeps to the rows that its first step read.
            elif not build.planner.start_from_published(other):
                build.step(other)
        self._build_one(asset, shards if self._is_partitioned else None)

    def _must_catch_up(self, ancestor: str) -> bool:
        """A run that is executed again leaves out the steps that succeeded, such as the source's.

        What mends a failure is often an edit to that source, so the run builds those assets too.
        """
        if not self._context.run.parent_run_id or ancestor in self._in_run:
            return False
        *ancestors, _ = self._graph.with_ancestors(self._asset)
        is_first_step = set(ancestors).isdisjoint(self._in_run)
        return is_first_step or not isinstance(self._graph.nodes[ancestor], SourceNode)

    def _build_one(self, asset: str, shards: range | None) -> None:
        """Do one step of the build. If that decides a number of shards, the keys follow it."""
        try:
            self._build.step(asset, shards)
        except ShardsFailed:
            self._sync_keys(asset, shards)
            raise
        self._sync_keys(asset, shards)

    def _sync_keys(self, asset: str, shards: range | None) -> None:
        if shards is not None and asset in self._pipeline.deciding_assets:
            count = len(self._build.planner.plan(asset).shards)
            if self._key_count() < count <= shards.stop:
                self._instance.add_run_tags(self._context.run.run_id, self._growth_tag())
            needed = keys_needed(self._graph, self._pipeline, {asset: count})
            sync_keys(self._instance, self._pipeline, needed)

    def _plan_new_shards(self, shards: range) -> None:
        """The run's range was fixed before its source grew, and only what it plans can turn red."""
        if not self._is_partitioned:
            return
        first = 1 + shard_of(self._context.partition_key_range.end)
        keys = list(map(key_of, range(first, min(shards.stop, self._key_count()))))
        for asset in [self._asset, *self._later_in_run()]:
            if self._graph.nodes[asset].is_partitioned and asset in self._pipeline.assets:
                add_to_plan(self._context, asset_key(self._graph, asset), keys)

    def _changed_source_advice(self) -> str | None:
        """A run without the source's step reads its old rows, and may fail on a mended one."""
        for source in self._graph.sources(self._graph.with_ancestors(self._asset)):
            if source.asset not in self._in_run:
                with suppress(SeqassetsError):
                    if not Ingest(self._graph, source, Reporter()).cached_version():
                        return (
                            f"The source of {source.asset} has changed since it was read, and this "
                            f"run used its old rows. Launch the job {job_name(self._pipeline)}."
                        )
        return None

    def _tag_skipped(self, is_done: bool) -> None:
        """A run that is executed again inherits the tag, so a finished stage leaves it."""
        run = self._instance.get_run_by_id(self._context.run.run_id) or self._context.run
        before = set(run.tags.get(SKIPPED_TAG, _NONE_SKIPPED).split(", ")) - {_NONE_SKIPPED}
        # Dagster does not start the steps after one that gave nothing.
        now = before - {self._asset} if is_done else {*before, self._asset, *self._later_in_run()}
        if now != before:
            tags = {SKIPPED_TAG: ", ".join(sorted(now)) or _NONE_SKIPPED}
            self._instance.add_run_tags(run.run_id, tags)
            tag_job_backfill(self._instance, run, tags)

    def _later_in_run(self) -> list[str]:
        return [asset for asset in self._graph.descendants(self._asset) if asset in self._in_run]

    def _is_done(self, shards: range) -> bool:
        """False if the step was skipped, because it waits for the rest of an input.

        Asking for a shard before the input shard of its number exists is an error.
        """
        asset, plan = self._asset, self._build.planner.plan
        missing = {number for number in plan(asset).due if number in shards}
        if not missing:
            return True
        node = self._graph.stage_node(asset)
        waiting = {other: plan(other).due for other in node.inputs}
        if node.row_input not in node.whole_inputs and missing & set(waiting[node.row_input]):
            raise SeqassetsError(
                f"{asset} needs shards {spans(missing)} of {node.row_input}, which are not "
                f"built. Materialize those first, or launch the job {job_name(self._pipeline)}."
            )
        needs = "; ".join(f"shards {spans(due)} of {name}" for name, due in waiting.items() if due)
        self._build.reporter.warn(f"{asset} was skipped. It needs {needs}.")
        return False

    def _go_on_without_failed_shards(self, shards: range) -> Events:
        """Dagster drops every step after one that fails, so this step builds their good shards."""
        graph, later = self._graph, self._later_in_run()
        needed = [asset for asset in graph.with_ancestors(*later) if asset in self._in_run]
        own_tags = graph.dagster_settings(self._asset).op_tags
        for node in graph.stages(asset for asset in needed if asset in self._pipeline.assets):
            # Other op tags may ask for another machine, as one with a GPU.
            is_for_elsewhere = graph.dagster_settings(node.asset).op_tags != own_tags
            if is_for_elsewhere and not _is_in_one_process(self._context):
                continue
            step = _Step(self._context, self._build, node.asset)
            if self._build.may_go_on(node.asset):
                with suppress(SeqassetsError):
                    step._build_shards(shards)
            if node.asset in later and node.is_partitioned:
                with suppress(SeqassetsError):
                    yield from step._shard_events(shards)

    def _range_events(self, result: AssetResult, shards: range) -> Events:
        context, key = self._context, self._key
        recorded: set[int] = set()
        is_static = isinstance(context.assets_def.partitions_def, dg.StaticPartitionsDefinition)
        if is_static or self._key_count() <= _MOST_KEYS_FOR_METADATA:
            # A source that shrank leaves keys past its last shard until the run is over.
            recorded = result.finished.keys() & set(map(shard_of, context.partition_keys))
        for number in recorded:
            context.add_asset_metadata(_metadata(result, number), key, key_of(number))
        yield dg.MaterializeResult(asset_key=key)
        # Dagster warns of a "data version mismatch" at any check that follows a shard's own event.
        yield from self._check_events(result.checks)
        yield from self._shard_events(shards, recorded)

    def _failure_events(self, shards: range) -> Events:
        """Give each finished shard an event, to keep it green, unless the version was refused."""
        result = self._build.result(self._asset)
        checks = result.checks
        if result.version and not self._versions.is_published(result.version):
            # Report no checks unless one blocked, or the version would look published.
            checks = checks if any(check.blocks_publishing for check in checks) else []
        elif self._is_partitioned:
            yield from self._shard_events(shards)
        yield from self._check_events(checks)

    def _shard_events(self, shards: range, recorded: Container[int] = ()) -> Events:
        """An event for each finished shard that is not `recorded`, and one for the overview."""
        result, keys = self._build.result(self._asset), self._key_count()
        finished = [number for number in result.finished if number in shards and number < keys]
        for number in finished[1:]:
            if number not in recorded:
                yield shard_event(self._key, number, _metadata(result, number))
        # The overview must come last, since the asset's page shows only the latest event.
        for number in finished[:1]:
            yield shard_event(self._key, number, self._overview() | _metadata(result, number))

    def _check_events(self, checks: list[CheckResult]) -> Events:
        wanted = {key.name for key in self._context.selected_asset_check_keys}
        if UP_TO_DATE in wanted:
            checks = [*checks, up_to_date_check(self._graph.store, self._asset, self._why_stale())]
        for check in checks:
            if check.name in wanted:
                yield dg.AssetCheckResult(**check_fields(self._key, check))

    def _why_stale(self) -> str | None:
        sources = self._graph.sources(self._graph.with_ancestors(self._asset))
        # The build's own plans will do if it has read the sources itself.
        if all(self._build.states[source.asset].is_published for source in sources):
            return stale_reason(self._build.planner, self._asset)
        return stale_reasons(self._graph, [self._asset])[self._asset]

    def _overview(self) -> dict[str, Any]:
        """It is of the published version, which after part of a range is an older one."""
        try:
            published = self._versions.current()
            return overview(self._graph.store, published) if published else {}
        except Exception as error:  # A failed preview must not fail a published asset.
            message = f"There is no preview of {self._asset}: {error!r}"
            self._context.log.warning(without_secrets(message))
            return {}

    def _key_count(self) -> int:
        return key_count(self._instance, self._pipeline)


def _metadata(result: AssetResult, number: int) -> dict[str, Any]:
    manifest = result.manifests[number]
    assert manifest
    return shard_metadata(manifest, result.version, built=number in result.built)
