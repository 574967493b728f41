"""The project file: its pipelines, and which asset reads which."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

from seqassets.errors import UsageError, suggest
from seqassets.graph.names import RAW, pipeline_name_problem, stage_name_problem
from seqassets.graph.operation import Compute, Schedule
from seqassets.graph.stage_classes import find_stage
from seqassets.graph.yaml_file import Place, YamlFile
from seqassets.settings import Settings
from seqassets.sources.formats import format_by_suffix
from seqassets.sources.secrets import redacted
from seqassets.sources.settings import Source
from seqassets.stage_api.setting_types import Role, settings_in_role
from seqassets.stage_api.stage import Stage
from seqassets.store.layout import Store


class PipelineSettings(Settings):
    schedule: Schedule | None = None
    source: dict[str, Any]
    stages: dict[str, Any] | None = None


class ProjectSettings(Settings):
    store: str = Field("store", min_length=1)
    compute: Compute = Compute()
    pipelines: dict[str, Any] = Field(min_length=1)


@dataclass(frozen=True)
class Node:
    """A stage in its pipeline. Assets are named `pipeline/stage`."""

    asset: str
    place: str
    use: str
    settings: dict[str, Any]
    stage: Stage
    input: str
    upstream: Mapping[str, str]
    """By setting, the other assets that the stage reads."""

    @property
    def dependencies(self) -> list[str]:
        return list(dict.fromkeys([self.input, *self.upstream.values()]))


@dataclass(frozen=True)
class Pipeline:
    name: str
    source: Source
    source_settings: dict[str, Any]
    """As written, less any credentials."""
    schedule: Schedule | None
    nodes: Mapping[str, Node]

    @property
    def raw(self) -> str:
        return f"{self.name}/{RAW}"

    @property
    def assets(self) -> list[str]:
        """In an order in which they can be built."""
        return [self.raw, *self.nodes]

    def named_columns(self) -> list[str]:
        """The columns that stages mention. A source's columns take these spellings."""
        stages = [node.stage for node in self.nodes.values()]
        # A user's plain `column: str` may be one that their stage makes, so it is not needed.
        plain = [getattr(stage, "column", None) for stage in stages]
        needed = [name for stage in stages for name in stage.needed_columns()]
        return sorted({name for name in [*plain, *needed] if isinstance(name, str)})

    def required_columns(self) -> dict[str, str]:
        """The columns that the source must have, each with the place that asks for it."""
        nodes = [node for node in self.nodes.values() if node.input == self.raw]
        return {name: node.place for node in nodes for name in node.stage.needed_columns()}

    def is_partitioned(self, asset: str) -> bool:
        return asset == self.raw or self.nodes[asset].stage.partitioned

    def may_have_several_splits(self, asset: str) -> bool:
        if asset == self.raw:
            entries = self.source.entries()
            # A folder or a glob with no suffix may be a saved dataset with splits of its own.
            return len({entry.split for entry in entries}) > 1 or any(
                entry.settings.split_column or not format_by_suffix(Path(entry.pattern))
                for entry in entries
            )
        node = self.nodes[asset]
        given = ["train", "other"] if self.may_have_several_splits(node.input) else ["train"]
        return node.stage.holds_rows and len(node.stage.output_splits(given)) > 1


@dataclass(frozen=True)
class ProjectFile:
    path: Path
    store: Store
    pipelines: Mapping[str, Pipeline]
    compute: Compute

    @staticmethod
    def load(path: Path) -> "ProjectFile":
        """Read and check the whole file. It reads no data and touches no store."""
        file = YamlFile(path.absolute())
        settings = file.validate(ProjectSettings, file.content, ())
        pipelines = {name: _pipeline(file, name, raw) for name, raw in settings.pipelines.items()}
        store = Store((file.path.parent / Path(settings.store).expanduser()).resolve())
        store.check_format()
        return ProjectFile(file.path, store, pipelines, settings.compute)

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def assets(self) -> list[str]:
        return [asset for pipeline in self.pipelines.values() for asset in pipeline.assets]

    def pipeline_of(self, asset: str) -> Pipeline:
        return self.pipelines[asset.partition("/")[0]]

    def select(self, *selection: str) -> dict[str, list[str]]:
        """By pipeline, the named pipelines' or assets' assets and all that they depend on."""
        wanted = set() if selection else set(self.assets)
        for name in selection:
            if name not in (choices := [*self.pipelines, *self.assets]):
                raise UsageError(
                    f'There is no pipeline or asset "{name}". {suggest(name, choices)}'
                )
            wanted.update(self.pipelines[name].assets if name in self.pipelines else [name])
        for pipeline in self.pipelines.values():
            for node in reversed(list(pipeline.nodes.values())):
                if node.asset in wanted:
                    wanted.update(node.dependencies)
        return {
            name: [asset for asset in pipeline.assets if asset in wanted]
            for name, pipeline in self.pipelines.items()
            if pipeline.raw in wanted
        }


def _pipeline(file: YamlFile, name: str, content: Any) -> Pipeline:
    place = ("pipelines", name)
    if problem := pipeline_name_problem(name):
        raise file.error(place, problem)
    settings = file.validate(PipelineSettings, content, place)
    source = file.validate(Source, settings.source, (*place, "source"))
    earlier: dict[str, Node] = {}
    for stage, written in (settings.stages or {}).items():
        earlier[stage] = _node(file, (*place, "stages", stage), written, earlier)
    nodes = {node.asset: node for node in earlier.values()}
    return Pipeline(name, source, redacted(settings.source), settings.schedule, nodes)


def _node(file: YamlFile, place: Place, content: Any, earlier: Mapping[str, Node]) -> Node:
    _, pipeline, _, name = place
    if problem := stage_name_problem(str(name)):
        raise file.error(place, problem)
    if not isinstance(content, dict) or not isinstance(use := content.get("use"), str):
        raise file.error(place, "say which stage this is, as in {use: filter, ...}.")
    try:
        kind = find_stage(use, file.path.parent)
    except ValueError as error:
        raise file.error((*place, "use"), str(error)) from error
    settings = {key: value for key, value in content.items() if key != "use"}
    stage = file.validate(kind, settings, place)
    if stage.drop and not stage.holds_rows:
        raise file.error((*place, "drop"), f"{use} writes files, not columns. Remove this.")

    def earlier_asset(setting: str, named: str, choices: list[str]) -> str:
        if named not in choices:
            fault = "cannot be read as rows" if named in earlier else "is not an earlier stage"
            raise file.error((*place, setting), f'"{named}" {fault}. {suggest(named, choices)}')
        return f"{pipeline}/{named}"

    with_rows = [RAW, *(key for key, node in earlier.items() if node.stage.holds_rows)]
    return Node(
        asset=f"{pipeline}/{name}",
        place=".".join(map(str, place)),
        use=use,
        settings=settings,
        stage=stage,
        input=earlier_asset("input", stage.input or with_rows[-1], with_rows),
        upstream={
            setting: earlier_asset(setting, named, [RAW, *earlier])
            for setting, named in settings_in_role(stage, Role.UPSTREAM).items()
        },
    )
