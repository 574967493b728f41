"""`seqassets build`: read the sources, and start Dagster runs over whatever is then due.

Dagster takes seconds to import, so that waits until a run is needed.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from seqassets.config.project_file import ProjectFile
from seqassets.engine.builder import Builder
from seqassets.engine.due import due_shards
from seqassets.engine.progress import default_reporter
from seqassets.errors import UsageError
from seqassets.store.records import add_up


def build(
    project: ProjectFile,
    selection: Sequence[str],
    *,
    workers: int | None = None,
    shards: Iterable[int] | None = None,
    update: bool = False,
) -> dict[str, Any]:
    if workers is not None and workers < 1:
        raise UsageError(f"workers is {workers}. Give 1 or more.")
    selected = project.select(*selection)
    only = shards if shards is None or isinstance(shards, range) else set(shards)
    builder = Builder(project, default_reporter(), workers=workers, shards=only)
    for assets in selected.values():
        builder.pin(assets, update=update)
    runs: list[str] = []
    for name, assets in selected.items():
        pipeline = project.pipelines[name]
        count = len(builder.ingest(pipeline).shards)
        if only is not None and not any(number in only for number in range(count)):
            raise UsageError(f"{name} has the shards 0 to {count - 1}. Select some of those.")
        due = due_shards(builder.planner, assets, only)
        if new_rows := builder.work[pipeline.raw].built:
            due = {pipeline.raw: sorted(new_rows), **due}
        if due:
            from seqassets.defs.runs import execute

            runs += execute(builder, pipeline, due)
        # A renamed source, say, gives new versions of the same shards. That needs no run.
        for asset in assets[1:]:
            builder.publish_if_whole(asset)
    outcome = {asset: _outcome(builder, asset) for assets in selected.values() for asset in assets}
    return {"assets": outcome, "runs": runs}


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
    }
