"""Reading a project's definition into typed settings and the nodes of its graph."""

import os
import re
from pathlib import Path
from typing import Any

from pydantic import Field

from seqassets.errors import UsageError, remember_secret, suggest
from seqassets.graph.asset_settings import DagsterAssetSettings, DagsterPipelineSettings
from seqassets.graph.card_settings import CardSettings
from seqassets.graph.document import Document, Place
from seqassets.graph.nodes import Node, Pipeline, SourceNode, StageNode
from seqassets.graph.operation import Compute, Schedule
from seqassets.graph.stage_classes import resolve_use
from seqassets.paths import expand_home
from seqassets.settings import Settings
from seqassets.sources.secrets import redacted
from seqassets.sources.settings import Source
from seqassets.stage_api.setting_types import Role, asset_references, names_in, settings_in_role
from seqassets.stage_api.stage import Stage
from seqassets.store.layout import Store

RAW = "raw"

_CATALOG = "assets lineage origins rejects runs shards sources versions"
_DUCKDB_SCHEMAS = "information_schema main memory pg_catalog system temp"
# The words that cannot stand before a dot. After one, as a stage's name does, any word can.
_DUCKDB_KEYWORDS = """
    all analyse analyze and anti any array as asc asof asymmetric at authorization binary both
    by case cast check collate collation column concurrently constraint create cross default
    deferrable desc describe distinct do else end except false fetch for foreign freeze from
    full glob group having ilike in initially inner intersect into is isnull join lambda lateral
    leading left like limit natural not notnull null offset on only or order outer overlaps
    pivot pivot_longer pivot_wider placing positional primary qualify references returning right
    select semi show similar some summarize symmetric table tablesample then to trailing true
    union unique unpack unpivot using variadic verbose when where window with
"""
_RESERVED = frozenset(f"{_CATALOG} {_DUCKDB_SCHEMAS} {_DUCKDB_KEYWORDS}".split())


class PipelineSettings(Settings):
    schedule: Schedule | None = None
    source: dict[str, Any] | None = None
    stages: dict[str, Any] | None = None
    dagster: DagsterPipelineSettings = DagsterPipelineSettings()
    card: CardSettings = CardSettings()


class ProjectSettings(Settings):
    store: str = Field("store", min_length=1)
    compute: Compute = Compute()
    pipelines: dict[str, Any] = Field(min_length=1)


