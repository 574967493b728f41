"""An asset with more shards than a process may map or hold open, under lowered limits."""

import resource
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from seqassets import SeqassetsError
from seqassets.store.shards import rows, tables
from seqassets_tests.lab import Lab

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The limit is Linux's.")

SHARDS, ROOM = 90, 40
VALUES = [number * 7 % 100 for number in range(2 * SHARDS)]


def mapped_in(folder):
    return Path("/proc/self/maps").read_text().count(str(folder))


@pytest.fixture
def crowded(tmp_path, monkeypatch):
    """A lab in which mapping more than `ROOM` of the store's files at once is an error."""
    lab, memory_map = Lab(tmp_path), pa.memory_map

    def limited(path, *arguments):
        assert mapped_in(lab.store) < ROOM
        return memory_map(path, *arguments)

    monkeypatch.setattr(pa, "memory_map", limited)
    monkeypatch.setattr(tables, "free_mappings", lambda: ROOM - mapped_in(lab.store))
    monkeypatch.setattr(rows, "_RECENT_TABLES", 8)
    lab.write_rows("a.jsonl", [{"n": value, "input_ids": [value]} for value in VALUES])
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    highest = max(int(path.name) for path in Path("/proc/self/fd").iterdir())
    resource.setrlimit(resource.RLIMIT_NOFILE, (highest + 60, limits[1]))
    yield lab
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_it_is_built_on_queried_traced_and_loaded(crowded, capsys):
    crowded.define(
        {"path": "a.jsonl", "shard_rows": 2},
        mixed={"use": "shuffle", "seed": 1},
        unique={"use": "dedupe", "column": "n"},
        padded={"use": "pack", "mode": "pad", "length": 2, "pad_id": 0},
    ).build(workers=1)
    order = np.random.default_rng(1).permutation(len(VALUES))
    shuffled = [VALUES[number] for number in order]
    assert crowded.column("padded", "n") == list(dict.fromkeys(shuffled))
    asset, project = crowded.asset("mixed"), crowded.project
    assert list(asset.dataset()["n"]) == asset.arrow()["n"].to_pylist() == shuffled
    batches = asset.loader(batch_size=20, shuffle=False, columns=["n"])
    assert [n for batch in batches for n in batch["n"].tolist()] == shuffled
    assert project.sql("select n from p.mixed")["n"].to_pylist() == shuffled
    assert project.trace("p/mixed", row=170)["sources"][0]["line"] == order[170] + 1
    assert project.trace("p", line=int(order[0]) + 1)["assets"]["p/padded"]["fate"] == "used"
    # There is one copy of each of raw, mixed and padded, however often they are read.
    assert capsys.readouterr().err.count("vm.max_map_count") == 3


def test_without_room_for_the_copy_the_error_names_the_limit(crowded, monkeypatch):
    crowded.define({"path": "a.jsonl", "shard_rows": 4}).build()
    usage = tables.shutil.disk_usage(crowded.store)._replace(free=10)
    monkeypatch.setattr(tables.shutil, "disk_usage", lambda _: usage)
    with pytest.raises(SeqassetsError, match=r"45 shards are more .* No space .*vm.max_map_count"):
        crowded.asset("raw").arrow()


def test_the_room_is_what_the_system_allows_less_what_is_mapped(tmp_path):
    (path := tmp_path / "bytes").write_bytes(b"x")
    before = tables.free_mappings()
    held = [np.memmap(path, mode="r") for _ in range(200)]
    assert before - tables.free_mappings() == pytest.approx(len(held), abs=30)
