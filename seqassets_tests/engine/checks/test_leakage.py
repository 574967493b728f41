"""Which leaks block a build, which are only reported, and what the check compares."""

import json
import re
from itertools import count

import pytest
import yaml

from seqassets import SeqassetsError
from seqassets.engine.checks.checker import Checker

CLOCK = count()
HALVES = {"use": "split", "method": "order", "splits": {"train": 0.5, "test": "rest"}}
LOWER = {"use": "derive", "columns": {"text": "lower(text)"}}


def leakage(lab, stage):
    checks = Checker(lab.graph, lab.version(stage)).run()
    return next(check for check in checks if check.name == "leakage")


def texts(lab, name, values):
    lab.write_rows(name, [{"id": f"{name}{n}", "text": text} for n, text in enumerate(values)])


def given_splits(lab, train, test):
    texts(lab, "a.jsonl", train)
    texts(lab, "b.jsonl", test)
    return {"path": {"train": "a.jsonl", "test": "b.jsonl"}, "shard_rows": 50}


@pytest.mark.parametrize(
    ("row", "compared"),
    [
        (lambda v: {"Text": v, "seen": next(CLOCK)}, 'column "Text"'),
        (lambda v: {"input_ids": list(v.encode()), "text": "x"}, 'column "input_ids"'),
        (lambda v: {"ask": v, "reply": "no"}, 'columns "ask", "reply"'),
    ],
)
def test_a_split_of_equal_content_blocks_and_either_printed_remedy_builds(lab, row, compared):
    values = ["ant", "bee", "cod", "doe", "eel", "bee"]
    lab.write_rows("a.jsonl", [{"row_id": n, **row(value)} for n, value in enumerate(values)])
    with pytest.raises(SeqassetsError, match="1 of the 3 rows of test also occur") as refusal:
        lab.define("a.jsonl", halves=HALVES).build()
    message = str(refusal.value)
    assert f"The first is row 2, and there row 1. It compared the {compared}." in message
    assert not (lab.store / "p/halves").exists()

    unique = yaml.safe_load(re.search(r"unique: {.*?}", message)[0])
    lab.define("a.jsonl", halves=HALVES, **unique).build()
    assert lab.column("unique", "row_id") == [0, 2]
    assert lab.column("unique", "row_id", "test") == [3, 4, 5]
    assert leakage(lab, "unique").outcome == "passed"
    assert compared in leakage(lab, "unique").message

    accepted = yaml.safe_load(re.search(r"checks: {.*?}", message)[0])
    later = {"use": "derive", "columns": {"one": "1"}}
    lab.define("a.jsonl", halves=HALVES | accepted, later=later).build()
    assert leakage(lab, "later").outcome == "failed"


def test_a_later_stage_says_which_column_the_model_sees(lab, tiny_model):
    lab.write("a.csv", "name,formula\nw,CC\nx,CO\ny,CN\nz,CC\n")
    lab.define("a.csv", halves=HALVES).build()
    tokens = {"use": "tokenize", "column": "formula", "tokenizer": tiny_model("bert")}
    with pytest.raises(SeqassetsError, match=r'p/halves fails the leakage.*column "formula"'):
        lab.define("a.csv", halves=HALVES, tokens=tokens).build()


def test_a_filter_that_leaves_the_leak_blocks_in_the_split_s_place(lab):
    texts(lab, "a.jsonl", "abca")
    with pytest.raises(SeqassetsError, match="p/kept fails the leakage check"):
        lab.define("a.jsonl", halves=HALVES, kept={"use": "filter", "column": "text"}).build()


def test_an_export_does_not_get_a_leak_that_another_branch_removes(lab):
    texts(lab, "a.jsonl", "abca")
    unique, files = {"use": "dedupe", "column": "text"}, {"use": "export", "format": "jsonl"}
    lab.define("a.jsonl", halves=HALVES, unique=unique, files=files | {"input": "halves"})
    with pytest.raises(SeqassetsError, match="p/halves fails the leakage check"):
        lab.build()


