import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa
from pydantic import (
    ConfigDict,
    Field,
    JsonValue,
    NonNegativeInt,
    PositiveInt,
    field_validator,
    model_validator,
)

from seqassets.stage_api import (
    AskingStage,
    Batch,
    Column,
    Output,
    RunOnly,
    SetAside,
    Stage,
    UsageError,
    record_set_aside,
    suggest,
)
from seqassets.stages.prompts.answer_schema import AnswerSchema
from seqassets.stages.prompts.chat_server import USUAL_KEY_VARIABLE, ChatServer
from seqassets.stages.prompts.conversations import Message, MessageReader, is_answer, text_of
from seqassets.stages.prompts.fields import PATH, Fields, NoSuchField
from seqassets.stages.prompts.rejecting import UnfitRow

_BRACED = re.compile(r"(\{+)([^{}]+)(\}+)")
_NOT_OPTIONS = {
    "model": "model:",
    "messages": "prompt: or messages:",
    "n": "samples:",
    "seed": "seed:",
    "stream": "nothing, since answers are read whole",
}
_CHARACTERS_A_TOKEN = 4


class Generate(AskingStage):
    """One row of the input with a model's answer to it, or with `samples`, one of its answers."""

    model_config = ConfigDict(serialize_by_alias=True)

    version = 1

    url: RunOnly[str]
    """Of an OpenAI-compatible server. Answers are kept by `model`, wherever it is served."""
    model: str = Field(min_length=1)
    prompt: str | None = None
    """The user's message, with columns in braces. It follows the `messages`, if there are any."""
    messages: Column | None = None
    system: str | None = None
    output: str | None = None
    """By default `reply`; or, with the schema of an object, a column for each of its properties."""
    answer_schema: dict[str, JsonValue] | None = Field(None, alias="schema")
    sample_count: PositiveInt | None = Field(None, alias="samples")
    temperature: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    max_tokens: PositiveInt | None = None
    seed: int | None = None
    """The seed of a row's first sample. Each later one gets the next number."""
    options: dict[str, JsonValue] = {}
    """More of the request's body. A null leaves a key out."""
    concurrency: RunOnly[PositiveInt] = 16
    key_env: str = USUAL_KEY_VARIABLE
    timeout: Annotated[float, Field(gt=0)] = 300
    retries: NonNegativeInt = 3
    """This and `timeout` decide which rows are set aside, so a change tries those rows again."""

    _server: ChatServer

    @field_validator("url")
    @classmethod
    def _is_a_url(cls, url: str) -> str:
        # The library's own error would show a part of the URL, which may hold a key.
        with suppress(ValueError):
            parts = urlsplit(url)
            if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
                return url
        raise ValueError("write a URL such as http://127.0.0.1:8000/v1")

    @field_validator("key_env")
    @classmethod
    def _names_a_variable(cls, name: str) -> str:
        # The value is not shown, since it may be the key itself.
        if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
            raise ValueError("give the name of the variable that holds the key, such as MY_KEY")
        return name

    @field_validator("answer_schema")
    @classmethod
    def _is_a_schema(cls, schema: dict[str, Any] | None) -> dict[str, Any] | None:
        if schema is not None:
            AnswerSchema(schema)
        return schema

    @field_validator("options")
    @classmethod
    def _leaves_the_rest(cls, options: dict[str, Any]) -> dict[str, Any]:
        for name in sorted(options.keys() & _NOT_OPTIONS.keys()):
            raise ValueError(f"{name} is not an option. In its place, set {_NOT_OPTIONS[name]}")
        return options

    @model_validator(mode="after")
    def _has_something_to_ask(self) -> Self:
        if not (self.prompt or self.messages):
            raise ValueError('add prompt: "Text with a {column} in it", or messages: COLUMN')
        return self

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        rows = pa.record_batch([pa.nulls(0, field.type) for field in schema], schema.names)
        for setting in ("prompt", "system"):
            for name in _parse(getattr(self, setting) or "", schema)[1]:
                try:
                    Fields({}).values(rows.select([_column_of(name, schema)]), name)
                except (KeyError, NoSuchField):
                    raise UsageError(
                        f'the input has no "{name}". {suggest(name, schema.names)} If the braces '
                        f"are only text, write {{{{{name}}}}}.",
                        setting=setting,
                    ) from None
        if not self.request_columns(schema):
            problem = "it names no column, so every row would ask the same. Put one in braces."
            raise UsageError(problem, setting="prompt")
        if self.messages:
            MessageReader(Fields({"messages": self.messages}), str, print).turns(rows)

    def prepare(self) -> None:
        limits = self.concurrency, self.timeout, self.retries
        self._server = ChatServer(self.url, self.key_env, *limits)

    def request_columns(self, schema: pa.Schema) -> list[str]:
        names = (
            name for text in (self.prompt, self.system) for name in _parse(text or "", schema)[1]
        )
        columns = [_column_of(name, schema) for name in names]
        if self.messages:
            columns += [self.messages, *(["system"] if self.system is None else [])]
        return [name for name in schema.names if name in columns]

    def requests_a_row(self) -> int:
        return self.sample_count or 1

    def requests(self, rows: pa.RecordBatch, warn: Callable[[str], None]) -> list[Any]:
        """Each is the messages and the sample's number."""
        numbers = range(self.requests_a_row())
        return [
            messages if isinstance(messages, SetAside) else (messages, number)
            for messages in self._conversations(rows, warn)
            for number in numbers
        ]

    def asked_name(self) -> str:
        return self.model

    def remembered_as(self, recipe: Any) -> Any:
        return [self._body, self.seed, self.answer_schema]

    def check_beside(self, earlier: Stage) -> None:
        if not isinstance(earlier, Generate) or earlier.url.rstrip("/") == self.url.rstrip("/"):
            return
        own, theirs = (
            (stage.remembered_as(None), stage.prompt, stage.messages, stage.system)
            for stage in (self, earlier)
        )
        if own == theirs:
            raise UsageError(
                f'an earlier stage asks "{self.model}" the same at another url, so this one would '
                "get its answers. If the servers have two models, give each its own name here, "
                f"or add seed: {(self.seed or 0) + 1} to this stage. If not, give both one url.",
                setting="model",
            )

    def request_tokens(self, request: Any) -> float:
        return sum(len(text_of(message)) for message in request[0]) / _CHARACTERS_A_TOKEN

    async def ask(self, request: Any, counts: Counter[str]) -> bytes:
        messages, number = request
        seed = {} if self.seed is None else {"seed": self.seed + number}
        text = await self._server.complete(self._body | seed | {"messages": messages}, counts)
        # JSON can spell half of a surrogate pair, which no column of text can hold.
        if text != text.encode(errors="replace").decode():
            raise SetAside("invalid_answer", ascii(text))
        return (self._schema.checked(text) if self._schema else text).encode()

    async def disconnect(self) -> None:
        await self._server.close()

    def write_answers(self, batch: Batch, answers: list[bytes | SetAside], out: Output) -> None:
        """A row is set aside if none of its samples has an answer, for the first one's reason."""
        each = self.requests_a_row()
        is_good = np.array([isinstance(answer, bytes) for answer in answers]).reshape(-1, each)
        asides: dict[int, SetAside] = {}
        for place in np.flatnonzero(~is_good).tolist():
            aside = answers[place]
            assert isinstance(aside, SetAside)
            if is_good[place // each].any():
                out.count(f"samples_{aside}")
                out.warn(f"Some rows have fewer than {each} samples. The others were: {aside}.")
            else:
                asides.setdefault(place // each, aside)
        record_set_aside(batch, asides, out)
        rows, numbers = np.nonzero(is_good)
        columns = self._columns(
            [answer.decode() for answer in answers if isinstance(answer, bytes)]
        )
        if self.sample_count:
            columns["sample"] = pa.array(numbers, pa.int32())
        batch = batch._replace(rows=batch.rows.take(rows), origins=batch.origins[rows])
        out.add_columns(batch, pa.record_batch(columns))

    def _columns(self, answers: list[str]) -> dict[str, pa.Array]:
        column = self._schema.column(answers) if self._schema else pa.array(answers, pa.string())
        if pa.types.is_struct(column.type) and not self.output:
            return dict(zip(column.type.names, column.flatten(), strict=True))
        return {self.output or "reply": column}

    def _conversations(
        self, rows: pa.RecordBatch, warn: Callable[[str], None]
    ) -> Iterator[list[Message] | SetAside]:
        prompts, systems = (_filled(text, rows) for text in (self.prompt, self.system))
        if not self.messages:
            for prompt, system in zip(prompts, systems, strict=True):
                if prompt is None or system is None:
                    yield SetAside("empty")
                else:
                    yield _turn("system", system) + _turn("user", prompt) or SetAside("empty")
            return
        fields = Fields({"messages": self.messages})
        reader = MessageReader(fields, str, warn)
        if self.system is None:
            systems = [system or "" for system in reader.values(rows, "system")]
        values = reader.values(rows, "messages")
        for value, prompt, system in zip(values, prompts, systems, strict=True):
            try:
                if not (turns := reader.messages(value)) or prompt is None or system is None:
                    raise UnfitRow("empty", None)
                turns += _turn("user", prompt)
                # The model writes the last answer anew.
                while turns and is_answer(turns[-1]):
                    turns.pop()
                if self.system is not None:
                    turns = [turn for turn in turns if turn["role"] != "system"]
                yield list(
                    map(_as_sent, reader.conversation(turns, [], (system, None, None)).prompt)
                )
            except UnfitRow as unfit:
                yield SetAside(*unfit.args)

    @cached_property
    def _body(self) -> dict[str, Any]:
        """What all requests have in common."""
        body = {"model": self.model, "temperature": self.temperature, "max_tokens": self.max_tokens}
        named = {"name": "answer", "schema": self.answer_schema}
        form = {"type": "json_schema", "json_schema": named} if self.answer_schema else None
        whole: dict[str, Any] = {**body, "response_format": form, **self.options}
        return {name: value for name, value in sorted(whole.items()) if value is not None}

    @cached_property
    def _schema(self) -> AnswerSchema | None:
        return None if self.answer_schema is None else AnswerSchema(self.answer_schema)


def _parse(template: str, schema: pa.Schema) -> tuple[list[str], list[str]]:
    """The pieces of text, and the fields between them. Other braces, as of JSON, are text."""
    pieces, names, start = [""], [], 0
    for found in _BRACED.finditer(template):
        opening, name, closing = found.groups()
        if name in schema.names or PATH.fullmatch(name):
            # As in Python's `format`, a doubled brace stands for itself.
            pairs = min(len(opening), len(closing))
            pieces[-1] += template[start : found.start()] + opening[(pairs + 1) // 2 :]
            if pairs % 2:
                names.append(name)
                pieces.append("")
            else:
                pieces[-1] += name
            start = found.start(3) + (pairs + 1) // 2
    pieces[-1] += template[start:]
    return pieces, names


def _column_of(field: str, schema: pa.Schema) -> str:
    return field if field in schema.names else re.split(r"[.\[]", field)[0]


def _filled(template: str | None, rows: pa.RecordBatch) -> list[str | None]:
    """Each row's text. It is None where a field is null, and "" where all of them are empty."""
    pieces, names = _parse(template or "", rows.schema)
    if not names:
        return [pieces[0]] * len(rows)
    form = "%s".join(piece.replace("%", "%%") for piece in pieces)
    columns = (_as_text(Fields({}).values(rows, name)) for name in names)
    return [
        None if None in values else form % values if any(values) else ""
        for values in zip(*columns, strict=True)
    ]


def _as_text(column: pa.Array) -> list[str | None]:
    if not pa.types.is_nested(column.type):
        return list(column.cast(pa.string()).to_pylist())
    return [
        None if value is None else json.dumps(value, ensure_ascii=False, default=str)
        for value in column.to_pylist()
    ]


def _turn(role: str, text: str) -> list[Message]:
    return [{"role": role, "content": text}] if text else []


def _as_sent(message: Message) -> Message:
    """Only what the protocol knows, in one order, so that other keys cost no new answer."""
    content = message.get("content")
    is_structured = message["role"] == "tool" and not isinstance(content, str)
    sent = {
        "role": message["role"],
        "content": json.dumps(content) if is_structured else text_of(message),
    }
    sent |= {name: message[name] for name in ("name", "tool_call_id") if name in message}
    if calls := message.get("tool_calls"):
        sent["tool_calls"] = list(map(_call_as_sent, calls))
    return sent


def _call_as_sent(call: Any) -> Any:
    """Files hold a call's arguments as an object, and the protocol wants JSON text."""
    function = call.get("function") if isinstance(call, dict) else None
    if not isinstance(function, dict) or isinstance(function.get("arguments"), str):
        return call
    return call | {"function": function | {"arguments": json.dumps(function.get("arguments", {}))}}
