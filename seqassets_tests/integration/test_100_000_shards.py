"""More shards than Linux lets a process map. They are links to a hundred real ones."""

import numpy as np

from seqassets.engine.exchange.calls import Worker
from seqassets.engine.exchange.rounds import Rounds, Run
from seqassets.stage_api import Input, Rows
from seqassets.stage_api.context import Context, bind
from seqassets.stages.rows.dedupe import Dedupe
from seqassets.stages.rows.shuffle import Shuffle
from seqassets.store.shards.rows import AssetFiles
from seqassets.store.versions import Versions

REAL, COPIES = 100, 1000


def test_an_asset_of_100_000_shards_opens_answers_loads_and_feeds_stages(lab):
    lab.write_rows("a.jsonl", [{"n": number} for number in range(REAL)])
    lab.define({"path": "a.jsonl", "shard_rows": 1}).build()
    store, small = lab.project._store, lab.version("raw")
    readings = [
        small.readings[0].model_copy(update={"files": [f"{n}.jsonl"]}) for n in range(COPIES)
    ]
    changes = {"id": "f" * 16, "shards": small.shards * COPIES, "readings": readings}
    version = small.model_copy(update=changes)
    assert Versions(store, "p/raw").publish(version, lambda: True, plain=True)
    expected, asset = list(range(REAL)) * COPIES, lab.asset("raw")

    assert asset.arrow()["n"].to_pylist() == expected
    assert asset.dataset()[99_998] == {"n": 98}
    loader = asset.loader(batch_size=64, columns=["n"])
    assert next(iter(loader))["n"].tolist() == [row % REAL for row in loader.rows(0, 0)]
    assert lab.project.sql("select sum(n) from p.raw")[0][0].as_py() == sum(expected)
    assert lab.project.trace("p/raw", row=99_998)["sources"] == [{"file": "999.jsonl", "line": 99}]

    def plan(stage):
        stage, files = bind(stage, Context(store, {}, {})), AssetFiles.of_version(store, version)
        worker = Worker(store, stage, lambda span: Rows(span, files.of_span(span)))
        run = Run(store, lambda calls, rows: enumerate(call(worker) for call in calls))
        rounds = Rounds(store, type(stage).__name__, run, stage)
        return stage.plan(Input(files, lambda part: None, None, decider=rounds))

    repeats = [task.params["repeats"] for task in plan(Dedupe(column="n"))]
    assert list(map(len, repeats)) == [n >= REAL for n in range(len(expected))]
    first = version.shards[REAL - 1].manifest.parts[0].content[:12]
    assert repeats[-1].table()["first"].to_pylist() == [f"train part {first} row 0"]

    last = plan(Shuffle(seed=1))[-1]
    (taken,) = last.inputs[0].take(last.params["draw0"].table()["numbers"][0].as_py())
    assert taken["n"].to_pylist() == [
        np.random.default_rng(1).permutation(len(expected))[-1] % REAL
    ]
