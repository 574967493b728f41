import pytest

from seqassets.engine.planning.plans import AssetPlan, PlannedShard
from seqassets.engine.progress import Reporter
from seqassets.engine.reports.plan import Cost, estimate, plan_report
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
    size = sum(shard.manifest.written_size for shard in lab.version("upper").shards)
    assert sampled["p/upper"]["bytes"] == pytest.approx(size, rel=0.1)
    assert from_first == pytest.approx(size * 3 / 4, rel=0.01)


def test_shards_that_take_no_time_still_cost_their_bookkeeping():
    plan = AssetPlan("p/a", [PlannedShard() for _ in range(3000)], [])
    assert estimate(plan, Cost(seconds=0, size=1)) == {"seconds": 6, "bytes": 3000}


SLOW_TO_LOAD = """
import time
from seqassets import Stage

class Loads(Stage):
    def prepare(self):
        time.sleep(0.4)

    def build(self, task, out):
        if "loaded" not in vars(self):
            time.sleep(0.6)
            out.loaded(vars(self).setdefault("loaded", 0.6))
        for batch in task.batches():
            out.write(batch.split, batch.rows, batch.origins)
"""


def test_loading_counts_once_however_many_shards_are_due(lab):
    lab.write("slow.py", SLOW_TO_LOAD)
    lab.write("a.csv", numbered(100))
    lab.define({"path": "a.csv", "shard_rows": 10}, loads={"use": "slow:Loads"})

    def estimated(sample=None):
        return plan_report(lab.graph, [], Reporter(lab.said.append), sample)["p/loads"]["seconds"]

    assert 1 <= estimated(sample=20) < 5
    lab.build(shards=[0])
    assert 1 <= estimated() < 5
    lab.build(shards=range(9))
    assert 1 <= estimated() < 5
    lab.build()
    assert estimated() == 0
