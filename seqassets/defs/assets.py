"""One Dagster asset for each stage, with its checks, and one job for each pipeline."""

import warnings
from collections.abc import Callable
from typing import Any

import dagster as dg

from seqassets.defs.metadata import asset_key, description
from seqassets.defs.partitions import job_name, partitions_of
from seqassets.defs.steps import Step
from seqassets.engine.build import Builder
from seqassets.engine.checks.checker import DESCRIPTIONS, checks_of
from seqassets.errors import SeqassetsError
from seqassets.graph.project_file import Pipeline

BuilderFor = Callable[[dg.AssetExecutionContext], Builder]

GPU_POOL = "gpu"


def pipeline_definitions(pipeline: Pipeline, builder_for: BuilderFor) -> dg.Definitions:
    with warnings.catch_warnings():
        # Backfill policies are in beta, which is nothing that a user can act on.
        warnings.simplefilter("ignore", dg.BetaWarning)
        assets = [_asset(pipeline, asset, builder_for) for asset in pipeline.assets]
    job = dg.define_asset_job(
        job_name(pipeline),
        selection=assets,
        description=f"Builds the due shards of {pipeline.name}, and reuses the rest.",
        # Shards spread over workers inside a step. A process for each step would only add seconds.
        executor_def=dg.in_process_executor,
    )
    return dg.Definitions(assets=assets, jobs=[job])


def _asset(pipeline: Pipeline, asset: str, builder_for: BuilderFor) -> dg.AssetsDefinition:
    node, is_partitioned = pipeline.nodes.get(asset), pipeline.is_partitioned(asset)
    key = asset_key(asset)
    spec = dg.AssetSpec(
        key,
        deps=[asset_key(name) for name in node.dependencies] if node else [],
        description=description(pipeline, asset),
        group_name=pipeline.name,
        metadata={"settings": node.settings if node else pipeline.source_settings},
        partitions_def=partitions_of(pipeline) if is_partitioned else None,
        # A stage that reads a whole input is skipped in a run that leaves some of it unbuilt.
        skippable=True,
    )

    @dg.multi_asset(
        name=key.to_python_identifier(),
        specs=[spec],
        # Checks are of whole versions, so a step that leaves shards unbuilt gives no results.
        check_specs=[
            dg.AssetCheckSpec(name, asset=key, description=DESCRIPTIONS[name])
            for name in checks_of(pipeline, asset)
        ],
        can_subset=True,
        backfill_policy=dg.BackfillPolicy.single_run() if is_partitioned else None,
        pool=GPU_POOL if node and node.stage.wanted_device() != "cpu" else None,
    )
    def materialize(context: dg.AssetExecutionContext) -> Any:
        try:
            yield from Step(context, builder_for(context), asset).run()
        except SeqassetsError as error:
            raise dg.Failure(str(error), allow_retries=False) from error

    return materialize
