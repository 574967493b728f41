import numpy as np
import pytest

from seqassets import SeqassetsError
from seqassets_tests.stages.prompts.building import EOS, GPT2, alpaca, auto
from seqassets_tests.stages.prompts.chat_styles import small
from seqassets_tests.stages.prompts.test_chat import SYSTEM, asked, talk, warnings, whole

NAMES = ("prompt_ids", "chosen_ids", "rejected_ids")
GOOD, BAD = talk("", "Good.")[1:], talk("", "Not so good.")[1:]


def pairs(lab, rows, later=None, **settings):
    lab.write_rows("a.jsonl", rows)
    stage = {"use": "preference", "tokenizer": small(), **settings}
    lab.define("a.jsonl", prompts=stage, **later or {}).build()
    return [[row[name] for name in NAMES] for row in lab.rows("p/prompts")]


def expected(prompt):
    start = len(asked(prompt))
    return [asked(prompt), whole(prompt + GOOD)[start:], whole(prompt + BAD)[start:]]


def test_every_layout_of_one_pair_gives_the_same_ids(lab):
    prompt = [SYSTEM, *talk("Well?")]
    both = {"chosen": prompt + GOOD, "rejected": prompt + BAD}
    texts = {"chosen": "Good.", "rejected": "Not so good."}
    layouts = [
        ({"prompt": prompt, "chosen": GOOD, "rejected": BAD}, {}),
        (both, {}),
        ({"messages": both["chosen"], **both}, {}),
        ({"prompt": "Well?", **both}, {}),
        ({"prompt": prompt, **both}, {}),
        ({"prompt": prompt, **texts}, {}),
        (
            {"system": "Be brief.", "question": "Well?", **texts},
            {"template": "chat", "fields": {"prompt": "question"}},
        ),
        (
            {"system": "Be brief.", "conversations": [{"from": "human", "value": "Well?"}]}
            | {name: {"from": "gpt", "value": text} for name, text in texts.items()},
            {},
        ),
    ]
    for row, settings in layouts:
        assert pairs(lab, [row], **settings) == [expected(prompt)]
        assert not warnings(lab)


def test_a_question_in_another_column_is_not_left_out_unasked(lab):
    row = {"question": "Why?", "chosen": " It is so", "rejected": " It is not"}
    with pytest.raises(SeqassetsError, match=r"fields: \{prompt: question\}"):
        pairs(lab, [row], tokenizer=GPT2)
    named = {"tokenizer": GPT2, "fields": {"prompt": "question"}}
    assert pairs(lab, [row], **named)[0][0] == auto(GPT2).encode("Why?")
    with pytest.raises(SeqassetsError, match=r"fields: \{input: null\}"):
        pairs(lab, [row | {"input": "A tale"}], **named)
    whole = row | {name: "Why?" + row[name] for name in ("chosen", "rejected")}
    assert pairs(lab, [whole], tokenizer=GPT2)[0][0] == auto(GPT2).encode("Why? It is")


def test_a_text_template(lab):
    row = {"instruction": "Say it.", "input": "word " * 99, "chosen": " Yes", "rejected": " No no"}
    settings = {"tokenizer": GPT2, "template": "alpaca"}
    answers = [[*auto(GPT2).encode(row[name]), EOS] for name in ("chosen", "rejected")]
    assert pairs(lab, [row], **settings) == [
        [auto(GPT2).encode(alpaca("Say it.", row["input"])), *answers]
    ]
    assert len(pairs(lab, [row, row | {"input": "word"}], max_length=60, **settings)) == 1
    [[prompt, *found]] = pairs(lab, [row], max_length=60, truncation="input", **settings)
    assert (len(prompt), found) == (57, answers)
    assert auto(GPT2).decode(prompt).endswith("### Response:")


