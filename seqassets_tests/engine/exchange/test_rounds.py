"""The exchange, through stages that a user might write."""

import numpy as np
import pytest

from seqassets import SeqassetsError
from seqassets.columns.ranges import sort_order
from seqassets.engine.exchange import buckets
from seqassets.store import sorted_files
from seqassets.store.upkeep.gc import collect
from seqassets_tests.engine.exchange import stages
from seqassets_tests.manual import blocks

RANKED, DEALT, FAULTY = (f"{stages.__name__}:{name}" for name in ("Ranked", "Dealt", "Faulty"))


@pytest.fixture
def small_buckets(monkeypatch):
    monkeypatch.setattr(buckets, "BUCKET_BYTES", 6_000)
    monkeypatch.setattr(sorted_files, "BLOCK_BYTES", 200)


def define(lab, use, count=400, shard_rows=100):
    rng = np.random.default_rng(count)
    numbers = np.where(rng.random(count) < 0.3, 5, rng.integers(0, 1 << 40, count))
    lab.write_rows("a.jsonl", [{"n": n} for n in numbers.tolist()])
    lab.define({"path": "a.jsonl", "shard_rows": shard_rows}, it={"use": use})
    stages.CALLS.clear()
    return numbers


def ranks(numbers):
    return np.argsort(np.argsort(numbers, kind="stable")).tolist()


@pytest.mark.parametrize(("shard_rows", "workers"), [(70, 1), (5000, 1), (400, 2)])
def test_rounds_give_the_same_rows_for_any_shards_and_workers(
    lab, small_buckets, shard_rows, workers
):
    numbers = define(lab, RANKED, 2000, shard_rows)
    lab.build(workers=workers)
    assert lab.column("it", "rank") == ranks(numbers)
    assert stages.CALLS.count("rank") > 4 if workers == 1 else not stages.CALLS


def test_rows_go_to_the_tasks_that_their_keys_name(either_store, lab, small_buckets):
    numbers = define(lab, DEALT, 1000).tolist()
    lab.build(workers=1)
    dealt = sorted(numbers, key=lambda n: n % 10)
    assert lab.rows("p/it") == [{"n": n, "word": f"w{n % 3}"} for n in dealt]
    assert lab.project.trace("p/it", row=999)["sources"][0]["line"] == max(
        line for line, n in enumerate(numbers, 1) if n % 10 == 9
    )


def test_reads_grow_with_the_rows_and_not_with_parts_times_buckets(lab, monkeypatch):
    monkeypatch.setattr(buckets, "BUCKET_BYTES", 6_000)
    monkeypatch.setattr(sorted_files, "BLOCK_BYTES", 400)
    reads, read = [], sorted_files.read_sorted
    monkeypatch.setattr(sorted_files, "read_sorted", lambda *a: reads.append(1) or read(*a))
    counts = []
    for rows in (2_000, 8_000):
        numbers = define(lab, RANKED, rows, 100)
        reads.clear()
        lab.build(workers=1)
        assert lab.column("it", "rank") == ranks(numbers)
        counts.append(len(reads))
    assert counts[1] < 8 * counts[0]


def test_stored_decisions_serve_plans_and_later_builds_and_gc_frees_them(lab):
    numbers = define(lab, RANKED)
    with lab.open_build() as build:
        build.step("p/raw")
        build.step("p/it", {0})
        made = set(lab.store.rglob("*.arrow"))
        collect(lab.graph.store, 0, dry_run=False)
        assert {path for path in made if "cache" in path.parts} <= set(lab.store.rglob("*.arrow"))
    assert stages.CALLS == ["keys"] * 4 + ["count", "rank"]
    assert list(lab.reasons()["it"]) == [1, 2, 3]
    assert lab.build()["it"] == [1, 2, 3]
    assert len(stages.CALLS) == 6
    kept = sorted(path.name[:5] for path in lab.store.glob(".seqassets/cache/parts/*/*"))
    assert kept == ["0-4", "colle", "deliv", *["keys-"] * 4]
    collect(lab.graph.store, 0, dry_run=False)
    kept = [path.name for path in lab.store.glob(".seqassets/cache/parts/*/*")]
    assert [name[:5] for name in kept] == ["keys-"] * 4
    assert not lab.reasons()
    assert lab.column("it", "rank") == ranks(numbers)


def test_damaged_files_are_made_again(lab):
    numbers = define(lab, RANKED)
    with lab.open_build() as build:
        build.step("p/raw")
        build.step("p/it", {0})
    for path in lab.store.glob(".seqassets/cache/parts/*/*"):
        if path.name != "deliveries.arrow":
            content = bytearray(path.read_bytes())
            content[len(content) // 4] ^= 1
            path.write_bytes(content)
    assert lab.build()["it"] == [1, 2, 3]
    assert lab.column("it", "rank") == ranks(numbers)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("closure", "cannot send <lambda> to workers. Give it a method"),
        ("signed", '_keys gave a column "key" of int64 .* Make it uint64'),
        ("outside", 'to_rows needs a column "position" from 0 to 1'),
        ("no position", 'to_rows needs a column "position" .* Correct what _keys returns'),
    ],
)
def test_a_misuse_is_named(lab, fault, message):
    lab.write_rows("a.jsonl", [{"n": 1}, {"n": 2}])
    with pytest.raises(SeqassetsError, match=message):
        lab.define("a.jsonl", it={"use": FAULTY, "fault": fault}).build()


@pytest.mark.parametrize("count", [0, 1, 2, 1024, 5000])
def test_sort_order_is_a_stable_argsort(count):
    rng = np.random.default_rng(count)
    high, low = rng.integers(0, 4, count, np.uint64), rng.integers(0, 9, count, np.uint64)
    for keys in (low, high << np.uint64(62) | low, rng.integers(0, 1 << 64, count, np.uint64)):
        assert sort_order(keys).tolist() == np.argsort(keys, kind="stable").tolist()


def test_the_example_in_the_manual_works(lab):
    lab.write("my_stages.py", blocks("docs/stage-api.md", "python")[1])
    lab.write_rows("a.jsonl", [{"site": site} for site in "abacabd"])
    stage = {"use": "my_stages:Common", "column": "site", "at_least": 2}
    lab.define({"path": "a.jsonl", "shard_rows": 2}, common=stage).build()
    assert "".join(lab.column("common", "site")) == "abaab"
    assert lab.version("common").set_aside == {"rare": 2}