def test_rows_that_a_stage_makes_equal_after_the_split_block(lab):
    texts(lab, "a.jsonl", "abcA")
    with pytest.raises(SeqassetsError, match="p/lower fails the leakage check"):
        lab.define("a.jsonl", halves=HALVES, lower=LOWER).build()


def test_a_leak_in_the_source_s_own_splits_is_reported_through_later_stages(lab):
    source = given_splits(lab, "abcdef", "xbye")
    stages = {
        "mixed": {"use": "shuffle", "seed": 1},
        "parts": HALVES | {"from_split": "train", "splits": {"train": 3, "valid": 3}},
        "lower": LOWER,
    }
    lab.define(source, **stages).build()
    for stage in ("raw", *stages):
        found = leakage(lab, stage)
        assert (found.outcome, found.blocking) == ("failed", False)
        assert "came with the data" in found.message


def test_a_few_near_copies_came_with_the_data_but_erasing_differences_blocks(lab):
    source = given_splits(
        lab, [f"q{n}" for n in range(200)], ["Q7", *map("r{}".format, range(199))]
    )
    lab.define(source, lower=LOWER).build()
    assert leakage(lab, "lower").message.startswith("1 of the 200 rows of test")
    with pytest.raises(SeqassetsError, match=r"200 of the 200 rows.*A stage of this project"):
        lab.define(source, cut={"use": "derive", "columns": {"text": "text[2:]"}}).build()


def test_documents_may_share_a_sentence(lab):
    code = """
import pyarrow.compute as pc, pyarrow as pa, seqassets
class Sentences(seqassets.Stage):
    def build(self, task, out):
        for split, rows, origins in task.batches():
            parts = pc.split_pattern(rows["text"], ". ")
            cut = pa.record_batch({"text": parts.flatten()})
            out.write(split, cut, origins[pc.list_parent_indices(parts)])
"""
    lab.write("cutting.py", code)
    texts(lab, "a.jsonl", ["Hello. It rains", "Hello. It snows"])
    cut = {"use": "cutting:Sentences"}
    lab.define("a.jsonl", halves=HALVES, cut=cut).build()
    assert leakage(lab, "cut").outcome == "failed"
    with pytest.raises(SeqassetsError, match="p/halves fails the leakage check"):
        lab.define("a.jsonl", cut=cut, halves=HALVES).build()


def test_a_book_that_is_packed_may_repeat_a_line(lab, tiny_model):
    lab.write("book.txt", "CC\nCO\nCN\nCC\n")
    tokens = {"use": "tokenize", "column": "text", "tokenizer": tiny_model("bert")}
    with pytest.raises(SeqassetsError, match="fails the leakage check"):
        lab.define("book.txt", halves=HALVES, tokens=tokens).build()
    blocks = {"use": "pack", "mode": "block", "length": 6}
    lab.define("book.txt", halves=HALVES, tokens=tokens, blocks=blocks).build()
    assert leakage(lab, "tokens").outcome == "failed"
    assert leakage(lab, "blocks").outcome == "passed"


@pytest.mark.parametrize(
    "rows",
    [
        [{"id": n, "kind": "ab"[n % 2]} for n in range(10)],
        [{"id": n, "text": text} for n, text in enumerate(["", None, "a", "", None, "b"])],
    ],
)
def test_shared_categories_and_blanks_are_no_leak(lab, rows):
    lab.write_rows("a.jsonl", rows)
    lab.define("a.jsonl", halves=HALVES).build()
    assert leakage(lab, "halves").outcome == "passed"


def review(n):
    return f"The film was about as good as number {n}."


