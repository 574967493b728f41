import hashlib
import json
import multiprocessing
import os
import shutil
import signal
import sys
from collections import Counter
from itertools import count

import datasets
import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import seqassets
from seqassets import SeqassetsError, UsageError
from seqassets.graph.recorded_settings import safe_to_show
from seqassets.push import contents
from seqassets.push.provenance import publishable
from seqassets.store import file_names
from seqassets_tests.lab import Lab
from seqassets_tests.push.reading import build, by_the_card, files_by_split, listing, rows_of

FILES = {"use": "export", "format": "jsonl"}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_other_tools_read_the_rows_with_the_store_deleted(lab, out):
    import mlcroissant

    build(lab, ids={"use": "derive", "columns": {"input ids": "[id, id + 1]"}})
    expected = {split: lab.rows("p/ids", split) for split in ("train", "test")}
    assert "Sent 6 files of p/ids" in lab.run("push", "p/ids", out).stdout
    shutil.rmtree(lab.store)
    assert {s: rows.to_list() for s, rows in datasets.load_dataset(str(out)).items()} == expected
    found = duckdb.sql(f"from '{out}/data/train/*.parquet'").to_arrow_table()
    assert found.to_pylist() == expected["train"]
    described = mlcroissant.Dataset(out / "croissant.json")
    assert described.metadata.name == "p-ids"
    records = sorted(described.records("train"), key=lambda record: record["train/id"])
    assert [list(record["train/input%20ids"]) for record in records] == [
        row["input ids"] for row in expected["train"]
    ]


def test_the_card_tells_the_lineage_with_no_path_or_secret(lab, out, tiny_model):
    source = lab.write("in `odd|name.csv", "text,n\nCC,1\ndummy-secret\nC,2\n")
    function = "def n(text: str, *, api_key: str) -> int: return 1"
    lab.write("own.py", f"import seqassets\n@seqassets.per_row\n{function}")
    lab.define(
        {"path": str(source), "header_line": 1},
        kept={"use": "filter", "column": "text", "min_length": 2},
        own={"use": "own:n", "api_key": "dummy-secret"},
        ids={"use": "tokenize", "column": "text", "tokenizer": tiny_model("bert")},
    ).build()
    lab.project.push("p/ids", out)
    card = (out / "README.md").read_text()
    for fact in (
        hashlib.sha256(source.read_bytes()).hexdigest(),
        r"`` .../in `odd\|name.csv ``",
        "    min_length: 2",
        "    special_tokens: true",
        "| `too_short` | 1 |",
        "| `malformed` | 1 |",
        "| accounting | passed | Of 2 input rows: 1 used, 1 set aside",
        lab.version("ids").recipe.resources["tokenizer"],
    ):
        assert fact in card
    for text in (card, (out / "croissant.json").read_text()):
        assert "dummy-secret" not in text
        assert not any(part in text for part in (str(lab.folder.parent), tiny_model("bert")))
    # The file is no longer the one that gave this version, so its hash would mislead.
    source.write_text("text\nCCC\n")
    assert lab.project.push("p/ids", out)["sent"] == ["README.md"]
    assert "SHA-256" not in (out / "README.md").read_text()


@pytest.mark.parametrize(
    ("written", "published"),
    [
        ("~/my data/a.csv", ".../a.csv"),
        ("id in (from '/srv/x/ids.csv')", "id in (from '.../ids.csv')"),
        ("https://me:pw@host/a/b.csv?sig=1", "https://host/a/b.csv"),
        ({"storage_options": {"key": "k"}, "hf_token": "t"}, {"hf_token": "***"}),
        (
            {"slack_token": "t", "headers": {"Cookie": "c"}, "auth": ["me", "pw"]},
            {"slack_token": "***", "headers": {"Cookie": "***"}, "auth": "***"},
        ),
        ({"key": "id", "eos_token": "</s>", "max_tokens": 9, "author": "x"}, None),
        (["C/C=C/C", "a / b", "/", "data/a/b.csv", "s3://b/c/d"], None),
    ],
)
def test_what_may_be_published(written, published):
    shown = publishable(safe_to_show({"setting": written}, "own:Stage"))
    assert shown == {"setting": published or written}


