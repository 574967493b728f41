import pytest
from transformers import ByT5Tokenizer

from seqassets import SeqassetsError, UsageError
from seqassets_tests.stages.prompts.building import (
    EOS,
    GPT2,
    NESTED,
    ROBERTA,
    T5,
    alpaca,
    auto,
    prompts,
    task,
)


def test_alpaca_has_its_second_form_where_there_is_no_input(lab):
    rows = [task("Hi"), task(""), task(None), {"instruction": "Say it."}, task(instruction=None)]
    kept = prompts(lab, rows)
    texts = [alpaca("Say it.", "Hi"), *[alpaca("Say it.")] * 3]
    assert [row["prompt"] for row in kept] == texts
    assert [row["input_ids"] for row in kept] == auto(GPT2)(texts)["input_ids"]
    assert all(row["length"] == row["prompt_length"] == len(row["input_ids"]) for row in kept)
    assert [row["target"] for row in kept] == ["Yes.", "Yes.", "Yes.", None]
    assert "labels" not in kept[0]
    assert lab.version("prompts").set_aside == {"empty": 1}


def test_an_input_under_another_name_is_not_lost_in_silence(lab):
    def warnings():
        return [line for line in lab.said if 'no column "input"' in line]

    assert prompts(lab, [{"instruction": "a", " Input": "b"}])[0]["prompt"] == alpaca("a", "b")
    rows = [{"instruction": "a", "context": "b"}]
    assert prompts(lab, rows, fields={"input": "context"})[0]["prompt"] == alpaca("a", "b")
    assert prompts(lab, rows, fields={"input": None})[0]["prompt"] == alpaca("a")
    assert prompts(lab, [{"instruction": "a", "id": 1}])[0]["prompt"] == alpaca("a")
    assert not warnings()
    assert prompts(lab, [{"instruction": "a", "topic": "b"}])[0]["prompt"] == alpaca("a")
    assert warnings()


@pytest.mark.parametrize(
    ("others", "place"),
    [
        ([{"review": f"The soup was cold on day {n}."} for n in range(2)], "review"),
        ([{"the smiles": smiles} for smiles in ("CCO", "CCN")], '"the smiles"'),
        ([{"instances": [task("Hi")]}], '"instances[0].input"'),
    ],
)
def test_a_column_that_reads_as_the_input_stops_the_build(lab, others, place):
    rows = [{"instruction": "Judge it.", **other} for other in others]
    with pytest.raises(SeqassetsError) as raised:
        prompts(lab, rows)
    assert f"fields: {{input: {place}}}" in str(raised.value)
    assert "### Input:" in prompts(lab, rows, fields={"input": place.strip('"')})[0]["prompt"]


@pytest.mark.parametrize(("name", "value"), [("history", [["Hi", "Hello"]]), ("context", "A tale")])
def test_a_part_of_the_question_beside_the_input_is_not_left_out_unasked(lab, name, value):
    rows = [task("Hi") | {name: value}]
    with pytest.raises(SeqassetsError, match=f"fields: {{{name}: null}}"):
        prompts(lab, rows)
    assert prompts(lab, rows, fields={name: None})[0]["prompt"] == alpaca("Say it.", "Hi")
    assert prompts(lab, [task("Hi, Hello: A tale") | {name: value}])


def test_answers_sources_and_filled_prompts_are_not_taken_for_the_input(lab):
    long = [f"A text that is long enough, number {n}." for n in range(4)]
    rows = [
        {"instruction": "Do.", "response": t, "doc_id": t, "text": f"Do. {t}", "source": long[0]}
        for t in long
    ]
    assert [row["prompt"] for row in prompts(lab, rows)] == [alpaca("Do.")] * 4


def test_fields_are_filled_once_and_other_braces_stay(lab):
    template = '{"q": {q}} {} {0} {{input}} {q} \\boxed{x} {my n} {tags[-1]} } {'
    row = {"q": "{input} {0} %s \\1", "input": "{q}", "my n": 7, "tags": ["a", "b"]}
    [kept] = prompts(lab, [row, {**row, "q": None}], template=template, fields={"x": None})
    assert kept["prompt"] == (
        '{"q": {input} {0} %s \\1} {} {0} {{q}} {input} {0} %s \\1 \\boxed{x} 7 b } {'
    )
    assert lab.version("prompts").set_aside == {"empty": 1}


