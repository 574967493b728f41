"""A pipeline in which `concat` has more shards than the source, as Dagster sees it."""

import dagster as dg
import pytest

import seqassets
from seqassets.defs.instance import open_instance
from seqassets.defs.mirror import mirror
from seqassets.defs.partitions import tags_for_shards
from seqassets.defs.schedules import tick
from seqassets_tests.defs.test_runs import statuses
from seqassets_tests.lab import numbered


@pytest.mark.parametrize("builder", ["command", "job", "schedule"])
def test_the_keys_follow_the_asset_with_the_most_shards(lab, builder):
    lab.write("a.csv", numbered(2))
    lab.write("b.csv", numbered(6, start=2))
    stages = {
        "all": {"use": "concat", "inputs": ["raw", "b/raw"]},
        "kept": {"use": "filter", "where": "id != '3'"},
    }
    schedule = {"cron": "0 2 * * *", "quiet_seconds": 0}
    lab.define_all(
        p={"source": {"path": "a.csv"}, "stages": stages, "schedule": schedule},
        b={"source": {"path": "b.csv", "shard_rows": 2}},
    ).project._store.create()
    with open_instance(lab.project._store) as instance:
        mirror(instance, lab.graph)
        if builder == "command":
            lab.build_all()
        else:
            name, tags = "p", tags_for_shards(range(1))
            if builder == "schedule":
                name, tags = "p__backfill", tick(instance, lab.graph, "p").tags
            job = seqassets.definitions(lab.file).resolve_job_def(name)
            assert job.execute_in_process(instance=instance, tags=tags).success
        assert lab.column("kept", "id") == list("0124567")
        mirror(instance, lab.graph)
        assert len(instance.get_dynamic_partitions("p_shards")) == 4
        for stage in ("raw", "all", "kept"):
            assert statuses(instance, dg.AssetKey(["p", stage])) == ["MATERIALIZED"] * 4
        shown = instance.event_log_storage.get_maximum_record_id()
        mirror(instance, lab.graph)
        assert instance.event_log_storage.get_maximum_record_id() == shown
