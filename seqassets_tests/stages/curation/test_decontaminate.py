import gzip
import json

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqassets import _text
from seqassets.errors import SeqassetsError
from seqassets.stages.curation.native_columns import native_column
from seqassets_tests.stages.curation import plain

PIECES = [
    "a",
    "A",
    "b",
    "7",
    "É",
    "é",
    "日",
    "の",
    "ก",
    "eightish",
    "SixteenLettersXy",
    "ΟΣ",
    "\u212a",
    "e\u0301",
    "दिन",
    "한",
    "\uff21",
]
GAPS = [" ", " ", " ", "", ", ", "\n", "_", "\u2019", "\0", "😀", "+", "^", "~", "\u00ad"]
texts = st.lists(
    st.tuples(st.sampled_from(PIECES), st.sampled_from(GAPS)).map("".join), max_size=14
)
ids = st.lists(st.sampled_from([0, 1, 2, -1, 300]), max_size=14)


def column(values, kind):
    # A slice starts in the middle of its buffers.
    return native_column([pa.record_batch({"c": pa.array(values[-1:] + values, kind)[1:]})], "c")


def check_against_plain_python(rows, items, length, row_kind, item_kind):
    index = _text.BenchmarkIndex(column(items, item_kind), length)
    for row, item, share in zip(rows, *index.overlaps(column(rows, row_kind)), strict=True):
        shares = plain.coverages(row, items, length)
        assert share == max(shares)
        assert item == (shares.index(share) if share else -1)


@settings(max_examples=150)
@given(
    st.lists(texts, min_size=1, max_size=4),
    st.lists(texts, min_size=1, max_size=4),
    st.integers(1, 7),
)
def test_overlaps_of_text_equal_those_of_plain_python(rows, items, length):
    rows += [rows[0] + items[-1][1:], items[0][:4] + rows[0] + items[0][4:]]
    rows, items = ([*map("".join, values), None] for values in (rows, items))
    check_against_plain_python(rows, items, length, pa.string(), pa.large_string())


@given(
    st.lists(ids, min_size=1, max_size=4), st.lists(ids, min_size=1, max_size=6), st.integers(1, 7)
)
def test_overlaps_of_ids_equal_those_of_plain_python_whatever_their_width(rows, items, length):
    rows += [*items, rows[0] + items[0], items[-1][1:3]]
    check_against_plain_python(
        [*rows, None], items, length, pa.list_(pa.int16()), pa.list_(pa.int64())
    )


def define(lab, benchmark, **settings):
    stage = {"use": "decontaminate", "column": "text", "other": "bench/raw", **settings}
    source = {"path": {"train": "train.jsonl", "valid": "train.jsonl"}, "shard_rows": 50}
    return lab.define_all(
        bench={"source": {"path": benchmark}}, p={"source": source, "stages": {"clean": stage}}
    )


@pytest.mark.parametrize("rule", [{}, {"ngram": 13, "coverage": 0}])
def test_pages_that_quote_a_real_benchmark_are_set_aside_and_name_its_item(lab, data, rule):
    files = {split: str(data / f"text/gsm8k/{split}.jsonl.gz") for split in ("train", "test")}
    with gzip.open(files["test"]) as file:
        questions = [json.loads(line)["question"] for line in file]
    rows = []
    for number, question in enumerate(questions[:60]):
        words = question.upper().split()
        rows.append(
            f"Homework {number}: {' '.join(words[: len(words) * (number % 6) // 5])} Thanks!"
        )
    lab.write_rows("train.jsonl", [{"text": row} for row in rows])
    where = {"other_column": "question", "other_splits": ["test"], "only_splits": ["train"]}
    define(lab, files, **where, **rule).build_all(workers=1)
    length, limit = rule.get("ngram", 8), rule.get("coverage", 0.5)
    shares = [plain.coverage(*pair, length) for pair in zip(rows, questions, strict=False)]
    expected = [
        f"covers {int(share * 100 + 1e-9) / 100:.2f} of bench/raw test row {n}: {rows[n]}"[:200]
        for n, share in enumerate(shares)
        if share > limit
    ]
    query = "select value from rejects where reason = 'contaminated' order by line"
    assert lab.project.sql(query)["value"].to_pylist() == expected
    assert 20 < len(expected) == 60 - len(lab.column("clean", "text")) < 50
    assert lab.column("clean", "text", "valid") == rows


