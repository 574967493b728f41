"""A Dagster step: it has a build do one asset's range of shards, and records the result."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import dagster as dg

from seqassets.defs.compat import keys_read_once
from seqassets.defs.instance import claim_run
from seqassets.defs.metadata import asset_key, check_fields, overview, shard_metadata
from seqassets.defs.partitions import key_count, key_of, shard_of, sync_keys
from seqassets.engine.build import Build
from seqassets.engine.checks.checker import CheckResult
from seqassets.engine.results import AssetResult
from seqassets.graph.nodes import Pipeline
from seqassets.store.layout import Store
from seqassets.store.versions import Versions

Events = Iterator[dg.AssetMaterialization | dg.MaterializeResult[Any] | dg.AssetCheckResult]

# Set on a run whose range reached the last key, when its first step found more shards than keys.
_TO_THE_END = "seqassets/includes_new_shards"


def record_step(context: dg.AssetExecutionContext, build: Build, asset: str) -> Events:
    # Under any other executor, a run outlives the process of each step.
    if context.job_def.executor_def.name == dg.in_process_executor.name:
        claim_run(context.instance, context.run)
    if not context.selected_asset_keys:
        yield from _check_events(context, asset, build.check_published(asset))
        return
    is_partitioned = build.graph.nodes[asset].is_partitioned
    selected = list(map(shard_of, context.partition_keys)) if is_partitioned else []
    shards = _shards_to_build(context, build, asset, selected)
    try:
        with build.reporter.copying_to(context.log.info, context.log.warning):
            is_done = build.step(asset, shards, context.run.run_id)
    except BaseException:  # Cancelling a run raises no ordinary exception.
        # Events of their own leave the finished shards green when the step fails.
        with suppress(Exception):
            result = build.result(asset)
            keys = key_count(context.instance, build.graph.pipeline_of(asset))
            yield from _shard_events(
                result, [n for n in result.finished if n in shards and n < keys]
            )
            yield from _check_events(context, asset, result.checks)
        raise
    result = build.result(asset)
    if is_done and is_partitioned:
        _add_new_keys(context, build.graph.pipeline_of(asset), result, shards)
        yield from _range_events(context, build.graph.store, result, selected, shards)
    elif is_done:
        metadata = _with_overview(context, build.graph.store, result, 0)
        yield dg.MaterializeResult(asset_key=asset_key(asset), metadata=metadata)
    yield from _check_events(context, asset, result.checks)


def _shards_to_build(
    context: dg.AssetExecutionContext, build: Build, asset: str, selected: list[int]
) -> range:
    """A range that reaches the last key also takes the shards that the source has gained."""
    if not selected:
        return range(0)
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


def _range_events(
    context: dg.AssetExecutionContext,
    store: Store,
    result: AssetResult,
    selected: list[int],
    shards: range,
) -> Events:
    # A source that shrank leaves keys past its last shard until the run is over.
    key, finished = asset_key(result.asset), result.finished.keys()
    with keys_read_once(context.instance):
        for number in sorted(finished & selected):
            context.add_asset_metadata(_metadata(result, number), key, key_of(number))
    yield from _shard_events(result, sorted(n for n in finished - selected if n in shards))
    yield dg.MaterializeResult(asset_key=key)
    # An asset's page shows its latest materialization alone, so the overview must come last.
    if result.version:
        number = min(shards.start, len(result.manifests) - 1)
        metadata = _with_overview(context, store, result, number)
        yield dg.AssetMaterialization(key, partition=key_of(number), metadata=metadata)


def _shard_events(result: AssetResult, numbers: list[int]) -> Events:
    key = asset_key(result.asset)
    for number in numbers:
        yield dg.AssetMaterialization(
            key, partition=key_of(number), metadata=_metadata(result, number)
        )


def _check_events(
    context: dg.AssetExecutionContext, asset: str, checks: list[CheckResult]
) -> Events:
    wanted = {key.name for key in context.selected_asset_check_keys}
    for check in checks:
        if check.name in wanted:
            yield dg.AssetCheckResult(**check_fields(asset, check))


def _metadata(result: AssetResult, number: int) -> dict[str, Any]:
    manifest = result.manifests[number]
    assert manifest
    return shard_metadata(manifest, result.version, built=number in result.built)


def _with_overview(
    context: dg.AssetExecutionContext, store: Store, result: AssetResult, number: int
) -> dict[str, Any]:
    metadata = _metadata(result, number)
    try:
        return (
            overview(store, Versions(store, result.asset).require(metadata["version"])) | metadata
        )
    except Exception as error:  # The asset is published, whatever becomes of its picture.
        context.log.warning(f"There is no preview of {result.asset}: {error!r}")
        return metadata
