import pytest

from seqassets.engine.planning.plans import AssetPlan, PlannedShard
from seqassets.engine.reports.plan import Cost, estimate
from seqassets_tests.lab import numbered


def test_plan_estimates_from_a_sample_and_then_from_past_shards(lab, own_stages):
    lab.write("a.csv", numbered(40_000, start=10_000))
    lab.define(
        {"path": "a.csv", "shard_rows": 10_000},
        upper={"use": "my_stages:Upper", "column": "text"},
        some={"use": "shuffle", "seed": 0, "splits": {"train": 30_000}},
    )
    assert "add --sample" in lab.run("plan").stdout
    sampled = lab.json("plan", "--sample", 4_000)["assets"]
    assert not lab.store.exists()
    assert sampled["p/some"]["bytes"] is None
    lab.build(shards=[0])
    from_first = lab.json("plan")["assets"]["p/upper"]["bytes"]
    lab.build()
    size = lab.version("upper").size
    assert sampled["p/upper"]["bytes"] == pytest.approx(size, rel=0.1)
    assert from_first == pytest.approx(size * 3 / 4, rel=0.01)


def test_shards_that_take_no_time_still_cost_their_bookkeeping():
    plan = AssetPlan("p/a", [PlannedShard() for _ in range(3000)], [])
    assert estimate(plan, Cost(seconds=0, size=1)) == {"seconds": 6, "bytes": 3000}
