"""Finding a template's fields in the input's columns, and stopping at one that it leaves out."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.stage_api import Output, SeqassetsError, suggest
from seqassets.stage_api.columns import has_length, is_empty, is_list, is_text

PATH = re.compile(r"[^\W\d]\w*(?:\.\w+|\[-?\d+\])*")
_STEP = re.compile(r"\[(-?\d+)\]|([^.\[]+)")

CONTEXT_FIELDS = ("system", "tools", "chat_template_kwargs")
"""The optional columns that go with a row's messages."""

QUESTION_PARTS = ("history", "context", "input")
"""Columns that go with a question. The prompt must hold them, or `fields` must leave them out."""

_NAMES_OF_INPUT = {"input", "inputs", "context", "passage", "document", "article", "question"}
# The last word in the name of a column that holds an answer, or that says where a row is from.
_NOT_AN_INPUT = re.compile(
    r"(^|[\W_])(output|response|answer|completion|target|solution|explanation|reasoning"
    r"|id|uuid|idx|hash|url|file|path|date|time|at)s?$"
)
_SAMPLE_ROWS, _LONG_TEXT = 200, 20


class NoSuchField(SeqassetsError):
    pass


class Fields:
    """A field is the column of its name, unless the stage's `fields` gives it another place."""

    def __init__(self, places: Mapping[str, str | None]) -> None:
        self._places = places

    def is_declared(self, name: str) -> bool:
        return self._places.get(name) is not None

    def is_withheld(self, name: str) -> bool:
        """Whether `fields` says, with a null, that there is no such field."""
        return name in self._places and self._places[name] is None

    def has(self, rows: pa.RecordBatch, name: str) -> bool:
        """For a field that a template can do without. One that is declared must be there."""
        try:
            return not self.is_withheld(name) and self.values(rows, name) is not None
        except NoSuchField:
            if self.is_declared(name):
                raise
            return False

    def values(self, rows: pa.RecordBatch, name: str) -> pa.Array:
        """Null where a row lacks a key or an item on the way."""
        path = self._places.get(name) or name
        steps = [("", path)] if path in rows.schema.names else _STEP.findall(path)
        found = rows.to_struct_array()
        for depth, (index, key) in enumerate(steps):
            kind = found.type
            keys = [field.name for field in kind] if pa.types.is_struct(kind) else []
            if index and is_list(kind):
                found = _items_at(found, int(index))
            elif key and (match := _name_like(key, keys)):
                found = pc.struct_field(found, [keys.index(match)])
            elif key and keys:
                hint = suggest(key, keys)
                raise self._missing(name, f'no {"key" if depth else "column"} "{key}". {hint}')
            elif not pa.types.is_null(kind):
                step = key or f"[{index}]"
                raise self._missing(name, f'no "{step}" in a value of type {kind}.')
        return found

    def unused_columns(self, rows: pa.RecordBatch, used: Sequence[str]) -> list[str]:
        """The columns that hold something, and that none of the fields `used` reaches into."""
        names = rows.schema.names
        paths = [self._places.get(name) or name for name in used]
        taken = {_name_like(key, names) for p in paths for key in (p, re.split(r"[.\[]", p)[0])}
        return [name for name in names if name not in taken and is_empty(rows[name]).false_count]

    def text(self, rows: pa.RecordBatch, name: str) -> pa.Array:
        values = self.values(rows, name)
        if pa.types.is_nested(values.type):
            raise SeqassetsError(
                f'The field "{name}" must be text or a number, but it holds {values.type}. Reach '
                "into it, as in instances[0].input.",
                setting="fields",
            )
        return values.cast(pa.string())

    def _missing(self, name: str, cause: str) -> NoSuchField:
        if self.is_declared(name):
            return NoSuchField(f"fields.{name}: the input has {cause}")
        return NoSuchField(
            f'The template needs the field "{name}", but the input has {cause} '
            f"Name its column with fields: {{{name}: COLUMN}}."
        )


def _name_like(key: str, names: Sequence[str]) -> str | None:
    """As in a source, neither case nor surrounding space matters."""
    loosely = (name for name in names if name.strip().casefold() == key.strip().casefold())
    return key if key in names else next(loosely, None)


def _items_at(lists: pa.Array, index: int) -> pa.Array:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)
    within = np.full(len(lists), index) if index >= 0 else lengths + index
    absent = (within < 0) | (within >= lengths)
    return lists.flatten().take(pa.array(lengths.cumsum() - lengths + within, mask=absent))


