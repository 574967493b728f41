"""Following messages through a chat template, by a small mark in each of their texts."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from seqassets.stages.prompts.conversations import (
    REASONING_KEYS,
    Message,
    has_parts,
    is_answer,
    says_something,
)

# Letters and digits pass through JSON, trimming and a change of case.
_MARK = re.compile(r"zq7(\d+)m(\d+)x9v", re.IGNORECASE)
_WORD_OR_TAG = re.compile(r"<[^<>\s]*>|(\w+)")


class Anchor(NamedTuple):
    """The mark in one text of a message: its content, its reasoning or the name of a tool."""

    message: int
    text: int


class Anchored(NamedTuple):
    """A template's output without the marks, and where each first stood, in the text's order."""

    text: str
    places: dict[Anchor, int]

    @staticmethod
    def of(marked: str) -> "Anchored":
        places: dict[Anchor, int] = {}
        removed = 0
        for mark in _MARK.finditer(marked):
            places.setdefault(Anchor(int(mark[1]), int(mark[2])), mark.start() - removed)
            removed += len(mark[0])
        return Anchored(_MARK.sub("", marked), places)

    def after(self, anchor: Anchor | None) -> str | None:
        """The text that follows an anchor, or None if the template left it out."""
        if anchor is None:
            return self.text
        return self.text[self.places[anchor] :] if anchor in self.places else None


def at_end(text: str) -> int:
    """Inside any trailing space, so that a template can still trim it."""
    return len(text.rstrip())


def after_last_word(text: str) -> int:
    """For templates that look at how a text ends, as at a closing tag."""
    return max((found.end() for found in _WORD_OR_TAG.finditer(text) if found[1]), default=0)


def with_marks(
    messages: list[Message], place: Callable[[str], int], *, in_empty_answers: bool
) -> list[Message]:
    """Copies of the messages. `place` says where in a text its mark goes."""
    marked = []
    for number, message in enumerate(messages):
        if in_empty_answers and is_answer(message) and not says_something(message):
            marked.append({**message, "content": f"zq7{number}m0x9v"})
        else:
            marked.append(_marked(message, number, place))
    return marked


def _marked(message: Message, number: int, place: Callable[[str], int]) -> Message:
    count = 0

    def mark(holder: Any, *keys: str) -> Any:
        nonlocal count
        if type(holder) is not dict:
            return holder
        holder = dict(holder)
        for key in keys:
            if type(text := holder.get(key)) is str and (at := place(text)):
                holder[key], count = f"{text[:at]}zq7{number}m{count}x9v{text[at:]}", count + 1
            elif type(text) is dict and key != "content":
                holder[key] = mark(text, "name")
        return holder

    copy: Message = mark(message, "content", "function_call", *REASONING_KEYS)
    if has_parts(message):
        copy["content"] = [mark(part, "text") for part in message["content"]]
    if "tool_calls" in message:
        copy["tool_calls"] = [mark(call, "name", "function") for call in message["tool_calls"]]
    return copy
