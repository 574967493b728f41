"""Stopping at a column that belongs in the prompt, and that the template would leave out."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from seqassets.stage_api import Output, SeqassetsError
from seqassets.stage_api.columns import has_length, is_empty, is_list, is_text
from seqassets.stages.prompts.fields import CONTEXT_FIELDS, Fields

QUESTION_PARTS = ("history", "context", "input")
"""Columns that go with a question. The prompt must hold them, or `fields` must leave them out."""

_NAMES_OF_INPUT = {"input", "inputs", "context", "passage", "document", "article", "question"}
# The last word in the name of a column that holds an answer, or that says where a row is from.
_NOT_AN_INPUT = re.compile(
    r"(^|[\W_])(output|response|answer|completion|target|solution|explanation|reasoning"
    r"|id|uuid|idx|hash|url|file|path|date|time|at)s?$"
)
_SAMPLE_ROWS, _LONG_TEXT = 200, 20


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
