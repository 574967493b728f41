"""What the UI shows while the project cannot be loaded: the error, on every job's and asset's page.

A code location that merely fails leaves those pages saying "not found", and hides its error.
"""

from pathlib import Path

import dagster as dg

from seqassets.defs.metadata import asset_key, plain_text
from seqassets.defs.partitions import job_name
from seqassets.errors import SeqassetsError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.store.records import Record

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
