"""One Dagster asset for each stage, with its checks, and one job for each pipeline."""

import re
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import dagster as dg

from seqassets.defs.compat import allow_checks_without_results
from seqassets.defs.live_project import LiveProject
from seqassets.defs.metadata import UP_TO_DATE, description
from seqassets.defs.partitions import asset_key, group_name, job_name, partitions_of
from seqassets.defs.steps import record_step
from seqassets.engine.build import Build
from seqassets.engine.checks.checker import DESCRIPTIONS, checks_of
from seqassets.engine.progress import Reporter
from seqassets.errors import SeqassetsError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.asset_settings import DagsterAssetSettings, OnCron
from seqassets.graph.nodes import Node, Pipeline, SourceNode, StageNode
from seqassets.stage_api.asking import AskingStage

GPU_POOL = "gpu"


def pipeline_definitions(
    project: LiveProject, pipeline: Pipeline, build: Build | None = None, keys: Sequence[str] = ()
) -> dg.Definitions:
    """Every step calls `build`, or else a new one, of the project as it is by then.

    A job for a single run can be given its partitions' `keys`. Dagster would otherwise read them
    from its database again for each shard's metadata.
    """
    partitions = dg.StaticPartitionsDefinition(keys) if keys else partitions_of(pipeline)
    allow_checks_without_results()
    # Shards spread over workers inside a step, so a process for each step would only add seconds.
    # But op tags are for an executor that gives each step a pod, and the code location names that.
    has_op_tags = any(project.graph.dagster_settings(asset).op_tags for asset in pipeline.assets)
    about = (
        f"Builds the due shards of {pipeline.name}, and reuses the rest.\n\n"
        f"An asset is red if it has failed or is stale. Its check {UP_TO_DATE} says which shards "
        'are due, and why. "Materialize unsynced" does not know of stale shards, so choose '
        '"Materialize all".'
    )
    with warnings.catch_warnings():
        # Backfill policies are in beta, which is nothing that a user can act on.
        warnings.simplefilter("ignore", dg.BetaWarning)
        assets = [_asset(project, asset, partitions, build) for asset in pipeline.assets]
        job = dg.define_asset_job(
            job_name(pipeline),
            selection=assets,
            description=project.described(about),
            executor_def=None if has_op_tags and not build else dg.in_process_executor,
            tags=pipeline.dagster.job_tags,
        )
    return dg.Definitions(assets=assets, jobs=[job])


def pool_of(node: Node) -> str | None:
    """Steps of one pool take turns, also across machines: on the GPUs, or in asking one model."""
    if not isinstance(node, StageNode):
        return None
    if node.stage.wanted_device() != "cpu":
        return GPU_POOL
    if isinstance(node.stage, AskingStage):
        return "ask_" + re.sub(r"\W", "_", node.stage.asked_name(), flags=re.ASCII)
    return None


def _asset(
    project: LiveProject, asset: str, partitions: dg.PartitionsDefinition[str], build: Build | None
) -> dg.AssetsDefinition:
    graph = project.graph
    node, pipeline, key = graph.nodes[asset], graph.pipeline_of(asset), asset_key(graph, asset)
    settings = graph.dagster_settings(asset)
    spec = dg.AssetSpec(
        key,
        deps=_dependencies(graph, node),
        description=project.described(description(graph, node)),
        group_name=group_name(pipeline),
        metadata={"settings": node.public_settings},
        partitions_def=partitions if node.is_partitioned else None,
        # A stage that reads a whole input is skipped in a run that leaves some of it unbuilt.
        skippable=True,
        owners=settings.owners,
        tags=settings.tags,
        kinds=set(settings.kinds),
        automation_condition=_automation_condition(settings),
    )

    # Checks look at whole versions, so a step that leaves shards unbuilt gives no results.
    checks = [
        dg.AssetCheckSpec(
            name, asset=key, description=DESCRIPTIONS[name], blocking=action == "block"
        )
        for name, action in checks_of(graph, asset).items()
    ]
    about = "The published version is what a build would give now. If not, it says why."
    checks.append(dg.AssetCheckSpec(UP_TO_DATE, asset=key, description=about))

    @dg.multi_asset(
        name=key.to_python_identifier(),
        specs=[spec],
        check_specs=checks,
        can_subset=True,
        backfill_policy=dg.BackfillPolicy.single_run() if node.is_partitioned else None,
        pool=pool_of(node),
        # This makes the steps go in the order of the project file, as those of `Build.run` do.
        op_tags={"dagster/priority": -pipeline.assets.index(asset), **settings.op_tags},
    )
    def materialize(context: dg.AssetExecutionContext) -> Any:
        reporter = Reporter(context.log.info, context.log.warning)
        try:
            now = build.graph if build else project.graph_for(context, [asset])
            with nullcontext(build) if build else Build(now, reporter) as opened:
                yield from record_step(context, opened, asset)
        except SeqassetsError as error:
            # Dagster would store the stage's own exception too, which may hold a key.
            raise dg.Failure(str(error), allow_retries=False) from None

    return materialize


def _automation_condition(
    settings: DagsterAssetSettings,
) -> dg.AutomationCondition[Any] | None:
    match settings.automation_condition:
        case "eager":
            return dg.AutomationCondition.eager()
        case "on_missing":
            return dg.AutomationCondition.on_missing()
        case OnCron(on_cron=cron, timezone=timezone):
            return dg.AutomationCondition.on_cron(cron, timezone)
    return None


def _dependencies(graph: AssetGraph, node: Node) -> list[dg.AssetDep]:
    # Shard numbers mean nothing across pipelines, so any shard may need any of the other's.
    mapping = dg.AllPartitionMapping() if node.is_partitioned else None
    if isinstance(node, SourceNode):
        # These are the user's own assets, so they take no prefix.
        return [dg.AssetDep(n.split("/"), partition_mapping=mapping) for n in node.source.deps]
    elsewhere = set(graph.inputs_from_elsewhere([node.asset]))
    # A stage that reads only other pipelines still waits for its own to have shards.
    names = node.dependencies if elsewhere >= set(node.inputs) else node.inputs
    return [
        dg.AssetDep(asset_key(graph, n), partition_mapping=mapping if n in elsewhere else None)
        for n in names
    ]
