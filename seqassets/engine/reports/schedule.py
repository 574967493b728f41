"""Whether a scheduled pipeline has work. It looks at manifests and files' stamps, and no data."""

from seqassets.engine.ingest.ingest import Ingest
from seqassets.engine.ingest.quiet_period import seconds_until_quiet
from seqassets.engine.planning.due_shards import due_shards, failed_shards
from seqassets.engine.planning.planner import Planner, in_few_requests
from seqassets.engine.progress import Reporter
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.nodes import Pipeline
from seqassets.graph.operation import Schedule
from seqassets.store.hashing import digest
from seqassets.store.records import Version
from seqassets.store.versions import Versions
from seqassets.wording import counted, spans


@in_few_requests
def reason_to_skip(
    graph: AssetGraph, pipeline: Pipeline, schedule: Schedule
) -> tuple[str | None, str]:
    """Why no build is needed now, or None; and a hash that changes when a build might go better."""
    planner, stamps, is_read = Planner(graph), [], True
    assets = graph.select(pipeline.name)
    for source in graph.sources(assets):
        ingest = Ingest(graph, source, Reporter())
        stamps += [stamp.model_dump() for stamp in ingest.stamps.values()]
        if (version := ingest.cached_version()) and _is_published(graph, version):
            planner.start_from(version)
        # A cron tick may not come again for a day, so its build does the waiting instead.
        elif schedule.on_change and seconds_until_quiet(ingest, schedule.quiet_seconds):
            return "The source has just changed, and may still be being written.", ""
        else:
            is_read = False
    due: dict[str, set[int]] = {}
    if is_read:
        limit = schedule.max_attempts
        found = {a: failed_shards(graph.store, planner.plan(a), limit) for a in assets}
        failed = {asset: errors for asset, errors in found.items() if errors}
        due = due_shards(planner, assets, lambda asset, number: number not in found[asset])
        versions = filter(None, (planner.plan(asset).version for asset in assets))
        if not due and all(_is_published(graph, version) for version in versions):
            return _nothing_due(failed, schedule), ""
    numbers = {asset: sorted(shards) for asset, shards in due.items()}
    return None, digest(
        [repr(graph.content), [node.code for node in graph.stages(assets)], stamps, numbers]
    )


def _is_published(graph: AssetGraph, version: Version) -> bool:
    return Versions(graph.store, version.asset).is_published(version)


def _nothing_due(failed: dict[str, dict[int, str]], schedule: Schedule) -> str:
    if not failed:
        return "Nothing is due."
    shards = "; ".join(f"shard {spans(errors)} of {asset}" for asset, errors in failed.items())
    error = next(error for errors in failed.values() for error in errors.values())
    return (
        f"Gave up on {shards} after {counted(schedule.max_attempts, 'attempt')}: {error} "
        "Nothing else is due. `seqassets build` tries again."
    )
