"""The code location that `seqassets ui` and a clone's `workspace.yaml` load."""

import os
from pathlib import Path

import dagster as dg

from seqassets.defs.definitions import definitions
from seqassets.starters import write_demo

PROJECT_VARIABLE = "SEQASSETS_PROJECT"


@dg.definitions
def defs() -> dg.Definitions:
    """The project that the environment names, or else the demo."""
    project_file = os.environ.get(PROJECT_VARIABLE) or write_demo(Path("demo/seqassets.yaml"))
    # The executor is for runs that the asset graph launches, which belong to no job of ours.
    return dg.Definitions.merge(
        definitions(project_file), dg.Definitions(executor=dg.in_process_executor)
    )
