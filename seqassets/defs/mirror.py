"""Making Dagster's view agree with the store, which is the truth."""

from collections.abc import Iterator
from itertools import islice

import dagster as dg

from seqassets.config.project_file import Pipeline, ProjectFile
from seqassets.defs.instance import close_dead_runs
from seqassets.defs.metadata import asset_key, shard_metadata
from seqassets.defs.partitions import key_of, partitions_of, runs_in_flight, sync_keys
from seqassets.store.versions import Versions

# A sensor's tick times out, so a long backlog is spread over several.
_EVENTS_AT_ONCE = 300


def mirror(instance: dg.DagsterInstance, project: ProjectFile) -> None:
    """Give each shard its key, and show as materialized what is published. It reads no data."""
    events: list[dg.AssetMaterialization] = []
    for pipeline in project.pipelines.values():
        close_dead_runs(instance, pipeline)
        raw = Versions(project.store, pipeline.raw).current()
        # A source has at least one shard, and one key is enough to launch the run that reads it.
        sync_keys(instance, pipeline, len(raw.shards) if raw else 1)
        if raw and not runs_in_flight(instance, pipeline):
            unreported = _unreported(instance, project, pipeline)
            events += islice(unreported, _EVENTS_AT_ONCE - len(events))
    for event in events:
        instance.report_runless_asset_event(event)


def _unreported(
    instance: dg.DagsterInstance, project: ProjectFile, pipeline: Pipeline
) -> Iterator[dg.AssetMaterialization]:
    current: dict[str, str] = {}
    for asset in pipeline.assets:
        version, key = Versions(project.store, asset).current(), asset_key(asset)
        if not version or not version.input_versions.items() <= current.items():
            continue
        current[asset] = version.id
        unknown: list[tuple[int, str | None]]
        if pipeline.is_partitioned(asset):
            keys = [key_of(number) for number in range(len(version.shards))]
            status = instance.get_status_by_partition(key, keys, partitions_of(pipeline)) or {}
            unknown = [(number, name) for number, name in enumerate(keys) if not status.get(name)]
        else:
            unknown = [] if instance.get_latest_materialization_event(key) else [(0, None)]
        for number, name in unknown:
            metadata = shard_metadata(version.shards[number].manifest, version, built=False)
            yield dg.AssetMaterialization(key, partition=name, metadata=metadata)
