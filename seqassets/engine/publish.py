"""Making a version an asset's current one, once it is complete and has passed its checks."""

from collections.abc import Callable

from seqassets.catalog.tables import index_version
from seqassets.engine.checks.accounting import empty_splits_warning, require_rows, with_unselected
from seqassets.engine.checks.checker import Checker, CheckResult
from seqassets.engine.error_context import error_context
from seqassets.engine.ingest.ingest import Ingest
from seqassets.engine.planning.planner import Planner
from seqassets.engine.planning.recipes import ResourceResolver, recipe_of
from seqassets.engine.progress import Reporter
from seqassets.errors import SeqassetsError
from seqassets.graph.nodes import StageNode
from seqassets.store.records import Version
from seqassets.store.versions import Versions


class Publisher:
    """Publishes a build's versions. It refuses one whose input or settings have changed since."""

    def __init__(self, planner: Planner, reporter: Reporter) -> None:
        self._reporter = reporter
        self._planner, self._graph, self._store = planner, planner.graph, planner.graph.store
        self.checks: dict[str, list[CheckResult]] = {}
        """By asset, the results for the version that was last offered."""

    def publish_source(self, version: Version, ingest: Ingest, replaces: str | None) -> None:
        """`replaces` is the version that was current before the files were listed."""

        def is_still_wanted() -> bool:
            current = Versions(self._store, version.asset).current_id()
            return current in (replaces, version.id) and not ingest.changed_files()

        self._publish(version, is_still_wanted)

    def publish_if_complete(self, node: StageNode) -> None:
        plan = self._planner.plan(node.asset)
        known = self._planner.input_versions(node)
        if not (version := plan.version) or len(known) < len(node.inputs):
            return
        inputs = [known[asset] for asset in node.row_inputs.values()]
        versions = Versions(self._store, node.asset)
        if not versions.is_published(version):
            require_rows(self._store, node, version, inputs)
            if warning := empty_splits_warning(node, version, inputs):
                self._reporter.warn(warning)
            # A stored version that has lost its link has its counts already.
            if plan.is_planned_afresh:
                version = with_unselected(self._store, version, inputs)
        elif plan.is_planned_afresh:  # It then lacks the count that the stored one has.
            version = versions.require(version.id)
        self._publish(version, lambda: self._is_still_planned(node, version))

    def _publish(self, version: Version, is_still_wanted: Callable[[], bool]) -> None:
        asset, versions = version.asset, Versions(self._store, version.asset)
        with error_context(asset):
            self.checks[asset] = Checker(self._graph, version).run()
        for check in self.checks[asset]:
            if check.blocking and not check.passed:
                state = "" if versions.is_published(version) else ", so it is not published"
                raise SeqassetsError(
                    f"{asset} fails the {check.name} check{state}. {check.message}"
                )
        if versions.is_published(version):
            versions.discard_draft()
            versions.fill_gaps()
        elif versions.publish(version, is_still_wanted):
            index_version(self._store, version)
        else:
            raise SeqassetsError(
                f"{asset} was not published, because its settings or its input changed "
                "while it was being built. Its shards are kept: build again."
            )

    def _is_still_planned(self, node: StageNode, version: Version) -> bool:
        for asset, expected in version.input_versions.items():
            if Versions(self._store, asset).current_id() != expected:
                return False
        if self._graph.path is None:  # What was defined in Python cannot be edited meanwhile.
            return True
        try:
            now = self._graph.reload().stage_node(node.asset)
        except (SeqassetsError, KeyError):
            # Neither a file in mid-edit nor one without this stage plans another version.
            return True
        resolver = ResourceResolver(self._graph)
        if now.inputs != node.inputs or resolver.unpinned(now):
            return False
        context = resolver.context(now, self._planner.input_versions(now))
        return recipe_of(now, context).identity == version.recipe.identity
