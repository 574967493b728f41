"""What Dagster's event log now shows of an asset."""

import dagster as dg

from seqassets.defs.compat import latest_check_event
from seqassets.defs.metadata import PUBLISHED_VERSION, asset_key
from seqassets.defs.partitions import key_count, key_of, partitions_of
from seqassets.engine.checks.checker import CheckResult
from seqassets.graph.nodes import Pipeline

_PAGE = 1000

_fingerprint_cache: dict[dg.AssetKey, tuple[float, dict[str | None, str]]] = {}
"""By asset, the time of its latest event and the fingerprints then. It spares idle ticks work."""


class DagsterAssetState:
    """One asset as the UI has it, for the sensor to compare with the store."""

    def __init__(self, instance: dg.DagsterInstance, asset: str) -> None:
        self._instance, self._key = instance, asset_key(asset)
        self._latest = instance.get_latest_materialization_event(self._key)

    def shards(self, pipeline: Pipeline) -> dict[int, str | None]:
        """By shard, the fingerprint of a green partition, and None for a red one."""
        keys = [key_of(number) for number in range(key_count(self._instance, pipeline))]
        found = self._instance.get_status_by_partition(self._key, keys, partitions_of(pipeline))
        states = {key: status.name for key, status in (found or {}).items() if status}
        green = {key for key, state in states.items() if state == "MATERIALIZED"}
        fingerprints = self._fingerprints(green)
        return {int(key): fingerprints.get(key) if key in green else None for key in states}

    def has_overview_of(self, version: str) -> bool:
        if not self._latest or not self._latest.asset_materialization:
            return False
        metadata = self._latest.asset_materialization.metadata
        return PUBLISHED_VERSION in metadata and metadata[PUBLISHED_VERSION].value == version

    def awaits_check(self, name: str) -> bool:
        """Whether the check has no result, or none since a run that planned it."""
        return not latest_check_event(self._instance, dg.AssetCheckKey(self._key, name))

    def has_check(self, result: CheckResult) -> bool:
        found = latest_check_event(self._instance, dg.AssetCheckKey(self._key, result.name))
        if not found or found[1].description != result.message:
            return False
        # Dagster's graph hides a result once another run has materialized the asset after it.
        event, latest = found[0], self._latest
        return not latest or event.run_id == latest.run_id or event.timestamp > latest.timestamp

    def _fingerprints(self, keys: set[str]) -> dict[str | None, str]:
        """Read events from the newest back, until each of these partitions has had one."""
        if not self._latest:
            return {}
        when, found = _fingerprint_cache.get(self._key, (0, {}))
        if when == self._latest.timestamp and keys <= found.keys():
            return found
        found, cursor, has_more = {}, None, True
        while has_more and not keys <= found.keys():
            records, cursor, has_more = self._instance.fetch_materializations(
                self._key, _PAGE, cursor
            )
            for event in filter(None, (record.asset_materialization for record in records)):
                shown = event.metadata.get("fingerprint")
                found.setdefault(event.partition, str(shown.value) if shown else "")
        _fingerprint_cache[self._key] = self._latest.timestamp, found
        return found
