"""The check that says whether an asset is stale, and the sensor's work to keep the UI true."""

import dagster as dg
import pytest

import seqassets
from seqassets.defs.compat import latest_check_event
from seqassets.defs.mirror import mirror
from seqassets.engine.ingest.read_task import ReadTask
from seqassets_tests.defs.test_runs import GATE, launch, statuses
from seqassets_tests.lab import numbered


def up_to_date(instance, stage):
    key = dg.AssetCheckKey(dg.AssetKey(["p", stage]), "up_to_date")
    _, result = latest_check_event(instance, key)
    return result.passed or result.description


def test_a_tick_adds_events_only_when_something_has_changed(lab, instance):
    def events_after_a_tick():
        mirror(instance, lab.graph)
        return instance.event_log_storage.get_maximum_record_id()

    checks = lab.project.build()["assets"]["p/gate"]["checks"]
    assert [check["name"] for check in checks] == ["accounting"]
    assert up_to_date(instance, "rare") is True
    after_build = instance.event_log_storage.get_maximum_record_id()
    assert events_after_a_tick() == after_build

    lab.write("a.csv", numbered(13))
    assert after_build < events_after_a_tick() == events_after_a_tick()
    assert up_to_date(instance, "gate") == "Due: 1 of 3 shards. Shard 2: input changed: p/raw."


def test_a_tick_does_not_read_a_large_file(lab, instance, monkeypatch):
    lab.build()
    lab.write("a.csv", numbered(200_000))
    monkeypatch.delattr(ReadTask, "run")
    mirror(instance, lab.graph)
    assert up_to_date(instance, "rare").startswith("a.csv is new or changed")


def test_a_stage_whose_code_is_broken_turns_every_asset_red(lab, instance, own_stages):
    sensor = seqassets.definitions(lab.file).resolve_sensor_def("p_store_sync")
    own_stages.write_text("def broken(:\n")
    with pytest.raises(dg.Failure, match="my_stages"):
        sensor(dg.build_sensor_context(instance))
    assert up_to_date(instance, "raw").startswith("The project cannot be loaded.")


def test_a_version_that_a_check_blocks_stays_red(lab, instance):
    lab.define({"path": "a.csv", "shard_rows": 5}, gate={"use": "my_stages:Careless"})
    with pytest.raises(seqassets.SeqassetsError, match="fails the accounting check"):
        lab.project.build()
    mirror(instance, lab.graph)
    assert statuses(instance) == ["FAILED"] * 3
    assert up_to_date(instance, "gate").endswith("is not published.")


def test_good_shards_go_on_through_a_stage_that_needs_the_failed_step_s_pool(lab, instance):
    gate = "class Pooled(Gate):\n    def wanted_device(self):\n        return 'auto'\n"
    lab.write("my_stages.py", (lab.folder / "my_stages.py").read_text() + gate)
    pooled = {"use": "my_stages:Pooled", "shut": str(lab.write("shut", "raise"))}
    source = {"path": "a.csv", "shard_rows": 5}
    lab.define(source, gate=pooled | {"at": "11"}, later=pooled | {"at": "none"})
    mirror(instance, lab.graph)
    assert not launch(lab, instance, range(1), raise_on_error=False).success
    for key in (GATE, dg.AssetKey(["p", "later"])):
        assert statuses(instance, key)[:2] == ["MATERIALIZED"] * 2
    assert list(lab.reasons()["later"]) == [2]
