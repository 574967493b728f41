"""A Dagster step: it has a build do one asset's range of shards, and records the result."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import dagster as dg

from seqassets.defs.compat import add_partition_metadata, assets_of_run
from seqassets.defs.instance import claim_run
from seqassets.defs.metadata import (
    UP_TO_DATE,
    asset_key,
    check_fields,
    overview,
    shard_metadata,
    up_to_date_check,
)
from seqassets.defs.partitions import key_count, key_of, shard_of, sync_keys
from seqassets.engine.build import Build
from seqassets.engine.checks.checker import Checker, CheckResult
from seqassets.engine.execution.stage_run import ShardsFailed
from seqassets.engine.reports.staleness import stale_reason, stale_reasons
from seqassets.engine.results import AssetResult
from seqassets.errors import SeqassetsError, without_secrets
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.nodes import Pipeline, SourceNode, StageNode
from seqassets.store.versions import Versions
from seqassets.wording import spans

Events = Iterator[dg.AssetMaterialization | dg.MaterializeResult[Any] | dg.AssetCheckResult]

# Set on a run whose range reached the last key, when its first step found more shards than keys.
_TO_THE_END = "seqassets/includes_new_shards"


def record_step(context: dg.AssetExecutionContext, build: Build, asset: str) -> Events:
    # Under any other executor, a run outlives the process of each step.
    if context.job_def.executor_def.name == dg.in_process_executor.name:
        claim_run(context.instance, context.run)
    if not context.selected_asset_keys:
        reads_rows = any(key.name != UP_TO_DATE for key in context.selected_asset_check_keys)
        checks = _check_published(build.graph, asset) if reads_rows else []
        yield from _check_events(context, build, asset, checks)
        return
    build.run_id = context.run.run_id
    shards = _shards_to_build(context, build, asset)
    try:
        with build.reporter.copying_to(context.log.info, context.log.warning):
            _take_up_inputs(build, asset)
            build.step(asset, shards)
            is_done = _is_done(build, asset, shards)
    except BaseException as error:  # Cancelling a run raises no ordinary exception.
        with suppress(Exception):
            yield from _failure_events(context, build, build.result(asset), shards)
        if isinstance(error, ShardsFailed):
            context.log.error(str(error))
            yield from _go_on_without_failed_shards(context, build, asset, shards)
        raise
    result, is_partitioned = build.result(asset), build.graph.nodes[asset].is_partitioned
    if is_done and is_partitioned:
        _add_new_keys(context, build.graph.pipeline_of(asset), result, shards)
        yield from _range_events(context, result, shards)
    elif is_done:
        metadata = _with_overview(context, build, result, 0)
        yield dg.MaterializeResult(asset_key=asset_key(asset), metadata=metadata)
    # Dagster warns of a "data version mismatch" at any check that follows the overview's event.
    yield from _check_events(context, build, asset, result.checks)
    if is_done and is_partitioned:
        finished = [number for number in result.finished if number in shards]
        yield from _overview_event(context, build, result, finished)


def _take_up_inputs(build: Build, asset: str) -> None:
    """Give the asset's ancestors a step, since the run may not have selected them."""
    graph = build.graph
    *ancestors, _ = graph.with_ancestors(asset)
    # A run covers one pipeline, so it must build all that it needs of the others.
    elsewhere = graph.with_ancestors(*graph.inputs_from_elsewhere([asset]))
    build.pin([*ancestors, asset])
    for other in ancestors:
        if other in elsewhere:
            build.step(other)
        elif not isinstance(graph.nodes[other], SourceNode):
            # This builds no shard. It publishes an input that is complete, or refuses it.
            build.step(other, ())
        # A later step of a run keeps to the rows that its first step read.
        elif not build.planner.start_from_published(other):
            build.step(other)


def _is_done(build: Build, asset: str, shards: range) -> bool:
    """False if the step was skipped, because it waits for the rest of an input that it needs whole.

    Asking for a shard before the input shard of its number exists is an error.
    """
    missing = {number for number in build.planner.plan(asset).due if number in shards}
    if not missing:
        return True
    node = build.graph.stage_node(asset)
    waiting = {other: build.planner.plan(other).due for other in node.inputs}
    if node.row_input not in node.whole_inputs and missing.intersection(waiting[node.row_input]):
        raise SeqassetsError(
            f"{asset} needs shards {spans(missing)} of {node.row_input}, which are not "
            f"built. Materialize those first, or launch the job {node.pipeline}."
        )
    needs = "; ".join(f"shards {spans(due)} of {name}" for name, due in waiting.items() if due)
    build.reporter.warn(f"{asset} was skipped. It needs {needs}.")
    return False


def _go_on_without_failed_shards(
    context: dg.AssetExecutionContext, build: Build, failed: str, shards: range
) -> Events:
    """Dagster drops every step after one that fails, so this step builds their good shards."""
    graph, planned = build.graph, assets_of_run(context)
    later = [a for a in graph.descendants(failed) if asset_key(a) in planned]
    for asset in graph.with_ancestors(*later):
        node = graph.nodes[asset]
        if asset_key(asset) in planned and node.pipeline == graph.nodes[failed].pipeline:
            with suppress(SeqassetsError):
                if isinstance(node, StageNode) and build.may_go_on(asset):
                    _take_up_inputs(build, asset)
                    build.step(asset, shards if node.is_partitioned else None)
            if asset in later and node.is_partitioned:
                with suppress(SeqassetsError):
                    yield from _finished_events(context, build, build.result(asset), shards)


