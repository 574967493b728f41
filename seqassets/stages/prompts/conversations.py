"""Conversations as a chat template takes them, read from the layouts that files have."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from seqassets.stage_api import SeqassetsError
from seqassets.stage_api.columns import is_list, is_text
from seqassets.stages.prompts.fields import CONTEXT_FIELDS, Fields
from seqassets.stages.prompts.rejecting import RowRejector, UnfitRow

Message = dict[str, Any]

REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
"""The names that a message's reasoning goes by, the usual one first."""

_SHAREGPT_ROLES = {
    "human": "user",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "function_call": "assistant",
    "observation": "tool",
}


class Conversation(NamedTuple):
    """A prompt and its answer. All of its text has been through `PromptEncoder.escaped`."""

    prompt: list[Message]
    answer: list[Message]
    """Empty where the model is to write it."""
    variables: dict[str, Any]
    """What the template gets besides the messages, such as `tools`."""
    fixed_characters: int = 0
    """How much of the prompt's last message is an instruction, which is never shortened."""
    has_system_column: bool = False
    """Whether the first message comes from the column `system`."""

    @property
    def messages(self) -> list[Message]:
        return self.prompt + self.answer


def is_answer(message: Message) -> bool:
    return bool(message["role"] == "assistant")


def text_of(message: Message) -> str:
    """A message's content, with any text parts joined."""
    content = message.get("content")
    if has_parts(message):
        return "".join(part["text"] for part in message["content"])
    return content if isinstance(content, str) else ""


def has_parts(message: Message) -> bool:
    """Whether its content is a list of text parts, and not one string."""
    parts = message.get("content")
    return type(parts) is list and all(
        type(p) is dict and type(p.get("text")) is str for p in parts
    )


def says_something(message: Message) -> bool:
    """Whether it has any text, reasoning or call of a tool."""
    extras = ("tool_calls", "function_call", *REASONING_KEYS)
    return bool(text_of(message).strip()) or any(map(message.get, extras))


def as_turns(value: Any) -> list[Any] | None:
    """The turns in a value, be it a list, one turn or JSON text. None if it is ordinary text."""
    if not isinstance(value, str):
        return value if type(value) is list else [value] if type(value) is dict else None
    try:
        turns = json.loads(value) if value.lstrip().startswith("[") else None
    except (ValueError, RecursionError):
        return None
    is_chat = turns and all(type(turn) is dict and _names_a_turn(turn.keys()) for turn in turns)
    return turns if is_chat else None


@dataclass(frozen=True)
class MessageReader:
    """Reads messages, and the columns that go with them, from a batch of rows."""

    fields: Fields
    escaped: Callable[[str], str]
    warn: Callable[[str], None]

    def values(self, rows: pa.RecordBatch, name: str) -> list[Any]:
        """A field as Python values, which are all None if the input lacks it."""
        if not self.fields.has(rows, name):
            return [None] * rows.num_rows
        column = self.fields.values(rows, name)
        if key := _merged_keys(column.type):
            self.warn(
                f'"{key}" in "{name}" is one struct for all rows, so a tool\'s keys may have '
                "changed their order or type, and null values are left out. Build from the "
                "original JSON file, or store them as JSON text."
            )
        found: list[Any] = column.to_pylist()
        decode = _decoder(column.type)
        return [value and decode(value) for value in found] if decode else found

    def turns(self, rows: pa.RecordBatch) -> list[Any] | None:
        """Each row's `messages`, or else its `conversations`. None if there is neither column."""
        fields = self.fields
        is_named = fields.is_declared("messages") or fields.is_withheld("messages")
        usual = ["messages"] if is_named else ["messages", "conversations"]
        names = [name for name in usual if fields.has(rows, name)]
        for name in names:
            if not _holds_turns(kind := fields.values(rows, name).type):
                raise SeqassetsError(
                    f'"{name}" must be a list of objects with role and content, or with from and '
                    f"value, but it holds {kind}. Name another column.",
                    setting="fields",
                )
        if len(columns := [self.values(rows, name) for name in names]) < 2:
            return columns[0] if columns else None
        if any(self._differ(*both) for both in zip(*columns, strict=True) if all(both)):
            raise SeqassetsError(
                'A row has both "messages" and "conversations", and they differ. Choose one with '
                "fields: {messages: messages} or fields: {messages: conversations}."
            )
        return [first or second for first, second in zip(*columns, strict=True)]

    def contexts(self, rows: pa.RecordBatch) -> Iterator[tuple[Any, ...]]:
        """For each row, the values of `CONTEXT_FIELDS`."""
        return zip(*(self.values(rows, name) for name in CONTEXT_FIELDS), strict=True)

    def messages(self, value: Any, role: str | None = None) -> list[Message]:
        """The messages in a field. With a `role`, ordinary text is one message of that role."""
        if value is None or value == "":
            return []
        if (turns := as_turns(value)) is not None:
            return list(map(self._message, turns))
        if role is None:
            raise UnfitRow("malformed", "its messages are not a list of turns")
        return [self.said(role, str(value))]

    def said(self, role: str, text: str) -> Message:
        return {"role": self.escaped(role), "content": self.escaped(text)}

    def conversation(
        self, prompt: list[Message], answer: list[Message], context: tuple[Any, ...]
    ) -> Conversation:
        """The messages together with one of `contexts`."""
        system, tools, options = context
        if not prompt:
            raise UnfitRow("empty", "it has no message to answer")
        variables: dict[str, Any] = {}
        if options := _parsed(options, "chat_template_kwargs", dict):
            variables |= self._plain(options)
        if tools := _parsed([tools] if type(tools) is dict else tools, "tools", list):
            variables["tools"] = self._plain([_parsed(tool, "tools", dict) for tool in tools])
        if system:
            first = self._message({"role": "system", "content": system})
            if prompt[0] != first:
                if prompt[0]["role"] == "system":
                    self.warn(
                        'Some rows have a "system" column and another system message, and get '
                        "both. To go without the column, set fields: {system: null}."
                    )
                return Conversation([first, *prompt], answer, variables, has_system_column=True)
        return Conversation(prompt, answer, variables)

    def _differ(self, first: Any, second: Any) -> bool:
        try:
            return self.messages(first) != self.messages(second)
        except UnfitRow:
            return True

    def _message(self, turn: Any) -> Message:
        if type(turn) is not dict:
            raise UnfitRow("empty", "a message has no role or no content")
        if "role" not in turn and "from" in turn:
            turn = _from_sharegpt(turn)
        content = turn.get("content")
        if len(turn) == 2 and type(content) is str and type(role := turn.get("role")) is str:
            return self.said(role, content)
        message = {key: value for key, value in turn.items() if value is not None}
        if type(message.get("role")) is not str or not (
            content is not None or says_something(turn)
        ):
            raise UnfitRow("empty", "a message has no role or no content")
        if type(content) is list and message["role"] != "tool" and not has_parts(message):
            raise UnfitRow("malformed", "a message has a part that is not text")
        if "tool_calls" in message:
            message["tool_calls"] = _parsed(message["tool_calls"], "tool_calls", list) or []
        if "weight" in message:
            message["weight"] = _parsed(message["weight"], "weight", int | float)
        return dict(self._plain(message))

    def _plain(self, value: Any) -> Any:
        """The value with all of its text escaped."""
        if type(value) is dict:
            return {self.escaped(key): self._plain(item) for key, item in value.items()}
        if type(value) is list:
            return list(map(self._plain, value))
        return self.escaped(value) if type(value) is str else value


