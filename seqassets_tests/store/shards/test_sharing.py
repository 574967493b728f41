"""Parts share the columns that a stage leaves alone, and have the same rows as if they did not."""

import json
import pickle
import random

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqassets import SeqassetsError
from seqassets.store.hashing import content_hash
from seqassets.store.public_folder import NOTE
from seqassets.store.shards import tables
from seqassets.store.shards.parts import part_files
from seqassets.store.upkeep.gc import collect
from seqassets_tests.faults.project import damage
from seqassets_tests.lab import Lab

OWN = '''
import numpy as np, pyarrow as pa, pyarrow.compute as pc
import seqassets


@seqassets.per_row
def size(text: str) -> int:
    if len(text) % 11 == 0:
        raise seqassets.SetAside("unlucky")
    return len(text)


class Shout(seqassets.Stage):
    def transform(self, batch):
        return batch.append_column("shout", pc.utf8_upper(batch["text"]))


class Keep(seqassets.Stage):
    every: int

    def build(self, task, out):
        for batch in task.batches(7):
            out.write(*out.keep(batch, batch.rows["id"].to_numpy() % self.every > 0, "multiple"))


class Forge(seqassets.Stage):
    """Its origins are true, but from some row on its values are not the input's."""

    start: int

    def build(self, task, out):
        for batch in task.batches(5):
            is_late = pc.greater_equal(batch.rows["id"], self.start)
            score = pc.if_else(is_late, pc.negate(batch.rows["score"]), batch.rows["score"])
            place = batch.rows.schema.get_field_index("score")
            out.write(batch.split, batch.rows.set_column(place, "score", score), batch.origins)


class Turn(seqassets.Stage):
    """It reads one column, and writes the rows with later ids last, backwards or twice."""

    twice: bool

    def build(self, task, out):
        late = []
        for batch in task.batches(4, columns=["id"]):
            is_late = batch.rows["id"].to_numpy() % 60 > 20
            out.write_with(batch.filter(~is_late))
            late.append(batch.filter(is_late))
        for batch in late if self.twice else reversed(late):
            order = np.arange(len(batch.rows))
            order = order.repeat(2) if self.twice else order[::-1]
            rows, origins = batch.rows.take(order), batch.origins[order]
            out.write_with(batch._replace(rows=rows, origins=origins))
'''
LAST = {"use": "filter", "where": "id < 3"}


def write_pages(lab, count=200, seed=0):
    chance = random.Random(seed)
    texts = [f"page{chance.randrange(count)} " * chance.randint(1, 40) for _ in range(count)]
    table = {
        "id": range(count),
        "text": [None if chance.random() < 0.03 else text for text in texts],
        "score": [chance.choice([0.0, float("nan"), None, chance.random()]) for _ in texts],
        "input_ids": pa.array([[n] * (1 + n % 5) for n in range(count)], pa.list_(pa.int32())),
        "meta": [{"tag": chance.choice("abc"), "is_new": chance.random() < 0.5} for _ in texts],
    }
    pq.write_table(pa.table(table), lab.folder / "a.parquet")
    lab.write("own.py", OWN)
    return lab


def own_objects(lab, stage):
    """The columns of each Arrow object that was written for the stage."""
    files = (file for shard in lab.version(stage).shards for file in shard.manifest.files)
    paths = (lab.store / ".seqassets" / file.key for file in files if file.index)
    return [pa.ipc.open_file(path).schema.names for path in paths]


def random_stage(chance, number):
    cut = chance.randrange(120)
    return chance.choice(
        [
            {"use": "filter", "where": f"id % {chance.randint(2, 9)} > 0"},
            {"use": "filter", "where": f"id >= {cut // 3}"},
            {"use": "filter", "column": "text", "min_length": cut},
            {"use": "derive", "columns": {f"new{number}": f"id * {cut}"}},
            {"use": "derive", "columns": {"text": f"case when id < {cut} then text else 'x' end"}},
            {
                "use": "derive",
                "columns": {f"new{number}": "meta.tag", "gone": "1"},
                "drop": ["gone"],
            },
            {"use": "dedupe", "column": "text"},
            {"use": "split", "from_split": "train", "method": "balanced", "group_by": "id"}
            | {"splits": {"train": 0.8, f"test{number}": "rest"}},
            {"use": "own:size", "output": f"size{number}"},
            {"use": "own:Keep", "every": chance.randint(2, 9)},
            {"use": "own:Forge", "start": cut},
            {"use": "own:Turn", "twice": chance.random() < 0.5},
        ]
    ) | {"checks": {"leakage": "skip"}}


