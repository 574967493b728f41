"""The tokenizer's chat template, over a `messages` column or the three fields."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from seqassets.columns.tokens import is_list, is_text
from seqassets.stage_api import Batch, SeqassetsError
from seqassets.stages.prompts.encoder import unescaped
from seqassets.stages.prompts.examples import (
    Examples,
    RowRejector,
    escaped_values,
    warn_of_no_input,
)
from seqassets.stages.prompts.fields import Fields

Message = dict[str, Any]

# They go around answers, to find them in the template's output. No value can hold them.
_OPEN, _CLOSE = "\ud801", "\ud802"
_NO_MARKS = {ord(_OPEN): None, ord(_CLOSE): None}


class _BadChat(Exception):
    """Its arguments are the reason and the problem."""


class _Chat(NamedTuple):
    messages: list[Message]
    """Those that make the prompt."""
    reply: Message | None
    input: str
    """The end of the last message, which may be shortened."""


class _Rendered(NamedTuple):
    chat: _Chat
    prompt: str
    answer: str = ""
    turns: tuple[int, ...] = ()


@dataclass(frozen=True)
class ChatTemplate:
    fields: Fields
    labels: bool
    tokenizer: Any
    special_token: re.Pattern[str]

    def fill(self, batch: Batch, rejector: RowRejector, escaped: Callable[[str], str]) -> Examples:
        from jinja2 import TemplateError

        if self.fields.is_declared("instruction") or not self.fields.has(batch.rows, "messages"):
            needed = ["instruction", "output"] if self.labels else ["instruction"]
            batch = rejector.keep_filled(batch, self.fields, needed)
            chats = list(self._from_fields(batch.rows, escaped))
            has_targets = self.fields.has(batch.rows, "output")
            if not self.fields.has(batch.rows, "input"):
                warn_of_no_input(self.fields, rejector)
        else:
            chats, has_targets = list(self._from_messages(batch.rows, escaped)), True
        done: list[_Rendered] = []
        faults: dict[int, tuple[str, str]] = {}
        for origin, chat in zip(batch.origins.tolist(), chats, strict=True):
            try:
                done.append(self._rendered(chat))
            except _BadChat as bad:
                faults[origin] = bad.args
            except (TemplateError, TypeError) as error:
                faults[origin] = ("chat_template", f"the chat template refuses it: {error}")
        for reason in ("empty", "chat_template"):
            found = [faults.get(origin, ("", "")) for origin in batch.origins.tolist()]
            wanted = [fault[0] != reason for fault in found]
            batch = rejector.keep(batch, wanted, reason, [unescaped(fault[1]) for fault in found])

        def render(row: int, input: str) -> str:
            (*earlier, last), _, whole = done[row].chat
            content = last["content"].removesuffix(whole) + input
            return self._apply([*earlier, {**last, "content": content}], prompting=True)

        replies = [(row.chat.reply or {}).get("content") for row in done]
        targets = pa.array([reply and unescaped(reply) for reply in replies], pa.string())
        return Examples(
            batch,
            prompts=[row.prompt for row in done],
            inputs=[row.chat.input for row in done],
            render=render,
            answers=[row.answer for row in done] if self.labels else None,
            targets=targets if has_targets else None,
            turns={number: row.turns for number, row in enumerate(done) if row.turns},
        )

    def _from_fields(self, rows: pa.RecordBatch, escaped: Callable[[str], str]) -> Iterator[_Chat]:
        columns = [
            escaped_values(self.fields.text(rows, name), escaped)
            if name == "instruction" or self.fields.has(rows, name)
            else [""] * rows.num_rows
            for name in ("instruction", "input", "output")
        ]
        for instruction, input, output in zip(*columns, strict=True):
            content = f"{instruction}\n\n{input}" if input else instruction
            reply = {"role": "assistant", "content": output} if output else None
            yield _Chat([{"role": "user", "content": content}], reply, input)

    def _from_messages(
        self, rows: pa.RecordBatch, escaped: Callable[[str], str]
    ) -> Iterator[_Chat]:
        column = self.fields.values(rows, "messages")
        if not _holds_messages(column.type):
            raise SeqassetsError(
                '"messages" must be a list of objects with the texts role and content, but it '
                f"holds {column.type}. Name another column.",
                setting="fields",
            )
        for found in column.to_pylist():
            messages = [_cleaned(message or {}, escaped) for message in found or []]
            # Nothing is learnt from what follows the last answer.
            while self.labels and messages and not _is_answer(messages[-1]):
                messages.pop()
            reply = messages.pop() if messages and _is_answer(messages[-1]) else None
            asks = messages and not _is_answer(messages[-1])
            yield _Chat(messages, reply, messages[-1].get("content", "") if asks else "")

    def _rendered(self, chat: _Chat) -> _Rendered:
        if self.labels and not (chat.reply and chat.reply.get("content")):
            raise _BadChat("empty", "it has no answer from the assistant")
        if not chat.messages:
            raise _BadChat("empty", "it has no message to answer")
        if not all({"role", "content"} <= message.keys() for message in chat.messages):
            raise _BadChat("empty", "a message has no role or no content")
        prompt = self._apply(chat.messages, prompting=True)
        if not (self.labels and chat.reply):
            return _Rendered(chat, prompt)
        turns: list[int] = []
        if answers := sum(map(_is_answer, chat.messages)):
            text, turns = self._located(list(map(_marked, chat.messages)), answers, prompting=True)
            if text != prompt:
                raise _BadChat("chat_template", "the chat template rewrites an earlier answer")
        whole, (start, stop) = self._located([*chat.messages, _marked(chat.reply)], 1)
        # What the template puts between the prompt and the answer is the model's to write, too.
        answer = whole[len(prompt) if whole.startswith(prompt) else start : stop]
        return _Rendered(chat, prompt, answer, tuple(turns))

    def _located(
        self, messages: list[Message], answers: int, prompting: bool = False
    ) -> tuple[str, list[int]]:
        """The text, and the bounds of each marked answer with the special token that ends it."""
        marked = self._apply(messages, prompting)
        text = marked.translate(_NO_MARKS)
        marks = list(re.finditer(f"[{_OPEN}{_CLOSE}]", marked))
        if [mark[0] for mark in marks] != [_OPEN, _CLOSE] * answers:
            raise _BadChat("chat_template", "the chat template rewrites an answer")
        bounds = [mark.start() - before for before, mark in enumerate(marks)]
        ending = re.compile(rf"\s*{self.special_token.pattern}")
        for index in range(1, len(bounds), 2):
            if found := ending.match(text, bounds[index]):
                bounds[index] = found.end()
        return text, bounds

    def _apply(self, messages: list[Message], prompting: bool) -> str:
        options = {"tokenize": False, "add_generation_prompt": prompting}
        return str(self.tokenizer.apply_chat_template(messages, **options))


def _holds_messages(kind: pa.DataType) -> bool:
    if not (is_list(kind) and pa.types.is_struct(kind.value_type)):
        return False
    return {"role", "content"} <= {field.name for field in kind.value_type if is_text(field.type)}


def _is_answer(message: Message) -> bool:
    return message.get("role") == "assistant"


def _cleaned(value: Any, escaped: Callable[[str], str]) -> Any:
    """Arrow gives every message the keys of all, and a template asks which ones are defined."""
    if isinstance(value, dict):
        return {key: _cleaned(item, escaped) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_cleaned(item, escaped) for item in value]
    return escaped(value) if isinstance(value, str) else value


def _marked(message: Message) -> Message:
    """The marks go inside any surrounding space, so that a template can still trim it."""
    if not _is_answer(message):
        return message
    core = message["content"].strip()
    return {**message, "content": message["content"].replace(core, _OPEN + core + _CLOSE, 1)}
