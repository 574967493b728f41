import json
import random
from itertools import chain

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqassets import SeqassetsError, UsageError
from seqassets.columns import batches
from seqassets.stages.tokens.packing import best_fit as fitting
from seqassets_tests.stages.prompts.building import auto
from seqassets_tests.tiny_models import VOCABULARY, tiny_tokenizer

BERT = "sentence-transformers/all-MiniLM-L6-v2"


def documents(sizes):
    """Every id is distinct, and above the pad id, 0."""
    ids = iter(range(1, sum(sizes) + 1))
    return [[next(ids) for _ in range(size)] for size in sizes]


def pack(lab, rows, shard_rows=1000, **settings):
    rows = [row if isinstance(row, dict) else {"input_ids": row} for row in rows]
    lab.write("a.jsonl", "\n".join(map(json.dumps, rows)))
    source = {"path": "a.jsonl", "shard_rows": shard_rows}
    lab.define(source, packed={"use": "pack", **settings}).build()
    return lab.asset("packed").arrow().to_pydict()


@pytest.mark.parametrize("shard_rows", [1, 2, 7, 1000])
def test_blocks_are_the_running_text_for_any_shards(lab, shard_rows, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_BYTES", 100)
    rows = documents([3, 0, 1, 1, 1, 2, 40, 8, 0, 0, 7, 1, 5, 5, 2, 2, 5, 1, 0, 1])
    text = list(chain(*rows))
    blocks = pack(lab, rows, shard_rows, length=8, separator=False)
    assert blocks == {"input_ids": [text[start : start + 8] for start in range(0, 80, 8)]}
    assert lab.version("packed").counts == {"dropped_ids": 5}
    assert lab.version("packed").set_aside == {"empty": 4, "remainder": 2}


def test_blocks_leave_out_padding_and_carry_labels(lab):
    row = {"input_ids": [0, 5, 6, 7], "attention_mask": [0, 1, 1, 1], "labels": [-100, 5, 6, 7]}
    assert pack(lab, [row, row], 1, mode="block", length=2) == {
        "input_ids": [[5, 6], [7, 5], [6, 7]],
        "labels": [[-100, 6], [7, -100], [6, 7]],
    }


def blocks_of(lab, tokenizer, shard_rows=2, tokenizing=(), **settings):
    lab.write_rows("a.jsonl", [{"text": text} for text in ("CO", "N", "CCS</s>", "O", "NN")])
    tokens = {"use": "tokenize", "column": "text", "tokenizer": tokenizer}
    tokens |= {"special_tokens": "parse", **dict(tokenizing)}
    packed = {"use": "pack", "length": 3, **settings}
    lab.define({"path": "a.jsonl", "shard_rows": shard_rows}, tokens=tokens, packed=packed).build()
    return "".join(VOCABULARY[n] for n in chain(*lab.column("packed", "input_ids")))


def test_one_separator_stands_between_the_texts_of_a_block(lab, tiny_model):
    bare, wrapping = tiny_model("gpt2"), tiny_model("roberta")
    parted = "CO</s>N</s>CCS</s>O</s>N"
    assert blocks_of(lab, bare) == blocks_of(lab, bare, 1) == blocks_of(lab, bare, 9) == parted
    assert blocks_of(lab, bare, tokenizing={"append_eos": True}) == parted
    assert blocks_of(lab, wrapping, tokenizing={"special_tokens": "parse_only"}) == parted
    assert blocks_of(lab, wrapping) == "<s>CO</s><s>N</s><s>CCS</s><s>O</s><s>NN"
    assert blocks_of(lab, bare, separator=False) == "CONCCS</s>ON"
    assert blocks_of(lab, bare, separator=1) == "CO<pad>N<pad>CCS</s><pad>O<pad>NN<pad>"
    assert blocks_of(lab, bare, separator=0) == "CO<s>N<s>CCS</s><s>O<s>NN<s>"


def test_a_tokenizer_with_no_end_token_needs_a_separator_chosen(lab):
    tokenizer = tiny_tokenizer(wrap_rows=False)
    tokenizer.bos_token = tokenizer.eos_token = None
    tokenizer.save_pretrained(lab.folder / "letters")
    with pytest.raises(SeqassetsError, match="separator: false"):
        blocks_of(lab, "letters")


def test_bert_s_texts_are_parted_without_their_special_tokens_too(lab):
    lab.write_rows("a.jsonl", [{"text": "one two"}, {"text": "three"}])
    tokens = {"use": "tokenize", "column": "text", "tokenizer": BERT, "special_tokens": False}
    lab.define("a.jsonl", tokens=tokens, packed={"use": "pack", "length": 5}).build()
    assert auto(BERT).batch_decode(lab.column("packed", "input_ids")) == [
        "one two [SEP] three [SEP]"
    ]


@pytest.mark.parametrize("shard_rows", [1, 9])
def test_ids_from_a_file_show_their_separator_or_have_one_chosen(lab, shard_rows):
    for rows in [[5, 1], [], [6, 7, 8, 1]], [[1, 5], [1, 6, 7, 8]], [[4, 5, 6], [7, 8, 9]]:
        assert pack(lab, rows, shard_rows, length=6) == {"input_ids": [list(chain(*rows))]}
    rows = [[5], [6, 7, 8]]
    with pytest.raises(SeqassetsError, match=r"run together.*separator: false"):
        pack(lab, rows, shard_rows, length=6)
    assert pack(lab, rows, shard_rows, length=6, separator=1)["input_ids"] == [[5, 1, 6, 7, 8, 1]]


def test_padding_is_unlabelled_in_rows_that_had_no_labels(lab):
    padding = {"mode": "pad", "length": 4, "pad_id": 1}
    masked = {"input_ids": [5, 6, 1], "completion_mask": [0, 1, 1]}
    assert pack(lab, [masked], **padding)["labels"] == [[-100, 6, 1, -100]]
    assert "labels" not in pack(lab, [{"input_ids": [5], "label": 0}], **padding)
    assert pack(lab, [{"input_ids": [5], "labels": 2}], **padding)["labels"] == [2]
    assert pack(lab, [[5, 6, 1]], **padding)["labels"] == [[5, 6, 1, -100]]
    [plain], [causal] = (
        lab.asset("packed").loader(batch_size=1, labels=n) for n in (None, "causal")
    )
    assert "labels" not in plain and causal["labels"].tolist() == [[5, 6, 1, -100]]


def test_an_append_rebuilds_only_the_last_blocks(lab):
    pack(lab, documents([5] * 8), 2, length=4, separator=False)
    lab.write("a.jsonl", "\n".join(json.dumps({"input_ids": ids}) for ids in documents([5] * 10)))
    assert lab.build()["packed"] == [3, 4]


@pytest.mark.parametrize(("keep_end", "last"), [(False, 5), (True, 7)])
def test_pad_cuts_and_fills_every_column_of_ids(lab, keep_end, last):
    rows = [
        {"name": "a", "input_ids": [1, 2], "labels": [-100, 2], "src_ids": [8], "length": 2},
        {"name": "b", "input_ids": [], "labels": [], "src_ids": [], "length": 0},
        {"name": "c", "input_ids": [3, 4, 5, 6, 7], "labels": [3, 4, 5, 6, 7], "src_ids": [8, 8]},
    ]
    assert pack(lab, rows, 1, mode="pad", length=3, pad_id=9, keep_end=keep_end) == {
        "name": ["a", "c"],
        "input_ids": [[1, 2, 9], [3, 4, last]],
        "labels": [[-100, 2, -100], [3, 4, last]],
        "attention_mask": [[1, 1, 0], [1, 1, 1]],
        "src_ids": [[8, 9], [8, 8]],
        "src_mask": [[1, 0], [1, 1]],
        "length": [2, 3],
    }
    assert lab.version("packed").counts == {"truncated": 1, "truncated_sources": 0}


@given(st.lists(st.integers(1, 20), max_size=60))
def test_best_fit_fills_rows_as_placing_one_at_a_time_does(sizes):
    fills = []
    for size in sorted(sizes, reverse=True):
        fullest = max((fill for fill in fills if fill + size <= 20), default=0)
        if fullest:
            fills.remove(fullest)
        fills.append(fullest + size)
    targets = fitting.best_fit(np.array(sizes, np.int64), 20)
    assert sorted(np.bincount(targets, sizes)) == sorted(fills)


@pytest.mark.parametrize("too_long", ["split", "cut"])
def test_best_fit_keeps_documents_whole_with_their_labels(lab, too_long, monkeypatch):
    monkeypatch.setattr(fitting, "_IDS_AT_ONCE", 64)
    monkeypatch.setattr(batches, "BATCH_BYTES", 1000)
    texts = documents([*random.Random(0).choices(range(1, 17), k=60), 0, 37, 32])
    rows = [{"input_ids": ids, "labels": [n + 5000 for n in ids]} for ids in texts]
    packed = pack(lab, rows, 40, mode="best_fit", length=16, pad_id=0, too_long=too_long)
    assert [sum(sizes) for sizes in packed.pop("seq_lengths")] == [16] * len(packed["labels"])
    ids, mask, positions, labels = (np.array(column) for column in packed.values())
    assert list(packed) == ["input_ids", "attention_mask", "position_ids", "labels"]
    assert np.array_equal(mask, ids != 0)
    assert np.array_equal(labels, np.where(positions > 0, ids + 5000, -100))
    found = np.split(ids[mask == 1], np.flatnonzero(positions[mask == 1] == 0)[1:])
    limit = 16 if too_long == "cut" else 99
    pieces = [text[n : n + 16] for text in texts for n in range(0, min(len(text), limit), 16)]
    assert sorted(piece.tolist() for piece in found) == pieces
    counted = "truncated" if too_long == "cut" else "split"
    assert lab.version("packed").counts == {counted: 2, "padding": np.sum(mask == 0)}
    assert lab.version("packed").set_aside == {"empty": 1}
    for row in (0, len(ids) // 2, len(ids) - 1):
        lines = [line for line, text in enumerate(texts, 1) if set(text) & set(ids[row])]
        assert sorted(s["line"] for s in lab.project.trace("p/packed", row=row)["sources"]) == lines


@pytest.mark.parametrize(
    ("row", "settings", "error", "message"),
    [
        ([1], {"mode": "pad"}, SeqassetsError, "No pad id is known.*Set pad_id: in pipelines.p"),
        ([1], {"keep_end": True}, UsageError, "keep_end: applies only to mode: pad"),
        ([1], {"mode": "pad", "too_long": "split"}, UsageError, "only to mode: best_fit"),
        ([1], {"mode": "best_fit", "separator": 0}, UsageError, "only to mode: block"),
        ([1], {}, SeqassetsError, "keeps none.*remainder"),
        (["a"], {}, SeqassetsError, "needs lists of integers"),
        ([2**40], {}, SeqassetsError, "does not fit in 32 bits"),
        ({"input_ids": [1, 2], "labels": [1]}, {}, SeqassetsError, '"labels" of another length'),
    ],
)
def test_what_cannot_be_packed_is_explained(lab, row, settings, error, message):
    with pytest.raises(error, match=message):
        pack(lab, [row], length=4, **settings)
