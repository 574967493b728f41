"""Runs that no launcher started, in an instance whose launcher starts containers."""

import os
import subprocess
import sys
from pathlib import Path

import dagster as dg
import pytest
import yaml

import seqassets
from seqassets.defs.instance import (
    PROCESS_TAG,
    claim_tags,
    close_dead_runs,
    open_instance,
)
from seqassets.defs.mirror import mirror
from seqassets.store.layout import process_name
from seqassets_tests.defs.servers import stopped_afterwards
from seqassets_tests.defs.test_runs import statuses
from seqassets_tests.lab import numbered, wait_until

STATUS = dg.DagsterRunStatus


@pytest.fixture
def instance(lab, own_stages, monkeypatch):
    launcher = {"module": "seqassets_tests.defs.container_launcher", "class": "ContainerLauncher"}
    settings = {
        "telemetry": {"enabled": False},
        "run_launcher": launcher,
        "run_monitoring": {"enabled": True, "poll_interval_seconds": 1},
    }
    home = lab.write("home/dagster.yaml", yaml.safe_dump(settings)).parent
    monkeypatch.setenv("DAGSTER_HOME", str(home))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    lab.write("a.csv", numbered(3))
    gate = {"use": "my_stages:Gate", "at": "1", "shut": str(lab.write("shut", "wait"))}
    lab.define("a.csv", gate=gate).project._store.create()
    with open_instance(lab.project._store) as instance:
        yield instance


def add_run(lab, instance, status, tags=None, **options):
    job = seqassets.definitions(lab.file).resolve_job_def("p")
    return instance.create_run_for_job(job, status=status, tags=tags, **options).run_id


def test_the_daemon_fails_a_run_that_lost_its_container_and_not_a_build(lab, instance):
    command = [Path(sys.executable).with_name("dagster-daemon"), "run", "--empty-workspace"]
    daemon, build = subprocess.Popen(command, cwd=lab.folder), lab.start("build")
    with stopped_afterwards(daemon):
        try:
            wait_until((lab.folder / "shut.pid").exists)
            assert not instance.get_runs()
            # Once the second has failed, monitoring has been over every run.
            for _ in range(2):
                lost = add_run(lab, instance, STATUS.STARTED)
                wait_until(lambda lost=lost: instance.get_run_by_id(lost).is_failure)
            assert build.poll() is None
        finally:
            (lab.folder / "shut").unlink()
            build.communicate()
    mirror(instance, lab.graph)
    assert (build.returncode, statuses(instance)) == (0, ["MATERIALIZED"])


def test_a_run_that_inherits_a_dead_process_is_left_to_start(lab, instance):
    ended = subprocess.Popen([sys.executable, "-c", ""])
    ended.wait()
    dead = {PROCESS_TAG: process_name().replace(f"@{os.getpid()}", f"@{ended.pid}")}
    parent = add_run(lab, instance, STATUS.STARTED)
    tags = claim_tags(parent) | dead
    instance.add_run_tags(parent, tags)
    again = add_run(lab, instance, STATUS.STARTING, tags, parent_run_id=parent, root_run_id=parent)
    close_dead_runs(instance)
    statuses = [instance.get_run_by_id(run).status for run in (parent, again)]
    assert statuses == [STATUS.FAILURE, STATUS.STARTING]
