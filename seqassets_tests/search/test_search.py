import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from rdkit import DataStructs
from typer.testing import CliRunner

import seqassets
from seqassets import SeqassetsError, UsageError
from seqassets.cli import app
from seqassets_tests.stages.molecules.test_fingerprint import rdkit_prints

SMILES = ["CCO", "CCCCN", "c1ccccc1", "CC(=O)O", "CCCCCCCCCO", "NCCN", "c1ccccc1O", "OCC"]


def cosines(queries, vectors):
    queries, vectors = (np.asarray(each, np.float64) for each in (queries, vectors))
    lengths = np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(vectors, axis=1))
    return queries @ vectors.T / lengths


def assert_best(found, scores, k):
    """`scores` has a row for each query."""
    best = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    assert found["row"].to_pylist() == best.ravel().tolist()
    np.testing.assert_allclose(
        found["score"], np.take_along_axis(scores, best, 1).ravel(), atol=1e-5
    )


def command(lab, *arguments):
    result = CliRunner().invoke(app, ["search", *arguments, "-f", str(lab.file)])
    if result.exception:
        raise result.exception
    return result.stdout


@pytest.mark.parametrize("fits", [True, False])
def test_vectors_are_found_as_numpy_finds_them(either_store, lab, monkeypatch, fits):
    monkeypatch.setattr("seqassets.search.scan._BLOCK_ROWS", 40)
    monkeypatch.setattr("seqassets.search.scan._QUERIES_AT_ONCE", 2)
    monkeypatch.setattr("seqassets.search.scan._MOST_MAPPED_BYTES", 1 << 30 if fits else 0)
    monkeypatch.setattr("seqassets.search.scan._ROWS_WORTH_TORCH", 100)
    random = np.random.default_rng(0)
    vectors = (random.normal(size=(300, 8)) * random.uniform(0.1, 9, (300, 1))).astype(np.float16)
    column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), 8)
    pq.write_table(pa.table({"score": range(300), "v": column}), lab.folder / "a.parquet")
    kept, later = {"use": "filter", "where": "score % 7 > 0"}, {"use": "sort", "by": "score"}
    lab.define({"path": "a.parquet", "shard_rows": 110}, kept=kept, later=later).build()
    asset, numbers = lab.asset("kept"), np.flatnonzero(np.arange(300) % 7)
    assert all(file.part.is_shared for file in asset._snapshot.files)
    queries = np.concatenate([vectors[[0, 299]], random.normal(size=(3, 8))])
    scores = cosines(queries, vectors[numbers])
    for k in (1, 6, 1000):
        found = asset.search(queries, k, columns=["score"])
        assert_best(found, scores, k)
        assert found["query"].to_pylist() == np.repeat(range(5), min(k, len(numbers))).tolist()
        assert found["score_1"].to_pylist() == numbers[found["row"]].tolist()
    for one in (queries[2], queries[2].tolist(), torch.tensor(queries[2], requires_grad=True)):
        found = asset.search(one)
        assert found.column_names == ["row", "score"]
        assert_best(found, scores[2:3], 5)


def test_rows_without_a_direction_are_not_found_and_bad_queries_are_refused(lab):
    vectors = [None, [0.0, 0.0], [-1.0, 0.5], [1.0, None], [], [3.0, 4.0], [6.0, 8.0]]
    lab.write_rows("train.jsonl", [{"n": n, "v": v} for n, v in enumerate(vectors)])
    lab.write_rows("test.jsonl", [{"n": 9, "v": [-2.0, 1.0]}])
    lab.define({"path": "*.jsonl", "shard_rows": 2}).build()
    asset = lab.asset("raw")
    assert asset.search([3, 4], 9)["row"].to_pylist() == [5, 6, 2]
    assert asset.search([3, 4], split="test")["row"].to_pylist() == [0]
    found = json.loads(command(lab, "p/raw", "--row=0", "--row-split=test", "-k1", "--json"))
    assert found["rows"] == [{"row": 2, "score": pytest.approx(1), "values": {"n": 2}}]
    for query, options, message in [
        ([1, 2, 3], {}, "has 3 numbers, and the vectors have 2"),
        ([0, 0], {}, "all zeros"),
        ([], {}, "A query is"),
        (None, {}, "A query is"),
        ("a text", {}, "No embed stage"),
        ([1, 2], {"k": 0}, "k is 0"),
        ([1, 2], {"split": "tset"}, 'Did you mean "test"'),
        ([1, 2], {"column": "n"}, 'no vectors in "n"'),
    ]:
        with pytest.raises(UsageError, match=message):
            asset.search(query, **options)
    for arguments, message in [(["--row=7"], "has 7 rows"), (["--row=0"], "nothing"), ([], "Give")]:
        with pytest.raises(UsageError, match=message):
            command(lab, "p/raw", *arguments)


