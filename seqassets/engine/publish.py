"""Making a version an asset's current one, once it is complete and has passed its checks."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from seqassets.catalog.tables import index_version
from seqassets.engine.checks.accounting import empty_splits_warning, require_rows, with_unselected
from seqassets.engine.checks.checker import CheckResult
from seqassets.engine.exchange.rounds import Run
from seqassets.engine.ingest.ingest import Ingest
from seqassets.engine.planning.planner import Planner
from seqassets.engine.planning.recipes import ResourceResolver, recipe_of
from seqassets.engine.progress import Reporter
from seqassets.errors import SeqassetsError
from seqassets.graph.nodes import StageNode
from seqassets.store.layout import Store, manifest_key
from seqassets.store.records import Version
from seqassets.store.upkeep.leases import Lease
from seqassets.store.versions import Versions


class Candidate(NamedTuple):
    """A version whose shards all exist. It may have been published already."""

    version: Version
    is_still_wanted: Callable[[], bool]
    """False once its input or its settings have changed. It is asked before each commit."""
    needs_folder: bool = False
    """Whether its public folder must have its rows, even if they are shared."""


def publish(
    store: Store, candidate: Candidate, checks: Sequence[CheckResult], lease: Lease
) -> None:
    """Make the version current, unless a blocking check failed or it is no longer wanted."""
    version = candidate.version
    asset, versions = version.asset, Versions(store, version.asset)
    for check in checks:
        if check.blocks_publishing:
            state = "" if versions.is_published(version) else ", so it is not published"
            raise SeqassetsError(f"{asset} fails the {check.name} check{state}. {check.message}")
    if versions.is_published(version):
        versions.discard_draft()
        versions.relink_repaired_files()
        if candidate.needs_folder and not store.url:
            versions.make_plain(version)
        return
    lease.require_kept(_needed_keys(version))
    if versions.publish(version, candidate.is_still_wanted, plain=candidate.needs_folder):
        index_version(store, version)
    else:
        raise SeqassetsError(
            f"{asset} was not published, because its settings or its input changed "
            "while it was being built. Its shards are kept: build again."
        )


def _needed_keys(version: Version) -> Iterator[str]:
    for shard in version.shards:
        yield manifest_key(shard.manifest.fingerprint)
        yield from (file.key for file in shard.manifest.needed_files)
    yield from (reading.lines_file.key for reading in version.readings)


def source_candidate(
    store: Store, version: Version, ingest: Ingest, replaces: str | None
) -> Candidate:
    """`replaces` is the version that was current before the files were listed."""

    def is_still_wanted() -> bool:
        current = Versions(store, version.asset).current_id()
        return current in (replaces, version.id) and not ingest.changed_files()

    return Candidate(version, is_still_wanted)


def stage_candidate(
    planner: Planner, node: StageNode, reporter: Reporter, run: Run
) -> Candidate | None:
    """The stage's version, with its rows accounted for. None while any shard or input is due."""
    plan, known = planner.plan(node.asset), planner.input_versions(node)
    if not plan.version or len(known) < len(node.inputs):
        return None
    version, store = plan.version, planner.store
    inputs = [known[asset] for asset in node.row_inputs.values()]
    versions = Versions(store, node.asset)
    if not versions.is_published(version):
        require_rows(store, node, version, inputs)
        if warning := empty_splits_warning(node, version, inputs):
            reporter.warn(warning)
        # A plan that was read from a stored version has its counts already.
        if plan.is_planned_afresh:
            version = with_unselected(store, version, inputs, run)
    elif plan.is_planned_afresh:
        # Reload it to get the count of unselected rows.
        version = versions.require(version.id)
    is_still_wanted = partial(_is_still_planned, planner, node, version)
    return Candidate(version, is_still_wanted, planner.graph.needs_folder(node.asset))


def _is_still_planned(planner: Planner, node: StageNode, version: Version) -> bool:
    graph = planner.graph
    for asset, expected in version.input_versions.items():
        if Versions(graph.store, asset).current_id() != expected:
            return False
    if graph.path is None:  # A project that was defined in Python cannot be edited meanwhile.
        return True
    try:
        now = graph.reload().stage_node(node.asset)
    except (SeqassetsError, KeyError):
        # The file is being edited or no longer has this stage, so it asks for no other version.
        return True
    resolver = ResourceResolver(graph)
    if now.inputs != node.inputs or resolver.unpinned(now):
        return False
    context = resolver.context(now, planner.input_versions(now))
    return recipe_of(now, context).identity == version.recipe.identity
