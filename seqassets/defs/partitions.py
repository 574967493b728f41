"""A pipeline's names in Dagster, and its shards as partitions: 00000, 00001, ..."""

from collections.abc import Iterable, Mapping, Sequence

import dagster as dg

from seqassets.defs.compat import range_tags, targets_of_unfinished_backfills
from seqassets.errors import SeqassetsError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.nodes import Pipeline
from seqassets.store.versions import Versions

# Each key is a parameter of one SQL statement, and SQLite allows 32,766 of those.
_KEYS_AT_ONCE = 10_000


def asset_key(graph: AssetGraph, asset: str) -> dg.AssetKey:
    return dg.AssetKey([*graph.pipeline_of(asset).key_prefix, *asset.split("/")])


def group_name(pipeline: Pipeline) -> str:
    """Its other names start with this, so projects with different prefixes never share one."""
    return "_".join([*pipeline.key_prefix, pipeline.name])


def partitions_of(pipeline: Pipeline) -> dg.DynamicPartitionsDefinition:
    return dg.DynamicPartitionsDefinition(name=_name(pipeline))


def key_of(shard: int) -> str:
    return f"{shard:05d}"


def key_count(instance: dg.DagsterInstance, pipeline: Pipeline) -> int:
    return len(instance.get_dynamic_partitions(_name(pipeline)))


def keys_needed(graph: AssetGraph, pipeline: Pipeline, counts: Mapping[str, int]) -> int:
    """The most shards that any of its assets has. `counts` has those that a build has planned."""
    assets = pipeline.deciding_assets
    return max(counts.get(asset) or _stored_count(graph, asset) for asset in assets)


def _stored_count(graph: AssetGraph, asset: str) -> int:
    versions = Versions(graph.store, asset)
    if draft := versions.draft():
        return len(draft.fingerprints)
    # An asset has at least one shard, and one key is enough to launch the run that finds more.
    return len(current.shards) if (current := versions.current()) else 1


def sync_keys(instance: dg.DagsterInstance, pipeline: Pipeline, shard_count: int) -> None:
    """Give each shard a key. Ranges follow insertion order, so keys come and go at the tail."""
    name, wanted = _name(pipeline), list(map(key_of, range(shard_count)))
    known = list(instance.get_dynamic_partitions(name))
    # The UI lets people add keys of their own, which would break the order.
    pairs = enumerate(zip(known, wanted, strict=False))
    agreed = next((n for n, (a, b) in pairs if a != b), min(len(known), shard_count))
    if known[agreed:] and not _are_keys_in_use(instance, pipeline):
        for key in reversed(known[agreed:]):
            instance.delete_dynamic_partition(name, key)
    for start in range(agreed, shard_count, _KEYS_AT_ONCE):
        instance.add_dynamic_partitions(name, wanted[start : start + _KEYS_AT_ONCE])


def _are_keys_in_use(instance: dg.DagsterInstance, pipeline: Pipeline) -> bool:
    """A run fails if a key of its range disappears. So does a backfill, even after its last run."""
    if runs_in_flight(instance, pipeline):
        return True
    jobs, keys = targets_of_unfinished_backfills(instance)
    return job_name(pipeline) in jobs or _has_any(pipeline, keys)


def _has_any(pipeline: Pipeline, keys: Iterable[dg.AssetKey]) -> bool:
    return any(key.has_prefix([*pipeline.key_prefix, pipeline.name]) for key in keys)


def shard_of(key: str) -> int:
    if not key.isdecimal():
        raise SeqassetsError(f'The partition "{key}" is no shard. Choose from 00000, 00001, ...')
    return int(key)


def unfinished_runs(instance: dg.DagsterInstance) -> Sequence[dg.DagsterRun]:
    status = dg.DagsterRunStatus
    unfinished = [status.QUEUED, status.STARTING, status.STARTED, status.CANCELING]
    return instance.get_runs(dg.RunsFilter(statuses=unfinished))


def runs_in_flight(
    instance: dg.DagsterInstance, pipeline: Pipeline, *, backfills_too: bool = False
) -> list[dg.DagsterRun]:
    jobs = [job_name(pipeline), *([backfill_name(pipeline)] if backfills_too else [])]
    return [
        run
        for run in unfinished_runs(instance)
        if run.job_name in jobs or _has_any(pipeline, run.asset_selection or ())
    ]


def backfill_name(pipeline: Pipeline) -> str:
    return f"{group_name(pipeline)}__backfill"


def job_name(pipeline: Pipeline) -> str:
    """The pipeline's name, unless Dagster keeps that for itself."""
    name = group_name(pipeline)
    try:
        dg.GraphDefinition(name=name)
    except dg.DagsterInvalidDefinitionError:
        return f"{name}_job"
    return name


def _name(pipeline: Pipeline) -> str:
    return f"{group_name(pipeline)}_shards"


def tags_for_shards(shards: range) -> dict[str, str]:
    """The tags that make a run cover these shards."""
    return range_tags(key_of(shards[0]), key_of(shards[-1])) if shards else {}
