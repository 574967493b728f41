"""Every use of a part of Dagster that is not public.

`seqassets_tests/defs/test_compat.py` shows for each that it is still needed. When one of those
tests fails on a new Dagster, use the public way and delete the code here.
"""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path

import dagster as dg
from dagster._core.definitions.job_base import InMemoryJob
from dagster._core.events import AssetMaterializationPlannedData
from dagster._core.execution.api import execute_run
from dagster._core.execution.backfill import BulkActionsFilter, BulkActionStatus
from dagster._core.remote_origin import (
    RegisteredCodeLocationOrigin,
    RemoteJobOrigin,
    RemoteRepositoryOrigin,
)

from seqassets.engine.checks.checker import DESCRIPTIONS

_BACKFILL_ID_TAG = "dagster/backfill"

NO_OUTPUT_CAPTURE = {
    "module": "dagster._core.storage.noop_compute_log_manager",
    "class": "NoOpComputeLogManager",
}
"""For `compute_logs`. Capturing a step's output would take the terminal from the progress bar."""


def job_origin(location: str, job: str, beside: dg.DagsterRun | None = None) -> RemoteJobOrigin:
    """Where the UI finds a job: in this code location, or in the same one as the run `beside`.

    `execute_in_process` gives its run no origin. The job's page would then not list the run, and
    Re-execute would fail.
    """
    repository = RemoteRepositoryOrigin(RegisteredCodeLocationOrigin(location), "__repository__")
    if beside and beside.remote_job_origin:
        repository = beside.remote_job_origin.repository_origin
    return RemoteJobOrigin(repository, job)


def execute_here(instance: dg.DagsterInstance, job: dg.JobDefinition, run: dg.DagsterRun) -> None:
    """Carry out, in this process, a run that was created with an origin. It raises any error."""
    execute_run(InMemoryJob(job), run, instance, raise_on_error=True)


def has_default_launcher(instance: dg.DagsterInstance) -> bool:
    """It looks only at the launcher's name, since one may fail to load outside its cluster."""
    launcher = instance.get_ref().run_launcher_data
    return launcher is None or launcher.class_name == "DefaultRunLauncher"


def run_files(home: Path, run_id: str) -> list[Path]:
    """On SQLite each run has a database of its own, which `delete_run` empties and leaves."""
    return list(home.glob(f"history/runs/{run_id}.db*"))


def range_tags(first: str, last: str) -> dict[str, str]:
    """`execute_in_process` takes one partition key, and a range of them only as tags."""
    return {
        "dagster/asset_partition_range_start": first,
        "dagster/asset_partition_range_end": last,
    }


def fail_run(instance: dg.DagsterInstance, run: dg.DagsterRun, message: str) -> None:
    """End another process's run, and free its pools, which else only the daemon does."""
    if run.status == dg.DagsterRunStatus.CANCELING:
        instance.report_run_canceled(run, message)
    else:
        instance.report_run_failed(run, message)
    instance.event_log_storage.free_concurrency_slots_for_run(run.run_id)


def assets_of_run(context: dg.AssetExecutionContext) -> set[dg.AssetKey]:
    """The assets that the run builds. Its own record names them only for part of a job."""
    layer, steps = context.job_def.asset_layer, context.run.step_keys_to_execute
    keys = layer.executable_asset_keys
    # A run that is executed again from its failure has the whole job, and only some of its steps.
    return {k for k in keys if not steps or str(layer.get_op_output_handle(k).node_handle) in steps}


def add_to_plan(context: dg.AssetExecutionContext, asset: dg.AssetKey, keys: Iterable[str]) -> None:
    """Record that the run means to build these partitions too, which lie beyond its range.

    A partition turns red, with a link to the run, only if a run that failed had planned it.
    """
    for key in keys:
        planned = AssetMaterializationPlannedData(asset, partition=key)
        event = dg.DagsterEvent.build_asset_materialization_planned_event(
            context.run.job_name, asset.to_python_identifier(), planned
        )
        context.instance.report_dagster_event(event, context.run.run_id, logging.DEBUG)


def targets_of_unfinished_backfills(
    instance: dg.DagsterInstance,
) -> tuple[set[str | None], set[dg.AssetKey]]:
    """The jobs and the assets of the backfills that the daemon will look at again."""
    statuses = [BulkActionStatus.REQUESTED, BulkActionStatus.CANCELING, BulkActionStatus.FAILING]
    backfills = instance.get_backfills(BulkActionsFilter(statuses=statuses))
    assets = {key for backfill in backfills for key in backfill.asset_selection or ()}
    return {backfill.job_name for backfill in backfills}, assets


def launch_time(instance: dg.DagsterInstance, run: dg.DagsterRun) -> float:
    """When somebody asked for the run. A backfill starts its runs up to minutes later."""
    backfill = instance.get_backfill(run.tags.get(_BACKFILL_ID_TAG, ""))
    if backfill and not run.parent_run_id:
        return backfill.backfill_timestamp
    (record,) = instance.get_run_records(dg.RunsFilter(run_ids=[run.run_id]))
    return record.create_timestamp.timestamp()


def runs_of_same_launch(run: dg.DagsterRun, tags: Mapping[str, str]) -> dg.RunsFilter:
    """Selects, if they have these tags, the runs of this one's backfill, or else just this one."""
    if backfill_id := run.tags.get(_BACKFILL_ID_TAG):
        return dg.RunsFilter(tags={**tags, _BACKFILL_ID_TAG: backfill_id})
    return dg.RunsFilter(run_ids=[run.run_id], tags=tags)


def tag_job_backfill(
    instance: dg.DagsterInstance, run: dg.DagsterRun, tags: Mapping[str, str]
) -> None:
    """The list of runs shows a backfill in the place of its runs, with only its own tags.

    A backfill of assets is left alone: the daemon keeps its progress in the same record.
    """
    backfill = instance.get_backfill(run.tags.get(_BACKFILL_ID_TAG, ""))
    if backfill and not backfill.is_asset_backfill:
        instance.update_backfill(backfill._replace(tags={**backfill.tags, **tags}))


def latest_check_event(
    instance: dg.DagsterInstance, key: dg.AssetCheckKey
) -> tuple[dg.EventLogEntry, dg.AssetCheckEvaluation] | None:
    """None if the check has no result, or was planned again since and gave none."""
    record = instance.get_latest_asset_check_evaluation_record(key)
    if record and record.event and record.status.name != "PLANNED" and record.evaluation:
        return record.event, record.evaluation
    return None


def allow_checks_without_results() -> None:
    """Dagster warns of a blocking check with no result, as ours have after part of a range."""
    logging.getLogger("dagster._core.execution.plan.active").addFilter(_is_not_about_our_check)


def _is_not_about_our_check(record: logging.LogRecord) -> bool:
    return not any(f":{name}' emitted no result" in str(record.msg) for name in DESCRIPTIONS)


def waits_for_pool(instance: dg.DagsterInstance, run_id: str, pool: str) -> bool:
    if not (storage := instance.event_log_storage).supports_global_concurrency_limits:
        return False
    steps = storage.get_concurrency_info(pool).pending_steps
    return any(step.run_id == run_id and not step.assigned_timestamp for step in steps)