def all_that_readers_see(lab, stages):
    project, seen = lab.project, {}
    for stage in stages:
        asset = project.asset(name := f"p/{stage}")
        seen[stage] = [asset.version, project.sql(f"select * from p.{stage}").to_pylist()]
        for split in asset.splits:
            rows = asset.arrow(split)
            seen[stage] += [rows.schema, rows.to_pylist(), asset.dataset(split).to_list()]
            for row in {0, len(rows) // 2, len(rows) - 1} if len(rows) else ():
                seen[stage].append(project.trace(name, row=row, split=split)["sources"])
    seen["rejects"] = project.sql("select * from rejects order by all").to_pylist()
    # In text, NaN equals itself and 0.0 differs from -0.0.
    return {name: list(map(repr, values)) for name, values in seen.items()}


@pytest.mark.parametrize(
    ("either_store", "seed"),
    [*(("folder", seed) for seed in range(8)), ("bucket", 8), ("bucket", 9)],
    indirect=["either_store"],
)
def test_random_pipelines_give_the_same_with_and_without_sharing(either_store, tmp_path, seed):
    chance = random.Random(seed)
    stages = {f"s{number}": random_stage(chance, number) for number in range(5)}
    stages["last"] = {"use": "derive", "columns": {"one": "1"}, "checks": {"leakage": "skip"}}
    source = {"path": "a.parquet", "shard_rows": chance.choice([23, 60, 500])}
    shared, flat = (write_pages(Lab(tmp_path / name), 120, seed) for name in ("shared", "flat"))
    shared.define(source, **stages).build()
    flat.define(source, **{name: each | {"folder": True} for name, each in stages.items()}).build()
    assert any(shared.version(stage).is_shared for stage in stages)
    assert not any(flat.version(stage).is_shared for stage in stages)
    expected = all_that_readers_see(flat, stages)
    for name, seen in all_that_readers_see(shared, stages).items():
        assert seen == expected[name], name
    store = shared.project._store
    for shard in (shard for stage in stages for shard in shared.version(stage).shards):
        for file in part_files(store, shard):
            assert content_hash(file.table()) == file.part.content
    collect(store, 0, dry_run=False)
    assert damage(shared) == []


def test_a_users_stages_store_only_their_own_columns(lab):
    stages = {
        "kept": {"use": "own:Keep", "every": 10},
        "sized": {"use": "own:size"},
        "loud": {"use": "own:Shout"},
        "forged": {"use": "own:Forge", "start": 100},
    }
    write_pages(lab).define("a.parquet", **stages, last=LAST).build()
    found = [own_objects(lab, stage) for stage in stages]
    assert found == [[], [["size"]], [["shout"]], [["score"]]]
    (raw,), (part,) = (lab.version(stage).shards[0].manifest.parts for stage in ("raw", "forged"))
    # Selections are composed, so the part names the source's object itself.
    assert part.pieces[0].object == raw.pieces[0].object and len(part.pieces) == 4
    status = lab.json("status")["assets"]
    assert status["p/kept"]["bytes_added"] < status["p/raw"]["bytes_added"] / 5
    assert status["p/kept"]["bytes"] > status["p/raw"]["bytes"] / 2


def test_a_part_with_under_half_of_its_objects_rows_is_flat(lab):
    halves = {f"from{n}": {"use": "filter", "where": f"id >= {n}"} for n in (100, 101, 102)}
    write_pages(lab).define("a.parquet", **halves, last=LAST | {"where": "id > 0"}).build()
    assert [lab.version(stage).is_shared for stage in halves] == [True, False, True]
    assert len(datasets.load_from_disk(str(lab.store / "p/from101"))["train"]) == 99


def everything_in(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_no_public_folder_or_push_has_a_row_that_was_set_aside(lab, tmp_path):
    rows = [{"text": "secret" if n == 4 else f"word{n}", "key": f"hidden{n}"} for n in range(9)]
    lab.write_rows("a.jsonl", rows)
    kept = {"use": "filter", "where": "length(text) < 6", "column": "text", "drop": ["key"]}
    last = {"use": "derive", "columns": {"one": "1"}}
    lab.define("a.jsonl", kept=kept, last=last).build()
    link = lab.store / "p/kept"
    assert [path.name for path in link.iterdir()] == [NOTE]
    assert 'asset("p/kept").dataset("train")' in (link / NOTE).read_text()
    lab.project.push("p/kept", tmp_path / "pushed")
    pushed = pq.read_table(tmp_path / "pushed/data").to_pylist()

    assert lab.asset("kept").path == link.resolve() and not (link / NOTE).exists()
    expected = [{"text": f"word{n}"} for n in range(9) if n != 4]
    assert datasets.load_from_disk(str(link))["train"].to_list() == pushed == expected
    for folder in (link, lab.store / "p/last", tmp_path / "pushed"):
        assert b"secret" not in everything_in(folder) and b"hidden" not in everything_in(folder)
    collect(lab.project._store, 0, dry_run=False)
    assert damage(lab) == []


def test_a_folder_is_written_when_it_is_asked_for_and_no_stage_runs_again(lab):
    kept = {"use": "filter", "where": "id != 1"}
    write_pages(lab).define("a.parquet", kept=kept, last=LAST).build()
    version = lab.asset("kept").version
    for stages in ({"kept": kept | {"folder": True}, "last": LAST}, {"kept": kept}):
        assert not any(lab.define("a.parquet", **stages).build().values())
        assert len(datasets.load_from_disk(str(lab.store / "p/kept"))["train"]) == 199
    assert lab.asset("kept").version == version
    with pytest.raises(SeqassetsError, match=r"kept.folder: write true"):
        lab.define("a.parquet", kept=kept | {"folder": "out"}).build()


def test_a_users_own_setting_called_folder_is_still_theirs(lab):
    source = "import seqassets\n@seqassets.per_row\ndef at(id: int, *, folder: str) -> str:\n"
    write_pages(lab).write("places.py", f"{source}    return f'{{folder}}/{{id}}'")
    lab.define("a.parquet", at={"use": "places:at", "folder": "pictures"}).build()
    assert lab.column("at", "at")[3] == "pictures/3"


@pytest.mark.parametrize("first", ["added", "kept"])
def test_large_shared_rows_are_mapped_and_not_held_in_memory(lab, monkeypatch, first):
    stages = {
        "added": {"use": "derive", "columns": {"twice": "id * 2"}},
        "kept": {"use": "filter", "where": "id % 5 > 0"},
    }
    stages = {first: stages.pop(first), "second": stages.popitem()[1]}
    write_pages(lab).define({"path": "a.parquet", "shard_rows": 50}, **stages, last=LAST).build()
    monkeypatch.setattr(tables, "COPIED_BYTES", 0)
    monkeypatch.setattr("seqassets.store.hugging_face.COPIED_BYTES", 0)
    dataset, expected = lab.asset("second").dataset(), [2 * n for n in range(200) if n % 5]
    assert dataset.cache_files and list(pickle.loads(pickle.dumps(dataset))["twice"]) == expected
    # Objects with the same rows are joined where they lie. Others are copied once.
    assert len(list(lab.store.rglob("joined.arrow"))) == (first == "kept")
    objects = set(lab.store.glob(".seqassets/objects/*/*"))
    assert list(dataset.map(lambda row: {"again": row["twice"]})["again"]) == expected
    assert set(lab.store.glob(".seqassets/objects/*/*")) == objects
    rows = lab.asset("second").arrow()
    assert rows["twice"].to_pylist() == expected
    assert not rows["text"].chunk(0).buffers()[2].is_mutable


def test_the_loader_gives_the_same_batches_from_shared_rows(tmp_path):
    stages = {
        "kept": {"use": "filter", "where": "id % 5 > 0 and list_count(input_ids) = len(input_ids)"},
        "added": {"use": "derive", "columns": {"twice": "id * 2"}},
        "again": {"use": "filter", "where": "id % 7 > 0"},
    }
    found = []
    for more in ({}, {"folder": True}):
        lab = Lab(tmp_path / str(len(more)))
        ids = ([n, None] if n == 51 else [n] * (1 + n % 5) for n in range(200))
        lab.write_rows("a.jsonl", [{"id": n, "input_ids": row} for n, row in enumerate(ids)])
        own = stages | {"again": stages["again"] | more, "last": LAST}
        lab.define({"path": "a.jsonl", "shard_rows": 64}, **own).build()
        assert lab.version("again").is_shared == (not more)
        options = {"max_tokens": 40, "pad_id": 0, "columns": ["input_ids", "twice"]}
        batches = lab.asset("again").loader(**options)
        found.append([{name: each.tolist() for name, each in b.items()} for b in batches])
    assert found[0] == found[1] and len(found[0]) > 10


@pytest.mark.usefixtures("either_store")
def test_gc_keeps_an_object_for_as_long_as_any_part_shares_it(lab):
    kept = {"use": "filter", "where": "id != 1"}
    write_pages(lab).define("a.parquet", kept=kept, last=LAST).build()
    lab.project.pin("p/kept")
    version, expected = lab.asset("kept").version, repr(lab.rows("p/kept"))
    old = lab.version("raw").shards[0].manifest.files[0].key
    write_pages(lab, seed=1).build()
    assert lab.json("gc", "--grace", "0")["bytes"] and lab.graph.store.storage.stat(old)
    assert repr(lab.asset("kept", version=version).arrow().to_pylist()) == expected


@pytest.mark.usefixtures("either_store")
def test_gc_frees_the_objects_that_nothing_names(lab):
    write_pages(lab).define("a.parquet", kept=LAST | {"where": "id != 1"}, last=LAST).build()
    write_pages(lab, seed=1).build()
    lab.run("gc", "--grace", "0")
    shards = (shard for stage in ("raw", "kept", "last") for shard in lab.version(stage).shards)
    needed = {file.key for shard in shards for file in shard.manifest.needed_files}
    assert {entry.key for entry in lab.project._store.storage.list("objects")} == needed


def test_an_object_opens_as_a_file_a_stream_and_a_source(lab, tmp_path):
    write_pages(lab).define({"path": "a.parquet", "shard_rows": 100}).build()
    first, second = sorted((lab.store / "p/raw/train").glob("*.arrow"))
    expected = lab.asset("raw").arrow()["text"].to_pylist()
    for opened in (pa.ipc.open_file(first), pa.ipc.open_stream(first)):
        assert opened.read_all()["text"].to_pylist() == expected[:100]
    other = Lab(tmp_path / "other")
    other.define(str(lab.asset("raw").path)).build()
    assert other.column("raw", "text") == expected
    other.write("both.arrow", first.read_bytes() + second.read_bytes())
    with pytest.raises(SeqassetsError, match="joined end to end"):
        other.define("both.arrow").build()


def test_columns_with_dictionaries_are_stored_and_shared(lab):
    lab.write(
        "coded.py",
        "import seqassets\nclass Coded(seqassets.Stage):\n    def build(self, task, out):\n"
        "        for split, rows, origins in task.batches(16):\n"
        "            code = rows['text'].dictionary_encode()\n"
        "            out.write(split, rows.append_column('code', code), origins)",
    )
    kept = {"use": "own:Keep", "every": 9}
    write_pages(lab).define("a.parquet", coded={"use": "coded:Coded"}, kept=kept, last=LAST).build()
    assert lab.version("kept").is_shared
    assert lab.column("kept", "code") == lab.column("kept", "text")
    assert np.array_equal(lab.column("kept", "id"), [n for n in range(200) if n % 9])
    assert json.loads((lab.store / ".seqassets/store.json").read_text()) == {"format": 2}
