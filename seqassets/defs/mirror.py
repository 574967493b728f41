"""Making Dagster's view agree with the store, which is the truth."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import dagster as dg

from seqassets.defs.instance import close_dead_runs
from seqassets.defs.metadata import asset_key, check_fields, overview, shard_metadata
from seqassets.defs.partitions import key_of, partitions_of, runs_in_flight, sync_keys
from seqassets.engine.checks.checker import Checker, checks_of
from seqassets.engine.planning.planner import Planner
from seqassets.errors import SeqassetsError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.nodes import Pipeline
from seqassets.store.records import Version
from seqassets.store.versions import Versions

Event = dg.AssetMaterialization | dg.AssetCheckEvaluation

# A sensor's tick times out, so a long backlog is spread over several.
_EVENTS_AT_ONCE = 300


def mirror(instance: dg.DagsterInstance, graph: AssetGraph) -> None:
    """Give each shard its key, and show what was published with no run, or in another instance."""
    close_dead_runs(instance)
    for pipeline in graph.pipelines.values():
        sync_keys(instance, pipeline, _shard_count(graph, pipeline))
    for event in islice(_Backlog(instance, graph).events(), _EVENTS_AT_ONCE):
        instance.report_runless_asset_event(event)


def _shard_count(graph: AssetGraph, pipeline: Pipeline) -> int:
    versions = Versions(graph.store, pipeline.first_asset)
    if draft := versions.draft():
        return len(draft.fingerprints)
    # A pipeline has at least one shard, and one key is enough to launch the run that finds more.
    return len(current.shards) if (current := versions.current()) else 1


class _Backlog:
    """Finds what the store has and Dagster's event log lacks."""

    def __init__(self, instance: dg.DagsterInstance, graph: AssetGraph) -> None:
        self._instance, self._graph = instance, graph
        self._store, self._planner = graph.store, Planner(graph)

    def events(self) -> Iterator[Event]:
        current: dict[str, str] = {}
        busy = {
            name: runs_in_flight(self._instance, pipeline, backfills_too=True)
            for name, pipeline in self._graph.pipelines.items()
        }
        for asset, node in self._graph.nodes.items():
            version = Versions(self._store, asset).current()
            if version and version.input_versions.items() <= current.items():
                current[asset] = version.id
                # A damaged asset must not keep the others from being shown.
                with suppress(SeqassetsError):
                    yield from () if busy[node.pipeline] else self._unreported(version)

    def _unreported(self, version: Version) -> Iterator[Event]:
        key, is_partitioned = (
            asset_key(version.asset),
            self._graph.nodes[version.asset].is_partitioned,
        )

        def made(number: int, more: dict[str, Any]) -> dg.AssetMaterialization:
            own = shard_metadata(version.shards[number].manifest, version, built=False)
            partition = key_of(number) if is_partitioned else None
            return dg.AssetMaterialization(key, partition=partition, metadata=more | own)

        states = self._states(version) if is_partitioned else ["MATERIALIZED"]
        # A shard of a killed run may be finished. One that really failed is still due.
        wrong = (None, "FAILED") if "FAILED" in states and self._is_up_to_date(version) else (None,)
        unknown = [number for number, state in enumerate(states) if state in wrong]
        yield from (made(number, {}) for number in unknown[1:])
        if unknown or (set(states) == {"MATERIALIZED"} and not self._shows_overview(version)):
            declared = checks_of(self._graph, version.asset)
            for result in Checker(self._graph, version).run():
                if result.name in declared:
                    yield dg.AssetCheckEvaluation(**check_fields(version.asset, result))
            yield made(min(unknown, default=0), overview(self._store, version))

    def _states(self, version: Version) -> list[str | None]:
        keys, key = [key_of(n) for n in range(len(version.shards))], asset_key(version.asset)
        found = self._instance.get_status_by_partition(
            key, keys, partitions_of(self._graph.pipeline_of(version.asset))
        )
        return [status.name if (status := (found or {}).get(name)) else None for name in keys]

    def _is_up_to_date(self, version: Version) -> bool:
        sources = self._graph.sources(self._graph.with_ancestors(version.asset))
        if not all(self._planner.start_from_published(source.asset) for source in sources):
            return False
        planned = self._planner.plan(version.asset).version
        return planned is not None and planned.id == version.id

    def _shows_overview(self, version: Version) -> bool:
        """Whether the asset's latest event shows this version, or a newer unfinished build."""
        event = self._instance.get_latest_materialization_event(asset_key(version.asset))
        if not event or not event.asset_materialization:
            return False
        shown = event.asset_materialization.metadata
        return "version" not in shown or (shown["version"].value == version.id and "size" in shown)
