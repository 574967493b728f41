"""A Dagster step: it has a build do one asset's range of shards, and records the result."""

import sys
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import Any, Protocol

import dagster as dg

from seqassets.defs.compat import add_partition_metadata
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
from seqassets.engine.checks.checker import CheckResult
from seqassets.engine.progress import Reporter
from seqassets.engine.results import AssetResult
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.nodes import Pipeline
from seqassets.store.versions import Versions

Events = Iterator[dg.AssetMaterialization | dg.MaterializeResult[Any] | dg.AssetCheckResult]

# Set on a run whose range reached the last key, when its first step found more shards than keys.
_TO_THE_END = "seqassets/includes_new_shards"


class StepBuild(Protocol):
    """What a step needs of a `Build`, which may be at work in another process."""

    graph: AssetGraph
    reporter: Reporter

    def step(self, asset: str, shards: Container[int], run_id: str | None = None) -> bool: ...
    def result(self, asset: str) -> AssetResult: ...
    def why_stale(self, asset: str) -> str | None: ...
    def check_published(self, asset: str) -> list[CheckResult]: ...


def record_step(context: dg.AssetExecutionContext, build: StepBuild, asset: str) -> Events:
    # Under any other executor, a run outlives the process of each step.
    if context.job_def.executor_def.name == dg.in_process_executor.name:
        claim_run(context.instance, context.run)
    if not context.selected_asset_keys:
        reads_rows = any(key.name != UP_TO_DATE for key in context.selected_asset_check_keys)
        checks = build.check_published(asset) if reads_rows else []
        yield from _check_events(context, build, asset, checks)
        return
    is_partitioned = build.graph.nodes[asset].is_partitioned
    shards = shards_to_build(context, build, asset)
    try:
        with build.reporter.copying_to(context.log.info, context.log.warning):
            is_done = build.step(asset, shards, context.run.run_id)
    except BaseException:  # Cancelling a run raises no ordinary exception.
        with suppress(Exception):
            yield from _failure_events(context, build, build.result(asset), shards)
        raise
    result = build.result(asset)
    if is_done and is_partitioned:
        _add_new_keys(context, build.graph.pipeline_of(asset), result, shards)
        yield from _range_events(context, result, shards)
    elif is_done:
        metadata = _with_overview(context, build, result, 0)
        yield dg.MaterializeResult(asset_key=asset_key(asset), metadata=metadata)
    # Dagster warns of a "data version mismatch" at any check that follows the overview's event.
    yield from _check_events(context, build, asset, result.checks)
    if is_done and is_partitioned:
        yield from _overview_event(
            context, build, result, [n for n in result.finished if n in shards]
        )


def shards_to_build(context: dg.AssetExecutionContext, build: StepBuild, asset: str) -> range:
    """A range that reaches the last key also takes the shards that the source has gained."""
    if not build.graph.nodes[asset].is_partitioned:
        return range(0)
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
    context: dg.AssetExecutionContext, build: StepBuild, result: AssetResult, shards: range
) -> Events:
    """Events of their own leave the finished shards green, unless their version was refused."""
    asset, checks = result.asset, result.checks
    if result.version and not Versions(build.graph.store, asset).is_published(result.version):
        is_blocked = any(check.blocking and not check.passed for check in checks)
        # Checks that all pass would make it look published.
        yield from _check_events(context, build, asset, checks if is_blocked else [])
        return
    keys = key_count(context.instance, build.graph.pipeline_of(asset))
    finished = [number for number in result.finished if number in shards and number < keys]
    yield from _shard_events(result, finished[1:])
    yield from _overview_event(context, build, result, finished)
    yield from _check_events(context, build, asset, checks)


def _shard_events(result: AssetResult, numbers: list[int]) -> Events:
    key = asset_key(result.asset)
    for number in numbers:
        yield dg.AssetMaterialization(
            key, partition=key_of(number), metadata=_metadata(result, number)
        )


def _overview_event(
    context: dg.AssetExecutionContext, build: StepBuild, result: AssetResult, finished: list[int]
) -> Events:
    """An asset's page shows its latest materialization alone, so this must be the last."""
    for number in finished[:1]:
        metadata = _with_overview(context, build, result, number)
        yield dg.AssetMaterialization(
            asset_key(result.asset), partition=key_of(number), metadata=metadata
        )


def _check_events(
    context: dg.AssetExecutionContext, build: StepBuild, asset: str, checks: list[CheckResult]
) -> Events:
    wanted = {key.name for key in context.selected_asset_check_keys}
    if UP_TO_DATE in wanted:
        checks = [*checks, up_to_date_check(build.why_stale(asset))]
    for check in checks:
        if check.name in wanted:
            yield dg.AssetCheckResult(**check_fields(asset, check))


def _metadata(result: AssetResult, number: int) -> dict[str, Any]:
    manifest = result.manifests[number]
    assert manifest
    return shard_metadata(manifest, result.version, built=number in result.built)


def _with_overview(
    context: dg.AssetExecutionContext, build: StepBuild, result: AssetResult, number: int
) -> dict[str, Any]:
    """The overview is of the published version, which after part of a range is an older one."""
    metadata, store = _metadata(result, number), build.graph.store
    try:
        published = Versions(store, result.asset).current()
        return overview(store, published) | metadata if published else metadata
    except Exception as error:  # The asset is published, whatever becomes of its picture.
        context.log.warning(f"There is no preview of {result.asset}: {error!r}")
        return metadata