def test_just_the_coverage_is_not_enough_and_an_item_of_two_words_matches_only_an_equal_row(lab):
    lab.write("bench.txt", "a b c d e f\nx y\n")
    rows = ["a b c", "a b c d", "X, y?", "x", "x y z", None]
    lab.write_rows("train.jsonl", [{"text": text} for text in rows])
    define(lab, "bench.txt", ngram=3).build_all()
    assert lab.column("clean", "text") == ["a b c", "x", "x y z", None]


def found(rows, items, length=8, limit=0.5):
    """For each row, the number of the item that it gives away, or None."""
    index = _text.BenchmarkIndex(column(items, pa.string()), length)
    pairs = zip(*index.overlaps(column(rows, pa.string())), strict=True)
    return [item if share > limit else None for item, share in pairs]


def test_a_short_item_matches_within_a_row_unless_chance_could_put_it_there():
    items = ["What is the capital of Peru?", "Who wrote Emma?", "Why not?"]
    rows = {
        "Today's quiz. Q: What is the capital of Peru? A: Lima, on the coast.": 0,
        "What is the capital of Peru? Lima": 0,
        "What is the capital of Chile? Santiago": None,
        "Who wrote Emma? Jane Austen": 1,
        "It was her aunt who wrote Emma a long letter.": None,
        "Why not now?": None,
        "why not": 2,
    }
    assert found(list(rows), items) == list(rows.values())


TASK = "Translate the next sentence into French, keep its tone, and write nothing else at all: "
SIGN_OFF = " Put the translation between two lines of stars when you are done with it."
SENTENCES = [
    "The ferry to the islands leaves every morning at a quarter past six.",
    "Mind the step.",
    "Nobody had watered the geraniums since the caretaker went on holiday in June.",
    "Where is the post office?",
]


@pytest.mark.parametrize("limit", [0.5, 0])
@pytest.mark.parametrize("count", [2, 4, 400])
@pytest.mark.parametrize("form", [TASK + "{}", "{}" + SIGN_OFF, TASK + "{}" + SIGN_OFF])
def test_words_that_the_items_share_neither_make_nor_hide_a_match(form, count, limit):
    sentences = [*SENTENCES, *(f"Room{n} has key{n}." for n in range(count))][:count]
    items = [form.format(sentence) for sentence in sentences]
    new = [form.format("The ferry is late."), form.format("Mind the gap."), form.format("")]
    copies = [f"Q: {items[0]} A: Oui", f"Q: {items[1]} A: Non", *SENTENCES[:2]]
    assert found([*new, *copies], items, limit=limit) == [None] * 3 + [0, 1, 0, 1]


def test_copies_and_a_few_variants_of_an_item_do_not_hide_it():
    others = [f"Item{n} stands alone." for n in range(200)]
    variants = [f"{SENTENCES[2]} Why{n}?" for n in range(8)]
    items = [SENTENCES[0]] * 50 + variants + others
    assert found([f"So: {SENTENCES[0]}", SENTENCES[2]], items) == [0, 50]


def test_items_of_one_template_match_whole_and_a_blank_one_is_not_every_row():
    form = TASK + "Ann has {} plums, and after a long walk to the market and back she has {} left."
    items = [form.format(a, b) for a in range(15) for b in range(15) if a != b] + [TASK]
    rows = [f"Try: {form.format(0, 2)} Well?", form.format(3, 3), TASK + "Good night.", TASK]
    assert found(rows, items) == [1, None, None, len(items) - 1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"other_column": "txet"}, 'bench/raw has no column "txet"'),
        ({"other_column": "ids"}, "so they cannot match"),
        ({"other_column": "marks"}, 'No item of bench/raw has a word in "marks"'),
        ({"other_splits": ["test"]}, 'bench/raw has no split "test"'),
    ],
)
def test_items_that_could_match_nothing_are_refused(lab, settings, message):
    lab.write_rows("train.jsonl", [{"text": "a", "ids": [1], "marks": "?"}])
    with pytest.raises(SeqassetsError, match=message):
        define(lab, "train.jsonl", **settings).build_all()
