"""Saying why each due shard is due."""

from collections import Counter
from typing import Any

from seqassets.engine.ingest.ingest import Ingest
from seqassets.engine.planning.planner import Planner
from seqassets.engine.planning.plans import AssetPlan
from seqassets.engine.progress import Reporter
from seqassets.engine.reports.estimates import cost_from_past, costs_from_sample, estimate
from seqassets.graph.asset_graph import AssetGraph
from seqassets.store.hashing import digest
from seqassets.store.records import Manifest, Recipe, Version
from seqassets.store.versions import Versions


def plan_report(
    graph: AssetGraph, selection: list[str], reporter: Reporter, sample_rows: int | None = None
) -> dict[str, Any]:
    """By asset, the due shards and their reasons. It reads changed files, and writes no data."""
    planner, assets, report = Planner(graph), graph.select(*selection), {}
    sources = {n.asset: Ingest(graph, n, reporter).dry_run() for n in graph.sources(assets)}
    for version in sources.values():
        planner.start_from(version)
    sampled = {}
    if sample_rows and (due := [asset for asset in assets if planner.plan(asset).due]):
        sampled = costs_from_sample(
            planner, graph.with_ancestors(*due), sources, sample_rows, reporter
        )
    for asset in assets:
        plan, current = planner.plan(asset), Versions(graph.store, asset).current()
        if current is None or not plan.due:
            reasons = dict.fromkeys(plan.due, "never built")
        elif asset in sources:
            reasons = _source_reasons(plan, sources[asset], current)
        else:
            reasons = _stage_reasons(plan, current, planner)
        report[asset] = {
            "shards": len(plan.shards),
            "due": [{"shard": number, "reason": reasons[number]} for number in plan.due],
            **estimate(plan, sampled.get(asset) or cost_from_past(plan, current)),
        }
    return report


def _source_reasons(plan: AssetPlan, raw: Version, current: Version) -> dict[int, str]:
    before, now = _by_place_in_file(current), list(_by_place_in_file(raw).items())
    files = {file for file, _, _ in before}
    reasons = {}
    for number in plan.due:
        place, manifest = now[number]
        file, old = place[0], before.get(place)
        if file not in files:
            reasons[number] = f"new file {file}"
        elif old and old.fingerprint == manifest.fingerprint:
            reasons[number] = "missing from the store"
        elif raw.settings != current.settings:
            reasons[number] = _changed("source settings", current.settings, raw.settings)
        elif old is None or manifest.rows > old.rows:
            reasons[number] = f"rows added to {file}"
        else:
            reasons[number] = f"rows changed in {file}"
    return reasons


def _by_place_in_file(raw: Version) -> dict[tuple[str, str, int], Manifest]:
    """Each raw shard, in order, under its file, its split and its number within those."""
    files = [reading.files[0] for reading in raw.readings for _ in range(reading.shard_count)]
    seen: Counter[tuple[str, str]] = Counter()
    placed = {}
    for file, shard in zip(files, raw.shards, strict=True):
        split = shard.manifest.parts[0].split
        placed[file, split, seen[file, split]] = shard.manifest
        seen[file, split] += 1
    return placed


def _stage_reasons(plan: AssetPlan, current: Version, planner: Planner) -> dict[int, str]:
    node = planner.graph.stage_node(plan.asset)
    if unpinned := planner.resolver.unpinned(node):
        return dict.fromkeys(plan.due, f"{unpinned[0]} is not in seqassets.lock yet")
    if plan.recipe is None:
        waiting = next(asset for asset in node.whole_inputs if planner.plan(asset).due)
        return dict.fromkeys(plan.due, f"{waiting} is due")
    if change := _recipe_change(current.recipe, plan.recipe):
        return dict.fromkeys(plan.due, change)
    known = {shard.manifest.fingerprint for shard in current.shards}

    now = {asset: version.id for asset, version in planner.input_versions(node).items()}
    inputs = list(node.row_inputs.values())
    changed = [asset for asset in inputs if now.get(asset) != current.input_versions.get(asset)]

    def reason(number: int) -> str:
        if plan.shards[number].fingerprint in known:
            return "missing from the store"
        if number >= len(current.shards):
            return "new shard"
        return f"input changed: {', '.join(changed or inputs)}"

    return {number: reason(number) for number in plan.due}


def _recipe_change(old: Recipe, new: Recipe) -> str | None:
    if old.use != new.use:
        return f"use changed from {old.use} to {new.use}"
    if digest(old.settings) != digest(new.settings):
        return _changed("settings", old.settings, new.settings)
    if old.resources != new.resources:
        return _changed("content", old.resources, new.resources)
    return "the stage's code changed" if old.code != new.code else None


def _changed(what: str, old: dict[str, Any], new: dict[str, Any]) -> str:
    names = [name for name in {**old, **new} if digest(old.get(name)) != digest(new.get(name))]
    return f"{what} changed: {', '.join(names)}"