def test_parquet_suits_the_hub(lab, out, monkeypatch):
    monkeypatch.setattr(contents, "_ROW_GROUP_BYTES", 100_000)
    values = np.random.default_rng(0).random(100_000)
    pq.write_table(pa.table({"x": values}), lab.folder / "a.parquet")
    lab.define("a.parquet").build()
    lab.project.push("p/raw", out)
    file = pq.ParquetFile(out / files_by_split(out)["train"][0])
    groups = [file.metadata.row_group(n) for n in range(file.num_row_groups)]
    assert max(group.num_rows for group in groups) <= 100_000 / 8
    assert all(group.column(0).has_offset_index for group in groups)
    assert np.array_equal(file.read()["x"], values)


@pytest.mark.usefixtures("either_store")
def test_only_what_changed_is_sent_and_only_our_own_files_go(lab, out):
    project = build(lab)
    first = lab.version("kept").id
    assert len(project.push("p/kept", out, dry_run=True)["sent"]) == 6
    assert not out.exists()
    project.push("p/kept", out)
    (out / "data/train/notes.txt").write_text("mine")
    before, old_rows = listing(out), rows_of(lab)
    assert "already holds" in lab.run("push", "p/kept", out).stdout

    planned = build(lab, rows=8).push("p/kept", out, dry_run=True)
    said = lab.run("push", "p/kept", out, "--dry-run").stdout
    assert "Of an earlier push, it would keep 3 files and remove 1." in said
    assert listing(out) == before
    done = project.push("p/kept", out)
    assert done == planned | {"dry_run": False}
    assert [len(done[key]) for key in ("sent", "kept", "removed")] == [3, 3, 1]
    assert by_the_card(out) == rows_of(lab)
    assert listing(out).keys() == before.keys() - set(done["removed"]) | set(done["sent"])

    # Rows that only move to a later file are copied there.
    assert len(build(lab, rows=11, start=-3).push("p/kept", out)["sent"]) == 3
    assert by_the_card(out) == rows_of(lab)
    project.push("p/kept", out, version=first)
    assert by_the_card(out) == old_rows


@pytest.mark.parametrize("is_edit", [False, True])
@pytest.mark.parametrize("name", ["README.md", "train.jsonl"])
def test_a_file_that_no_push_wrote_is_not_written_over(lab, out, name, is_edit):
    out.mkdir()
    if is_edit:
        build(lab, files=FILES).push("p/files", out)
    (out / name).write_text("mine")
    before = listing(out)
    with pytest.raises(SeqassetsError, match=f"has {name}, which no push wrote.*Nothing was sent"):
        build(lab, rows=8, files=FILES).push("p/files", out)
    assert listing(out) == before


@pytest.mark.usefixtures("either_store")
def test_an_asset_of_files_goes_as_it_is(lab, out):
    import mlcroissant

    build(lab, files=FILES).push("p/files", out)
    for name in ("train.jsonl", "test.jsonl"):
        assert (out / name).read_bytes() == (lab.asset("files").path / name).read_bytes()
    assert datasets.load_dataset(str(out))["train"].to_list() == lab.rows("p/kept")
    assert len(mlcroissant.Dataset(out / "croissant.json").metadata.distribution) == 2


def test_bad_destinations_and_damage_are_refused(lab, out):
    project = build(lab)
    for address, cause in (
        (lab.store / "x", "is inside the store"),
        ("s3://bucket/store/.seqassets/objects", "is inside a store"),
        (lab.file, "is a file"),
        ("https://host/x", "Cannot push to https://"),
        ("s3://key:secret@bucket/x", "takes its keys from the environment"),
        ("hf://models/a/b", "Write hf://datasets/OWNER/NAME"),
    ):
        with pytest.raises(UsageError, match=cause):
            project.push("p/kept", address)
    stored = next((lab.asset("kept").path / "test").glob("*.arrow"))
    stored.chmod(0o644)
    stored.write_bytes(stored.read_bytes().replace(b"word1000", b"ward1000"))
    with pytest.raises(SeqassetsError, match=r"fails its checksum.*verify --repair"):
        project.push("p/kept", out)
    assert not (out / "README.md").exists()
    entry = {"name": "../outside", "content": "0"}
    (out / ".seqassets-push.json").write_text(json.dumps({"asset": "p/kept", "entries": [entry]}))
    with pytest.raises(SeqassetsError, match="is damaged"):
        project.push("p/raw", out)


