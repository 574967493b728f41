"""The code location that `seqassets ui` and a clone's `workspace.yaml` load.

While the project cannot be loaded, it shows the error on the page of every job and asset. A
location that merely failed would leave those pages saying "not found".
"""

import os
from pathlib import Path

import dagster as dg

from seqassets.defs.definitions import definitions
from seqassets.defs.metadata import asset_key, plain_text
from seqassets.defs.partitions import job_name
from seqassets.errors import SeqassetsError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.starters import write_demo
from seqassets.store.records import Record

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


_TITLE = "the_project_cannot_be_loaded"


class Outline(Record):
    """The names of the last project that was valid, which are the pages that people have open."""

    jobs: list[str]
    assets: list[str]

    @staticmethod
    def of(graph: AssetGraph) -> "Outline":
        return Outline(jobs=list(map(job_name, graph.pipelines.values())), assets=list(graph.nodes))


def error_definitions(error: SeqassetsError, outline_file: Path) -> dg.Definitions:
    outline = Outline.model_validate_json(outline_file.read_bytes())
    message = "\n\n".join(map(plain_text, str(error).splitlines()))

    @dg.op(name=_TITLE, description="The description of this job has the error.")
    def fail() -> None:
        raise dg.Failure(str(error), allow_retries=False)

    about = f"**The project cannot be loaded.**\n\n{message}"
    return dg.Definitions(
        assets=[
            dg.AssetSpec(asset_key(asset), description=about, group_name=_TITLE)
            for asset in outline.assets
        ],
        jobs=[
            dg.GraphDefinition(name, description=about, node_defs=[fail]).to_job(description=about)
            for name in outline.jobs
        ],
    )
