"""Ids against transformers' own, and labels against the turns, under many chat templates."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from seqassets.stages.prompts.answer_finder import AnswerFinder
from seqassets.stages.prompts.chat_template import ChatTemplate
from seqassets.stages.prompts.conversations import Conversation
from seqassets.stages.prompts.rejecting import UnfitRow
from seqassets_tests.stages.prompts.building import auto, prompts
from seqassets_tests.stages.prompts.chat_styles import SMOL, STYLES, conversations, labelled


@pytest.mark.parametrize("style", STYLES)
def test_ids_are_the_templates_and_labels_the_answers(lab, style):
    template, turn = STYLES[style]
    given = conversations(seed=len(style), count=150, plain=template is None)
    own = {"chat_template": lab.write("t.jinja", template).name} if template else {}
    rows = prompts(lab, given, tokenizer=SMOL, template="chat", labels=True, **own)
    for row, chat in zip(rows, given, strict=True):
        messages = chat["messages"]
        right = auto(SMOL).apply_chat_template(messages, chat.get("tools"), chat_template=template)
        assert row["input_ids"] == right["input_ids"]
        learnt = [m for m in messages if m["role"] == "assistant" and m.get("weight") != 0]
        wanted = [turn(message, message is messages[-1]) for message in learnt]
        # A token that lies across an answer's start takes in what the header has of it.
        for found, text in zip(labelled(row, SMOL), wanted, strict=True):
            assert found.removesuffix(text) in ("", "\n", ">")
        assert auto(SMOL).decode(row["input_ids"]).startswith(row["prompt"])
        assert (
            row["labels"][row["prompt_length"]] != -100 == row["labels"][row["prompt_length"] - 1]
        )


def test_a_tokenizer_that_marks_the_start_of_a_text(lab):
    """A piece encoded alone gains a space there, so the labels are placed by offsets."""
    pieces = ["<unk>", "▁", *"abcdeus:\n"]
    backend = Tokenizer(models.BPE({p: n for n, p in enumerate(pieces)}, [], unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>")
    tokenizer.chat_template = (
        "{% for m in messages %}{{ m.role[0] + ':\n' + m.content + eos_token }}{% endfor %}"
        "{% if add_generation_prompt %}{{ 'a:\n' }}{% endif %}"
    )
    tokenizer.save_pretrained(lab.folder / "letters")
    roles = ("user", "assistant") * 2
    messages = [{"role": r, "content": c} for r, c in zip(roles, "bcde", strict=True)]
    [row] = prompts(
        lab, [{"messages": messages}], tokenizer="letters", template="chat", labels=True
    )
    assert row["input_ids"] == tokenizer.apply_chat_template(messages)["input_ids"]
    learnt = tokenizer.convert_ids_to_tokens([label for label in row["labels"] if label >= 0])
    assert learnt == ["c", "</s>", "e", "</s>"]


def _said(role, content, **more):
    return {"role": role, "content": content, **more}


_CALL = {"type": "function", "id": "a" * 9, "function": {"name": "tide", "arguments": {"p": "A9"}}}
_TOOL = {"name": "tide", "description": "é<", "parameters": {"type": "object", "properties": {}}}
_ASKED = _said("user", "U1")
_CHATS = [
    ([_said("system", "U0"), _ASKED, _said("assistant", "A1"), _ASKED], None),
    ([_ASKED, _said("assistant", "<think>A0</think>\n\nA1"), _ASKED], None),
    ([_ASKED, _said("assistant", "A1", reasoning_content="A0"), _ASKED], None),
    (
        [
            _ASKED,
            _said("assistant", "", tool_calls=[_CALL]),
            _said("tool", "U2", tool_call_id="a" * 9, name="tide"),
        ],
        [{"type": "function", "function": _TOOL}],
    ),
]
_SPECIAL = re.compile(
    r"<\|[^<>\s]*>|<[^<>\s]*\|>|<\uff5c[^<>]*>|<(?:start|end)_of_\w+>|\[/?[A-Z_]+\]"
)
_FAMILIES = "cohere2 deepseekv3 gemma3 gemma4 glm4moe gptoss llama3_1 mistral_v3 phi3 qwen2_5 qwen3"


@pytest.mark.parametrize("name", [*_FAMILIES.split(), "qwen3_training", "nemotron_3_nano"])
def test_the_templates_of_real_models(name):
    """TRL ships them. All that the assistant says starts with A, and all the rest with U."""
    source = (Path(find_spec("trl").origin).parent / f"chat_templates/{name}.jinja").read_text()
    template = ChatTemplate({"default": source}, auto(SMOL).special_tokens_map)
    finder, taken = AnswerFinder(template, _SPECIAL), 0
    for prompt, tools in _CHATS:
        answer = [_said("assistant", "A2", reasoning_content="A3")]
        chat = Conversation(prompt, answer, {"tools": tools} if tools else {})
        options = {"tools": tools, "chat_template": source, "tokenize": False}
        try:
            text = template.text(chat)
        except UnfitRow:
            with pytest.raises(Exception, match=r"."):
                auto(SMOL).apply_chat_template(chat.messages, **options)
            continue
        taken += 1
        assert text == auto(SMOL).apply_chat_template(chat.messages, **options)
        learnt = " ".join(text[start:stop] for _, start, stop in finder.spans(chat, text))
        assert re.findall(r"[AU]\d", learnt) == re.findall(r"A\d", text)
        assert not re.search(r"user|USER|INST", learnt)
    assert taken >= 2
