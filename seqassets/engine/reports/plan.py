"""The report of `seqassets plan`: the due shards, why each is due, and what they will cost."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, NamedTuple

from seqassets.engine.build import Build
from seqassets.engine.csv_hint import csv_hint
from seqassets.engine.ingest.ingest import Ingest
from seqassets.engine.look_ahead import check_ahead, routes_ahead
from seqassets.engine.planning.planner import Planner, in_few_requests
from seqassets.engine.planning.plans import AssetPlan
from seqassets.engine.planning.reasons import due_reasons
from seqassets.engine.progress import Reporter
from seqassets.engine.reports.requests import Sampled, requests_report, sampled_answers
from seqassets.engine.reports.throwaway import throwaway_build
from seqassets.errors import SeqassetsError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.stage_api.asking import AskingStage
from seqassets.store.records import Manifest, Version
from seqassets.store.versions import Versions

START_UP_SECONDS = 0.5
"""What a build takes when next to nothing is due."""

# A manifest's time leaves out planning, syncing and publishing its shard.
_BOOKKEEPING_SECONDS = 0.002
_ROWS_TO_CHECK_AHEAD = 1000


@in_few_requests
def plan_report(
    graph: AssetGraph, selection: list[str], reporter: Reporter, sample_rows: int | None = None
) -> dict[str, Any]:
    """By asset, the due shards and their reasons. It reads changed files, and writes no data."""
    planner, assets = Planner(graph), graph.select(*selection)
    report: dict[str, Any] = {}
    sources = {n.asset: Ingest(graph, n, reporter).dry_run() for n in graph.sources(assets)}
    for version in sources.values():
        planner.start_from(version)
    _check_due_stages_ahead(planner, [a for a in assets if planner.plan(a).due], sources)
    sampled: dict[str, Cost] = {}
    answers: dict[str, Sampled] = {}
    if sample_rows and (due := [asset for asset in assets if planner.plan(asset).due]):
        sampled, answers = _build_sample(
            planner, graph.with_ancestors(*due), sources, sample_rows, reporter
        )
    for asset in assets:
        plan, current = planner.plan(asset), Versions(graph.store, asset).current()
        reasons = due_reasons(planner, asset, sources.get(asset))
        report[asset] = {
            "shards": len(plan.shards),
            "due": [{"shard": number, "reason": reasons[number]} for number in plan.due],
            **estimate(plan, sampled.get(asset) or _cost_from_past(plan, current)),
        }
    for node in graph.stages(assets):
        if isinstance(node.stage, AskingStage) and (own := report[node.asset])["due"]:
            requests = requests_report(planner, node, sources, answers.get(node.asset), reporter)
            # The time goes by the requests, since kept answers take next to none.
            if (seconds := requests.pop("seconds")) is not None and own["bytes"] is not None:
                own["seconds"] = seconds
            own["requests"] = requests
    return report


def _check_due_stages_ahead(
    planner: Planner, due: Sequence[str], sources: Mapping[str, Version]
) -> None:
    """A source that is not built gives its first rows for this."""
    for route in routes_ahead(planner, due):
        first = route[0].row_input
        with csv_hint(map(sources.get, planner.graph.with_ancestors(first))):
            if start := planner.plan(first).version:
                check_ahead(planner.store, start, route)
                continue
            with _first_rows(planner.graph, [first], _ROWS_TO_CHECK_AHEAD, shards=1) as build:
                # An error in just these rows, such as too many bad lines, says nothing of the rest.
                build.try_step(first)
                if not build.states[first].errors and (start := build.result(first).version):
                    check_ahead(build.graph.store, start, route, sources.get(first))


def _first_rows(
    graph: AssetGraph, assets: Sequence[str], rows: int, shards: int
) -> AbstractContextManager[Build]:
    """A build in a store that is then thrown away, whose sources have only their first rows."""
    limits = {"shard_rows": -(-rows // shards), "max_shards": shards}
    short = {
        n.asset: replace(n, source=n.source.model_copy(update=limits))
        for n in graph.sources(assets)
    }
    return throwaway_build(replace(graph, nodes={**graph.nodes, **short}))


class Cost(NamedTuple):
    """The time and the disk space that an average shard takes."""

    seconds: float
    size: float
    load_seconds: float = 0
    """What a build spends once, as on loading a model, however many shards are due."""


def estimate(plan: AssetPlan, cost: Cost | None) -> dict[str, float | None]:
    """How long the due shards will take with one worker, and how much disk."""
    if cost is None:
        return {"seconds": None, "bytes": None}
    due = len(plan.due)
    seconds = (cost.seconds + _BOOKKEEPING_SECONDS) * due + (cost.load_seconds if due else 0)
    return {"seconds": round(seconds, 1), "bytes": round(cost.size * due)}


def _cost_from_past(plan: AssetPlan, current: Version | None) -> Cost | None:
    """The cost of the shards made with today's settings, or else of the current version's."""
    manifests = [shard.manifest for shard in plan.shards if shard.manifest]
    if not (manifests := manifests or [s.manifest for s in (current.shards if current else [])]):
        return None
    seconds, size = sum(m.seconds for m in manifests), sum(m.written_size for m in manifests)
    return Cost(seconds / len(manifests), size / len(manifests), _load_seconds(manifests))


def _build_sample(
    planner: Planner,
    assets: Sequence[str],
    sources: Mapping[str, Version],
    rows: int,
    reporter: Reporter,
) -> tuple[dict[str, Cost], dict[str, Sampled]]:
    """Build the sources' first rows, in two shards a split."""
    graph, costs, answers = planner.graph, {}, {}
    with _first_rows(graph, assets, rows, shards=2) as build:
        build.run(*(node.asset for node in graph.sources(assets)))
        for asset in assets:
            try:
                made = list(build.run(asset)[asset].finished.values())
            except SeqassetsError as error:
                reporter.warn(f"{asset} cannot be estimated from a sample of this size: {error}")
                continue
            behind = _sources_behind(graph, asset)
            sizes = [m.rows for name in behind for m in build.result(name).finished.values()]
            rows_a_shard = sum(sources[name].rows for name in behind) / len(
                planner.plan(asset).shards
            )
            if made:
                costs[asset] = _scaled(made, sizes, rows_a_shard)
        for node in graph.stages(list(costs)):
            if isinstance(node.stage, AskingStage) and build.result(node.asset).version:
                answers[node.asset] = sampled_answers(build.planner, node)
    return costs, answers


def _sources_behind(graph: AssetGraph, asset: str) -> list[str]:
    """The sources whose rows flow into the asset."""
    inputs = [name for node in graph.stages([asset]) for name in node.row_inputs.values()]
    behind = [source for name in inputs for source in _sources_behind(graph, name)]
    return list(dict.fromkeys(behind)) or [asset]


def _scaled(made: list[Manifest], sample_rows: list[int], rows_a_shard: float) -> Cost:
    # The first shard also pays for what a stage sets up without saying so.
    timed = slice(1 if len(made) == len(sample_rows) > 1 else 0, None)
    seconds = sum(manifest.seconds for manifest in made[timed]) / sum(sample_rows[timed])
    size = sum(manifest.written_size for manifest in made) / sum(sample_rows)
    return Cost(seconds * rows_a_shard, size * rows_a_shard, _load_seconds(made))


def _load_seconds(manifests: list[Manifest]) -> float:
    """The most that a shard recorded, since one with nothing to compute may have loaded nothing."""
    return max(manifest.load_seconds for manifest in manifests)