@pytest.mark.parametrize(
    ("row", "compared"),
    [
        (lambda n: {"qid": f"q{n}", "ask": f"why {n % 20}?", "on": f"2020-{n}"}, "ask"),
        (lambda n: {"reviewId": f"{n}x", "body": review(n % 20), "stars": n}, "body"),
        (lambda n: {"Unnamed: 0": str(n), "no": review(n % 20), "by": "x" * n}, '"no"'),
        (lambda n: {"key": n, "body": review(n % 5), "by": "x" * n}, "body"),
        (lambda n: {"id": n, "link": f"https://example.org/{n % 20}"}, "link"),
        (lambda n: {"key": n, "text": "", "body": review(n % 20)}, "[text, body]"),
        (lambda n: {"key": n, "note": None, "vector": [n % 20, 0.5]}, "vector"),
        (lambda n: {"id": n, **dict.fromkeys("abcd", n % 20)}, "[a, b, c, d]"),
    ],
)
def test_identifiers_and_metadata_of_any_name_hide_no_leak(lab, row, compared):
    lab.write_rows("a.jsonl", map(row, range(40)))
    with pytest.raises(SeqassetsError, match="20 of the 20 rows of test") as refusal:
        lab.define("a.jsonl", halves=HALVES).build()
    assert f"unique: {{use: dedupe, column: {compared}}}" in str(refusal.value)


@pytest.mark.parametrize(
    "row",
    [
        lambda n: {"smiles": "C" * (n % 5 + 1), "protein": "MKV" * (n // 5 + 1)},
        lambda n: {"document": review(n % 5), "question": f"Why {n}?"},
        lambda n: {"text": "Answer briefly.", "instruction": review(n)},
        lambda n: {"sequence": n % 20, "utterance": f"Hello {n}"},
        lambda n: {"user_id": n % 7, "item_id": n, "rating": n % 20},
    ],
)
def test_rows_that_share_one_part_of_a_pair_or_a_number_are_no_leak(lab, row):
    lab.write_rows("a.jsonl", map(row, range(40)))
    lab.define("a.jsonl", halves=HALVES).build()
    assert leakage(lab, "halves").outcome == "passed"


def test_a_stage_that_cleans_a_shared_passage_does_not_make_it_the_whole_row(lab):
    lab.write_rows("a.jsonl", [{"passage": review(n % 5), "ask": f"Why {n}?"} for n in range(40)])
    lab.define("a.jsonl", halves=HALVES, known={"use": "language", "column": "passage"}).build()
    assert leakage(lab, "halves").outcome == leakage(lab, "known").outcome == "passed"


def test_a_racemate_is_no_copy_of_its_enantiomer(lab):
    lab.write("a.smi", "C[C@H](N)O |&1:1| both\nCC ethane\nC[C@H](N)O one\nC[C@H](N)O again\n")
    lab.define("a.smi", halves=HALVES, unique={"use": "dedupe", "column": "smiles"}).build()
    assert leakage(lab, "halves").outcome == "passed"
    assert lab.column("unique", "id") == ["both", "ethane"]
    assert lab.column("unique", "id", "test") == ["one"]


def test_two_training_splits_are_not_compared(lab):
    texts(lab, "a.jsonl", "ab")
    lab.define({"path": {"train": "a.jsonl", "unsupervised": "a.jsonl"}}).build()
    assert leakage(lab, "raw").outcome == "skipped"


def test_a_finding_that_an_older_release_cached_is_not_trusted(lab):
    lab.define(given_splits(lab, "ab", "bc")).build()
    folder = lab.graph.store.local_cache("versions") / "p/raw" / lab.version("raw").id
    for path in folder.glob("*leakage*"):
        path.unlink()
    (folder / "leakage.json").write_text(json.dumps({"passed": True, "message": "Nothing."}))
    assert leakage(lab, "raw").outcome == "failed"


def test_the_name_of_a_row_s_file_hides_no_copy(lab):
    lab.write("train.csv", "x,y\n1,2\n3,4\n")
    lab.write("test.csv", "x,y\n5,6\n3,4\n")
    paths = {"train": "train.csv", "test": "test.csv"}
    lab.define({"path": paths, "file_column": "origin"}).build()
    [found] = Checker(lab.graph, lab.version("raw")).run()
    assert "1 of the 2 rows of test also occur in train" in found.message
