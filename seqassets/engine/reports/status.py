"""Whether each published version is what a build would give now, and else why not.

`status_of` reads no data. `stale_reasons` reads small changes too, to name the shards that they
touch, and is still cheap enough to ask every few seconds.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from seqassets.engine.ingest.ingest import Ingest, SourceChanged
from seqassets.engine.planning.due_shards import failed_shards
from seqassets.engine.planning.planner import Planner, in_few_requests
from seqassets.engine.planning.reasons import due_reasons
from seqassets.engine.progress import Reporter
from seqassets.errors import SeqassetsError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.store.file_names import file_count
from seqassets.store.layout import Store
from seqassets.store.public_folder import is_plain
from seqassets.store.records import Version
from seqassets.store.shards.writer import known_flat_copy
from seqassets.store.versions import Versions
from seqassets.wording import abridged, counted, spans

# Changed files up to this size are read, to tell which shards they touch. Larger ones are named.
_READ_BYTES = 2_000_000
_LISTED_REASONS = 3


@in_few_requests
def status_of(graph: AssetGraph) -> dict[str, dict[str, Any]]:
    planner, report = Planner(graph), {}
    problems: dict[str, str] = {}
    for source in graph.sources(graph.nodes):
        try:
            if version := Ingest(graph, source, Reporter()).cached_version():
                planner.start_from(version)
                continue
            problem = "source changed"
        except SeqassetsError:
            problem = "source unreadable"
        problems |= dict.fromkeys([source.asset, *graph.descendants(source.asset)], problem)
    counted_keys: set[str] = set()
    for asset in graph.nodes:
        current = Versions(graph.store, asset).current()
        is_new = current is None and not Versions(graph.store, asset).draft()
        report[asset] = {
            "state": "never built" if is_new else problems.get(asset) or _state(planner, asset),
            "version": current and current.id,
            "created": current and current.created,
            "shards": len(current.shards) if current else 0,
            "rows": current.rows if current else 0,
            "files": file_count(current),
            "bytes": current.size if current else 0,
            "bytes_added": _bytes_added(graph.store, current, counted_keys) if current else 0,
            "splits": current.split_rows if current else {},
            "set_aside": current.set_aside if current else {},
            "warnings": current.warnings if current else [],
        }
    return report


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


@in_few_requests
def stale_reasons(graph: AssetGraph, assets: Sequence[str]) -> dict[str, str | None]:
    """For each asset, why it is not up to date, or None if it is."""
    planner, silent = Planner(graph), Reporter(lambda _: None)
    raw: dict[str, Version] = {}
    unknown: dict[str, str] = {}
    for source in graph.sources(graph.with_ancestors(*assets)):
        try:
            raw[source.asset] = Ingest(graph, source, silent).dry_run(_READ_BYTES)
            planner.start_from(raw[source.asset])
            continue
        except SourceChanged as changed:
            problem = f"{changed} is new or changed, or its settings are, and has yet to be read."
        except SeqassetsError as error:
            problem = str(error)
        unknown |= dict.fromkeys([source.asset, *graph.descendants(source.asset)], problem)
    return {a: unknown.get(a) or stale_reason(planner, a, raw.get(a)) for a in assets}


def stale_reason(planner: Planner, asset: str, raw: Version | None = None) -> str | None:
    """The same for one asset, given a planner that has its sources as they are now."""
    try:
        plan, reasons = planner.plan(asset), due_reasons(planner, asset, raw)
    except SeqassetsError as error:
        return str(error)
    if reasons:
        return f"Due: {len(reasons):,} of {counted(len(plan.shards), 'shard')}. {_listed(reasons)}"
    if plan.version and Versions(planner.store, asset).is_published(plan.version):
        return None
    return "No shard is due, but the version that they now make up is not published."


def _listed(reasons: dict[int, str]) -> str:
    shards = defaultdict(list)
    for number, reason in reasons.items():
        shards[reason].append(number)
    listed = [f"Shard {abridged(spans(own), 60)}: {reason}." for reason, own in shards.items()]
    if listed[_LISTED_REASONS:]:
        listed[_LISTED_REASONS:] = ["`seqassets plan` lists the rest."]
    return " ".join(listed)


def _bytes_added(store: Store, version: Version, counted_keys: set[str]) -> int:
    """The size of the version's files that no earlier asset has. It adds them to the set."""
    manifests = [shard.manifest for shard in version.shards]
    folder = Versions(store, version.asset).data_folder(version.id)
    if version.is_shared and not store.url and is_plain(version, folder):
        manifests += filter(None, (known_flat_copy(store, shard) for shard in version.shards))
    sizes = {file.key: file.size for manifest in manifests for file in manifest.needed_files}
    sizes |= {reading.lines.name: reading.lines.size for reading in version.readings}
    added = sum(size for key, size in sizes.items() if key not in counted_keys)
    counted_keys.update(sizes)
    return added
