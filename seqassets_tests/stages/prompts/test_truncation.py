import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqassets.stage_api.pretrained_tokenizer import PretrainedTokenizer
from seqassets_tests.lab import Lab
from seqassets_tests.stages.prompts.building import (
    EOS,
    GPT2,
    ROBERTA,
    T5,
    alpaca,
    auto,
    prompts,
    task,
)

FRAGMENTS = [
    "\n",
    "\n\n",
    " ",
    "   ",
    "### Response:",
    "{input}",
    "word ",
    "漢字",
    "👩‍👩‍👧",
    "a" * 40,
]
texts = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=20), max_size=40).map("".join)
tasks = st.builds(
    task,
    input=texts,
    output=st.text("abc .", min_size=1, max_size=30).map("a{}".format),
    instruction=st.text(min_size=1, max_size=12),
)


@pytest.mark.parametrize("name", [GPT2, ROBERTA, T5])
def test_every_kept_prompt_fits_ends_with_the_marker_and_is_the_tokenizer_s_own(tmp_path, name):
    lab, tokenizer = Lab(tmp_path), auto(name)

    def encoded(text, **options):
        return tokenizer(text, verbose=False, **options)["input_ids"]

    @settings(max_examples=6)
    @given(st.lists(tasks, min_size=10, max_size=20), st.integers(55, 120), st.booleans())
    def check(rows, limit, labels):
        rows = [{**row, "n": n} for n, row in enumerate([*rows, task("word " * 200)])]
        found = prompts(
            lab, rows, tokenizer=name, max_length=limit, labels=labels, truncation="input"
        )
        kept = {row["n"]: row for row in found}
        for source in rows:
            instruction, input = source["instruction"], source["input"] or None
            answer = encoded(source["output"], add_special_tokens=False)
            answer = [*answer, tokenizer.eos_token_id] if labels else []
            can_fit = len(encoded(alpaca(instruction, input and input[0])) + answer) <= limit
            if not (row := kept.get(source["n"])):
                # T5 has no token for many characters.
                is_unknown = name == T5 and tokenizer.unk_token_id in encoded(
                    instruction + source["input"]
                )
                assert is_unknown or not can_fit
                continue
            prompt, whole = row["prompt"], alpaca(instruction, input)
            assert row["length"] == len(row["input_ids"]) <= limit
            assert prompt.endswith("\n\n### Response:")
            assert row["input_ids"] == encoded(prompt) + answer
            assert row["prompt_length"] == len(encoded(prompt))
            fitted = len(encoded(whole) + answer) <= limit
            assert (row["cut_at"] is None) == fitted
            assert (prompt == whole) == fitted
            if prompt != whole:
                stop = len(input) - (len(whole) - len(prompt))
                assert prompt == alpaca(instruction, input[:stop])
                one_more = encoded(alpaca(instruction, input[: stop + 1])) + answer
                assert len(encoded(prompt) + answer) == limit or len(one_more) > limit
        cut = sum(row["cut_at"] is not None for row in found)
        assert lab.version("prompts").counts["truncated"] == cut > 0

    check()


def test_many_long_rows_take_few_calls_of_the_tokenizer(lab, data, monkeypatch):
    novel = (data / "text/novels/Stevenson_Treasure_1883.txt").read_text("utf-8-sig")
    rows = [task(novel[start : start + 1500]) for start in range(0, 300_000, 1500)]
    calls, encode = [], PretrainedTokenizer.encode

    def counting(self, texts):
        calls.append(len(texts))
        return encode(self, texts)

    monkeypatch.setattr(PretrainedTokenizer, "encode", counting)
    kept = prompts(lab, rows, max_length=200)
    assert len(kept) == len(rows) and min(row["length"] for row in kept) >= 197
    assert len(calls) < 25 and sum(calls) < 8 * len(rows)


@pytest.mark.parametrize("name", [GPT2, ROBERTA])
def test_tail_cuts_as_the_tokenizer_does(lab, name):
    kept = prompts(
        lab, [task("word " * 90), task()], tokenizer=name, truncation="tail", max_length=60
    )
    texts = [alpaca("Say it.", "word " * 90), alpaca("Say it.")]
    expected = auto(name)(texts, truncation=True, max_length=60)["input_ids"]
    assert [row["input_ids"] for row in kept] == expected
    assert [row["cut_at"] for row in kept] == [60 if name == GPT2 else 59, None]


def test_the_default_length_is_the_tokenizer_s_limit(lab):
    assert prompts(lab, [task("word " * 2000)])[0]["length"] == 1024


def test_labels_cover_the_answer_and_its_end_token_by_position(lab):
    answers = ["\nYes, it is.", 42, None, "", "word " * 200]
    rows = [task("a", answer if answer is None else str(answer)) for answer in answers]
    inference = prompts(lab, rows)[0]["input_ids"]
    kept = prompts(lab, rows, labels=True, max_length=80)
    for row in kept:
        answer = [*auto(GPT2).encode(row["output"]), EOS]
        assert row["input_ids"] == inference + answer
        assert row["labels"] == [-100] * len(inference) + answer
    assert [row["cut_at"] for row in kept] == [None, None]
    assert lab.version("prompts").set_aside == {"empty": 2, "too_long": 1}
    assert prompts(lab, rows, labels=True, max_length=80, truncation="tail")[2]["cut_at"] == 80


def test_an_input_is_never_cut_to_nothing_and_can_be_kept_whole(lab):
    limit = len(auto(GPT2).encode(alpaca("Say it.", "")))
    assert len(prompts(lab, [task(), task("☃" * 9)], max_length=limit)) == 1
    rows = [task("word"), task("word " * 50)]
    [row] = prompts(lab, rows, max_length=70, truncation="set_aside")
    assert row["prompt"] == alpaca("Say it.", "word")
    assert lab.version("prompts").set_aside == {"too_long": 1}


def test_an_answer_is_not_taught_after_half_of_its_input(lab):
    rows = [task("word"), task("word " * 50)]
    assert len(prompts(lab, rows, max_length=70)) == 2
    [row] = prompts(lab, rows, max_length=70, labels=True)
    assert row["prompt"] == alpaca("Say it.", "word")
    assert lab.version("prompts").set_aside == {"too_long": 1}


def test_a_row_with_no_room_for_its_answer_is_set_aside(lab):
    limit = len(auto(GPT2).encode(alpaca("Say it.", "a")))
    rows = [task(), task("a"), task("a b c")]
    assert len(prompts(lab, rows, labels=True, truncation="tail", max_length=limit)) == 1
    assert lab.version("prompts").set_aside == {"no_answer": 2}
