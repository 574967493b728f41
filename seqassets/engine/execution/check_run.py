"""Running the exchange of a version's checks on the build's workers."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from seqassets.engine.error_context import plain_errors
from seqassets.engine.exchange.calls import Call, Worker
from seqassets.engine.execution.board import Board
from seqassets.engine.execution.job import unload_job
from seqassets.engine.execution.shared_workers import SharedWorkers
from seqassets.engine.execution.shipping import ShippedStage
from seqassets.engine.progress import Reporter
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.nodes import StageNode
from seqassets.stage_api.hooks import overrides
from seqassets.store.layout import Store

_KEY_BYTES = 16
# A check that is too large for this process is always worth the workers that are running already.
_LEAST_BYTES = 16 << 20


def run_check(
    graph: AssetGraph,
    asset: str,
    shared: SharedWorkers,
    reporter: Reporter,
    calls: Sequence[Call],
    rows: int,
) -> Iterator[tuple[int, Any]]:
    """Make the calls of one round, and give each one's index and result."""
    node, stage, settings = graph.nodes[asset], None, {}
    if isinstance(node, StageNode) and overrides(type(node.stage), "groups"):
        stage = ShippedStage.of(node, graph.folder, is_on_cluster=bool(shared.cluster))
        settings = dict(node.settings)
    count = shared.count_for(max(rows * _KEY_BYTES, _LEAST_BYTES))
    workers = shared.get(count if not stage or stage.can_be_shipped else 1)
    try:
        with (
            shared.board(graph.store, pickle.dumps(stage)) as board,
            reporter.progress(f"{asset} (checking)", len(calls), "steps") as update,
        ):
            arguments = [(asset, graph.store, board, settings, call) for call in calls]
            for done, outcome in enumerate(workers.run(_make_call, arguments), 1):
                update(done)
                yield outcome
    except BaseException:
        shared.close()
        raise


def _make_call(
    asset: str, store: Store, board: Board, settings: Mapping[str, Any], call: Call
) -> Any:
    with plain_errors(asset):
        if (stage := _shipped(board)) and stage.modules:
            # Loading it may replace the modules of another build's stage.
            unload_job()
        return call(Worker(store, stage.load().model_validate(settings) if stage else None))


@lru_cache(maxsize=1)
def _shipped(board: Board) -> ShippedStage | None:
    stage: ShippedStage | None = pickle.loads(board.read())
    return stage
