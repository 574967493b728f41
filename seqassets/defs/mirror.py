"""Making Dagster's view agree with the store, which is the truth."""

import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import dagster as dg

from seqassets.defs.assets import pipeline_definitions
from seqassets.defs.compat import latest_check_event
from seqassets.defs.dagster_runs import create_run
from seqassets.defs.instance import close_dead_runs
from seqassets.defs.live_project import CANNOT_BE_LOADED, LiveProject
from seqassets.defs.metadata import (
    PUBLISHED_VERSION,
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
    partitions_of,
    runs_in_flight,
    sync_keys,
)
from seqassets.defs.run_ranges import Run
from seqassets.engine.checks.checker import Checker, CheckResult, checks_of
from seqassets.engine.failures import Failure
from seqassets.engine.planning.planner import Planner
from seqassets.engine.reports.status import stale_reasons
from seqassets.errors import SeqassetsError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.store.records import Manifest, Version
from seqassets.store.versions import Versions

Event = dg.AssetMaterialization | dg.AssetCheckEvaluation

# A sensor's tick times out after a minute, so a long backlog is spread over several.
_SECONDS_AT_ONCE = 20

_PAGE = 1000

_fingerprint_cache: dict[dg.AssetKey, tuple[float, dict[str | None, str]]] = {}
"""By asset, the time of its latest event and the fingerprints then. It spares idle ticks work."""


def mirror(instance: dg.DagsterInstance, graph: AssetGraph) -> None:
    """Show in Dagster the shards, failures and checks that the store has and its event log lacks.

    That is all that the command built, and all that was built in another instance. It adds no event
    if nothing has changed, and leaves a pipeline alone while a run is reporting on it.
    """
    close_dead_runs(instance)
    idle: list[str] = []
    for pipeline in graph.pipelines.values():
        sync_keys(instance, pipeline, keys_needed(graph, pipeline, {}))
        if not runs_in_flight(instance, pipeline, backfills_too=True):
            idle += pipeline.assets
    failures = {asset: found for asset in idle if (found := Failure.of(graph.store, asset))}
    reasons = stale_reasons(graph, idle)
    for asset, failure in failures.items():
        _show_failure(instance, graph, asset, failure, is_stale=bool(reasons[asset]))
    sound = {asset for asset in idle if not reasons[asset] and asset not in failures}
    deadline = time.monotonic() + _SECONDS_AT_ONCE
    with graph.store.remembering(idle):
        for event in _Backlog(instance, graph, sound).events(idle):
            instance.report_runless_asset_event(event)
            if time.monotonic() > deadline:
                break
    for asset, failure in failures.items():
        # If no check blocked it, results that all pass would make the version look published.
        if any(check.blocks_publishing for check in failure.checks):
            for check in failure.checks:
                _DagsterAssetState(instance, graph, asset).show_check(check)
    for asset, reason in reasons.items():
        check = up_to_date_check(graph.store, asset, reason)
        _DagsterAssetState(instance, graph, asset).show_check(check)


def _show_failure(
    instance: dg.DagsterInstance, graph: AssetGraph, asset: str, failure: Failure, *, is_stale: bool
) -> None:
    """Add a failed run, once, unless the job's page leads to a failed one already.

    Only a failed run turns partitions red, and the job's header shows only the latest run. The
    run has the error, and can be executed again. The backlog then makes its sound shards green.
    """
    run_id = str(uuid.uuid5(uuid.UUID(failure.run_id), asset_key(graph, asset).to_user_string()))
    if instance.has_run(run_id):
        return
    pipeline, affected = graph.pipeline_of(asset), [asset, *graph.descendants(asset)]
    latest = next(
        iter(instance.get_runs(dg.RunsFilter(job_name=job_name(pipeline)), limit=1)), None
    )
    shown, failed_run = (
        _DagsterAssetState(instance, graph, asset),
        instance.get_run_by_id(failure.run_id),
    )
    error = failure.error
    # The command knows of no key prefix, so its own runs may have been about other keys.
    if failed_run and not (pipeline.key_prefix and failed_run.job_name == pipeline.name):
        is_hidden = latest and latest.is_success
        if not (is_hidden and is_stale and shown.is_red(failure.shards)):
            return
        error = f"Later runs succeeded, but the failure of run {failure.run_id[:8]} stands. {error}"
    assets = [name for name in pipeline.assets if name in affected]
    shards = range(key_count(instance, pipeline))
    if failure.shards and graph.nodes[asset].is_partitioned:
        shards = shards[failure.shards[0] : failure.shards[-1] + 1] or shards
    if not any(graph.nodes[name].is_partitioned for name in assets):
        shards = range(0)
    job = pipeline_definitions(LiveProject(graph), pipeline).resolve_job_def(job_name(pipeline))
    run = create_run(instance, graph, job, Run(shards, assets), run_id, beside=latest)
    instance.report_run_failed(run, error)


def show_broken_project(
    instance: dg.DagsterInstance, last_valid: AssetGraph, error: SeqassetsError
) -> None:
    """Turn every asset red with the error, since its definition may no longer hold."""
    result = CheckResult(UP_TO_DATE, False, True, f"{CANNOT_BE_LOADED} {error}")
    for asset in last_valid.nodes:
        _DagsterAssetState(instance, last_valid, asset).show_check(result)


