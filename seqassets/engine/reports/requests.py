"""For `plan`: how many requests an asking stage would send, and what a sample's answers were."""

from array import array
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from seqassets.engine.checks.inputs import check_input
from seqassets.engine.error_context import error_context
from seqassets.engine.planning.planner import Planner
from seqassets.engine.progress import Reporter
from seqassets.engine.reports.throwaway import throwaway_build
from seqassets.graph.nodes import StageNode
from seqassets.stage_api.asker import SECONDS_A_REQUEST, Asker
from seqassets.stage_api.asking import AskingStage, answers_identity
from seqassets.stage_api.context import bind
from seqassets.stage_api.task import Task
from seqassets.store.records import Manifest, Version
from seqassets.store.shards.rows import AssetFiles, Rows
from seqassets.wording import abridged

_ANSWERS_SHOWN = 3
# A source that is not built is read for an exact count, unless it has more rows than this.
_MOST_ROWS_READ = 2_000_000


class Sampled(NamedTuple):
    """What a build of a few rows showed of an asking stage."""

    answers: list[dict[str, str]]
    """The first rows, with the columns that were asked about and those that were added."""
    tokens_a_request: float
    manifests: list[Manifest]


class _Count(NamedTuple):
    due: int
    kept: int
    tokens: float


def sampled_answers(planner: Planner, node: StageNode) -> Sampled:
    """`planner` is that of the sample's build, in which the stage has been built."""
    plan, stage = planner.plan(node.asset), node.stage
    assert plan.version and isinstance(stage, AskingStage)
    inputs = planner.input_files(node)[node.row_input].files
    answers: list[dict[str, str]] = []
    for file in AssetFiles.of_version(planner.store, plan.version).files[:1]:
        before = inputs[0].schema()
        unasked = set(before.names) - set(stage.request_columns(before))
        for row in file.table().slice(0, _ANSWERS_SHOWN).to_pylist():
            answers.append({k: abridged(v) for k, v in row.items() if k not in unasked})
    shards = [shard.manifest for shard in plan.version.shards]
    looked_up = list(islice(_look_up(planner, node, range(len(shards))), 1000))
    tokens = sum(stage.request_tokens(request) for request, _, _ in looked_up)
    return Sampled(answers, tokens / max(len(looked_up), 1), shards)


def requests_report(
    planner: Planner,
    node: StageNode,
    sources: Mapping[str, Version],
    sampled: Sampled | None,
    reporter: Reporter,
) -> dict[str, Any]:
    """The requests of the due shards. Those whose input is not built yet can only be estimated."""
    plan, stage = planner.plan(node.asset), node.stage
    assert isinstance(stage, AskingStage)
    waiting = len(plan.due) - len(plan.ready)
    small = {name for name, version in sources.items() if version.rows <= _MOST_ROWS_READ}
    with reporter.working(f"{node.asset} (counting requests)"):
        if waiting and plan.recipe and small.issuperset(node.inputs):
            count, waiting = _count_from_source(planner, node), 0
        else:
            count = _count(planner, node, plan.ready)
    guessed = round(_expected_rows(planner, node.asset, sources) * waiting / len(plan.shards))
    tokens = count.tokens + guessed * sampled.tokens_a_request if sampled else count.tokens
    current = planner.published(node.asset)
    past = [shard.manifest for shard in current.shards] if current else []
    measures = (manifest.measures for manifest in (*(sampled.manifests if sampled else ()), *past))
    pace = next((each[SECONDS_A_REQUEST] for each in measures if SECONDS_A_REQUEST in each), None)
    due = count.due + guessed
    return {
        "due": due,
        "kept": count.kept,
        "tokens": round(tokens) if sampled or not guessed else None,
        "seconds": None if pace is None else round(due * pace / (stage.concurrency or 1), 1),
        "waits_for": node.row_input if waiting else None,
        "answers": sampled.answers if sampled else [],
    }


def _count_from_source(planner: Planner, node: StageNode) -> _Count:
    """A source is cheap beside its requests, so it is read into a store that is thrown away."""
    with throwaway_build(planner.graph) as build:
        build.run(*node.inputs)
        names = [str(shard.fingerprint) for shard in build.planner.plan(node.asset).shards]
        due = [n for n, manifest in enumerate(planner.store.manifests(names)) if not manifest]
        return _count(build.planner, node, due)


def _count(planner: Planner, node: StageNode, shards: Iterable[int]) -> _Count:
    """Equal requests count once, as they are sent once. That takes 12 bytes for each due one."""
    stage, keys, tokens, kept = node.stage, array("Q"), array("f"), 0
    assert isinstance(stage, AskingStage)
    for request, key, is_kept in _look_up(planner, node, shards):
        kept += is_kept
        if not is_kept:
            keys.append(int.from_bytes(key[:8]) if key else len(keys))
            tokens.append(stage.request_tokens(request))
    _, firsts = np.unique(keys, return_index=True)
    return _Count(len(firsts), kept, float(np.asarray(tokens)[firsts].sum(dtype=np.float64)))


def _look_up(
    planner: Planner, node: StageNode, shards: Iterable[int]
) -> Iterable[tuple[Any, bytes | None, bool]]:
    plan = planner.plan(node.asset)
    if not (plan.context and plan.recipe):
        return
    stage, files = bind(node.stage, plan.context), planner.input_files(node)[node.row_input]
    assert isinstance(stage, AskingStage)
    check_input(node, plan.context, files)
    store = planner.store.answers_in or planner.store
    asker = Asker(stage, store, answers_identity(stage, plan.recipe))
    with error_context(node.asset, node.place):
        for number in shards:
            spans = [span for span in plan.shards[number].inputs if not span.is_lookup]
            if spans:
                yield from asker.look_up(Task([Rows(s, files.of_span(s)) for s in spans]))


def _expected_rows(planner: Planner, asset: str, sources: Mapping[str, Version]) -> int:
    """The asset's rows if they are known, and else as many as if no stage dropped any."""
    if version := sources.get(asset) or planner.plan(asset).version:
        return version.rows
    node = planner.graph.stage_node(asset)
    rows = sum(_expected_rows(planner, each, sources) for each in node.row_inputs.values())
    return rows * node.stage.requests_a_row() if isinstance(node.stage, AskingStage) else rows
