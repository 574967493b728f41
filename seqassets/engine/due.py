"""Which shards a run should cover."""

from collections.abc import Container, Sequence

from seqassets.engine.planner import Planner


def due_shards(
    planner: Planner, assets: Sequence[str], only: Container[int] | None = None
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
            found[asset] = [number for number in wanted if number not in left_over[node.input]]
        left_over[asset] = set(due) - set(found[asset])
    return {asset: numbers for asset, numbers in found.items() if numbers}
