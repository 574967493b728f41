"""Each private part of Dagster that `compat` uses is still needed, and still works."""

import inspect
import logging
from pathlib import Path

import dagster as dg
import pytest
from dagster._annotations import is_public

from seqassets.defs import compat

KEYS = ["a", "b", "c"]


@pytest.fixture
def plain(tmp_path):
    settings = {"telemetry": {"enabled": False}}
    with dg.DagsterInstance.local_temp(str(tmp_path), overrides=settings) as instance:
        instance.add_dynamic_partitions("keys", KEYS)
        yield instance


def run_over_keys(instance, work=lambda context: None):
    @dg.asset(partitions_def=dg.DynamicPartitionsDefinition(name="keys"))
    def rows(context: dg.AssetExecutionContext) -> None:
        work(context)

    return dg.materialize([rows], instance=instance, tags=compat.range_tags("a", "c"))


def test_a_range_can_be_given_only_as_tags(plain):
    options = inspect.signature(dg.JobDefinition.execute_in_process).parameters
    assert [name for name in options if "partition" in name] == ["partition_key"]
    seen = []
    run_over_keys(plain, lambda context: seen.extend(context.partition_keys))
    assert seen == KEYS


def test_dagster_captures_output_and_has_no_public_manager_that_does_not(plain, tmp_path_factory):
    def captured(instance):
        run_over_keys(instance)
        return len(list(Path(instance.root_directory).rglob("*.out")))

    assert not hasattr(dg, compat.NO_OUTPUT_CAPTURE["class"])
    assert captured(plain) == 1
    settings = {"compute_logs": compat.NO_OUTPUT_CAPTURE, "telemetry": {"enabled": False}}
    with dg.DagsterInstance.local_temp(str(tmp_path_factory.mktemp("home")), settings) as quiet:
        quiet.add_dynamic_partitions("keys", KEYS)
        assert captured(quiet) == 0


def test_a_run_in_process_names_no_code_location(plain):
    run = plain.get_run_by_id(run_over_keys(plain).run_id)
    assert run.remote_job_origin is None

    @dg.job(executor_def=dg.in_process_executor)
    def empty():
        pass

    run = plain.create_run_for_job(empty, remote_job_origin=compat.job_origin("here", "empty"))
    compat.execute_here(plain, empty, run)
    run = plain.get_run_by_id(run.run_id)
    assert (run.is_success, run.remote_job_origin.location_name) == (True, "here")


def test_deleting_a_run_leaves_its_database(plain):
    run_id = run_over_keys(plain).run_id
    plain.delete_run(run_id)
    assert compat.run_files(Path(plain.root_directory), run_id)


def test_a_failed_run_keeps_its_pool_and_nothing_public_says_who_waits(plain):
    @dg.job
    def empty():
        pass

    assert not [name for name in dir(plain) if "pool" in name or "_slots_for" in name]
    plain.event_log_storage.set_concurrency_slots("gpu", 1)
    first, second = (plain.create_run_for_job(empty) for _ in range(2))
    for run in (first, second):
        plain.event_log_storage.claim_concurrency_slot("gpu", run.run_id, "step")
    plain.report_run_failed(first, "killed")
    assert compat.waits_for_pool(plain, second.run_id, "gpu")
    compat.fail_run(plain, first, "killed")
    assert not compat.waits_for_pool(plain, second.run_id, "gpu")


def test_nothing_public_gives_a_run_s_assets_or_a_check_s_last_result(plain):
    seen = []
    run_over_keys(plain, lambda c: seen.extend([c.run.asset_selection, compat.assets_of_run(c)]))
    assert seen == [frozenset(), {dg.AssetKey("rows")}]

    assert not is_public(dg.DagsterInstance.get_latest_asset_check_evaluation_record)
    result = dg.AssetCheckEvaluation(dg.AssetKey("rows"), "fine", True)
    assert compat.latest_check_event(plain, result.asset_check_key) is None
    plain.report_runless_asset_event(result)
    assert compat.latest_check_event(plain, result.asset_check_key)[1].passed


def test_dagster_warns_of_a_blocking_check_without_a_result(caplog, monkeypatch):
    checks = [dg.AssetCheckSpec(n, asset="rows", blocking=True) for n in ("accounting", "theirs")]

    @dg.multi_asset(specs=[dg.AssetSpec("rows")], check_specs=checks, can_subset=True)
    def rows():
        yield dg.MaterializeResult()

    @dg.asset(deps=["rows"])
    def later():
        pass

    monkeypatch.setattr(logging.getLogger("dagster"), "propagate", True)
    compat.allow_checks_without_results()
    assert dg.materialize([rows, later]).success
    assert "theirs' emitted no result" in caplog.text
    assert "accounting' emitted no result" not in caplog.text


def test_a_run_in_process_is_started_like_any_that_monitoring_looks_at(plain):
    seen = []
    run_over_keys(
        plain, lambda context: seen.append(plain.get_run_by_id(context.run.run_id).status)
    )
    assert seen == [dg.DagsterRunStatus.STARTED]


def test_a_partition_beyond_a_failed_run_s_range_is_red_only_if_it_is_added_to_the_plan(plain):
    plain.add_dynamic_partitions("keys", ["d", "e"])

    def fail(context):
        compat.add_to_plan(context, context.asset_key, ["d"])
        raise ValueError("no")

    with pytest.raises(ValueError, match="no"):
        run_over_keys(plain, fail)
    keys = dg.DynamicPartitionsDefinition(name="keys")
    found = plain.get_status_by_partition(dg.AssetKey("rows"), ["d", "e"], keys)
    assert (found["d"].name, found["e"]) == ("FAILED", None)


def test_nothing_public_reads_or_tags_a_backfill():
    methods = [getattr(dg.DagsterInstance, n) for n in dir(dg.DagsterInstance) if "backfill" in n]
    assert methods and not any(map(is_public, methods))
