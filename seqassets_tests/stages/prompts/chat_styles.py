"""Chat templates in the styles that models have, and seeded conversations for them.

Each style also says, apart from its template, what an assistant's turn should come out as.
"""

import atexit
import json
import random
import shutil
import tempfile
from collections.abc import Callable
from functools import cache
from itertools import groupby
from typing import NamedTuple

from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

from seqassets_tests.stages.prompts.building import auto

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
END = "<|im_end|>"

_MACROS = """
{%- macro said(m) -%}
  {%- if m.content is string -%}{{ m.content }}
  {%- else -%}{%- for part in m.content -%}{{ part.text }}{%- endfor -%}{%- endif -%}
{%- endmacro -%}
{%- macro calls(m) -%}
  {%- for c in m.tool_calls -%}{{ '<call>' + c.function | tojson + '</call>' }}{%- endfor -%}
{%- endmacro -%}
{%- if tools -%}{{ '<|im_start|>tools\\n' + tools | tojson + '<|im_end|>\\n' }}{%- endif -%}
"""
_ASK = "{%- if add_generation_prompt -%}{{ '<|im_start|>assistant\\n' }}{%- endif -%}"


def _turns(answer):
    return (
        "{%- for m in messages -%}{{ '<|im_start|>' + m.role + '\\n' }}"
        f"{{%- if m.role == 'assistant' -%}}{answer}"
        "{%- else -%}{{ said(m) + '<|im_end|>' }}{%- endif -%}{{ '\\n' }}{%- endfor -%}"
    )


def said(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def calls(message):
    found = (call["function"] for call in message.get("tool_calls", []))
    return "".join(f"<call>{json.dumps(call, ensure_ascii=False)}</call>" for call in found)


def _thought(message):
    return message.get("reasoning_content", "")


class Style(NamedTuple):
    template: str | None
    turn: Callable[[dict, bool], str]
    """From a message, and whether it is the last, the text that should be labelled."""


STYLES = {
    # It adds a default system message, and knows only role and content.
    "smollm2": Style(None, lambda m, last: said(m) + END),
    "marked": Style(
        _MACROS
        + _turns(
            "{%- generation -%}{{ '<think>' + (m.reasoning_content or '') + '</think>' }}"
            "{%- endgeneration -%}"
            "{%- generation -%}{{ said(m) + calls(m) + '<|im_end|>' }}{%- endgeneration -%}"
        )
        + _ASK,
        lambda m, last: f"<think>{_thought(m)}</think>{said(m)}{calls(m)}{END}",
    ),
    "strips reasoning": Style(
        _MACROS
        + _turns(
            "{%- if loop.last -%}{{ '<think>' + (m.reasoning_content or '') + '</think>' }}"
            "{{ said(m) }}{%- else -%}{{ said(m).split('</think>')[-1] | trim }}{%- endif -%}"
            "{{ calls(m) + '<|im_end|>' }}"
        )
        + _ASK,
        lambda m, last: (
            f"<think>{_thought(m)}</think>{said(m)}{calls(m)}{END}"
            if last
            else said(m).split("</think>")[-1].strip() + calls(m) + END
        ),
    ),
    "opens otherwise": Style(
        _MACROS
        + _turns(
            "{{ '<plan>' + (m.reasoning_content or '') + '</plan>' + said(m) + calls(m) }}"
            "<|im_end|>"
        )
        + _ASK.replace("\\n", "\\n<plan></plan>"),
        lambda m, last: (_thought(m) and f"{_thought(m)}</plan>") + said(m) + calls(m) + END,
    ),
    # The system message moves into the last question, and only the last answer has the end token.
    "rewrites": Style(
        _MACROS + "{%- set asked = messages | selectattr('role', 'eq', 'user') | list | last -%}"
        "{%- for m in messages if m.role != 'system' -%}"
        "{%- if m.role == 'assistant' -%}{{ (said(m) | trim) + calls(m) }}"
        "{{ '<|im_end|>' if loop.last else '<|endoftext|>' }}"
        "{%- else -%}<|im_start|>{%- if m is sameas asked and messages[0].role == 'system' -%}"
        "{{ said(messages[0]) + '\\n\\n' }}{%- endif -%}{{ said(m) }}<file_sep>"
        "{%- endif -%}{%- endfor -%}",
        lambda m, last: said(m).strip() + calls(m) + (END if last else "<|endoftext|>"),
    ),
}

_WORDS = (
    "tide",
    "Quay",
    "漢字",
    "☃",
    "assistant",
    "user\n",
    "{x}",
    '"',
    "12",
    "é",
    "<b>",
    "\n\n",
    "?",
)
_VALUES = (2, 2.0, 12.5, "2", None, True, [1, "a"], {"z": 1, "a": None}, "今日")


def conversations(seed, count, plain):
    """Rows of messages, in a third of which, or all if `plain`, there is only role and content."""
    draw = random.Random(seed)
    return [_conversation(draw, plain or not number % 3) for number in range(count)]


def _conversation(draw, plain):
    def text():
        words = " ".join(draw.choices(_WORDS, k=draw.randint(0, 5)))
        return f"{draw.choice(['A', ' So', 'No:'])} {words}{draw.choice(['', '.', ' ', chr(10)])}"

    def message(role):
        content = text()
        if not plain and draw.random() < 0.2:
            content = [{"type": "text", "text": part} for part in (content, text())]
        elif role == "assistant" and draw.random() < 0.2:
            content = f"<think>{text()}</think>{content}"
        found = {"role": role, "content": content}
        if role == "assistant" and not plain and draw.random() < 0.4:
            found["reasoning_content"] = text()
        if role == "assistant" and draw.random() < 0.3:
            found["weight"] = draw.randint(0, 1)
        return found

    def call():
        arguments = {key: draw.choice(_VALUES) for key in draw.sample("abcd", draw.randint(0, 3))}
        return {"type": "function", "function": {"name": "look_up", "arguments": arguments}}

    row = {"messages": [message("system")] * draw.randint(0, 1)}
    for _ in range(draw.randint(1, 4)):
        row["messages"].append(message("user"))
        while not plain and draw.random() < 0.3:
            calling = message("assistant") | {"tool_calls": [call(), call()][: draw.randint(1, 2)]}
            calling["content"] = draw.choice([None, "", calling["content"]])
            row["messages"] += [calling, message("tool")]
            row["tools"] = [{"name": "look_up", "parameters": call()["function"]["arguments"]}]
        row["messages"].append(message("assistant"))
    row["messages"][-1].pop("weight", None)
    return row


@cache
def small():
    """A folder with SmolLM2's template and first tokens. Loading all would take most of a test."""
    definition = json.loads(auto(SMOL).backend_tokenizer.to_str())
    model = definition["model"]
    model["vocab"] = {token: number for token, number in model["vocab"].items() if number < 4000}
    model["merges"] = [pair for pair in model["merges"] if "".join(pair) in model["vocab"]]
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp())
    PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(json.dumps(definition)),
        chat_template=auto(SMOL).chat_template,
        eos_token=END,
        pad_token=END,
    ).save_pretrained(folder)
    return folder


def labelled(row, name=None):
    """The text of each run of labels."""
    pairs = zip(row["labels"], row["input_ids"], strict=True)
    assert all(label in (-100, token) for label, token in pairs)
    runs = groupby(row["labels"], lambda label: label != -100)
    return [auto(name or small()).decode(list(run)) for is_label, run in runs if is_label]
