"""Every use of a part of Dagster that is not public. Those that concern SQLite are in `sqlite`.

`seqassets_tests/defs/test_compat.py` shows for each that it is still needed. When one of those
tests fails on a new Dagster, use the public way and delete the code here.
"""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import Any

import dagster as dg
from dagster._core.execution.context.metadata_logging import (
    AssetMetadataHandle,
    OutputMetadataAccumulator,
)
from dagster._core.remote_origin import (
    RegisteredCodeLocationOrigin,
    RemoteJobOrigin,
    RemoteRepositoryOrigin,
)
from dagster._core.storage.runs.schema import RunsTable

from seqassets.engine.checks.checker import DESCRIPTIONS

NO_OUTPUT_CAPTURE = {
    "module": "dagster._core.storage.noop_compute_log_manager",
    "class": "NoOpComputeLogManager",
}
"""For `compute_logs`. Capturing a step's output would take the terminal from the progress bar."""


@contextmanager
def in_code_location(
    instance: dg.DagsterInstance, location: str, job: str, parent: dg.DagsterRun | None
) -> Iterator[None]:
    """A run in process names no code location, so its job's page would not list it, and
    Re-execute would fail. It takes that of its `parent`, if it has one.
    """
    repository = RemoteRepositoryOrigin(RegisteredCodeLocationOrigin(location), "__repository__")
    if parent and parent.remote_job_origin:
        repository = parent.remote_job_origin.repository_origin
    create = instance.create_run_for_job
    origin = RemoteJobOrigin(repository, job)
    vars(instance)["create_run_for_job"] = partial(create, remote_job_origin=origin)
    try:
        yield
    finally:
        vars(instance)["create_run_for_job"] = create


def range_tags(first: str, last: str) -> dict[str, str]:
    """`execute_in_process` takes one partition key, and a range of them only as tags."""
    return {
        "dagster/asset_partition_range_start": first,
        "dagster/asset_partition_range_end": last,
    }


def fail_run(instance: dg.DagsterInstance, run: dg.DagsterRun, message: str) -> None:
    """End another process's run, and free its pools, which else only the daemon does."""
    instance.report_run_failed(run, message)
    instance.event_log_storage.free_concurrency_slots_for_run(run.run_id)


def leave_pools(instance: dg.DagsterInstance, run_id: str, step: str) -> None:
    """Free a step's pool before the step ends, so that a run which it starts can have it."""
    if (storage := instance.event_log_storage).supports_global_concurrency_limits:
        storage.free_concurrency_slot_for_step(run_id, step)


def assets_of_run(context: dg.AssetExecutionContext) -> set[dg.AssetKey]:
    """A run records its selection only if that is not the whole job."""
    return set(context.job_def.asset_layer.executable_asset_keys)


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


@contextmanager
def hidden_from_monitoring(instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    """Have the run go on as MANAGED, where it would be STARTED, under any launcher but the default.

    Run monitoring asks the launcher about every STARTED run, and fails one that has no container.
    The launcher itself cannot be asked whether it would: it may load only inside its cluster.
    """
    launcher = instance.get_ref().run_launcher_data
    if launcher is None or launcher.class_name == "DefaultRunLauncher":
        yield
        return
    storage: Any = instance.run_storage
    handle_event = storage.handle_run_event

    def handle(of_run: str, event: dg.DagsterEvent, *more: Any, **options: Any) -> None:
        if of_run != run_id or event.event_type != dg.DagsterEventType.RUN_START:
            handle_event(of_run, event, *more, **options)
            return
        now, managed = datetime.now(UTC), dg.DagsterRunStatus.MANAGED.value
        row = RunsTable.update().where(RunsTable.c.run_id == run_id)
        with storage.connect() as connection:
            connection.execute(
                row.values(status=managed, start_time=now.timestamp(), update_timestamp=now)
            )

    storage.handle_run_event = handle
    try:
        yield
    finally:
        storage.handle_run_event = handle_event


def waits_for_pool(instance: dg.DagsterInstance, run_id: str, pool: str) -> bool:
    if not (storage := instance.event_log_storage).supports_global_concurrency_limits:
        return False
    steps = storage.get_concurrency_info(pool).pending_steps
    return any(step.run_id == run_id and not step.assigned_timestamp for step in steps)


def add_partition_metadata(
    context: dg.AssetExecutionContext, asset: dg.AssetKey, by_key: Mapping[str, Mapping[str, Any]]
) -> None:
    """`add_asset_metadata` for many partitions. Each call of that copies all added before it."""
    step = context.get_step_execution_context()
    added: dict[Any, Mapping[str, Any]] = {
        AssetMetadataHandle(asset_key=asset, partition_key=key): metadata
        for key, metadata in by_key.items()
    }
    step._metadata_accumulator = OutputMetadataAccumulator(
        per_output_metadata={**step._metadata_accumulator.per_output_metadata, **added}
    )
