"""The job that a schedule starts. It reads the source, and then runs just the shards that are due.

A tick cannot choose those itself: it times out, and reading a changed source can take hours.
"""

from functools import partial

import dagster as dg

from seqassets.defs.instance import claim_run
from seqassets.defs.partitions import backfill_name, sync_keys
from seqassets.defs.runs import execute_runs
from seqassets.engine.build import Build
from seqassets.engine.progress import Reporter
from seqassets.errors import SeqassetsError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.nodes import Pipeline
from seqassets.graph.operation import Schedule


def backfill_job(graph: AssetGraph, pipeline: Pipeline) -> dg.JobDefinition:
    @dg.op(name=f"{pipeline.name}_due_shards")
    def due_shards_op(context: dg.OpExecutionContext) -> None:
        claim_run(context.instance, context.run)
        try:
            _backfill(context, graph.reload(), pipeline.name)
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


def _backfill(context: dg.OpExecutionContext, graph: AssetGraph, name: str) -> None:
    pipeline, reporter = graph.pipelines[name], Reporter(context.log.info, context.log.warning)
    with Build(graph, reporter, schedule=pipeline.schedule or Schedule(on_change=True)) as build:
        results = build.run(
            name, runner=partial(execute_runs, context.instance, parent=context.run)
        )
    sync_keys(context.instance, pipeline, len(results[pipeline.first_asset].manifests))