def test_fingerprints_are_found_as_rdkit_finds_them(lab):
    lab.write_rows("a.jsonl", [{"smiles": each} for each in SMILES])
    prints = {"use": "fingerprint", "column": "smiles", "radius": 1, "bits": 512}
    lab.define({"path": "a.jsonl", "shard_rows": 3}, prints=prints).build()
    asked, asset = ["CCCO", "Cc1ccccc1"], lab.asset("prints")
    queries, stored = rdkit_prints(asked, 1, 512), rdkit_prints(SMILES, 1, 512)
    scores = np.array([DataStructs.BulkTanimotoSimilarity(each, stored) for each in queries])
    assert_best(asset.search(asked, 4), scores, 4)
    assert_best(asset.search(list(queries[0]), 4), scores[:1], 4)
    lines = [line.split() for line in command(lab, "p/prints", "--row=7", "-k2").splitlines()]
    assert lines == [["row", "score", "smiles"], ["0", "1.000", "CCO"], ["7", "1.000", "OCC"]]
    with pytest.raises(UsageError, match="is no SMILES"):
        asset.search("C(")


@pytest.mark.parametrize(
    ("name", "stated", "prefix"),
    [("plain", None, ""), ("stated", {"query": "N=", "document": "S="}, "N=")],
)
def test_a_text_goes_through_the_asset_s_own_model(lab, tiny_model, name, stated, prefix):
    from transformers import AutoModel, AutoTokenizer

    folder = shutil.copytree(tiny_model("roberta"), lab.folder / name)
    if stated:
        lab.write(f"{name}/config_sentence_transformers.json", json.dumps({"prompts": stated}))
    lab.write_rows("a.jsonl", [{"smiles": each} for each in SMILES])
    lab.define(
        "a.jsonl",
        tokens={"use": "tokenize", "column": "smiles", "tokenizer": name},
        vectors={"use": "embed", "model": name, "output": "v", "drop": ["input_ids"]},
        long={"use": "filter", "column": "smiles", "min_length": 4},
    ).build()
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)

    def scores(*texts):
        states = (model(**tokenizer(text, return_tensors="pt"))[0][0] for text in texts)
        return cosines([each.mean(0).tolist() for each in states], lab.column("long", "v"))

    asset, expected = lab.asset("long"), scores(f"{prefix}CCCO", f"{prefix}c1ccccc1N")
    assert_best(asset.search(["CCCO", f"{prefix}c1ccccc1N"], 3), expected, 3)
    assert_best(asset.search("CCCO", 3, prompt="O="), scores("O=CCCO"), 3)
    found = json.loads(command(lab, "p/long", "CCCO", "-k3", "--json"))["rows"]
    assert_best(pa.Table.from_pylist(found), expected[:1], 3)
    with pytest.raises(UsageError, match="set aside as empty"):
        asset.search("")
    with pytest.raises(SeqassetsError, match="does not exist"):
        seqassets.open(lab.store).asset("p/long").search("CC")
    with (folder / "config.json").open("a") as file:
        file.write("\n")
    with pytest.raises(SeqassetsError, match="has changed since p/vectors was built"):
        lab.asset("long").search("CC", prompt="")


@pytest.mark.parametrize(
    ("model", "prompt", "expected"),
    [
        ("intfloat/e5-small-v2", None, "query: "),
        ("intfloat/multilingual-e5-large", "passage: ", "query: "),
        ("models/mine", "passage: ", "query: "),
        ("nomic-ai/nomic-embed-text-v1.5", "clustering: ", None),
        ("intfloat/multilingual-e5-large-instruct", None, None),
        ("sentence-transformers/all-MiniLM-L6-v2", None, None),
    ],
)
def test_a_prefix_that_only_a_model_s_card_states(tmp_path, model, prompt, expected):
    from types import SimpleNamespace

    from seqassets.search.text_queries import _query_prompt

    stage = SimpleNamespace(model=model, prompt=prompt, subfolder=None, locate=lambda *_: tmp_path)
    assert _query_prompt(stage, "") == expected
