"""A team's setup, as docs/operating.md describes it: the daemon, PostgreSQL and a Dask cluster.

The servers start once, and each test has pipelines of its own in their one project.
"""

import json
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import dagster as dg
import psutil
import pytest
import sqlalchemy

from seqassets.defs.instance import BACKFILL_TAG, open_instance
from seqassets_tests import my_stages
from seqassets_tests.defs.servers import graphql, launch_run, ui
from seqassets_tests.engine.execution.servers import dask_cluster
from seqassets_tests.integration.postgres import postgres_server
from seqassets_tests.integration.test_gpu_pool import gpu_gate, start_behind_another_run
from seqassets_tests.lab import Lab, numbered, wait_until

CLONE = Path(__file__).parents[2]
SHARDS = range(3)


def write_project(lab, scheduler):
    lab.write("my_stages.py", Path(my_stages.__file__).read_text())
    lab.write("a.csv", numbered(12))
    source = {"path": "a.csv", "shard_rows": 5}

    def pipeline(**stages):
        return {"source": source, "stages": stages}

    every_minute = {"cron": "* * * * *", "quiet_seconds": 0}
    lab.define_all(
        stored=pipeline(kept={"use": "filter", "where": "id <> '3'"}),
        spread=pipeline(where={"use": "my_stages:Where", "notes": str(lab.folder)}),
        first=pipeline(gate=gpu_gate(lab.write("first", "wait"))),
        second=pipeline(gate=gpu_gate(lab.folder / "open")),
        timed=pipeline(upper={"use": "my_stages:Upper", "column": "text"})
        | {"schedule": every_minute},
    )
    lab.file.write_text(f"{lab.file.read_text()}compute: {{scheduler: '{scheduler}'}}\n")


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    lab, home = Lab(tmp_path_factory.mktemp("project")), tmp_path_factory.mktemp("home")
    with ExitStack() as stack:
        database = stack.enter_context(postgres_server())
        scheduler = stack.enter_context(dask_cluster(tmp_path_factory.mktemp("dask")))
        storage = f"storage: {{postgres: {{postgres_url: '{database}'}}}}\n"
        (home / "dagster.yaml").write_text((CLONE / "dagster.yaml").read_text() + storage)
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("DAGSTER_HOME", str(home))
        write_project(lab, scheduler)
        port, _ = stack.enter_context(ui(lab))
        instance = stack.enter_context(open_instance(lab.project._store))
        wait_until(lambda: (graphql(port, "{ assetNodes { id } }") or {}).get("assetNodes"))
        yield SimpleNamespace(
            lab=lab, home=home, database=database, scheduler=scheduler, port=port, instance=instance
        )


def wait_for_success(team, run_id):
    wait_until(lambda: team.instance.get_run_by_id(run_id).is_finished)
    log = team.instance.all_logs(run_id)
    assert team.instance.get_run_by_id(run_id).is_success, [
        entry.dagster_event
        for entry in log
        if entry.dagster_event and entry.dagster_event.is_failure
    ]


def green_shards(team, pipeline, stage):
    node = f'assetNodeOrError(assetKey: {{path: ["{pipeline}", "{stage}"]}})'
    query = f"{{ {node} {{ ... on AssetNode {{ partitionStats {{ numMaterialized }} }} }} }}"
    return graphql(team.port, query)["assetNodeOrError"]["partitionStats"]["numMaterialized"]


def test_a_command_s_run_is_kept_in_postgresql_and_shown_in_the_ui(team):
    (run_id,) = team.lab.json("build", "stored")["runs"]
    engine = sqlalchemy.create_engine(team.database, poolclass=sqlalchemy.NullPool)
    with engine.connect() as connection:
        runs = connection.exec_driver_sql("select run_id, pipeline_name, status from runs").all()
    assert (run_id, "stored", "SUCCESS") in runs
    assert green_shards(team, "stored", "kept") == len(SHARDS)
    assert len(team.lab.rows("stored/kept")) == 11
    assert not list(team.home.rglob("*.db"))
    assert not (team.lab.project._store.private / "dagster").exists()


def test_a_run_from_the_ui_builds_on_the_cluster_s_workers(team):
    wait_for_success(team, launch_run(team.port, "spread", SHARDS))
    notes = list(team.lab.folder.glob("*.gpu"))
    assert sorted(note.read_text() for note in notes) == ["test-a", "test-b"]
    for note in notes:
        assert {"worker", team.scheduler} <= set(psutil.Process(int(note.stem)).cmdline())
    assert [row["id"] for row in team.lab.rows("spread/where")] == list(map(str, range(12)))
    assert green_shards(team, "spread", "where") == len(SHARDS)


def test_two_runs_take_turns_in_the_gpu_pool(team):
    """The first run keeps only one Dask worker at its gate, so the other is free for the second."""
    first = launch_run(team.port, "first", SHARDS)
    try:
        wait_until((team.lab.folder / "first.pid").exists)
        command = start_behind_another_run(team.lab, "second")
    finally:
        (team.lab.folder / "first").unlink()
    wait_for_success(team, first)
    (second,) = json.loads(command.communicate(timeout=180)[0])["runs"]

    def time_of(run_id, step, event):
        log = team.instance.all_logs(run_id, of_type=event)
        return next(entry.timestamp for entry in log if entry.step_key == step)

    first_ended = time_of(first, "first__gate", dg.DagsterEventType.STEP_SUCCESS)
    assert time_of(second, "second__gate", dg.DagsterEventType.STEP_START) > first_ended
    assert len(team.lab.rows("second/gate")) == 12


def test_the_daemon_fires_a_cron_schedule(team):
    """This comes last, so that the wait for a full minute passes during the other tests."""
    scheduled = dg.RunsFilter(tags={"dagster/schedule_name": "timed_schedule"})
    backfill = wait_until(lambda: team.instance.get_runs(scheduled))[-1]
    wait_for_success(team, backfill.run_id)
    (run,) = team.instance.get_runs(dg.RunsFilter(job_name="timed"))
    assert run.tags[BACKFILL_TAG] == backfill.run_id
    assert [row["upper"] for row in team.lab.rows("timed/upper")] == [f"WORD{n}" for n in range(12)]
    assert green_shards(team, "timed", "upper") == len(SHARDS)