class ProjectReader:
    """Checks a whole document, and holds its `settings`, `store`, `pipelines` and `nodes`."""

    def __init__(self, document: Document, folder: Path) -> None:
        self._document, self._folder = document, folder
        self.settings = document.validate(ProjectSettings, document.content, ())
        try:
            self.store = Store.at(self.settings.store, folder)
        except UsageError as error:
            raise document.error(("store",), str(error)) from None
        self.nodes: dict[str, Node] = {}
        # A stage may name an asset of a pipeline further down, so those are checked at the end.
        self._references: list[tuple[Place, str, bool]] = []
        self.pipelines = {name: self._pipeline(name) for name in self.settings.pipelines}
        for place, asset, needs_rows in self._references:
            self._check_reference(place, asset, needs_rows, list(self.nodes), "is no asset")
        self.nodes = {asset: self.nodes[asset] for asset in self._in_build_order()}
        for node in self.nodes.values():
            deps = node.source.deps if isinstance(node, SourceNode) else []
            if own := sorted(self.nodes.keys() & set(deps)):
                problem = f"{own[0]} is of this project. Read it with input: {own[0]} in a stage."
                raise document.error(("pipelines", node.pipeline, "source", "deps"), problem)

    def _pipeline(self, name: str) -> Pipeline:
        place = ("pipelines", name)
        if problem := name_problem(name, of_pipeline=True):
            raise self._document.error(place, problem)
        settings = self._document.validate(PipelineSettings, self.settings.pipelines[name], place)
        own: list[Node] = []
        if settings.source is not None:
            own.append(self._source(name, dict(settings.source)))
        elif not settings.stages:
            raise self._document.error((*place, "source"), "this setting is needed. Add it.")
        self.nodes |= {node.asset: node for node in own}
        for stage, written in (settings.stages or {}).items():
            own.append(node := self._stage((*place, "stages", stage), written, own))
            self.nodes[node.asset] = node
        assets = [node.asset for node in own]
        deciding = [node.asset for node in own if _shards_decided_by(node) == node.asset]
        return Pipeline(
            name, settings.schedule, assets, deciding or assets[:1], settings.dagster, settings.card
        )

    def _source(self, pipeline: str, settings: dict[str, Any]) -> SourceNode:
        place = ("pipelines", pipeline, "source")
        dagster = self._dagster_settings(place, settings.pop("dagster", {}))
        source = self._document.validate(Source, settings, place)
        return SourceNode(
            f"{pipeline}/{RAW}", ".".join(place), redacted(settings), source, dagster=dagster
        )

    def _dagster_settings(self, place: Place, written: Any) -> DagsterAssetSettings:
        return self._document.validate(DagsterAssetSettings, written, (*place, "dagster"))

    def _stage(self, place: Place, content: Any, earlier: list[Node]) -> StageNode:
        error, (_, pipeline, _, name) = self._document.error, place
        if problem := name_problem(str(name), of_pipeline=False):
            raise error(place, problem)
        use = content.get("use") if isinstance(content, dict) else None
        if not (isinstance(use, str) or callable(use)):
            raise error(place, "say which stage this is, as in {use: filter, ...}.")
        try:
            found = resolve_use(use, self._folder)
        except ValueError as failure:
            raise error((*place, "use"), str(failure)) from failure
        settings = {key: value for key, value in content.items() if key != "use"}
        # A user's stage may have a setting named `folder` or `dagster`, and then keeps it.
        has_folder = "folder" not in found.kind.model_fields and settings.pop("folder", False)
        if not isinstance(has_folder, bool):
            raise error((*place, "folder"), "write true for a plain folder, or leave this out.")
        dagster = {} if "dagster" in found.kind.model_fields else settings.pop("dagster", {})
        # Its author may have given a key to a service the type of ordinary text.
        for value in self._document.environment_values(place) if ":" in found.name else ():
            remember_secret(value)
        stage = self._document.validate(found.kind, settings, place)
        if references := self._paths_into_the_store(stage):
            stage = self._document.validate(found.kind, settings := settings | references, place)
        if stage.drop and not stage.holds_rows:
            raise error((*place, "drop"), f"{found.name} writes files, not columns. Remove this.")

        def asset(setting: str, named: str, needs_rows: bool) -> str:
            return self._asset_named((*place, setting), named, needs_rows, earlier)

        files = settings_in_role(stage, Role.UPSTREAM) | {
            setting: reference.asset for setting, reference in asset_references(stage).items()
        }
        row_inputs = self._row_inputs(place, stage, earlier)
        return StageNode(
            asset=f"{pipeline}/{name}",
            place=".".join(map(str, place)),
            settings=settings,
            has_folder=has_folder,
            dagster=self._dagster_settings(place, dagster),
            use=found.name,
            stage=stage,
            code=found.code,
            definition=found.definition,
            row_inputs=row_inputs,
            lookups={s: asset(s, n, True) for s, n in settings_in_role(stage, Role.OTHER).items()},
            file_inputs={setting: asset(setting, named, False) for setting, named in files.items()},
            shards_from=_shards_from(stage, row_inputs, earlier),
        )

    def _row_inputs(self, place: Place, stage: Stage, earlier: list[Node]) -> dict[str, str]:
        given = settings_in_role(stage, Role.INPUT)
        if given and stage.input:
            problem = f"{next(iter(given))}: names this stage's inputs. Remove this."
            raise self._document.error((*place, "input"), problem)
        usual = [node.asset for node in earlier if _holds_rows(node)][-1:]
        listed = [(n, s) for s, value in given.items() for n in names_in(value)]
        named = dict(listed)
        named = named or dict.fromkeys([stage.input] if stage.input else usual, "input")
        if not named:
            raise self._document.error(
                place,
                "nothing comes before this stage. Give the pipeline a source:, or name another "
                "pipeline's asset here, as in input: web/tokens.",
            )
        found = {n: self._asset_named((*place, s), n, True, earlier) for n, s in named.items()}
        if len(set(found.values())) < len(listed):
            raise self._document.error(place, "an input is named twice. Name it once.")
        return found

    def _asset_named(self, place: Place, named: str, needs_rows: bool, earlier: list[Node]) -> str:
        """`tokens` is an earlier stage of the same pipeline, and `web/tokens` one of any."""
        if "/" in named and not named.startswith(f"{place[1]}/"):
            self._references.append((place, named, needs_rows))
            return named
        choices = [node.asset for node in earlier]
        self._check_reference(place, named, needs_rows, choices, "is not an earlier stage")
        return named if "/" in named else f"{place[1]}/{named}"

    def _check_reference(
        self, place: Place, named: str, needs_rows: bool, assets: list[str], fault: str
    ) -> None:
        nodes = {a if "/" in named else a.partition("/")[2]: self.nodes[a] for a in assets}
        choices = [name for name, node in nodes.items() if _holds_rows(node) or not needs_rows]
        if named not in choices:
            fault = "holds files, so it cannot be read as rows" if named in nodes else fault
            hint = (
                suggest(named, choices) if choices else "Name its pipeline too, as in web/tokens."
            )
            raise self._document.error(place, f'"{named}" {fault}. {hint}')

    def _paths_into_the_store(self, stage: Stage) -> dict[str, Any]:
        """By setting, the reference that a path such as `store/web/vocab` stands for."""
        found = {}
        for setting, name in settings_in_role(stage, Role.FILE, Role.PRETRAINED).items():
            path = Path(os.path.normpath(self._folder / expand_home(name)))
            # The asset's own link is not followed, since it leads to one version.
            root = next((up for up in path.parents if up.resolve() == self.store.root), None)
            pipeline, stage_name, *file = (*path.relative_to(root).parts, "") if root else ("", "")
            written = self.settings.pipelines.get(pipeline)
            if isinstance(written, dict) and stage_name in (RAW, *(written.get("stages") or ())):
                inner = "/".join(filter(None, file))
                found[setting] = {"asset": f"{pipeline}/{stage_name}", "file": inner or None}
        return found

    def _in_build_order(self) -> list[str]:
        """As written, except that each asset comes after those that it needs."""
        ordered: dict[str, None] = {}

        def add(asset: str, waiting: list[str]) -> None:
            if asset in waiting:
                cycle = " -> ".join([*waiting[waiting.index(asset) :], asset])
                problem = f"these assets need each other: {cycle}. Take one link out."
                raise self._document.error(tuple(self.nodes[asset].place.split(".")), problem)
            for needed in self.nodes[asset].dependencies:
                if needed not in ordered:
                    add(needed, [*waiting, asset])
            ordered[asset] = None

        for asset in self.nodes:
            add(asset, [])
        return list(ordered)


def _holds_rows(node: Node) -> bool:
    return not isinstance(node, StageNode) or node.stage.holds_rows


def name_problem(name: str, *, of_pipeline: bool) -> str | None:
    """Both kinds of name become names in SQL."""
    if of_pipeline and name in _RESERVED:
        return f'"{name}" has a meaning in SQL queries. Choose another, such as "{name}_data".'
    if not of_pipeline and name == RAW:
        return f'"{RAW}" names the rows of the source. Choose another name.'
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        return "a name starts with a lower-case letter, and goes on with those, digits and _."
    return None


def _shards_from(stage: Stage, row_inputs: dict[str, str], earlier: list[Node]) -> str | None:
    """A stage has the shards of its input, or else, if that is elsewhere, of its pipeline."""
    sharded = [node for node in earlier if node.is_partitioned]
    if not sharded or not stage.partitioned or settings_in_role(stage, Role.INPUT):
        return None
    inputs = (node for node in sharded if node.asset in row_inputs.values())
    return _shards_decided_by(next(inputs, sharded[0]))


def _shards_decided_by(node: Node) -> str | None:
    if not node.is_partitioned:
        return None
    return (node.shards_from if isinstance(node, StageNode) else None) or node.asset
