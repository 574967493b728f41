"""What a schedule starts, and when it does not."""

import os
from itertools import count

import dagster as dg
import psutil
import pytest

import seqassets
from seqassets.defs.instance import (
    BACKFILL_TAG,
    PROCESS_TAG,
    claim_tags,
    close_dead_runs,
    open_instance,
)
from seqassets.defs.partitions import tags_for_shards
from seqassets.defs.schedules import tick
from seqassets.store.layout import manifest_key, process_name
from seqassets.store.versions import Versions
from seqassets_tests.defs.servers import graphql, ui
from seqassets_tests.defs.test_runs import statuses
from seqassets_tests.lab import numbered, wait_until

NIGHTLY = '{cron: "0 2 * * *", timezone: Europe/Berlin, quiet_seconds: 0, max_attempts: 2}'


def schedule(lab, settings=NIGHTLY):
    lab.file.write_text(f"{lab.file.read_text()}    schedule: {settings}\n")


def tick_and_run(lab, instance):
    """Whether the run succeeded, or why there was none."""
    result = tick(instance, lab.graph, "p")
    if isinstance(result, dg.SkipReason):
        return result.skip_message
    job = seqassets.definitions(lab.file).resolve_job_def("p__backfill")
    return job.execute_in_process(instance=instance, tags=result.tags, raise_on_error=False).success


def last_range(instance):
    tags = instance.get_runs(dg.RunsFilter(job_name="p"), limit=1)[0].tags
    return {key: tags[key] for key in tags_for_shards(range(1))}


def test_a_schedule_builds_just_what_is_missing_or_stale(lab, instance):
    schedule(lab)
    nightly = seqassets.definitions(lab.file).resolve_schedule_def("p_schedule")
    assert (nightly.cron_schedule, nightly.execution_timezone) == ("0 2 * * *", "Europe/Berlin")
    assert isinstance(nightly(dg.build_schedule_context(instance)), dg.RunRequest)
    assert [tick_and_run(lab, instance) for _ in range(2)] == [True, "Nothing is due."]

    fingerprint = lab.version("rare").shards[1].manifest.fingerprint
    lab.project._store.storage.delete([manifest_key(fingerprint)])
    assert [tick_and_run(lab, instance) for _ in range(2)] == [True, "Nothing is due."]
    assert last_range(instance) == tags_for_shards(range(1, 2))

    lab.write("a.csv", numbered(7))
    lab.file.write_text(lab.file.read_text().replace("rare:", "rarest:"))
    assert [tick_and_run(lab, instance) for _ in range(2)] == [True, "Nothing is due."]
    assert lab.asset("rarest").arrow().num_rows == 7
    assert instance.get_dynamic_partitions("p_shards") == ["00000", "00001"]


def test_a_failing_shard_holds_up_no_other_and_is_given_up(either_store, lab, instance):
    gate = {"use": "my_stages:Gate", "at": "6", "shut": str(lab.write("shut", "raise"))}
    upper = {"use": "my_stages:Upper", "column": "text"}
    lab.define({"path": "a.csv", "shard_rows": 5}, gate=gate, upper=upper)
    schedule(lab)
    assert tick_and_run(lab, instance) is False
    assert lab.asset("upper", partial=True).arrow().num_rows == 7
    assert tick_and_run(lab, instance) is False
    reason = tick_and_run(lab, instance)
    assert "Gave up on shard 1 of p/gate after 2 attempts" in reason
    assert "the gate is shut" in reason

    lab.write("a.csv", numbered(17))
    assert tick_and_run(lab, instance) is True
    assert statuses(instance) == ["MATERIALIZED", "FAILED", "MATERIALIZED", "MATERIALIZED"]
    assert lab.json("status")["assets"]["p/gate"]["state"] == "1 shard due, 1 failed"
    (lab.folder / "shut").unlink()
    assert lab.build()["gate"] == [1]
    assert tick_and_run(lab, instance) == "Nothing is due."


def test_on_change_does_not_repeat_a_failure_for_ever(lab, instance):
    lab.define("a.csv", none={"use": "filter", "where": "id = '50'"})
    schedule(lab, "{on_change: true, quiet_seconds: 0, max_attempts: 1}")
    assert tick_and_run(lab, instance) is False
    assert "nothing has changed since" in tick_and_run(lab, instance)
    lab.write("a.csv", numbered(51))
    assert tick_and_run(lab, instance) is True


