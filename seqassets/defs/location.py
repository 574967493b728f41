"""The code location that `seqassets ui` and a clone's `workspace.yaml` load.

While the project file is broken, `seqassets ui` has it load the last one that was valid, with the
error in every description. A location that failed would stop the runs that are under way, and
leave the pages of jobs and assets saying "not found".
"""

import os
from pathlib import Path

import dagster as dg

from seqassets.defs.definitions import definitions_of
from seqassets.defs.live_project import BrokenFile, LiveProject
from seqassets.errors import SeqassetsError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.yaml_file import YamlFile
from seqassets.starters import write_demo

PROJECT_VARIABLE = "SEQASSETS_PROJECT"
LAST_VALID_VARIABLE = "SEQASSETS_UI_LAST_VALID"
"""The copy that `seqassets ui` keeps of the project file, as it last was while it was valid."""


@dg.definitions
def defs() -> dg.Definitions:
    """The project that the environment names, or else the demo."""
    named = os.environ.get(PROJECT_VARIABLE) or write_demo(Path("demo/seqassets.yaml"))
    project = definitions_of(_load(Path(named).absolute()))
    sensors = []
    if any(spec.automation_condition for spec in project.resolve_all_asset_specs()):
        # The sensor that Dagster would add is off until someone turns it on.
        running = dg.DefaultSensorStatus.RUNNING
        sensors.append(
            dg.AutomationConditionSensorDefinition(
                "automation_conditions", target=dg.AssetSelection.all(), default_status=running
            )
        )
    # The executor is for runs that the asset graph launches, which belong to no job of ours.
    own = dg.Definitions(executor=dg.in_process_executor, sensors=sensors)
    return dg.Definitions.merge(project, own)


def load_copy(copy: Path, project_file: Path) -> AssetGraph:
    """The project, as if its file held what `copy` does."""
    return AssetGraph.of(YamlFile(copy), project_file.parent, project_file)


def _load(project_file: Path) -> LiveProject:
    try:
        return LiveProject(AssetGraph.load(project_file))
    except SeqassetsError as error:
        if not (last_valid := os.environ.get(LAST_VALID_VARIABLE)):
            raise
        saved_at = project_file.stat().st_mtime if project_file.exists() else 0
        broken = BrokenFile(str(error), saved_at)
    return LiveProject(load_copy(Path(last_valid), project_file), broken)
