"""Saying why each due shard is due."""

from collections import Counter
from typing import Any

from seqassets.engine.planning.assembly import recorded_recipe
from seqassets.engine.planning.planner import Planner
from seqassets.engine.planning.plans import AssetPlan
from seqassets.store.hashing import digest
from seqassets.store.records import Manifest, Recipe, Version
from seqassets.store.versions import Versions


def due_reasons(planner: Planner, asset: str, raw: Version | None) -> dict[int, str]:
    """By due shard. For a source, `raw` is the version that its files give now."""
    plan, current = planner.plan(asset), Versions(planner.store, asset).current()
    if current is None or not plan.due:
        return dict.fromkeys(plan.due, "never built")
    return _source_reasons(plan, raw, current) if raw else _stage_reasons(plan, current, planner)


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
    if old.identity == new.identity:
        return None
    old, new = recorded_recipe(old), recorded_recipe(new)
    if old.use != new.use:
        return f"use changed from {old.use} to {new.use}"
    if digest(old.settings) != digest(new.settings):
        return _changed("settings", old.settings, new.settings)
    if old.resources != new.resources:
        return _changed("content", old.resources, new.resources)
    return "the stage's code changed" if old.code != new.code else "a hidden setting changed"


def _changed(what: str, old: dict[str, Any], new: dict[str, Any]) -> str:
    names = [name for name in {**old, **new} if digest(old.get(name)) != digest(new.get(name))]
    return f"{what} changed: {', '.join(names)}"
