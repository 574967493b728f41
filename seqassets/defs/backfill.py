"""The job that a schedule starts. It reads the source, and then runs just the shards that are due.

A tick cannot choose those itself: it times out, and reading a changed source can take hours.
"""

from pathlib import Path

import dagster as dg

from seqassets.defs.build import to_be_run
from seqassets.defs.instance import REPOSITORY_TAG, claim_run
from seqassets.defs.partitions import backfill_name, sync_keys
from seqassets.defs.runs import execute
from seqassets.engine.build import Builder
from seqassets.engine.planning.due import due_shards, given_up
from seqassets.engine.progress import Reporter
from seqassets.errors import SeqassetsError
from seqassets.graph.operation import Schedule
from seqassets.graph.project_file import Pipeline, ProjectFile

STARTED_BY_TAG = "seqassets/backfill"


def backfill_job(project_file: Path, pipeline: Pipeline) -> dg.JobDefinition:
    @dg.op(name=f"{pipeline.name}_due_shards")
    def due_shards_op(context: dg.OpExecutionContext) -> None:
        claim_run(context.instance, context.run)
        try:
            _backfill(context, ProjectFile.load(project_file), pipeline.name)
        except SeqassetsError as error:
            raise dg.Failure(str(error), allow_retries=False) from error

    @dg.job(
        name=backfill_name(pipeline),
        description=f"Reads the source of {pipeline.name}, and starts runs over what is then due.",
        executor_def=dg.in_process_executor,
    )
    def backfill() -> None:
        due_shards_op()

    return backfill


def _backfill(context: dg.OpExecutionContext, project: ProjectFile, name: str) -> None:
    pipeline = project.pipeline_of(name)
    schedule = pipeline.schedule or Schedule(on_change=True)
    builder = Builder(project, Reporter(context.log.info, context.log.warning), schedule=schedule)
    builder.pin(pipeline.assets)
    sync_keys(context.instance, pipeline, len(builder.ingest(pipeline).shards))
    tags = {STARTED_BY_TAG: context.run.run_id}
    if origin := context.run.remote_job_origin:
        tags[REPOSITORY_TAG] = origin.repository_origin.get_label()
    for asset, failed in given_up(builder.planner, pipeline.assets, schedule).items():
        builder.barred[asset] = set(failed)
        for number, error in failed.items():
            context.log.warning(f"Shard {number} of {asset} is not tried again: {error}")
    # A failed step ends its run. The builder then bars what failed, and the rest gets another run.
    errors: list[SeqassetsError] = []
    due, before = to_be_run(builder, pipeline.assets), None
    while due and due != before:
        try:
            execute(context.instance, builder, pipeline, due, tags)
        except SeqassetsError as error:
            errors.append(error)
        due, before = due_shards(builder.planner, pipeline.assets, barred=builder.barred), due
    if errors:
        raise SeqassetsError("\n".join(dict.fromkeys(map(str, errors))))
    for asset in pipeline.nodes:
        builder.publish_if_whole(asset)
