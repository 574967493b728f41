"""All that the report says about each asset."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from seqassets.catalog.describe import describe
from seqassets.engine.checks.checker import NOT_RECORDED, CheckResult, recorded_checks, was_made_by
from seqassets.engine.failures import Failure
from seqassets.engine.reports.status import status_of
from seqassets.errors import SeqassetsError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.concealing import Concealer, concealer_of, conceals
from seqassets.graph.nodes import Node, StageNode
from seqassets.graph.recorded_settings import safe_to_show
from seqassets.report.cells import RowPage, page_of_rows
from seqassets.report.charts import Chart, charts_of
from seqassets.report.clusters import Clusters, clusters_of
from seqassets.report.edits import Edits, edits_of
from seqassets.report.lookup import Lookup, lookup_of
from seqassets.report.rejects import Group, limits_of, rejects_of
from seqassets.stage_api import Limit
from seqassets.store.lineage.lineage import Lineage
from seqassets.store.records import Version
from seqassets.store.snapshot import Snapshot
from seqassets.store.upkeep.leases import hold_for_reading, version_entry
from seqassets.store.versions import Versions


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
    limits: Sequence[Limit] = ()
    rejects: dict[str, list[Group]] = field(default_factory=dict)
    edits: Edits | None = None
    clusters: list[Clusters] = field(default_factory=list)
    lookup: Lookup | None = None
    conceal: Concealer = field(default_factory=Concealer)
    """For the text of the rows that it was given."""
    failure: str | None = None
    """The error of its last build, unless it is up to date."""
    older_inputs: dict[str, int | None] = field(default_factory=dict)
    """The inputs that have been built again since, each with the rows that it had then."""
    problem: str | None = None
    """Why some of the above could not be read."""

    @property
    def use(self) -> str:
        if not isinstance(self.node, StageNode):
            return "source"
        return self.version.recipe.use if self.version else self.node.use

    @property
    def settings(self) -> list[tuple[str, Any, bool]]:
        """Those of the published rows, by dotted name, each with whether it is the default."""
        if not (version := self.version):
            return []
        found: list[tuple[str, Any, bool]] = []
        for name, value in safe_to_show(version.settings_in_effect, self.use).items():
            given = {} if version.is_default(name) else version.recipe.settings.get(name, value)
            if isinstance(value, dict) and value and isinstance(given, dict):
                found += _nested_settings(name, value, given)
            else:
                found.append((name, value, version.is_default(name)))
        return sorted(found, key=lambda setting: setting[2])

    @property
    def is_stale(self) -> bool:
        return bool(self.version) and self.state != "up to date"

    @property
    def tone(self) -> str:
        """The style that sums it up."""
        if self.failure:
            return "bad"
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


def _nested_settings(
    prefix: str, values: dict[str, Any], given: dict[str, Any]
) -> Iterator[tuple[str, Any, bool]]:
    for name, value in values.items():
        yield f"{prefix}.{name}", value, name not in given


def sections_of(graph: AssetGraph, assets: Sequence[str]) -> list[Section]:
    status = status_of(graph)
    sections = {asset: _section(graph, asset, status) for asset in assets}
    for source in graph.sources(assets):
        later = [sections[name] for name in graph.descendants(source.asset) if name in sections]
        sections[source.asset].lookup = _lookup(graph, sections[source.asset], later)
    return list(sections.values())


def _section(graph: AssetGraph, asset: str, status: dict[str, dict[str, Any]]) -> Section:
    node, store, current = graph.nodes[asset], graph.store, status[asset]["version"]
    section = Section(node, status[asset]["state"])
    section.conceal = concealer_of(graph, asset, *node.inputs)
    if section.state != "up to date" and (failure := Failure.of(store, asset)):
        section.failure = section.conceal(failure.error)
    if not current:
        return section
    hold_for_reading(store, [version_entry(asset, current)])
    section.version = version = Versions(store, asset).require(current)
    for name, used in version.input_versions.items():
        if name in status and status[name]["version"] != used:
            section.older_inputs[name] = (
                version.tallies[name].rows if name in version.tallies else None
            )
    # One asset that cannot be read, as when its source has moved, must not hide the others.
    try:
        _read_rows(graph, section, Lineage(store, version), status)
    except (SeqassetsError, OSError) as error:
        section.problem = str(error)
    return section


def _read_rows(
    graph: AssetGraph, section: Section, lineage: Lineage, status: dict[str, dict[str, Any]]
) -> None:
    node, version = section.node, lineage.version
    section.checks = recorded_checks(graph, version)
    snapshot = Snapshot.of_version(graph.store, version)
    if snapshot.schema is None:
        section.files = describe(snapshot, None, 0)["files"]
    elif snapshot.files:
        conceal = concealer_of(graph, node.asset)
        section.rows, section.charts = page_of_rows(snapshot, conceal), charts_of(snapshot, conceal)
        section.clusters = clusters_of(lineage, conceal)
        # A stage that has changed since its build may have hidden values that it now lets by.
        has_changed = any(_has_changed(graph, hiding, status) for hiding in section.conceal.nodes)
        shows_removed = was_made_by(version, node) and not conceals(node) and not has_changed
        section.edits = edits_of(lineage, conceal, shows_removed=shows_removed)
    if version.set_aside:
        section.limits = limits_of(node, lineage)
        section.rejects = rejects_of(lineage, section.limits, section.conceal)


def _has_changed(graph: AssetGraph, node: StageNode, status: dict[str, dict[str, Any]]) -> bool:
    current = status[node.asset]["version"]
    version = current and Versions(graph.store, node.asset).require(current)
    return bool(version and version.settings != node.public_settings)


def _lookup(graph: AssetGraph, source: Section, later: Sequence[Section]) -> Lookup | None:
    if not source.version:
        return None
    sections = {section.node.asset: section for section in (source, *later)}
    raw, *others = (Lineage(graph.store, s.version) for s in sections.values() if s.version)
    limits = {name: section.limits for name, section in sections.items()}
    try:
        return lookup_of(raw, others, limits, {name: s.conceal for name, s in sections.items()})
    except (SeqassetsError, OSError) as error:
        return Lookup(source.node.asset, source.version.rows, "FILE", problem=str(error))
