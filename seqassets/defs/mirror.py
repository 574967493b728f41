"""Making Dagster's view agree with the store, which is the truth."""

import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import dagster as dg

from seqassets.defs.asset_state import DagsterAssetState
from seqassets.defs.dagster_runs import create_run, job_of
from seqassets.defs.instance import close_dead_runs
from seqassets.defs.metadata import (
    UP_TO_DATE,
    asset_key,
    check_fields,
    overview,
    shard_metadata,
    up_to_date_check,
)
from seqassets.defs.partitions import key_count, key_of, runs_in_flight, sync_keys
from seqassets.defs.run_ranges import Run
from seqassets.engine.build import Build
from seqassets.engine.checks.checker import Checker, CheckResult, checks_of
from seqassets.engine.failures import Failure
from seqassets.engine.planning.planner import Planner
from seqassets.engine.progress import Reporter
from seqassets.engine.reports.staleness import stale_reasons
from seqassets.errors import SeqassetsError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.nodes import Pipeline
from seqassets.store.records import Manifest, Version
from seqassets.store.versions import Versions

Event = dg.AssetMaterialization | dg.AssetCheckEvaluation

# A sensor's tick times out after a minute, so a long backlog is spread over several.
_SECONDS_AT_ONCE = 20


def mirror(instance: dg.DagsterInstance, graph: AssetGraph) -> None:
    """Show in Dagster the shards, failures and checks that the store has and its event log lacks.

    That is all that the command built, and all that was built in another instance. It adds no event
    if nothing has changed, and leaves a pipeline alone while a run is reporting on it.
    """
    close_dead_runs(instance)
    idle: list[str] = []
    for pipeline in graph.pipelines.values():
        sync_keys(instance, pipeline, _shard_count(graph, pipeline))
        if not runs_in_flight(instance, pipeline, backfills_too=True):
            idle += pipeline.assets
    failures = {asset: found for asset in idle if (found := Failure.of(graph.store, asset))}
    for asset, failure in failures.items():
        _show_failure(instance, graph, asset, failure)
    reasons = stale_reasons(graph, idle)
    sound = {asset for asset in idle if not reasons[asset] and asset not in failures}
    deadline = time.monotonic() + _SECONDS_AT_ONCE
    for event in _Backlog(instance, graph, sound).events(idle):
        instance.report_runless_asset_event(event)
        if time.monotonic() > deadline:
            break
    for asset, failure in failures.items():
        # If no check blocked it, results that all pass would make the version look published.
        if any(check.blocks_publishing for check in failure.checks):
            for check in failure.checks:
                _show_check(instance, asset, check)
    for asset, reason in reasons.items():
        _show_check(instance, asset, up_to_date_check(reason))


def _show_failure(
    instance: dg.DagsterInstance, graph: AssetGraph, asset: str, failure: Failure
) -> None:
    """Only a failed run turns partitions red, so add one, unless the failure came in a run.

    It has the error, and can be executed again. The backlog then makes its sound shards green.
    """
    run_id = str(uuid.uuid5(uuid.UUID(failure.run_id), asset))
    if instance.has_run(failure.run_id) or instance.has_run(run_id):
        return
    pipeline, affected = graph.pipeline_of(asset), [asset, *graph.descendants(asset)]
    assets = [name for name in pipeline.assets if name in affected]
    shards = range(key_count(instance, pipeline))
    if failure.shards and graph.nodes[asset].is_partitioned:
        shards = shards[failure.shards[0] : failure.shards[-1] + 1] or shards
    if not any(graph.nodes[name].is_partitioned for name in assets):
        shards = range(0)
    with Build(graph, Reporter()) as build:
        run = create_run(instance, job_of(build, pipeline), Run(shards, assets), run_id)
    instance.report_run_failed(run, failure.error)


def show_broken_project(
    instance: dg.DagsterInstance, last_valid: AssetGraph, error: SeqassetsError
) -> None:
    """Turn every asset red with the error, since its definition may no longer hold."""
    result = CheckResult(UP_TO_DATE, False, True, f"The project cannot be loaded. {error}")
    for asset in last_valid.nodes:
        _show_check(instance, asset, result)


def _show_check(instance: dg.DagsterInstance, asset: str, result: CheckResult) -> None:
    if not DagsterAssetState(instance, asset).has_check(result):
        instance.report_runless_asset_event(dg.AssetCheckEvaluation(**check_fields(asset, result)))


def _shard_count(graph: AssetGraph, pipeline: Pipeline) -> int:
    versions = Versions(graph.store, pipeline.first_asset)
    if draft := versions.draft():
        return len(draft.fingerprints)
    # A pipeline has at least one shard, and one key is enough to launch the run that finds more.
    return len(current.shards) if (current := versions.current()) else 1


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
                    yield from self._unreported(asset, version, asset in current)

    def _unreported(
        self, asset: str, version: Version | None, has_current_inputs: bool
    ) -> Iterator[Event]:
        shown = DagsterAssetState(self._instance, asset)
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
            partition = key_of(number) if is_partitioned else None
            return dg.AssetMaterialization(
                asset_key(asset), partition=partition, metadata=more | own
            )

        yield from (made(number, {}) for number in (wrong[1:] if version else wrong))
        # An asset with no partitions has no red one to show that a run failed, as under a setting
        # that was then put back. That run left its checks without results.
        is_reset = asset in self._sound and not is_partitioned and shown.awaits_check("accounting")
        if version and right and (wrong or is_reset or not shown.has_overview_of(version.id)):
            about, declared = overview(self._store, version), checks_of(self._graph, asset)
            for result in Checker(self._graph, version).run():
                if result.name in declared:
                    yield dg.AssetCheckEvaluation(**check_fields(asset, result))
            yield made(min(wrong or right), about)

    def _compare(
        self, asset: str, shown: DagsterAssetState, published: dict[int, Manifest]
    ) -> tuple[dict[int, Manifest], list[int]]:
        """What each partition should show, and those that do not.

        A partition shows the shard that the plan has under its number, if that exists: it may have
        moved there, or been planned by a run that failed. A due one stays as it is, unless empty.
        """
        pipeline = self._graph.pipeline_of(asset)
        now, keys = shown.shards(pipeline), key_count(self._instance, pipeline)
        right = {n: m for n, m in published.items() if now.get(n, m.fingerprint) == m.fingerprint}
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