def test_a_tick_waits_for_a_live_run_and_closes_a_dead_one(lab, instance):
    schedule(lab)
    job = seqassets.definitions(lab.file).resolve_job_def("p__backfill")
    started = dg.DagsterRunStatus.STARTED
    run = instance.create_run_for_job(job, status=started)
    instance.add_run_tags(run.run_id, claim_tags(run.run_id))
    assert tick_and_run(lab, instance) == "A run of p is still going."
    ended = lab.start("--help")
    ended.communicate()
    instance.add_run_tags(
        run.run_id, {PROCESS_TAG: process_name().replace(f"@{os.getpid()}", f"@{ended.pid}")}
    )
    assert tick_and_run(lab, instance) is True
    assert instance.get_run_by_id(run.run_id).status == dg.DagsterRunStatus.FAILURE


def test_a_run_that_ends_well_while_dead_ones_are_sought_stays_green(lab, instance, monkeypatch):
    monkeypatch.setenv("DAGSTER_HOME", instance.root_directory)
    lab.run("build")
    (run,) = instance.get_runs()
    as_listed = run.with_status(dg.DagsterRunStatus.STARTED)
    monkeypatch.setattr("seqassets.defs.instance.unfinished_runs", lambda _: [as_listed])
    close_dead_runs(instance)
    assert instance.get_run_by_id(run.run_id).is_success


def test_on_change_leaves_a_fresh_file_alone(lab, instance):
    schedule(lab, "{on_change: true, quiet_seconds: 3600}")
    assert "may still be being written" in tick_and_run(lab, instance)


def test_a_run_waits_for_a_writer_that_has_stalled(lab, instance, monkeypatch):
    schedule(lab)
    file = (lab.folder / "a.csv").open("a")
    file.write("12,wo")
    file.flush()
    looks, processes = count(1), psutil.process_iter

    def finish_during_the_third_look():
        # This is the worst moment: the look finds no writer, and the file has just changed.
        if next(looks) == 3:
            file.write("rd12\n")
            file.close()
        return processes()

    monkeypatch.setattr(psutil, "process_iter", finish_during_the_third_look)
    assert tick_and_run(lab, instance) is True
    assert lab.column("rare", "text")[-1] == "word12"
    versions = lab.project.sql("select count(*) n from versions where asset = 'p/raw'")
    assert versions["n"][0].as_py() == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("nightly", "expected five cron fields"),
        ('{cron: "0 2 * * *", timezone: Europe/Berln}', 'Did you mean "Europe/Berlin"'),
        ("{timezone: UTC}", "either cron: or on_change"),
    ],
)
def test_a_bad_schedule_is_refused(lab, settings, message):
    schedule(lab.define("a.csv"), settings)
    with pytest.raises(seqassets.UsageError, match=message):
        seqassets.open(lab.file)


@pytest.mark.slow
@pytest.mark.usefixtures("either_store")
def test_the_real_daemon_builds_from_cold_then_what_is_new_and_then_skips(lab):
    lab.write("a.csv", numbered(10))
    lab.define({"path": "a.csv", "shard_rows": 5}, kept={"use": "filter", "column": "text"})
    schedule(lab, "{on_change: true, quiet_seconds: 2}")
    selector = 'repositoryName: "__repository__", repositoryLocationName: "seqassets"'
    query = f'{{ sensorOrError(sensorSelector: {{{selector}, sensorName: "p_schedule"}}) '
    query += "{ ... on Sensor { sensorState { ticks(limit: 1) { skipReason } } } } }"

    with ui(lab) as (port, _), open_instance(lab.project._store) as instance:

        def settle_after(backfills):
            done = dg.RunsFilter(job_name="p__backfill", statuses=[dg.DagsterRunStatus.SUCCESS])
            wait_until(lambda: instance.get_runs_count(done) == backfills)
            wait_until(lambda: "Nothing is due." in str(graphql(port, query)))
            assert instance.get_runs_count(dg.RunsFilter(job_name="p")) == backfills

        settle_after(1)
        assert last_range(instance) == tags_for_shards(range(2))
        lab.write("a.csv", numbered(12))
        settle_after(2)
        assert last_range(instance) == tags_for_shards(range(2, 3))
        assert lab.asset("kept").arrow().num_rows == 12
        assert BACKFILL_TAG in instance.get_runs(dg.RunsFilter(job_name="p"))[0].tags

        lab.file.write_text(lab.file.read_text().replace("kept:", "renamed:"))
        wait_until(lambda: "renamed" in str(graphql(port, "{ assetNodes { assetKey { path } } }")))
        wait_until(Versions(lab.graph.store, "p/renamed").current_id)
