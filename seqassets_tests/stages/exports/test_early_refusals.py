"""What an export will refuse is refused by `plan`, and by a build before its slow stages."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqassets import SeqassetsError

SMILES = ["CCO", "CCCCN", "c1ccccc1", "CC", "CCCCCCCCCO", "NCCN"]


@pytest.fixture
def define(lab, tiny_model):
    model = tiny_model("roberta")
    asked = {"url": "http://127.0.0.1:9/v1", "model": "m", "prompt": "{smiles}"}
    grade = {"type": "object", "properties": {"grade": {"type": "integer"}}}
    known = {
        "tokens": {"use": "tokenize", "column": "smiles", "tokenizer": model, "max_length": 64},
        "cut": {"use": "tokenize", "column": "smiles", "tokenizer": model, "max_length": 3},
        "short": {"use": "filter", "column": "smiles", "min_length": 3},
        "vectors": {"use": "embed", "model": model},
        "blocks": {"use": "pack", "mode": "best_fit", "length": 16},
        "padded": {"use": "pack", "mode": "pad", "length": 16},
        "samples": {"use": "prompt", "template": "{smiles}", "tokenizer": model, "labels": True},
        "own": {"use": "steps:same"},
        "three": {"use": "filter", "where": "length(smiles) = 3"},
        "passages": {"use": "chunk", "column": "smiles", "size": 1},
        "answers": {"use": "generate", **asked},
        "grades": {"use": "generate", **asked, "schema": grade},
        "rows": {"use": "aggregate", "by": "smiles", "columns": {"n": "count(*)"}},
    }
    lab.write(
        "steps.py",
        "import seqassets\n@seqassets.per_row\ndef same(smiles: str) -> str:\n    return smiles\n",
    )

    def define(names, smiles=SMILES, **settings):
        columns = {"smiles": smiles, "output": ["C"] * 5 + ["=1+1"], "image": [b"\0"] * 6}
        pq.write_table(pa.table(columns), lab.folder / "a.parquet")
        stages = {name: known[name] for name in names.split()}
        lab.define("a.parquet", **stages, files={"use": "export", **settings})

    return define


@pytest.mark.parametrize(
    ("stages", "format", "columns", "message"),
    [
        ("tokens vectors", "npy", None, r"differ in length(.|\n)*columns: \[length, embedding\]"),
        ("short tokens vectors", "npy", ["input_ids"], '"input_ids" differ in length'),
        ("tokens vectors", "npy", ["embedding", "smiles"], 'numbers in the column "smiles"'),
        ("tokens vectors", "parquet", ["embeddings"], 'Did you mean "embedding"'),
        ("tokens vectors", "jsonl", None, '"image" holds binary'),
        ("tokens vectors", "csv", ["output"], "a.parquet, line 6: A spreadsheet would run"),
        ("tokens vectors", "references", None, 'no column "words"'),
        ("tokens blocks", "npy", ["seq_lengths"], '"seq_lengths" differ in length'),
        ("samples blocks", "megatron", None, '"labels" says which ids to learn from'),
        ("short", "megatron", None, 'no column "input_ids"'),
        ("own", "parquet", ["sane"], 'Did you mean "same"'),
        ("passages", "parquet", ["stard"], 'Did you mean "start"'),
        ("answers", "npy", ["reply"], 'numbers in the column "reply"'),
        ("grades", "parquet", ["grade", "reply"], 'no column "reply"'),
        ("rows", "csv", ["=smiles"], "In the header"),
        ("short", "npy", None, "no numbers"),
        ("tokens", "megatron", ["length"], "hold only input_ids"),
    ],
)
def test_plan_and_build_refuse_before_any_stage_runs(lab, define, stages, format, columns, message):
    define(stages, format=format, columns=columns)
    with pytest.raises(SeqassetsError, match=message):
        lab.reasons()
    assert not lab.store.exists()
    with pytest.raises(SeqassetsError, match=message):
        lab.build()
    with pytest.raises(SeqassetsError, match=r"has not been built|hold only"):
        lab.asset(stages.split()[0])


def test_after_a_user_s_stage_the_check_still_comes_before_the_model(lab, define):
    define("tokens own vectors", format="npy")
    assert "files" in lab.reasons()
    with pytest.raises(SeqassetsError, match='"input_ids" differ in length'):
        lab.build()
    assert len(lab.asset("own").arrow()) == 6
    with pytest.raises(SeqassetsError, match="has not been built"):
        lab.asset("vectors")


def test_one_odd_row_is_found_once_the_ids_exist(lab, define):
    define("tokens vectors", ["CCO"] * 4 + ["CCCO", "CCN"], format="npy")
    with pytest.raises(SeqassetsError, match='line 5: "input_ids" does not have the'):
        lab.build()
    with pytest.raises(SeqassetsError, match="has not been built"):
        lab.asset("vectors")


@pytest.mark.parametrize(
    ("stages", "smiles", "width"),
    [
        ("tokens", ["CCO", "CCN", "NCN", "OCO", "CCC", "CNC"], 5),
        ("cut", SMILES, 3),
        ("three tokens", SMILES, 5),
        ("passages tokens", SMILES, 3),
        ("tokens padded", SMILES, 16),
        ("tokens blocks", SMILES, 16),
    ],
)
def test_ids_that_come_out_even_are_not_refused(lab, define, stages, smiles, width):
    define(stages, smiles, format="npy")
    lab.reasons()
    lab.build()
    ids = np.load(lab.asset("files").path / "train/input_ids.npy")
    assert ids.shape[1] == width and ids.tolist() == lab.column(stages.split()[-1], "input_ids")
