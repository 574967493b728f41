"""`seqassets build`: read the sources, and start Dagster runs over whatever is then due.

Dagster takes seconds to import, so that waits until a run is needed.
"""

from collections.abc import Container, Iterable, Sequence
from dataclasses import asdict
from typing import Any

from seqassets.engine.build import Builder
from seqassets.engine.execution.cluster import check_reachable
from seqassets.engine.planning.due import due_shards
from seqassets.engine.progress import default_reporter
from seqassets.errors import UsageError
from seqassets.graph.operation import Compute
from seqassets.graph.project_file import Pipeline, ProjectFile
from seqassets.store.records import add_up


def build(
    project: ProjectFile,
    selection: Sequence[str],
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    shards: Iterable[int] | None = None,
    update: bool = False,
) -> dict[str, Any]:
    compute = _compute(project, workers, scheduler)
    selected = project.select(*selection)
    only = shards if shards is None or isinstance(shards, range) else set(shards)
    builder = Builder(project, default_reporter(), compute=compute, shards=only)
    runs: list[str] = []
    try:
        for assets in selected.values():
            builder.pin(assets, update=update)
        for name, assets in selected.items():
            runs += _build_pipeline(builder, project.pipelines[name], assets)
    finally:
        builder.lease.release()
    outcome = {asset: _outcome(builder, asset) for assets in selected.values() for asset in assets}
    return {"assets": outcome, "runs": runs}


def to_be_run(builder: Builder, assets: Sequence[str]) -> dict[str, list[int]]:
    """What is due, and the raw shards that were just read, which a run has yet to record."""
    only: Container[int] | None = builder.shards
    due = due_shards(builder.planner, assets, only, builder.barred)
    new_rows = [n for n in builder.work[assets[0]].built if only is None or n in only]
    return {assets[0]: sorted(new_rows), **due} if new_rows else due


def _compute(project: ProjectFile, workers: int | None, scheduler: str | None) -> Compute:
    if workers is not None and workers < 1:
        raise UsageError(f"workers is {workers}. Give 1 or more.")
    if workers and scheduler:
        raise UsageError("A cluster has its own workers. Give --workers or --scheduler, not both.")
    is_given = workers or scheduler
    compute = Compute(workers=workers, scheduler=scheduler) if is_given else project.compute
    if compute.scheduler:
        check_reachable(compute.scheduler)
    return compute


def _build_pipeline(builder: Builder, pipeline: Pipeline, assets: Sequence[str]) -> list[str]:
    count, only, runs = len(builder.ingest(pipeline).shards), builder.shards, []
    if only is not None and not any(number in only for number in range(count)):
        raise UsageError(f"{pipeline.name} has the shards 0 to {count - 1}. Select some of those.")
    if due := to_be_run(builder, assets):
        from seqassets.defs.instance import open_instance
        from seqassets.defs.runs import execute

        with open_instance(builder.project.store) as instance:
            runs = execute(instance, builder, pipeline, due)
    # A renamed source, say, gives new versions of the same shards. That needs no run.
    for asset in assets[1:]:
        builder.publish_if_whole(asset)
    return runs


def _outcome(builder: Builder, asset: str) -> dict[str, Any]:
    plan, work = builder.planner.plan(asset), builder.work[asset]
    manifests = {
        number: shard.manifest for number, shard in enumerate(plan.shards) if shard.manifest
    }
    tallies = [manifest.set_aside for manifest in manifests.values()]
    return {
        "version": plan.version and plan.version.id,
        "built": len(work.built),
        "reused": len(manifests.keys() - work.built),
        "missing": len(plan.due),
        "rows": sum(manifest.rows for manifest in manifests.values()),
        "seconds": round(work.seconds, 3),
        "counts": add_up([manifests[number].counts for number in work.built]),
        "set_aside": plan.version.set_aside if plan.version else add_up(tallies),
        "checks": [asdict(result) for result in builder.checks.get(asset, [])],
    }
