"""Making Dagster's view agree with the store, which is the truth."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import dagster as dg

from seqassets.config.project_file import Pipeline, ProjectFile
from seqassets.defs.instance import close_dead_runs
from seqassets.defs.metadata import asset_key, check_fields, overview, shard_metadata
from seqassets.defs.partitions import key_of, partitions_of, runs_in_flight, sync_keys
from seqassets.engine.checks import Checker, checks_of
from seqassets.engine.planner import Planner
from seqassets.errors import SeqassetsError
from seqassets.store.records import Version
from seqassets.store.versions import Versions

Event = dg.AssetMaterialization | dg.AssetObservation | dg.AssetCheckEvaluation

# A sensor's tick times out, so a long backlog is spread over several.
_EVENTS_AT_ONCE = 300


def mirror(instance: dg.DagsterInstance, project: ProjectFile) -> None:
    """Give each shard its key, and show what is published.

    Previews and pictures are made here and not in a run, so a build does not pay for them.
    """
    close_dead_runs(instance)
    room = _EVENTS_AT_ONCE
    for pipeline in project.pipelines.values():
        raw = Versions(project.store, pipeline.raw).current()
        # A source has at least one shard, and one key is enough to launch the run that reads it.
        sync_keys(instance, pipeline, len(raw.shards) if raw else 1)
        if raw and not runs_in_flight(instance, pipeline, backfills_too=True):
            for event in islice(_PipelineMirror(instance, project, pipeline, raw).events(), room):
                instance.report_runless_asset_event(event)
                room -= 1


class _PipelineMirror:
    def __init__(
        self, instance: dg.DagsterInstance, project: ProjectFile, pipeline: Pipeline, raw: Version
    ) -> None:
        self._instance, self._store, self._pipeline = instance, project.store, pipeline
        self._planner = Planner(project)
        self._planner.start_from(raw)

    def events(self) -> Iterator[Event]:
        current: dict[str, str] = {}
        for asset in self._pipeline.assets:
            version = Versions(self._store, asset).current()
            if version and version.input_versions.items() <= current.items():
                current[asset] = version.id
                # A damaged asset must not keep the others from being shown.
                with suppress(SeqassetsError):
                    yield from self._materializations(version)
                    yield from self._overview(version)

    def _materializations(self, version: Version) -> Iterator[Event]:
        key = asset_key(version.asset)
        unknown: list[tuple[int, str | None]]
        if self._pipeline.is_partitioned(version.asset):
            keys = [key_of(number) for number in range(len(version.shards))]
            partitions = partitions_of(self._pipeline)
            found = self._instance.get_status_by_partition(key, keys, partitions) or {}
            states = [status.name if (status := found.get(name)) else None for name in keys]
            # A shard of a killed run may be finished. One that really failed is still due.
            is_done = "FAILED" in states and self._is_up_to_date(version)
            wrong = (None, "FAILED") if is_done else (None,)
            unknown = [(n, keys[n]) for n, state in enumerate(states) if state in wrong]
        else:
            unknown = [] if self._instance.get_latest_materialization_event(key) else [(0, None)]
        for number, name in unknown:
            metadata = shard_metadata(version.shards[number].manifest, version, built=False)
            yield dg.AssetMaterialization(key, partition=name, metadata=metadata)

    def _is_up_to_date(self, version: Version) -> bool:
        planned = self._planner.plan(version.asset).version
        return planned is not None and planned.id == version.id

    def _overview(self, version: Version) -> Iterator[Event]:
        """The asset's page shows an observation only if it is newer than every materialization."""
        key = asset_key(version.asset)
        made = self._instance.fetch_materializations(key, 1).records
        for record in self._instance.fetch_observations(key, 1).records:
            shown = record.asset_observation and record.asset_observation.metadata.get("version")
            is_newest = not made or record.storage_id > made[0].storage_id
            if shown and shown.value == version.id and is_newest:
                return
        # A run reports the checks of what it publishes. These are for a version that none did.
        declared = checks_of(self._pipeline, version.asset)
        reported = made and made[0].run_id and made[0].asset_materialization
        if not reported or reported.metadata.get("version") != dg.MetadataValue.text(version.id):
            for result in Checker(self._store, self._pipeline, version).run():
                if result.name in declared:
                    yield dg.AssetCheckEvaluation(**check_fields(version.asset, result))
        yield dg.AssetObservation(key, metadata=overview(self._store, version))
