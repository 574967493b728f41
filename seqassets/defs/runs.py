"""Running a pipeline's job in this process, over the shards that are due."""

from collections.abc import Mapping, Sequence

import dagster as dg

from seqassets.config.project_file import Pipeline
from seqassets.defs.assets import pipeline_definitions
from seqassets.defs.instance import PROCESS_TAG, close_dead_runs, open_instance
from seqassets.defs.metadata import asset_key
from seqassets.defs.partitions import job_name, range_tags, ranges_to_run, sync_keys
from seqassets.engine.builder import Builder
from seqassets.errors import SeqassetsError
from seqassets.store.layout import process_name
from seqassets.wording import runs

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def execute(builder: Builder, pipeline: Pipeline, due: Mapping[str, Sequence[int]]) -> list[str]:
    """Run the job over the due shards of these assets, and give the ids of its runs."""
    job = pipeline_definitions(pipeline, lambda _: builder).resolve_job_def(job_name(pipeline))
    run_ids = []
    with open_instance(builder.project.store) as instance:
        close_dead_runs(instance, pipeline)
        sync_keys(instance, pipeline, len(builder.planner.plan(pipeline.raw).shards))
        for shards, assets in _runs(pipeline, due, builder.shards is None):
            try:
                result = job.execute_in_process(
                    run_config=_QUIET,
                    instance=instance,
                    asset_selection=[asset_key(asset) for asset in assets],
                    tags={PROCESS_TAG: process_name(), **(range_tags(shards) if shards else {})},
                )
            except dg.DagsterExecutionInterruptedError as interruption:
                raise KeyboardInterrupt from interruption
            except dg.Failure as failure:
                if isinstance(error := failure.__cause__, SeqassetsError):
                    raise error from error.__cause__
                raise
            run_ids.append(result.run_id)
    return run_ids


def _runs(
    pipeline: Pipeline, due: Mapping[str, Sequence[int]], may_bridge: bool
) -> list[tuple[range, list[str]]]:
    """Each run's shards and assets. An asset that sums up joins the last, when all else is done."""
    sharded = {asset: set(due[asset]) for asset in due if pipeline.is_partitioned(asset)}
    numbers = set().union(*sharded.values())
    ranges = (ranges_to_run(numbers, len(due)) if may_bridge else runs(numbers)) or [range(0)]
    return [
        (
            shards,
            [
                asset
                for asset in due
                if (
                    sharded[asset].intersection(shards)
                    if asset in sharded
                    else shards is ranges[-1]
                )
            ],
        )
        for shards in ranges
    ]
