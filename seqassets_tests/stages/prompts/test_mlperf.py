import hashlib
import json

import numpy as np
import pytest

from seqassets import SeqassetsError
from seqassets_tests.stages.prompts.building import (
    EOS,
    GPT2,
    NESTED,
    SEED_TASKS,
    alpaca,
    auto,
    define,
    prompts,
    task,
)


def sha256(ids):
    return hashlib.sha256(np.array(ids, "<i4").tobytes()).hexdigest()


@pytest.mark.parametrize("shard_rows", [1000, 17])
def test_the_seed_tasks_give_the_reference_ids(lab, data, shard_rows):
    stage = {"use": "prompt", "tokenizer": GPT2, "template": "mlperf", "fields": NESTED}
    lab.define({"path": str(data / SEED_TASKS), "shard_rows": shard_rows}, prompts=stage).build()
    rows = lab.column("prompts", "input_ids")
    ids = np.concatenate(rows)
    assert (len(rows), len(ids), max(map(len, rows))) == (175, 16_671, 1_259)
    assert sha256(ids) == "3df53a34bd2eb006ca8617b8129ad5f343a9af630b7757f686a574f171bae2d7"


def test_a_long_article_is_cut_as_the_benchmark_cuts_it(lab, data):
    article = (data / "text/novels/Stevenson_Treasure_1883.txt").read_text("utf-8-sig")[:12_000]
    row = task(article, instruction="Summarize the following news article:")
    lab.write("cnn_eval.json", json.dumps([row], indent=4))
    stage = {"use": "prompt", "tokenizer": GPT2, "template": "mlperf"}
    whole = {**stage, "input": "raw", "max_length": 4096}
    lab.define("cnn_eval.json", cut=stage, whole=whole).build()
    assert lab.column("whole", "length") == [2936]
    [cut] = lab.asset("cut").arrow().to_pylist()
    ids = cut["input_ids"]
    assert ids[-5:] == [5417, 12, 9703, 1, 290]
    assert sha256(ids) == "ad893200674f56b08fd098148266d6b20520ae38ccef73d77575846651883259"
    assert cut["prompt"] == alpaca(row["instruction"], article)
    assert (cut["length"], cut["prompt_length"], cut["cut_at"]) == (1919, 1919, 1919)
    assert lab.version("cut").counts["truncated"] == 1


def test_it_always_has_the_first_form_and_takes_special_tokens_as_the_benchmark_does(lab):
    rows = prompts(lab, [task(""), task(None, ""), task("a<|endoftext|>b")], template="mlperf")
    texts = [alpaca("Say it.", input) for input in ("", "", "a<|endoftext|>b")]
    assert [row["prompt"] for row in rows] == texts
    assert [row["input_ids"] for row in rows] == auto(GPT2)(texts)["input_ids"]
    assert EOS in rows[2]["input_ids"]


@pytest.mark.parametrize(
    ("bad", "settings", "problem"),
    [
        ({"input": "a", "output": "b"}, {}, '"instruction" is missing or empty'),
        (task(output=None), {}, '"output" is missing or null'),
        (task(instruction="word " * 2000), {"truncation": "input"}, "not fit in 1,919 tokens"),
        (task("word " * 2000), {"labels": True}, "not fit in 1,919 tokens"),
        (task("word " * 2000), {"labels": True, "truncation": "tail"}, "no token of its answer"),
    ],
)
def test_a_bad_row_fails_the_build_by_its_line(lab, bad, settings, problem):
    with pytest.raises(SeqassetsError, match=f"a.jsonl, line 2: .*{problem}.*every later sample"):
        prompts(lab, [task(), bad, task()], template="mlperf", **settings)


def test_a_missing_column_is_refused(lab):
    with pytest.raises(SeqassetsError, match=r'needs the field "input".*fields: \{input: COLUMN\}'):
        prompts(lab, [{"instruction": "a", "output": "b", "text": "c"}], template="mlperf")


@pytest.mark.parametrize("record", ['{"instruction": "cut o', "null"])
def test_a_record_that_the_source_set_aside_fails_the_build_though_no_shard_is_due(lab, record):
    define(lab, [task("a"), task("b")])
    lenient = {"use": "prompt", "tokenizer": GPT2}
    lab.define("a.jsonl", lenient=lenient, strict={**lenient, "template": "mlperf"}).build()
    before = lab.asset("strict").version
    first, second = (lab.folder / "a.jsonl").read_text().splitlines()
    lab.write("a.jsonl", f"{first}\n\n{record}\n{second}\n")
    with pytest.raises(SeqassetsError, match=r"a\.jsonl, line 3: .* p/strict needs every record"):
        lab.build()
    assert lab.asset("strict").version == before
    lab.write("a.jsonl", f"{first}\n\n{second}\n")
    assert lab.build()["strict"] == []
