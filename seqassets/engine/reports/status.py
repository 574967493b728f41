"""Each asset's published version, and whether it is up to date. No data is read."""

from contextlib import suppress
from typing import Any

from seqassets.engine.ingest.ingest import Ingest
from seqassets.engine.planning.due import failed_shards
from seqassets.engine.planning.planner import Planner
from seqassets.engine.progress import Reporter
from seqassets.errors import SeqassetsError
from seqassets.graph.project_file import Pipeline, ProjectFile
from seqassets.store.layout import Store
from seqassets.store.versions import Versions
from seqassets.wording import counted


def status_of(project: ProjectFile) -> dict[str, dict[str, Any]]:
    report = {}
    for pipeline in project.pipelines.values():
        planner, problem = _planner(project, pipeline)
        for asset in pipeline.assets:
            current = Versions(project.store, asset).current()
            state = _state(project.store, planner, asset) if planner else problem
            if current is None and not Versions(project.store, asset).draft():
                state = "never built"
            report[asset] = {
                "state": state,
                "version": current and current.id,
                "created": current and current.created,
                "shards": len(current.shards) if current else 0,
                "rows": current.rows if current else 0,
                "bytes": current.size if current else 0,
                "splits": current.split_rows if current else {},
                "set_aside": current.set_aside if current else {},
            }
    return report


def _planner(project: ProjectFile, pipeline: Pipeline) -> tuple[Planner | None, str]:
    try:
        raw = Ingest(project, pipeline, Reporter()).recall()
    except SeqassetsError:
        return None, "source unreadable"
    if raw is None:
        return None, "source changed"
    planner = Planner(project)
    planner.start_from(raw)
    return planner, ""


def _state(store: Store, planner: Planner, asset: str) -> str:
    with suppress(SeqassetsError):
        plan = planner.plan(asset)
        if plan.due:
            failed = len(failed_shards(store, plan))
            due = f"{counted(len(plan.due), 'shard')} due"
            return f"{due}, {failed:,} failed" if failed else due
        is_current = plan.version and Versions(store, asset).is_published(plan.version)
        return "up to date" if is_current else "not published"
    return "cannot be planned"