def check_for_input(rows: pa.RecordBatch, fields: Fields, out: Output) -> None:
    """For rows with no `input`. One under another name would be left out of every prompt."""
    # Rows with no instruction either get the error about that.
    if fields.is_withheld("input") or not fields.has(rows, "instruction"):
        return
    remedy = "or say that there is none with fields: {input: null}."
    used = ["instruction", "output", "chosen", "rejected", *CONTEXT_FIELDS]
    unused, sample = fields.unused_columns(rows, used), rows.slice(0, _SAMPLE_ROWS)
    instructions = fields.text(sample, "instruction").fill_null("").to_pylist()
    places = [place for name in unused for place in _named_as_input(name, rows[name].type)]
    places += [name for name in unused if _reads_as_input(name, sample[name], instructions)]
    if places:
        place = places[0] if places[0].isidentifier() else json.dumps(places[0], ensure_ascii=False)
        raise SeqassetsError(
            f'The template has no place for the column "{places[0]}", which looks like a part of '
            f"the question. Set fields: {{input: {place}}}, {remedy}"
        )
    if any(has_length(rows[name].type) or pa.types.is_struct(rows[name].type) for name in unused):
        out.warn(
            'There is no column "input", so no prompt has one. Name it with '
            f"fields: {{input: COLUMN}}, {remedy}"
        )


def _named_as_input(name: str, kind: pa.DataType) -> list[str]:
    """The column if it is called like an input, or else such keys, as in `instances[0].input`."""
    if name.strip().casefold() in _NAMES_OF_INPUT:
        return [name]
    if is_list(kind):
        name, kind = f"{name}[0]", kind.value_type
    keys = kind.names if pa.types.is_struct(kind) else []
    return [f"{name}.{key}" for key in keys if key.casefold() in _NAMES_OF_INPUT]


def _reads_as_input(name: str, column: pa.Array, instructions: list[str]) -> bool:
    """Whether its texts differ from row to row, and are long or share their instructions."""
    if not is_text(column.type) or _NOT_AN_INPUT.search(name.strip().casefold()):
        return False
    # A text that holds its instruction is the row's whole prompt, filled in by someone else.
    pairs = zip(column.to_pylist(), instructions, strict=True)
    own = [(text, asked) for text, asked in pairs if text and asked not in text]
    texts = {text for text, _ in own}
    if 2 * len(texts) <= len(own):
        return False
    is_long = 2 * sum(len(text) >= _LONG_TEXT for text in texts) > len(texts)
    return is_long or len(texts) >= max(2, 2 * len({asked for _, asked in own}))


def refuse_question_parts(rows: pa.RecordBatch, fields: Fields, used: Sequence[str]) -> None:
    """Stop at earlier turns or a passage that none of the fields `used` holds as well."""
    names = [name for name in QUESTION_PARTS if name not in used and not fields.is_withheld(name)]
    # `input: null` says that `context` is no part of the question either.
    if "input" in used and fields.is_withheld("input"):
        names = [name for name in names if name not in _NAMES_OF_INPUT]
    if name := _unshown_column(rows, fields, used, names):
        raise SeqassetsError(
            f'The prompt would leave out the column "{name}", which looks like a part of the '
            "question. Join it to the question in a derive stage, or set "
            f"fields: {{{name.strip().casefold()}: null}} to go without."
        )


def check_for_prompt(rows: pa.RecordBatch, fields: Fields) -> None:
    """For pairs with no `prompt`, where the start that both answers share would stand in for it."""
    names = ("question", "instruction", "query", "problem", "input")
    if name := _unshown_column(rows, fields, ["chosen", "rejected"], names):
        raise SeqassetsError(
            f'There is no column "prompt", and the answers do not hold the column "{name}". Set '
            f"fields: {{prompt: {name}}}, or fields: {{prompt: null}} if each answer starts "
            "with its prompt."
        )


def _unshown_column(
    rows: pa.RecordBatch, fields: Fields, used: Sequence[str], names: Sequence[str]
) -> str | None:
    """An unused column of one of these names, whose texts the fields `used` mostly lack."""
    for name in fields.unused_columns(rows, used):
        if name.strip().casefold() in names:
            sample = rows.filter(pc.invert(is_empty(rows[name]))).slice(0, _SAMPLE_ROWS)
            columns = (fields.values(sample, n).to_pylist() for n in used if fields.has(sample, n))
            shown = ("\n".join(_texts_in(row)) for row in zip(*columns, strict=True))
            pairs = zip(sample[name].to_pylist(), shown, strict=False)
            lacking = sum(any(t not in whole for t in _texts_in(own)) for own, whole in pairs)
            if 2 * lacking > len(sample):
                return name
    return None


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value.strip()
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)


def refuse_context_columns(
    rows: pa.RecordBatch, fields: Fields, used: Sequence[str], cause: str
) -> None:
    """Stop at a system message or tools that a template of plain text would leave out."""
    for name in fields.unused_columns(rows, used):
        field = name.strip().casefold()
        if field in ("system", "tools") and not fields.is_withheld(field):
            raise SeqassetsError(
                f'{cause} has no place for the column "{name}". Set template: chat to use it, or '
                f"fields: {{{field}: null}} to go without."
            )
