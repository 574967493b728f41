"""The checks of a version that is too large for the build's own process."""

import random

import pytest

from seqassets import SeqassetsError
from seqassets.engine.checks.checker import Checker
from seqassets.engine.checks.shared_rows import Comparison
from seqassets.engine.exchange import buckets, for_checks
from seqassets.engine.exchange.calls import Worker
from seqassets.engine.exchange.rounds import Run
from seqassets.store import sorted_files


@pytest.fixture(autouse=True)
def _all_is_large(monkeypatch):
    monkeypatch.setattr(for_checks, "_IN_MEMORY_ROWS", 0)
    monkeypatch.setattr(for_checks, "_ROWS_A_CALL", 100)
    monkeypatch.setattr(buckets, "BUCKET_BYTES", 5_000)
    monkeypatch.setattr(sorted_files, "BLOCK_BYTES", 300)


@pytest.mark.parametrize("in_files", [False, True])
def test_leaks_and_distinct_values_are_those_of_plain_python(lab, in_files):
    rng = random.Random(1)
    words = ["", None, *["often"] * 200, *(f"w{n}" for n in range(900))]
    given = {"train": rng.choices(words, k=700), "dev": rng.choices(words, k=90)}
    given["test"] = rng.choices(words, k=150)
    for split, texts in given.items():
        lab.write_rows(f"{split}.jsonl", [{"n": 1, "text": text} for text in texts])
    lab.define({"path": {split: f"{split}.jsonl" for split in given}, "shard_rows": 60})
    lab.build(workers=1)
    store = lab.graph.store

    def run(calls, rows):
        return enumerate(call(Worker(store)) for call in calls)

    workers = Run(store, run) if in_files else None
    found = Comparison.of_columns(store, lab.version("raw"), workers, ["text"])
    assert [
        (leak.split, leak.other, list(zip(leak.rows, leak.other_rows, strict=True)))
        for leak in found.leaks()
    ] == [
        (a, b, [(n, given[b].index(t)) for n, t in enumerate(given[a]) if t and t in given[b]])
        for a, b in (("test", "dev"), ("test", "train"), ("dev", "train"))
    ]
    for split, texts in given.items():
        assert found.distinct(split) == len({text or None for text in texts})


def test_workers_count_the_rows_left_and_compare_a_user_s_groups(lab):
    lab.write(
        "my_stages.py",
        """
import numpy as np
from seqassets.stage_api import Stage, Task

class Overlapping(Stage):
    samples = True

    def plan(self, input):
        return [Task([input.split("train")], {"first": 100 * n}) for n in range(input.shard_count)]

    def build(self, task, out):
        numbers = np.arange(150) + task.params["first"]
        (rows,) = task.inputs[0].take(numbers)
        out.write("test" if task.params["first"] == 300 else "train", rows, numbers)

    def groups(self, rows):
        return rows.select(["family"])
""",
    )
    lab.write_rows("a.jsonl", [{"text": f"w{n}", "family": n // 60} for n in range(800)])
    stage = {"use": "my_stages:Overlapping", "checks": {"leakage": "warn"}}
    lab.define({"path": "a.jsonl", "shard_rows": 200}, it=stage).build(workers=2)
    checks = {check.name: check for check in Checker(lab.graph, lab.version("it")).run()}
    assert "450 used, 0 set aside, 350 unselected" in checks["accounting"].message
    assert checks["leakage"].message.startswith("50 of the 150 rows of test also occur in train")
    source = lab.folder.joinpath("my_stages.py").read_text()
    lab.write("my_stages.py", source.replace("arange(150)", "arange(10, 110)"))
    with pytest.raises(SeqassetsError, match="50 of the 100 rows of test share their group"):
        lab.define({"path": "a.jsonl", "shard_rows": 200}, it={"use": stage["use"]}).build(
            workers=2
        )
