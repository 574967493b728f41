"""Reading the project file into typed settings and the nodes of its graph."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from seqassets.errors import suggest
from seqassets.graph.names import RAW, pipeline_name_problem, stage_name_problem
from seqassets.graph.nodes import Node, Pipeline, SourceNode, StageNode
from seqassets.graph.operation import Compute, Schedule
from seqassets.graph.stage_classes import find_stage
from seqassets.graph.yaml_file import Place, YamlFile
from seqassets.settings import Settings
from seqassets.sources.secrets import redacted
from seqassets.sources.settings import Source
from seqassets.stage_api.setting_types import Role, settings_in_role


class PipelineSettings(Settings):
    schedule: Schedule | None = None
    source: dict[str, Any]
    stages: dict[str, Any] | None = None


class ProjectSettings(Settings):
    store: str = Field("store", min_length=1)
    compute: Compute = Compute()
    pipelines: dict[str, Any] = Field(min_length=1)


def read_project_file(path: Path) -> tuple[ProjectSettings, dict[str, Pipeline], dict[str, Node]]:
    """The file's own settings, its pipelines by name, and their nodes by asset."""
    file = YamlFile(path)
    project = file.validate(ProjectSettings, file.content, ())
    pipelines: dict[str, Pipeline] = {}
    nodes: dict[str, Node] = {}
    for name, content in project.pipelines.items():
        place = ("pipelines", name)
        if problem := pipeline_name_problem(name):
            raise file.error(place, problem)
        settings = file.validate(PipelineSettings, content, place)
        source = file.validate(Source, settings.source, (*place, "source"))
        raw = SourceNode(
            f"{name}/{RAW}", f"pipelines.{name}.source", redacted(settings.source), source
        )
        stages: dict[str, StageNode] = {}
        for stage, written in (settings.stages or {}).items():
            stages[stage] = _stage_node(file, (*place, "stages", stage), written, stages)
        own = {node.asset: node for node in [raw, *stages.values()]}
        pipelines[name] = Pipeline(name, settings.schedule, list(own))
        nodes |= own
    return project, pipelines, nodes


def _stage_node(
    file: YamlFile, place: Place, content: Any, earlier: Mapping[str, StageNode]
) -> StageNode:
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
    return StageNode(
        asset=f"{pipeline}/{name}",
        place=".".join(map(str, place)),
        use=use,
        settings=settings,
        stage=stage,
        row_input=earlier_asset("input", stage.input or with_rows[-1], with_rows),
        file_inputs={
            setting: earlier_asset(setting, named, [RAW, *earlier])
            for setting, named in settings_in_role(stage, Role.UPSTREAM).items()
        },
    )
