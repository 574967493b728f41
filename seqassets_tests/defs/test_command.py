"""The command builds without Dagster, and the mirror then shows what it did."""

import signal
import subprocess
import sys
from functools import partial

import dagster as dg
import pytest

from seqassets.defs.compat import latest_check_event, waits_for_pool
from seqassets.defs.mirror import mirror
from seqassets.defs.schedules import tick
from seqassets.errors import SeqassetsError
from seqassets_tests.defs.test_runs import latest_checks, statuses
from seqassets_tests.defs.test_schedules import schedule
from seqassets_tests.lab import numbered, wait_until

GREEN, RED = "MATERIALIZED", "FAILED"
UPPER = {"use": "my_stages:Upper", "column": "text"}


@pytest.fixture
def own_home(instance, monkeypatch):
    monkeypatch.setenv("DAGSTER_HOME", instance.root_directory)


def test_the_command_imports_no_dagster_and_the_mirror_shows_its_work(lab, instance):
    command = [sys.executable, "-X", "importtime", "-m", "seqassets", "build"]
    imports = subprocess.run(command, cwd=lab.folder, capture_output=True, text=True).stderr
    assert "seqassets.engine.build" in imports and "dagster" not in imports
    mirror(instance, lab.graph)
    assert statuses(instance, dg.AssetKey(["p", "rare"])) == [GREEN] * 3
    assert latest_checks(instance, "gate") == {"accounting": True}
    assert not instance.get_runs()


def test_a_failed_shard_is_red_with_its_error_until_it_is_built(lab, instance):
    gate = {"use": "my_stages:Gate", "at": "6", "shut": str(lab.write("shut", "raise"))}
    lab.define({"path": "a.csv", "shard_rows": 5}, gate=gate, upper=UPPER).run("build", status=1)
    for _ in range(2):
        mirror(instance, lab.graph)
        for stage in ("gate", "upper"):
            assert statuses(instance, dg.AssetKey(["p", stage])) == [GREEN, RED, GREEN]
    (run,) = instance.get_runs()
    assert run.is_failure
    assert any("a.csv, line 8" in entry.message for entry in instance.all_logs(run.run_id))

    (lab.folder / "shut").unlink()
    lab.build()
    mirror(instance, lab.graph)
    assert statuses(instance, dg.AssetKey(["p", "upper"])) == [GREEN] * 3
    assert instance.get_runs_count() == 1


def test_a_failure_that_was_put_right_is_never_shown(lab, instance):
    lab.write("shut", "raise")
    with pytest.raises(SeqassetsError, match="shard 2"):
        lab.build()
    (lab.folder / "shut").unlink()
    lab.build()
    mirror(instance, lab.graph)
    assert not instance.get_runs()


def test_putting_a_setting_back_restores_the_checks_of_an_asset_with_no_partitions(lab, instance):
    good, letters = {"use": "filter", "where": "true"}, {"use": "my_stages:Letters"}
    lab.define("a.csv", kept=good, letters=letters).build()
    mirror(instance, lab.graph)
    with pytest.raises(SeqassetsError, match="nothing"):
        lab.define("a.csv", kept=good | {"where": "nothing"}, letters=letters).build()
    mirror(instance, lab.graph)
    assert not latest_check_event(
        instance, dg.AssetCheckKey(dg.AssetKey(["p", "letters"]), "accounting")
    )

    lab.define("a.csv", kept=good, letters=letters).build()
    for _ in range(2):
        mirror(instance, lab.graph)
    assert latest_checks(instance, "letters") == {"accounting": True}
    assert len(instance.fetch_materializations(dg.AssetKey(["p", "letters"]), 9).records) == 2


def test_a_check_that_blocked_the_command_is_shown(lab, instance):
    lab.define({"path": "a.csv", "shard_rows": 5}, gate={"use": "my_stages:Careless"})
    with pytest.raises(SeqassetsError, match="fails the accounting check"):
        lab.build()
    mirror(instance, lab.graph)
    assert statuses(instance) == [RED] * 3
    _, shown = latest_check_event(
        instance, dg.AssetCheckKey(dg.AssetKey(["p", "gate"]), "accounting")
    )
    assert not shown.passed and "neither used nor set aside" in shown.description

    events = instance.event_log_storage.get_maximum_record_id()
    mirror(instance, lab.graph)
    assert instance.event_log_storage.get_maximum_record_id() == events


def test_a_source_that_cannot_be_read_is_red(lab, instance):
    (lab.folder / "a.csv").unlink()
    with pytest.raises(SeqassetsError, match=r"a\.csv"):
        lab.build()
    mirror(instance, lab.graph)
    assert statuses(instance, dg.AssetKey(["p", "raw"])) == [RED]


def test_a_schedule_waits_for_the_command(lab, instance):
    schedule(lab)
    shut = lab.write("shut", "wait")
    build = lab.start("build")
    wait_until(shut.with_suffix(".pid").exists)
    assert tick(instance, lab.graph, "p").skip_message == "A run of p is still going."
    build.kill()
    build.communicate()
    assert isinstance(tick(instance, lab.graph, "p"), dg.RunRequest)


def test_with_the_user_s_own_home_the_command_makes_runs(lab, instance, own_home):
    (run_id,) = lab.json("build")["runs"]
    assert instance.get_run_by_id(run_id).is_success
    assert statuses(instance, dg.AssetKey(["p", "rare"])) == [GREEN] * 3
    assert any("p/gate: built 3 shards" in entry.message for entry in instance.all_logs(run_id))


def test_a_run_that_is_cancelled_in_the_ui_stops_the_command(lab, instance, own_home):
    shut = lab.write("shut", "wait")
    as_in_the_background = partial(signal.signal, signal.SIGINT, signal.SIG_IGN)
    build = lab.start("build", preexec_fn=as_in_the_background)
    wait_until(shut.with_suffix(".pid").exists)
    (run,) = instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED]))
    instance.report_run_canceling(run)
    assert "Traceback" not in build.communicate()[1] and build.returncode
    mirror(instance, lab.graph)
    assert instance.get_run_by_id(run.run_id).status == dg.DagsterRunStatus.CANCELED
    assert statuses(instance)[:2] == [GREEN] * 2


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_a_stage_that_may_use_a_gpu_waits_for_the_pool(lab, instance, own_home, is_interrupted):
    lab.define("a.csv", gate={"use": "my_stages:GpuGate", "at": "none", "shut": "absent"})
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
    mirror(instance, lab.graph)
    ended = instance.get_run_by_id(run.run_id)
    assert ended.is_finished and ended.is_success == (not is_interrupted) == (not lab.reasons())


def test_a_build_with_nothing_due_leaves_the_user_s_home_alone(lab, tmp_path, monkeypatch):
    lab.write("a.csv", numbered(2))
    lab.define("a.csv").build()
    (home := tmp_path / "own home").mkdir()
    monkeypatch.setenv("DAGSTER_HOME", str(home))
    assert lab.project.build()["runs"] == []
    assert list(home.iterdir()) == []
