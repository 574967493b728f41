"""The command builds ahead of Dagster, and its runs still tell the truth."""

import os
import signal
from functools import partial

import dagster as dg
import psutil
import pytest

from seqassets.defs.channel import Channel
from seqassets.defs.compat import waits_for_pool
from seqassets.defs.replay import replay
from seqassets_tests.defs.test_runs import statuses
from seqassets_tests.lab import has_ended, numbered, wait_until

GREEN, RED = "MATERIALIZED", "FAILED"


def test_the_work_is_done_while_dagster_is_still_loading(lab, instance):
    lab.write("slow/sitecustomize.py", HELD_UNTIL_BUILT)
    path = os.pathsep.join([str(lab.folder / "slow"), os.environ.get("PYTHONPATH", "")])
    build = lab.start("build", env=os.environ | {"PYTHONPATH": path})
    assert build.communicate()[0].count("p/rare") == 1
    (run,) = instance.get_runs()
    assert run.is_success
    assert statuses(instance, dg.AssetKey(["p", "rare"])) == [GREEN] * 3
    assert any("p/gate: built 3 shards" in entry.message for entry in instance.all_logs(run.run_id))


HELD_UNTIL_BUILT = """
import os, sys, time

def hold(event, arguments):
    if event == "import" and arguments[0] == "dagster":
        deadline = time.monotonic() + 120
        while not os.path.exists("store/p/rare"):
            assert time.monotonic() < deadline, "the build waits for Dagster"
            time.sleep(0.05)

sys.addaudithook(hold)
"""


def test_a_failed_shard_is_red_and_the_others_go_on(lab, instance):
    gate = {"use": "my_stages:Gate", "at": "6", "shut": str(lab.write("shut", "raise"))}
    upper = {"use": "my_stages:Upper", "column": "text"}
    lab.define({"path": "a.csv", "shard_rows": 5}, gate=gate, upper=upper).run("build", status=1)
    for stage in ("gate", "upper"):
        assert statuses(instance, dg.AssetKey(["p", stage])) == [GREEN, RED, GREEN]
    assert all(run.is_finished for run in instance.get_runs())


def test_a_run_that_is_cancelled_in_the_ui_stops_the_command(lab, instance):
    shut = lab.write("shut", "wait")
    as_in_the_background = partial(signal.signal, signal.SIGINT, signal.SIG_IGN)
    build = lab.start("build", preexec_fn=as_in_the_background)
    wait_until(shut.with_suffix(".pid").exists)
    started = dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED])
    (run,) = wait_until(lambda: instance.get_runs(started))
    instance.report_run_canceling(run)
    assert "Traceback" not in build.communicate()[1] and build.returncode
    assert instance.get_run_by_id(run.run_id).status == dg.DagsterRunStatus.CANCELED
    assert statuses(instance)[:2] == [GREEN] * 2


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_a_stage_that_may_use_a_gpu_waits_for_the_pool(lab, instance, own_stages, is_interrupted):
    pooled = "class Pooled(Gate):\n    def wanted_device(self):\n        return 'auto'\n"
    own_stages.write_text(own_stages.read_text() + pooled)
    lab.define("a.csv", gate={"use": "my_stages:Pooled", "at": "none", "shut": "absent"})
    storage = instance.event_log_storage
    storage.set_concurrency_slots("gpu", 1)
    storage.claim_concurrency_slot("gpu", "another", "step")
    build = lab.start("build")
    (run,) = wait_until(instance.get_runs)
    wait_until(lambda: waits_for_pool(instance, run.run_id, "gpu"))
    assert list(lab.reasons()) == ["gate"]
    if is_interrupted:
        build.send_signal(signal.SIGINT)
    else:
        storage.free_concurrency_slots_for_run("another")
    build.communicate()
    ended = instance.get_run_by_id(run.run_id)
    assert ended.is_finished and ended.is_success == (not is_interrupted) == (not lab.reasons())


def test_the_death_of_the_recorder_is_an_error_and_loses_no_shard(lab, instance):
    shut = lab.write("shut", "wait")
    build = lab.start("build", "--workers", 1)
    wait_until(shut.with_suffix(".pid").exists)
    (recorder,) = psutil.Process(build.pid).children()
    recorder.kill()
    wait_until(lambda: has_ended(recorder.pid))
    shut.unlink()
    assert "records the build in Dagster died" in build.communicate()[1]
    assert (build.returncode, lab.asset("gate").arrow().num_rows) == (1, 12)


def test_a_build_with_no_run_leaves_the_users_dagster_home_alone(lab, tmp_path, monkeypatch):
    """Such a build kills the recorder at any moment, perhaps with half of the tables made."""
    lab.write("a.csv", numbered(2))
    lab.define("a.csv").build()
    (home := tmp_path / "own home").mkdir()
    monkeypatch.setenv("DAGSTER_HOME", str(home))
    to_recorder, to_build = os.pipe(), os.pipe()
    Channel(to_build[0], to_recorder[1]).close()
    replay(lab.graph, channel := Channel(to_recorder[0], to_build[1]), os.getppid())
    channel.close()
    assert list(home.iterdir()) == []
