"""All that the report says about each asset."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from seqassets.catalog.describe import describe
from seqassets.catalog.matches import Match, matches_of
from seqassets.catalog.reject_examples import Example, reject_examples
from seqassets.engine.checks.checker import NOT_RECORDED, Checker, CheckResult
from seqassets.engine.reports.status import status_of
from seqassets.errors import SeqassetsError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.nodes import Node, StageNode
from seqassets.graph.recorded_settings import safe_to_show
from seqassets.report.cells import RowPage, page_of_rows
from seqassets.report.charts import Chart, charts_of
from seqassets.store.records import Version
from seqassets.store.snapshot import Snapshot
from seqassets.store.upkeep.leases import hold_for_reading, version_entry
from seqassets.store.versions import Versions

_EXAMPLES = 20
_MATCHES = 10


@dataclass
class Section:
    """One asset. Without a `version`, it has never been published."""

    node: Node
    state: str
    """As `status` words it."""
    version: Version | None = None
    files: dict[str, int] = field(default_factory=dict)
    checks: list[CheckResult] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    rows: RowPage | None = None
    examples: dict[str, list[Example]] = field(default_factory=dict)
    matches: dict[str, list[Match]] = field(default_factory=dict)
    problem: str | None = None
    """Why some of the above could not be read."""

    @property
    def use(self) -> str:
        if not isinstance(self.node, StageNode):
            return "source"
        return self.version.recipe.use if self.version else self.node.use

    @property
    def settings(self) -> dict[str, Any]:
        """Those of the published rows, which the project file may have moved on from."""
        return safe_to_show(self.version.settings_in_effect, self.use) if self.version else {}

    @property
    def tone(self) -> str:
        """The style that sums it up."""
        if not self.version:
            return "absent"
        tones = {self.tone_of(check) for check in self.checks}
        if self.problem or "bad" in tones:
            return "bad"
        has_warning = "warn" in tones or self.version.warnings
        return "warn" if has_warning or self.state != "up to date" else "good"

    @staticmethod
    def tone_of(check: CheckResult) -> str:
        if check.skipped or check.message == NOT_RECORDED:
            return "absent"
        return "good" if check.passed else "bad" if check.blocking else "warn"


def sections_of(graph: AssetGraph, assets: Sequence[str]) -> list[Section]:
    status = status_of(graph)
    return [_section(graph, asset, status[asset]) for asset in assets]


def _section(graph: AssetGraph, asset: str, status: dict[str, Any]) -> Section:
    section, store = Section(graph.nodes[asset], status["state"]), graph.store
    if not status["version"]:
        return section
    hold_for_reading(store, [version_entry(asset, status["version"])])
    section.version = version = Versions(store, asset).require(status["version"])
    # One asset that cannot be read, as when its source has moved, must not hide the others.
    try:
        # The checks of a stage that has since taken this name say nothing about the old rows.
        if not isinstance(section.node, StageNode) or section.node.use == version.recipe.use:
            section.checks = Checker(graph, version, reads_rows=False).run()
        section.examples = reject_examples(store, version, _EXAMPLES)
        snapshot = Snapshot.of_version(store, version)
        if snapshot.schema is None:
            section.files = describe(snapshot, None, 0)["files"]
        elif snapshot.files:
            section.rows, section.charts = page_of_rows(snapshot), charts_of(snapshot)
        section.matches = matches_of(store, version, _MATCHES)
    except (SeqassetsError, OSError) as error:
        section.problem = str(error)
    return section
