"""How long the due shards will take with one worker, and how much disk."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from seqassets.engine.build import Builder
from seqassets.engine.planning.plans import AssetPlan
from seqassets.engine.progress import Reporter
from seqassets.errors import SeqassetsError
from seqassets.graph.operation import Compute
from seqassets.graph.project_file import ProjectFile
from seqassets.store.layout import Store
from seqassets.store.records import Version


class Cost(NamedTuple):
    """Of the average shard."""

    seconds: float
    size: float


def estimate(plan: AssetPlan, cost: Cost | None) -> dict[str, float | None]:
    if cost is None:
        return {"seconds": None, "bytes": None}
    due = len(plan.due)
    return {"seconds": round(cost.seconds * due, 1), "bytes": round(cost.size * due)}


def cost_from_past(plan: AssetPlan, current: Version | None) -> Cost | None:
    """Shards made with today's settings say the most, and then those of the current version."""
    manifests = [shard.manifest for shard in plan.shards if shard.manifest]
    if not (manifests := manifests or [s.manifest for s in (current.shards if current else [])]):
        return None
    seconds, size = sum(m.seconds for m in manifests), sum(m.size for m in manifests)
    return Cost(seconds / len(manifests), size / len(manifests))


def costs_from_sample(
    project: ProjectFile, assets: Sequence[str], raw: Version, rows: int, reporter: Reporter
) -> dict[str, Cost]:
    """Build the source's first rows, in two shards a split, in a store that is then thrown away."""
    pipeline = project.pipeline_of(raw.asset)
    source = pipeline.source.model_copy(update={"shard_rows": -(-rows // 2), "max_shards": 2})
    pipelines = {pipeline.name: replace(pipeline, source=source)}
    costs = {}
    with tempfile.TemporaryDirectory() as folder:
        small = replace(project, store=Store(Path(folder).resolve()), pipelines=pipelines)
        builder = Builder(small, Reporter(lambda line: None), compute=Compute(workers=1))
        sample = builder.ingest(pipelines[pipeline.name])
        sizes = [shard.manifest.rows for shard in sample.shards if shard.manifest]
        for asset in assets:
            try:
                plan = builder.build(asset)
            except SeqassetsError as error:
                reporter.warn(f"{asset} cannot be estimated from a sample of this size: {error}")
                continue
            if made := [shard.manifest for shard in plan.shards if shard.manifest]:
                # The first shard pays for loading a model, which a build does only once.
                timed = slice(1 if len(made) > 1 else 0, None)
                seconds = sum(m.seconds for m in made[timed]) / sum(sizes[timed])
                rows_a_shard = raw.rows / (len(raw.shards) if pipeline.is_partitioned(asset) else 1)
                size = sum(m.size for m in made) / sum(sizes)
                costs[asset] = Cost(seconds * rows_a_shard, size * rows_a_shard)
        builder.lease.release()
    return costs
