"""Which of the due shards can be built now, and which have failed."""

from collections.abc import Callable, Sequence

from seqassets.engine.failures import Attempts
from seqassets.engine.planning.planner import Planner
from seqassets.engine.planning.plans import AssetPlan
from seqassets.store.layout import Store


def due_shards(
    planner: Planner, assets: Sequence[str], may_build: Callable[[str, int], bool]
) -> dict[str, set[int]]:
    """By stage, the due shards that may be built, and whose inputs exist or come on the way."""
    unbuilt = {a: set(planner.plan(a).due) for a in planner.graph.with_ancestors(*assets)}
    found: dict[str, set[int]] = {}
    for node in planner.graph.stages(assets):
        if any(unbuilt[other] for other in node.whole_inputs):
            continue
        with_input = unbuilt[node.asset] - unbuilt[node.row_input]
        if numbers := {number for number in with_input if may_build(node.asset, number)}:
            found[node.asset] = numbers
            unbuilt[node.asset] -= numbers
    return found


def failed_shards(store: Store, plan: AssetPlan, at_least: int = 1) -> dict[int, str]:
    """The due shards that scheduled builds have tried so often, each with its last error."""
    named = [(number, name) for number in plan.due if (name := plan.shards[number].fingerprint)]
    tried = Attempts(store).errors_of(name for _, name in named)
    found = {number: tried.get(name, []) for number, name in named}
    return {number: errors[-1] for number, errors in found.items() if len(errors) >= at_least}
