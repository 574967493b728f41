"""Which of the due shards can be built now, and which have failed."""

from collections.abc import Container, Mapping, Sequence

from seqassets.engine.execution.attempts import Attempts
from seqassets.engine.planning.planner import Planner
from seqassets.engine.planning.plans import AssetPlan
from seqassets.errors import SeqassetsError
from seqassets.graph.nodes import StageNode
from seqassets.graph.operation import Schedule
from seqassets.store.layout import Store
from seqassets.wording import spans


def due_shards(
    planner: Planner,
    assets: Sequence[str],
    only: Container[int] | None = None,
    left_out: Mapping[str, Container[int]] = {},
) -> dict[str, set[int]]:
    """By stage, the due shards among `only` whose inputs exist or would be built on the way."""
    unbuilt = {a: set(planner.plan(a).due) for a in planner.graph.with_ancestors(*assets)}
    found: dict[str, set[int]] = {}
    for node in planner.graph.stages(assets):
        if any(unbuilt[other] for other in node.whole_inputs):
            continue
        numbers = unbuilt[node.asset] - unbuilt[node.row_input]
        if only is not None and node.is_partitioned:
            numbers = {number for number in numbers if number in only}
        if numbers := {n for n in numbers if n not in left_out.get(node.asset, ())}:
            found[node.asset] = numbers
            unbuilt[node.asset] -= numbers
    return found


def why_skipped(planner: Planner, node: StageNode, shards: Container[int]) -> str | None:
    """Why a step left some of its shards due, if it did.

    A stage may wait for the rest of a whole input. Asking for a shard before the input shard of
    its number exists is an error.
    """
    if not (missing := {number for number in planner.plan(node.asset).due if number in shards}):
        return None
    waiting = {asset: planner.plan(asset).due for asset in node.inputs}
    if node.row_input not in node.whole_inputs and missing.intersection(waiting[node.row_input]):
        raise SeqassetsError(
            f"{node.asset} needs shards {spans(missing)} of {node.row_input}, which are not "
            f"built. Materialize those first, or launch the job {node.pipeline}."
        )
    needs = "; ".join(f"shards {spans(due)} of {name}" for name, due in waiting.items() if due)
    return f"{node.asset} was skipped. It needs {needs}."


def failed_shards(store: Store, plan: AssetPlan, at_least: int = 1) -> dict[int, str]:
    """The due shards that scheduled builds have tried so often, each with its last error."""
    attempts = Attempts(store)
    named = ((number, name) for number in plan.due if (name := plan.shards[number].fingerprint))
    found = {number: attempts.errors(name) for number, name in named}
    return {number: errors[-1] for number, errors in found.items() if len(errors) >= at_least}


def exhausted_shards(
    planner: Planner, assets: Sequence[str], schedule: Schedule
) -> dict[str, dict[int, str]]:
    """By asset, the failed shards that a schedule tries no more."""
    found = {
        a: failed_shards(planner.store, planner.plan(a), schedule.max_attempts) for a in assets
    }
    return {asset: failed for asset, failed in found.items() if failed}
