"""The report of `seqassets plan`: the due shards, why each is due, and what they will cost."""

from typing import Any

from seqassets.engine.ingest.ingest import Ingest
from seqassets.engine.planning.planner import Planner
from seqassets.engine.planning.reasons import due_reasons
from seqassets.engine.progress import Reporter
from seqassets.engine.reports.estimates import cost_from_past, costs_from_sample, estimate
from seqassets.graph.asset_graph import AssetGraph
from seqassets.store.versions import Versions


def plan_report(
    graph: AssetGraph, selection: list[str], reporter: Reporter, sample_rows: int | None = None
) -> dict[str, Any]:
    """By asset, the due shards and their reasons. It reads changed files, and writes no data."""
    planner, assets, report = Planner(graph), graph.select(*selection), {}
    sources = {n.asset: Ingest(graph, n, reporter).dry_run() for n in graph.sources(assets)}
    for version in sources.values():
        planner.start_from(version)
    sampled = {}
    if sample_rows and (due := [asset for asset in assets if planner.plan(asset).due]):
        sampled = costs_from_sample(
            planner, graph.with_ancestors(*due), sources, sample_rows, reporter
        )
    for asset in assets:
        plan, current = planner.plan(asset), Versions(graph.store, asset).current()
        reasons = due_reasons(planner, asset, sources.get(asset))
        report[asset] = {
            "shards": len(plan.shards),
            "due": [{"shard": number, "reason": reasons[number]} for number in plan.due],
            **estimate(plan, sampled.get(asset) or cost_from_past(plan, current)),
        }
    return report
