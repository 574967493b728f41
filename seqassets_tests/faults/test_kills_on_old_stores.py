"""SIGKILL at random steps of builds, `gc` and `Asset.path`, on a store that begins as format 1."""

import multiprocessing
import os
import random
import signal
import sys
from itertools import count

import datasets
import pytest

from seqassets.store.upkeep.gc import collect
from seqassets_tests.faults.project import damage
from seqassets_tests.lab import Lab
from seqassets_tests.released.test_promises import unpack

KILLS = int(os.environ.get("SEQASSETS_TEST_KILLS", "24"))
KILLS_A_STORE = 8
CHANGES = ("open", "os.rename", "os.link", "os.symlink", "os.remove", "os.rmdir", "os.mkdir")
STAGES = {
    "titled": {"use": "derive", "columns": {"title": "'page ' || id"}},
    "kept": {"use": "filter", "where": "id % 4 > 0"},
    "last": {"use": "derive", "columns": {"size": "length(title)"}},
}
# Each with about how many changes to the store it makes.
ACTIONS = {
    "build": (lambda lab: lab.build(), 250),
    "gc": (lambda lab: collect(lab.project._store, 0, dry_run=False), 60),
    "path": (lambda lab: lab.project.asset("pages/kept").path, 60),
}


def act_until(folder, action, last):
    steps = count(1)

    def on_event(event, arguments):
        if event not in CHANGES or (event == "open" and not arguments[2] & os.O_CREAT):
            return
        if next(steps) == last:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(on_event)
    ACTIONS[action][0](Lab(folder))


def write_pages(lab, count):
    pages = (" ".join(f"w{n % 10}x{word}" for word in range(12)) for n in range(count))
    lab.write_rows("pages.jsonl", [{"id": n, "text": text} for n, text in enumerate(pages)])


def assert_whole(lab, pinned, sizes):
    """The pinned version is as it was, and each asset has all the rows of one of these inputs."""
    assert lab.project.asset("pages/titled", version=pinned[0]).arrow().to_pylist() == pinned[1]
    titles = [row["title"] for row in lab.rows("pages/titled")]
    assert titles in [[f"page {n}" for n in range(size)] for size in sizes]
    for stage in ("kept", "last"):
        if (link := lab.store / "pages" / stage).exists():
            rows = lab.rows(f"pages/{stage}")
            assert [row["id"] for row in rows] in [[n for n in range(s) if n % 4] for s in sizes]
            assert lab.project.trace(f"pages/{stage}", row=0)["sources"][0]["line"] == 2
            if (link / "dataset_dict.json").exists():
                ids = datasets.load_from_disk(str(link))["train"]["id"]
                assert list(ids) in [[n for n in range(s) if n % 4] for s in sizes]
    assert damage(lab) == []


@pytest.mark.slow
@pytest.mark.parametrize("done", range(0, KILLS, KILLS_A_STORE))
def test_nothing_is_lost(tmp_path, done):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["duckdb", "filelock", "pyarrow.parquet", __name__])
    chance, lab, sizes = random.Random(done), unpack("0.2.0", tmp_path), [12]
    lab.define_all(pages={"source": {"path": "pages.jsonl", "shard_rows": 8}, "stages": STAGES})
    pinned = lab.project.asset("pages/titled").version, lab.rows("pages/titled")
    lab.project.pin("pages/titled")
    kills = 0
    while kills < KILLS_A_STORE:
        action = chance.choice(list(ACTIONS)) if len(sizes) > 2 else "build"
        if action == "build":
            sizes.append(sizes[-1] + 1)
            write_pages(lab, sizes[-1])
        step = chance.randint(1, ACTIONS[action][1])
        process = context.Process(target=act_until, args=(lab.folder, action, step))
        process.start()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
        kills += process.exitcode != 0
        assert_whole(lab, pinned, sizes)
        if len(sizes) > 2:
            lab.build()
            assert_whole(lab, pinned, sizes[-1:])
