"""Each asset's published version, and whether it is up to date. No data is read."""

from contextlib import suppress
from typing import Any

from seqassets.engine.ingest.ingest import Ingest
from seqassets.engine.planning.due_shards import failed_shards
from seqassets.engine.planning.planner import Planner
from seqassets.engine.progress import Reporter
from seqassets.errors import SeqassetsError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.nodes import SourceNode
from seqassets.store.versions import Versions
from seqassets.wording import counted


def status_of(graph: AssetGraph) -> dict[str, dict[str, Any]]:
    planner, report = Planner(graph), {}
    problems: dict[str, str] = {}
    for source in graph.sources(graph.nodes):
        if problem := _start_from_cache(planner, source):
            problems |= dict.fromkeys([source.asset, *graph.descendants(source.asset)], problem)
    for asset in graph.nodes:
        current = Versions(graph.store, asset).current()
        is_new = current is None and not Versions(graph.store, asset).draft()
        report[asset] = {
            "state": "never built" if is_new else problems.get(asset) or _state(planner, asset),
            "version": current and current.id,
            "created": current and current.created,
            "shards": len(current.shards) if current else 0,
            "rows": current.rows if current else 0,
            "bytes": current.size if current else 0,
            "splits": current.split_rows if current else {},
            "set_aside": current.set_aside if current else {},
            "warnings": current.warnings if current else [],
        }
    return report


def _start_from_cache(planner: Planner, source: SourceNode) -> str | None:
    """Give the planner the source's version, or say why that would take reading it."""
    try:
        version = Ingest(planner.graph, source, Reporter()).cached_version()
    except SeqassetsError:
        return "source unreadable"
    if version is None:
        return "source changed"
    planner.start_from(version)
    return None


def _state(planner: Planner, asset: str) -> str:
    with suppress(SeqassetsError):
        plan = planner.plan(asset)
        if plan.due:
            failed = len(failed_shards(planner.store, plan))
            due = f"{counted(len(plan.due), 'shard')} due"
            return f"{due}, {failed:,} failed" if failed else due
        is_current = plan.version and Versions(planner.store, asset).is_published(plan.version)
        return "up to date" if is_current else "not published"
    return "cannot be planned"
