"""Packing samples of which only the answers are learnt from."""

import json

import pytest

from seqassets import SeqassetsError

# As the lengths of prompt and answer.
SAMPLES = [(2, 2), (7, 3), (3, 5), (1, 1)]


def pack(lab, column="labels", **settings):
    """Each id is 100 x its sample + its place, plus 50 in an answer."""
    rows = []
    for number, (prompt, answer) in enumerate(SAMPLES, 1):
        ids = [100 * number + n + 50 * (n >= prompt) for n in range(prompt + answer)]
        flags = [n % 100 >= 50 for n in ids]
        labels = [n if flag else -100 for n, flag in zip(ids, flags, strict=True)]
        rows.append({"input_ids": ids, column: labels if column == "labels" else flags})
    lab.write("a.jsonl", "\n".join(map(json.dumps, rows)))
    lab.define("a.jsonl", packed={"use": "pack", "length": 6, "pad_id": 0, **settings}).build()
    return lab.asset("packed").arrow().to_pylist(), [s for s in lab.said if "Warning" in s]


@pytest.mark.parametrize("column", ["labels", "assistant_masks"])
@pytest.mark.parametrize(
    ("settings", "set_aside", "samples"),
    [
        ({}, {"too_long": 2}, {1, 4}),
        ({"mode": "best_fit", "too_long": "split"}, {"too_long": 2}, {1, 4}),
        ({"mode": "pad"}, {"too_long": 2}, {1, 4}),
        ({"mode": "pad", "too_long": "cut"}, {"no_labels": 1}, {1, 3, 4}),
        ({"mode": "pad", "too_long": "cut", "keep_end": True}, {}, {1, 2, 3, 4}),
        ({"mode": "best_fit", "too_long": "cut"}, {"no_labels": 1}, {1, 3, 4}),
        ({"mode": "best_fit", "too_long": "set_aside"}, {"too_long": 2}, {1, 4}),
    ],
)
def test_every_row_has_something_to_learn_from(lab, column, settings, set_aside, samples):
    rows, warnings = pack(lab, column, **settings)
    assert (lab.version("packed").set_aside, warnings) == (set_aside, [])
    assert {n // 100 for row in rows for n in row["input_ids"] if n} == samples
    for row in rows:
        learned = [value > 0 for value in row[column]]
        assert learned == [n % 100 >= 50 for n in row["input_ids"]] and any(learned)
        assert row["labels"] == [n if n % 100 >= 50 else -100 for n in row["input_ids"]]


@pytest.mark.parametrize("column", ["labels", "loss_mask"])
def test_blocks_of_samples_are_refused(lab, column):
    with pytest.raises(SeqassetsError, match="mode: best_fit keeps each whole"):
        pack(lab, column, mode="block")


@pytest.mark.parametrize("mode", ["block", "pad", "best_fit"])
def test_another_column_for_each_id_is_named_until_it_is_settled(lab, mode):
    settings = {"mode": mode, "separator": mode != "block"}
    with pytest.raises(SeqassetsError, match=r"token_columns: \[mine\]"):
        pack(lab, "mine", **settings)
    assert pack(lab, "mine", token_columns=[], **settings)[1] == []
    rows, warnings = pack(lab, "mine", token_columns=["mine"], **settings)
    assert not warnings
    assert all(row["mine"] == [n % 100 >= 50 for n in row["input_ids"]] for row in rows)
