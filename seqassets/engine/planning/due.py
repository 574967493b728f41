"""Which shards a run should cover."""

from collections.abc import Container, Mapping, Sequence

from seqassets.engine.execution.attempts import Attempts
from seqassets.engine.planning.planner import Planner
from seqassets.engine.planning.plans import AssetPlan
from seqassets.graph.operation import Schedule
from seqassets.store.layout import Store


def due_shards(
    planner: Planner,
    assets: Sequence[str],
    only: Container[int] | None = None,
    barred: Mapping[str, Container[int]] = {},
) -> dict[str, list[int]]:
    """By stage, the due shards among `only` whose inputs exist or would be built on the way."""
    raw, *stages = assets
    left_over = {raw: set(planner.plan(raw).due)}
    found: dict[str, list[int]] = {}
    for asset in stages:
        node, due = planner.node(asset), planner.plan(asset).due
        whole = node.stage.needs_whole_input()
        needed_whole = node.dependencies if whole else node.upstream.values()
        if any(left_over[other] for other in needed_whole):
            found[asset] = []
        else:
            everything = only is None or not node.stage.partitioned
            wanted = [number for number in due if everything or number in (only or ())]
            blocked = (left_over[node.input], barred.get(asset, ()))
            found[asset] = [n for n in wanted if not any(n in numbers for numbers in blocked)]
        left_over[asset] = set(due) - set(found[asset])
    return {asset: numbers for asset, numbers in found.items() if numbers}


def failed_shards(store: Store, plan: AssetPlan, at_least: int = 1) -> dict[int, str]:
    """The due shards that scheduled builds have tried so often, each with its last error."""
    attempts = Attempts(store)
    named = ((number, name) for number in plan.due if (name := plan.shards[number].fingerprint))
    found = {number: attempts.errors(name) for number, name in named}
    return {number: errors[-1] for number, errors in found.items() if len(errors) >= at_least}


def given_up(
    planner: Planner, assets: Sequence[str], schedule: Schedule
) -> dict[str, dict[int, str]]:
    """By asset, the failed shards that a schedule tries no more."""
    found = {
        a: failed_shards(planner.store, planner.plan(a), schedule.max_attempts) for a in assets
    }
    return {asset: failed for asset, failed in found.items() if failed}