def test_truncation_keeps_one_prompt_for_both_answers(lab):
    prompt = [SYSTEM, *talk("word " * 40, "b", "So then, how was it?")]
    rows = [{"prompt": prompt, "chosen": GOOD, "rejected": BAD}]
    assert pairs(lab, rows, max_length=40, truncation="turns") == [expected([SYSTEM, prompt[-1]])]
    assert lab.version("prompts").counts["truncated"] == 1
    full, good, bad = expected(prompt)
    limit = len(full) + len(bad) - 2
    [[short, *answers]] = pairs(lab, rows, max_length=limit, truncation="input")
    assert (len(short), answers) == (len(full) - 2, [good, bad])
    assert pairs(lab, rows, max_length=limit, truncation="tail") == [[full, good, bad[:-2]]]


def test_no_pair_keeps_half_of_its_question_or_of_an_answer(lab):
    short = {"prompt": "Why?", "chosen": " So.", "rejected": " No."}
    rows = [short, *(short | {name: " word" * 60} for name in short)]
    for template in (None, "chat", "Q: {prompt}"):
        assert len(pairs(lab, rows, max_length=60, template=template)) == 1
        assert lab.version("prompts").set_aside == {"too_long": 3}


def test_rows_that_teach_nothing_are_set_aside(lab):
    good = {"prompt": talk("a"), "chosen": GOOD, "rejected": BAD}
    rows = [
        good,
        good | {"rejected": GOOD},
        good | {"chosen": None},
        good | {"prompt": None},
        {"chosen": talk("a", "b"), "rejected": talk("c", "d")},
        good | {"prompt": talk("a", "word " * 99, "b")},
    ]
    assert len(pairs(lab, rows, max_length=60)) == 1
    reasons = {"same_answers": 1, "empty": 2, "malformed": 1, "too_long": 1}
    assert lab.version("prompts").set_aside == reasons


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"labels": True}, "labels"),
        ({"truncation": "turns"}, "needs a template"),
        ({"fields": {"chosen": "better"}}, 'no column "better"'),
    ],
)
def test_what_cannot_work_is_refused(lab, settings, message):
    with pytest.raises(SeqassetsError, match=message):
        pairs(lab, [{"prompt": "a", "chosen": "b", "rejected": "c"}], **settings)


def test_the_loader_and_export_pad_pairs_under_masks(lab):
    rows = [
        {"prompt": talk("a " * n), "chosen": GOOD, "rejected": talk("", "b " * n)[1:]}
        for n in (1, 5)
    ]
    found = pairs(lab, rows, {"arrays": {"use": "export", "format": "npy"}})
    [batch] = lab.asset("prompts").loader(shuffle=False, drop_last=False, max_tokens=500)
    folder = lab.store / "p/arrays/train"
    for padded in batch, {path.stem: np.load(path) for path in folder.iterdir()}:
        for name, column in zip(NAMES, zip(*found, strict=True), strict=True):
            ids, mask = padded[name], padded[name.replace("ids", "attention_mask")] == 1
            assert [row[real].tolist() for row, real in zip(ids, mask, strict=True)] == list(column)
            assert (ids[~mask] == auto(small()).pad_token_id).all()


@pytest.mark.parametrize("shard_rows", [1, 2])
def test_a_row_without_its_messages_is_set_aside_whatever_its_neighbours(lab, shard_rows):
    texts = {"chosen": "It is good.", "rejected": "It is bad."}
    lab.write_rows("a.jsonl", [{"messages": talk("Well?"), **texts}, texts])
    stage = {"use": "preference", "tokenizer": small()}
    lab.define({"path": "a.jsonl", "shard_rows": shard_rows}, prompts=stage).build()
    assert lab.version("prompts").set_aside == {"empty": 1}


def test_a_prompt_is_taken_from_the_answers_only_where_no_row_has_one(lab):
    texts = {"chosen": "It is good.", "rejected": "It is bad."}
    assert pairs(lab, [texts])[0][0] == auto(small()).encode("It is")
    [[prompt, _, _]] = pairs(lab, [{"prompt": "Well?\n", **texts}, texts])
    assert prompt == auto(small()).encode("Well?\n")
    assert lab.version("prompts").set_aside == {"empty": 1}
    with pytest.raises(SeqassetsError, match=r"fields: \{system: null\}"):
        pairs(lab, [{"system": "Be brief.", **texts}])