def test_fields_reach_into_nested_rows(lab):
    instances = [[task("a", "b"), task("c", "d")], [], None, [None], [task("e", "f")]]
    kept = prompts(lab, [{"instruction": "Do", "instances": i} for i in instances], fields=NESTED)
    assert [row["prompt"] for row in kept] == [
        alpaca("Do", i) for i in ("a", None, None, None, "e")
    ]
    assert [row["target"] for row in kept] == ["b", None, None, None, "f"]


@pytest.mark.parametrize("name", [GPT2, ROBERTA])
def test_a_special_token_in_a_field_stays_plain_text(lab, name):
    tokenizer = auto(name)
    text = f"a {tokenizer.eos_token}{tokenizer.eos_token} <mask> b"
    kept = prompts(lab, [task("x"), task(text, text), task("y")], tokenizer=name, labels=True)
    assert [row["prompt"] for row in kept] == [alpaca("Say it.", i) for i in ("x", text, "y")]
    for row in kept:
        prompt = tokenizer(row["prompt"], split_special_tokens=True)["input_ids"]
        answer = tokenizer(row["output"], split_special_tokens=True, add_special_tokens=False)
        assert row["input_ids"] == [*prompt, *answer["input_ids"], tokenizer.eos_token_id]


def test_a_special_token_in_the_template_stays_special_beside_one_in_a_field(lab):
    [row] = prompts(lab, [task("<|endoftext|>")], template="<|endoftext|>Q: {input}?<|endoftext|>")
    plain = auto(GPT2)("Q: <|endoftext|>?", split_special_tokens=True)["input_ids"]
    assert row["input_ids"] == [EOS, *plain, EOS]


def test_a_row_is_set_aside_where_the_vocabulary_cannot_keep_a_spelling_plain(lab):
    assert 1 in auto(T5)("a </s> b", split_special_tokens=True, add_special_tokens=False).input_ids
    kept = prompts(lab, [task("a </s> b"), task("a")], tokenizer=T5)
    assert [row["input"] for row in kept] == ["a"]
    assert lab.version("prompts").set_aside == {"special_token": 1}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"template": "alpacca"}, 'prompts.template: .*Did you mean "alpaca"'),
        ({"fields": {"inptu": "a"}}, 'fields: the template has no "inptu". Did you mean "input"'),
        ({"fields": {"input": ""}}, 'name a column for "input"'),
        ({"labels": True, "fields": {"output": None}}, "labels: true needs an answer"),
        ({"truncation": "head"}, "prompts.truncation"),
    ],
)
def test_impossible_settings_are_refused_before_any_work(lab, settings, message):
    with pytest.raises(UsageError, match=message):
        prompts(lab, [task()], **settings)
    assert not lab.store.exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"template": "Q: {instructoin}"}, 'template needs the field "instructoin".*"instruction"'),
        ({"template": '{"a": 1}'}, "template names no field"),
        ({"fields": {"input": "context"}}, 'fields.input: the input has no column "context"'),
        ({"fields": {"input": "instances[0].inptu"}}, 'no key "inptu". Did you mean "input"'),
        ({"fields": {"input": "instances.input"}}, 'no "input" in a value of type list'),
        ({"fields": {"input": "instances"}}, '"input" must be text or a number'),
        ({"labels": True}, 'needs the field "output"'),
        ({"template": "chat"}, "has no chat template. Set template:"),
        ({"tokenizer": ROBERTA, "max_length": 2}, "no room .* Set max_length:"),
        ({"max_length": 5}, "keeps none .* 1 too_long"),
    ],
)
def test_an_input_that_does_not_suit_the_settings_gets_an_error_that_names_them(
    lab, settings, message
):
    with pytest.raises(SeqassetsError, match=message):
        prompts(lab, [{"instruction": "a", "input": "", "instances": [task()]}], **settings)


def test_a_tokenizer_written_in_python_is_refused(lab, tmp_path):
    ByT5Tokenizer().save_pretrained(tmp_path / "bytes")
    with pytest.raises(SeqassetsError, match=r"tokenizer\.json.*Set tokenizer:"):
        prompts(lab, [task()], tokenizer=str(tmp_path / "bytes"))