class _DagsterAssetState:
    """One asset as the UI has it, for the sensor to compare with the store."""

    def __init__(self, instance: dg.DagsterInstance, graph: AssetGraph, asset: str) -> None:
        self._instance, self._key = instance, asset_key(graph, asset)
        self._pipeline = graph.pipeline_of(asset)
        self._is_partitioned = graph.nodes[asset].is_partitioned
        self._latest = instance.get_latest_materialization_event(self._key)

    def shards(self) -> dict[int, str | None]:
        """By shard, the fingerprint of a green partition, and None for a red one."""
        pipeline = self._pipeline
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

    def is_red(self, shards: list[int]) -> bool:
        """Whether any of these partitions is red, or with none given, any at all."""
        if not self._is_partitioned:
            return True
        red = {number for number, fingerprint in self.shards().items() if fingerprint is None}
        return bool(red.intersection(shards) if shards else red)

    def show_check(self, result: CheckResult) -> None:
        evaluation = dg.AssetCheckEvaluation(**check_fields(self._key, result))
        if not self._has_check(evaluation):
            self._instance.report_runless_asset_event(evaluation)

    def _has_check(self, wanted: dg.AssetCheckEvaluation) -> bool:
        if not (found := latest_check_event(self._instance, wanted.asset_check_key)):
            return False
        (event, shown), latest = found, self._latest
        if (shown.description, shown.severity) != (wanted.description, wanted.severity):
            return False
        # Dagster's graph hides a result once another run has materialized the asset after it.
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


class _Backlog:
    """Finds what the store has and Dagster's event log lacks."""

    def __init__(self, instance: dg.DagsterInstance, graph: AssetGraph, sound: set[str]) -> None:
        """`sound` are the assets that are up to date, and have no failure."""
        self._instance, self._graph, self._sound = instance, graph, sound
        self._store, self._planner = graph.store, Planner(graph)

    def events(self, assets: list[str]) -> Iterator[Event]:
        current: dict[str, str] = {}
        for asset in self._graph.nodes:
            version = Versions(self._store, asset).current()
            if version and version.input_versions.items() <= current.items():
                current[asset] = version.id
            # A damaged asset must not keep the others from being shown.
            with suppress(SeqassetsError):
                if asset in assets:
                    yield from self._unless_running(
                        asset, self._unreported(asset, version, asset in current)
                    )

    def _unless_running(self, asset: str, events: Iterator[Event]) -> Iterator[Event]:
        """A run may have started during this tick. Our events would hide that it fails."""
        pipeline = self._graph.pipeline_of(asset)
        if (first := next(events, None)) and not runs_in_flight(self._instance, pipeline):
            yield first
            yield from events

    def _unreported(
        self, asset: str, version: Version | None, has_current_inputs: bool
    ) -> Iterator[Event]:
        key = asset_key(self._graph, asset)
        shown = _DagsterAssetState(self._instance, self._graph, asset)
        is_partitioned = self._graph.nodes[asset].is_partitioned
        published = dict(enumerate(shard.manifest for shard in version.shards)) if version else {}
        right = published if has_current_inputs else {}
        wrong: list[int] = []
        if is_partitioned:
            right, wrong = self._compare(asset, shown, right)

        def made(number: int, more: dict[str, Any]) -> dg.AssetMaterialization:
            manifest, other = right[number], published.get(number)
            is_published = other and other.fingerprint == manifest.fingerprint
            own = shard_metadata(manifest, version if is_published else None, built=False)
            return shard_event(key, number if is_partitioned else None, more | own)

        yield from (made(number, {}) for number in (wrong[1:] if version else wrong))
        # An asset with no partitions has no red one to show that a run failed, as under a setting
        # that was then put back. That run left its checks without results.
        is_reset = asset in self._sound and not is_partitioned and shown.awaits_check("accounting")
        if version and right and (wrong or is_reset or not shown.has_overview_of(version.id)):
            about, declared = overview(self._store, version), checks_of(self._graph, asset)
            for result in Checker(self._graph, version).run():
                if result.name in declared:
                    yield dg.AssetCheckEvaluation(**check_fields(key, result))
            yield made(min(wrong or right), about)

    def _compare(
        self, asset: str, shown: _DagsterAssetState, published: dict[int, Manifest]
    ) -> tuple[dict[int, Manifest], list[int]]:
        """What each partition should show, and those that do not.

        A partition shows the shard that the plan has under its number, if that exists: it may have
        moved there, or been planned by a run that failed. A due one stays as it is, unless empty.
        """
        pipeline = self._graph.pipeline_of(asset)
        now, keys = shown.shards(), key_count(self._instance, pipeline)
        right = {n: m for n, m in published.items() if now.get(n, m.fingerprint) == m.fingerprint}
        # Another asset of the pipeline may have more shards. Here those keys have nothing to build.
        if published:
            right |= dict.fromkeys(range(len(published), keys), Manifest(fingerprint=""))
        right = {n: m for n, m in (right | self._planned(asset)).items() if n < keys}
        return right, sorted(n for n in right if now.get(n) != right[n].fingerprint)

    def _planned(self, asset: str) -> dict[int, Manifest]:
        """The plan's finished shards, unless they make up a version that was never published."""
        sources = self._graph.sources(self._graph.with_ancestors(asset))
        with suppress(SeqassetsError):
            if all(self._planner.start_from_published(source.asset) for source in sources):
                plan = self._planner.plan(asset)
                if not plan.version or Versions(self._store, asset).is_published(plan.version):
                    return {n: s.manifest for n, s in enumerate(plan.shards) if s.manifest}
        return {}
