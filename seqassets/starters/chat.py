"""A sample of synthetic conversations with a shop's assistant, and of better and worse answers."""

import json
import random
from collections.abc import Iterable
from pathlib import Path
from typing import Any

NOTE = (
    "The conversations are synthetic, and SmolLM2's tokenizer is a stand-in. For real use, name "
    "the tokenizer of your model, and remove chat_template: if its own template prints tools."
)

Message = dict[str, Any]

_GOODS = ("apples", "bricks", "candles", "drums", "engines", "flags", "gloves", "hammers", "kites")
_STOCK_TOOL = {
    "name": "count_stock",
    "parameters": {"type": "object", "properties": {"item": {"type": "string"}}},
}
_TEMPLATE = """\
{#- ChatML, with tools. The generation marks say which text is the assistant's to write. -#}
{%- if tools -%}
  {{ '<|im_start|>system\\nTools: ' + tools | tojson + '<|im_end|>\\n' }}
{%- endif -%}
{%- for message in messages -%}
  {{ '<|im_start|>' + message.role + '\\n' }}
  {%- if message.role == 'assistant' -%}
    {%- generation -%}
      {{ message.content or '' }}
      {%- for call in message.tool_calls or [] -%}
        {{ '<tool_call>' + call.function | tojson + '</tool_call>' }}
      {%- endfor -%}
      {{ '<|im_end|>' }}
    {%- endgeneration -%}
  {%- else -%}
    {{ message.content + '<|im_end|>' }}
  {%- endif -%}
  {{ '\\n' }}
{%- endfor -%}
{%- if add_generation_prompt -%}
  {{ '<|im_start|>assistant\\n' }}
{%- endif -%}
"""


def write_sample(folder: Path) -> None:
    draw = random.Random(0)
    _write(folder / "synthetic_chats.jsonl", (_conversation(draw, n) for n in range(300)))
    _write(folder / "synthetic_preferences.jsonl", (_pair(draw) for _ in range(100)))
    (folder / "chat_with_tools.jinja").write_text(_TEMPLATE)


def _write(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def _said(role: str, content: str | None, **more: Any) -> Message:
    return {"role": role, "content": content, **more}


def _conversation(draw: random.Random, number: int) -> dict[str, Any]:
    """Some are too long, to show what becomes of them."""
    exchanges = (_stock, _corrected_sum, _sum, _sum, _sum)
    chosen = [exchanges[number % len(exchanges)], *draw.choices(exchanges, k=draw.randint(0, 2))]
    messages = [message for exchange in chosen for message in exchange(draw)]
    tools = [{"type": "function", "function": _STOCK_TOOL}] if _stock in chosen else None
    return {"system": "You help in a shop.", "tools": tools, "messages": messages}


def _stock(draw: random.Random) -> list[Message]:
    item, count = draw.choice(_GOODS), draw.randint(2, 90)
    call = {"type": "function", "function": {"name": "count_stock", "arguments": {"item": item}}}
    return [
        _said("user", f"How many {item} are left?"),
        _said("assistant", None, tool_calls=[call]),
        _said("tool", str(count)),
        _said("assistant", f"There are {count} {item} left."),
    ]


def _sum_with_slip(draw: random.Random) -> tuple[Message, Message, Message]:
    """A question, its answer, and a wrong answer."""
    first, second = draw.randint(10, 99), draw.randint(10, 99)
    right, wrong = (_said("assistant", f"That makes {first + second + slip}.") for slip in (0, 10))
    return _said("user", f"Add {first} and {second}."), right, wrong


def _sum(draw: random.Random) -> list[Message]:
    return list(_sum_with_slip(draw)[:2])


def _corrected_sum(draw: random.Random) -> list[Message]:
    question, right, wrong = _sum_with_slip(draw)
    return [question, wrong | {"weight": 0}, _said("user", "Count again."), right]


def _pair(draw: random.Random) -> dict[str, Any]:
    question, right, wrong = _sum_with_slip(draw)
    return {"prompt": [question], "chosen": [right], "rejected": [wrong]}