class ConversationReader(MessageReader):
    """The same within a task, whose `rejector` deals with the rows that are unfit."""

    def __init__(
        self, fields: Fields, escaped: Callable[[str], str], rejector: RowRejector
    ) -> None:
        super().__init__(fields, escaped, rejector.out.warn)
        self.rejector = rejector


def _from_sharegpt(turn: Message) -> Message:
    speaker, said = turn["from"], turn.get("value")
    message = {"role": _SHAREGPT_ROLES.get(str(speaker), speaker), "content": said}
    if speaker == "function_call":
        calls = _parsed(said, "function_call", list | dict) or []
        functions = calls if type(calls) is list else [calls]
        message["content"] = ""
        message["tool_calls"] = [{"type": "function", "function": call} for call in functions]
    return message | {key: value for key, value in turn.items() if key not in ("from", "value")}


def _parsed(value: Any, name: str, kind: Any) -> Any:
    """A value of this kind, or None. The file may hold it as JSON text."""
    try:
        found = json.loads(value.strip() or "null") if isinstance(value, str) else value
    except (ValueError, RecursionError) as error:
        raise UnfitRow("malformed", f'"{name}" is text that is not JSON: {value}') from error
    if found is not None and not isinstance(found, kind):
        raise UnfitRow("malformed", f'"{name}" holds the wrong kind of value: {value}')
    return found


def _names_a_turn(keys: Any) -> bool:
    return "role" in keys or ("from" in keys and "value" in keys)


def _holds_turns(kind: pa.DataType) -> bool:
    if is_list(kind) and pa.types.is_struct(kind.value_type):
        return _names_a_turn(kind.value_type.names)
    item = kind.value_type if is_list(kind) else kind
    return is_text(kind) or pa.types.is_null(item) or isinstance(item, pa.JsonType)


def _decoder(kind: pa.DataType) -> Callable[[Any], Any] | None:
    """What turns Arrow's Python value back into the file's, or None if they are the same."""
    if isinstance(kind, pa.JsonType):
        return json.loads
    if pa.types.is_map(kind):
        member = _decoder(kind.item_type)
        return lambda pairs: {k: member(v) if member and v else v for k, v in pairs}
    if is_list(kind) and (item := _decoder(kind.value_type)):
        return lambda items: [value and item(value) for value in items]
    if not pa.types.is_struct(kind):
        return None
    inner = {field.name: found for field in kind if (found := _decoder(field.type))}
    # Arrow gives each object the keys of all, and a template asks which ones are defined.
    return lambda members: {
        key: inner[key](value) if key in inner else value
        for key, value in members.items()
        if value is not None
    }


def _merged_keys(kind: pa.DataType) -> str | None:
    """The name of a struct within this type whose keys belong to the tools, if there is one."""
    for field in map(kind.field, range(kind.num_fields)):
        if field.name in ("arguments", "properties") and pa.types.is_struct(field.type):
            return str(field.name)
        if found := _merged_keys(field.type):
            return found
    return None
