"""The code location that `seqassets ui` and a clone's `workspace.yaml` load."""

import os
from pathlib import Path

import dagster as dg

from seqassets.defs.broken_project import error_definitions
from seqassets.defs.definitions import definitions
from seqassets.errors import SeqassetsError
from seqassets.starters import write_demo

PROJECT_VARIABLE = "SEQASSETS_PROJECT"
OUTLINE_VARIABLE = "SEQASSETS_UI_OUTLINE"
"""The file in which `seqassets ui` keeps the `Outline`."""


@dg.definitions
def defs() -> dg.Definitions:
    """The project that the environment names, or else the demo."""
    project_file = os.environ.get(PROJECT_VARIABLE) or write_demo(Path("demo/seqassets.yaml"))
    try:
        project = definitions(project_file)
    except SeqassetsError as error:
        if not (outline := os.environ.get(OUTLINE_VARIABLE)):
            raise
        return error_definitions(error, Path(outline))
    # The executor is for runs that the asset graph launches, which belong to no job of ours.
    return dg.Definitions.merge(project, dg.Definitions(executor=dg.in_process_executor))
