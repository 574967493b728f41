"""How long the due shards will take with one worker, and how much disk."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from seqassets.engine.build import Build
from seqassets.engine.planning.planner import Planner
from seqassets.engine.planning.plans import AssetPlan
from seqassets.engine.progress import Reporter
from seqassets.errors import SeqassetsError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.operation import Compute
from seqassets.store.layout import Store
from seqassets.store.records import Manifest, Version

START_UP_SECONDS = 0.5
"""What a build takes when next to nothing is due."""

# A manifest's time leaves out planning, syncing and publishing its shard.
_BOOKKEEPING_SECONDS = 0.002


class Cost(NamedTuple):
    """The time and the disk space that an average shard takes."""

    seconds: float
    size: float


def estimate(plan: AssetPlan, cost: Cost | None) -> dict[str, float | None]:
    if cost is None:
        return {"seconds": None, "bytes": None}
    due = len(plan.due)
    seconds = (cost.seconds + _BOOKKEEPING_SECONDS) * due
    return {"seconds": round(seconds, 1), "bytes": round(cost.size * due)}


def cost_from_past(plan: AssetPlan, current: Version | None) -> Cost | None:
    """The cost of the shards made with today's settings, or else of the current version's."""
    manifests = [shard.manifest for shard in plan.shards if shard.manifest]
    if not (manifests := manifests or [s.manifest for s in (current.shards if current else [])]):
        return None
    seconds, size = sum(m.seconds for m in manifests), sum(m.size for m in manifests)
    return Cost(seconds / len(manifests), size / len(manifests))


def costs_from_sample(
    planner: Planner,
    assets: Sequence[str],
    sources: Mapping[str, Version],
    rows: int,
    reporter: Reporter,
) -> dict[str, Cost]:
    """Build the sources' first rows, in two shards a split, in a store that is then thrown away."""
    graph = planner.graph
    limits = {"shard_rows": -(-rows // 2), "max_shards": 2}
    short = {
        n.asset: replace(n, source=n.source.model_copy(update=limits))
        for n in graph.sources(assets)
    }
    costs = {}
    with tempfile.TemporaryDirectory() as folder:
        small = replace(graph, store=Store(Path(folder).resolve()), nodes={**graph.nodes, **short})
        with Build(small, Reporter(lambda line: None), compute=Compute(workers=1)) as build:
            build.run(*short)
            for asset in assets:
                try:
                    made = list(build.run(asset)[asset].finished.values())
                except SeqassetsError as error:
                    reporter.warn(
                        f"{asset} cannot be estimated from a sample of this size: {error}"
                    )
                    continue
                behind = _sources_behind(graph, asset)
                sizes = [m.rows for name in behind for m in build.result(name).finished.values()]
                rows_a_shard = sum(sources[name].rows for name in behind) / len(
                    planner.plan(asset).shards
                )
                if made:
                    costs[asset] = _scaled(made, sizes, rows_a_shard)
    return costs


def _sources_behind(graph: AssetGraph, asset: str) -> list[str]:
    """The sources whose rows flow into the asset."""
    inputs = [name for node in graph.stages([asset]) for name in node.row_inputs.values()]
    return list(dict.fromkeys(s for name in inputs for s in _sources_behind(graph, name))) or [
        asset
    ]


def _scaled(made: list[Manifest], sample_rows: list[int], rows_a_shard: float) -> Cost:
    # The first shard pays for loading a model, which a build does only once.
    timed = slice(1 if len(made) == len(sample_rows) > 1 else 0, None)
    seconds = sum(manifest.seconds for manifest in made[timed]) / sum(sample_rows[timed])
    size = sum(manifest.size for manifest in made) / sum(sample_rows)
    return Cost(seconds * rows_a_shard, size * rows_a_shard)