def _check_published(graph: AssetGraph, asset: str) -> list[CheckResult]:
    if not (version := Versions(graph.store, asset).current()):
        raise SeqassetsError(f"{asset} has not been built, so there is nothing to check.")
    return Checker(graph, version).run()


def _why_stale(build: Build, asset: str) -> str | None:
    sources = build.graph.sources(build.graph.with_ancestors(asset))
    # The build's own plans will do if it has read the sources itself.
    if all(build.states[source.asset].is_published for source in sources):
        return stale_reason(build.planner, asset)
    return stale_reasons(build.graph, [asset])[asset]


def _shards_to_build(context: dg.AssetExecutionContext, build: Build, asset: str) -> range:
    """A range that reaches the last key also takes the shards that the source has gained."""
    if not build.graph.nodes[asset].is_partitioned:
        return range(1)
    selected = list(map(shard_of, context.partition_keys))
    pipeline, first, stop = build.graph.pipeline_of(asset), min(selected), max(selected) + 1
    run = context.instance.get_run_by_id(context.run.run_id)
    reaches_last_key = asset == pipeline.first_asset and stop == key_count(
        context.instance, pipeline
    )
    return range(
        first, sys.maxsize if reaches_last_key or (run and _TO_THE_END in run.tags) else stop
    )


def _add_new_keys(
    context: dg.AssetExecutionContext, pipeline: Pipeline, result: AssetResult, shards: range
) -> None:
    if result.asset == pipeline.first_asset:
        count, keys = len(result.manifests), key_count(context.instance, pipeline)
        if keys < count <= shards.stop:
            context.instance.add_run_tags(context.run.run_id, {_TO_THE_END: "true"})
        sync_keys(context.instance, pipeline, count)


def _range_events(context: dg.AssetExecutionContext, result: AssetResult, shards: range) -> Events:
    # A source that shrank leaves keys past its last shard until the run is over.
    key, finished = asset_key(result.asset), result.finished.keys()
    selected = set(map(shard_of, context.partition_keys))
    figures = {key_of(number): _metadata(result, number) for number in finished & selected}
    add_partition_metadata(context, key, figures)
    yield from _shard_events(result, sorted(n for n in finished - selected if n in shards))
    yield dg.MaterializeResult(asset_key=key)


def _failure_events(
    context: dg.AssetExecutionContext, build: Build, result: AssetResult, shards: range
) -> Events:
    """Give each finished shard an event, so that it stays green, unless the version was refused."""
    asset, checks = result.asset, result.checks
    if result.version and not Versions(build.graph.store, asset).is_published(result.version):
        is_blocked = any(check.blocks_publishing for check in checks)
        # Report no checks unless one blocked, or the version would look published.
        yield from _check_events(context, build, asset, checks if is_blocked else [])
        return
    if build.graph.nodes[asset].is_partitioned:
        yield from _finished_events(context, build, result, shards)
    yield from _check_events(context, build, asset, checks)


def _finished_events(
    context: dg.AssetExecutionContext, build: Build, result: AssetResult, shards: range
) -> Events:
    keys = key_count(context.instance, build.graph.pipeline_of(result.asset))
    finished = [number for number in result.finished if number in shards and number < keys]
    yield from _shard_events(result, finished[1:])
    yield from _overview_event(context, build, result, finished)


def _shard_events(result: AssetResult, numbers: list[int]) -> Events:
    key = asset_key(result.asset)
    for number in numbers:
        yield dg.AssetMaterialization(
            key, partition=key_of(number), metadata=_metadata(result, number)
        )


def _overview_event(
    context: dg.AssetExecutionContext, build: Build, result: AssetResult, finished: list[int]
) -> Events:
    """The event with the asset's overview. It must come last: the page shows only the latest."""
    for number in finished[:1]:
        metadata = _with_overview(context, build, result, number)
        yield dg.AssetMaterialization(
            asset_key(result.asset), partition=key_of(number), metadata=metadata
        )


def _check_events(
    context: dg.AssetExecutionContext, build: Build, asset: str, checks: list[CheckResult]
) -> Events:
    wanted = {key.name for key in context.selected_asset_check_keys}
    if UP_TO_DATE in wanted:
        checks = [*checks, up_to_date_check(_why_stale(build, asset))]
    for check in checks:
        if check.name in wanted:
            yield dg.AssetCheckResult(**check_fields(asset, check))


def _metadata(result: AssetResult, number: int) -> dict[str, Any]:
    manifest = result.manifests[number]
    assert manifest
    return shard_metadata(manifest, result.version, built=number in result.built)


def _with_overview(
    context: dg.AssetExecutionContext, build: Build, result: AssetResult, number: int
) -> dict[str, Any]:
    """The overview is of the published version, which after part of a range is an older one."""
    metadata, store = _metadata(result, number), build.graph.store
    try:
        published = Versions(store, result.asset).current()
        return overview(store, published) | metadata if published else metadata
    except Exception as error:  # A failed preview must not fail a published asset.
        context.log.warning(without_secrets(f"There is no preview of {result.asset}: {error!r}"))
        return metadata