def test_a_source_is_never_replaced_and_another_asset_only_when_asked(lab, out):
    build(lab, files=FILES).push("p/files", out)
    before = listing(out)
    with pytest.raises(UsageError, match=r"holds p/files, which a push of p/kept would remove"):
        lab.project.push("p/kept", out)
    lab.define(out / "train.jsonl", files=FILES | {"columns": ["id"]}).build()
    with pytest.raises(UsageError, match=r"train\.jsonl: it is a source of p/raw"):
        lab.project.push("p/files", out)
    lab.write_rows("data/a.jsonl", [{"id": 1}])
    lab.define("data").build()
    with pytest.raises(UsageError, match="lies in a folder that is a source of p/raw"):
        lab.project.push("p/raw", lab.folder)
    assert listing(out) == before
    build(lab)
    lab.run("push", "p/kept", out, "--replace")
    assert by_the_card(out) == rows_of(lab) and "train.jsonl" not in listing(out)


@pytest.mark.parametrize("asset", ["p/kept", "p/files"])
def test_very_many_files_go_in_subfolders(lab, out, monkeypatch, asset):
    monkeypatch.setattr(file_names, "_MOST_FILES_IN_A_FOLDER", 2)
    monkeypatch.setattr(file_names, "_FILES_IN_A_SUBFOLDER", 2)
    build(lab, rows=14, files={"use": "export", "format": "parquet"}).push(asset, out)
    folders = Counter(name.rpartition("/")[0] for name in listing(out) if ".parquet" in name)
    assert sorted(folders.values()) == [1, 1, 2, 2]
    for folder in (out, lab.asset("files").path):
        loaded = datasets.load_dataset(str(folder))
        assert {split: rows.to_list() for split, rows in loaded.items()} == rows_of(lab)


def test_split_names_that_datasets_refuses_are_changed_without_a_clash(lab, out):
    names = {"All": "All_", "a-b": "a_b_", "a_b": "a_b"}
    lab.write_rows("a.jsonl", [{"text": name, "part": name} for name in names])
    lab.define({"path": "a.jsonl", "split_column": "part"}).build()
    lab.project.push("p/raw", out)
    assert {rows[0]["text"]: s for s, rows in datasets.load_dataset(str(out)).items()} == names
    assert "| `All` | `All_` |" in (out / "README.md").read_text()


@pytest.mark.parametrize("asset", ["p/raw", "p/files"])
def test_cells_go_with_the_names_of_their_genes(lab, out, asset):
    import anndata
    import pandas as pd

    for name, genes in (("a", ["ACTB", "CD4", "GAPDH"]), ("b", ["XIST", "CD8A", "ACTB"])):
        cells = anndata.AnnData(np.float32([[0, 3, 1]]), var=pd.DataFrame(index=genes))
        cells.write_h5ad(lab.folder / f"{name}.h5ad")
    lab.define("*.h5ad", files=FILES).build()
    lab.project.push(asset, out)
    shutil.rmtree(lab.store)
    found = []
    for row in datasets.load_dataset(str(out))["train"]:
        genes = json.loads((out / f"gene_lists/{row['gene_list']}.json").read_text())
        found.append([genes[position] for position in row["gene_positions"]])
    assert found == [["CD4", "GAPDH"], ["CD8A", "ACTB"]]
    assert "gene_lists/<gene_list>.json" in (out / "README.md").read_text()


def push_until_step(folder, asset, out, last):
    steps = count(1)

    def on_event(event, arguments):
        is_change = event in ("os.rename", "os.remove") and str(out) in str(arguments[0])
        if is_change and next(steps) == last:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(on_event)
    seqassets.open(folder).push(asset, out)


@pytest.mark.slow
@pytest.mark.parametrize("asset", ["p/kept", "p/files"])
def test_a_kill_at_each_step_leaves_a_whole_version(lab, tmp_path, asset):
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["seqassets.push.push", __name__])
    old, new = tmp_path / "old", tmp_path / "new"
    arrays = {"use": "export", "format": "npy"}
    build(lab, files=arrays).push(asset, old)
    first = Lab(lab.folder).project.asset(asset).version
    build(lab, rows=9, start=1, files=arrays).push(asset, new)
    for step in count(1):
        out = shutil.copytree(old, tmp_path / str(step))
        process = processes.Process(target=push_until_step, args=(lab.folder, asset, out, step))
        process.start()
        process.join()
        assert by_the_card(out) in (by_the_card(old), by_the_card(new))
        back = shutil.copytree(out, tmp_path / f"{step}-back")
        arrived = {name for name in listing(out) if name.endswith(".parquet")}
        assert not arrived & set(lab.project.push(asset, out)["sent"])
        assert listing(out) == listing(new)
        lab.project.push(asset, back, version=first)
        assert by_the_card(back) == by_the_card(old)
        assert listing(back).keys() == listing(old).keys()
        if process.exitcode != -signal.SIGKILL:
            break
    assert (process.exitcode, step > 7) == (0, True)
