"""Templates that are text with `{field}` in it: Alpaca's, MLPerf's and the user's own."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from seqassets.stage_api import Batch, SeqassetsError
from seqassets.stage_api.columns import Numbers
from seqassets.stages.prompts.encoder import PromptEncoder
from seqassets.stages.prompts.fields import (
    PATH,
    Fields,
    NoSuchField,
    check_for_input,
    refuse_context_columns,
    refuse_question_parts,
)
from seqassets.stages.prompts.rejecting import RowRejector
from seqassets.stages.prompts.shortening import Shortener

# Stanford Alpaca's format, byte for byte. MLPerf's GPT-J benchmark uses the first form.
WITH_INPUT = (
    "Below is an instruction that describes a task, paired with an input that provides further "
    "context. Write a response that appropriately completes the request.\n\n"
    "### Instruction:\n{instruction}\n\n### Input:\n{input}\n\n### Response:"
)
WITHOUT_INPUT = (
    "Below is an instruction that describes a task. Write a response that appropriately "
    "completes the request.\n\n### Instruction:\n{instruction}\n\n### Response:"
)

BRACES = re.compile(r"\{([^{}]+)\}")


class Examples(NamedTuple):
    """A batch of rows as prompts, ready for a `PromptEncoder`."""

    batch: Batch
    prompts: list[str]
    targets: pa.Array | None
    """The answers as the rows hold them, if they hold any."""
    form: str
    """With `str.format`, it makes a prompt of a row's `values`, the first of which is its input."""
    values: list[tuple[str, ...]]

    def shortened(self, encoder: PromptEncoder, lengths: Numbers, room: Numbers) -> dict[int, str]:
        """By row, the prompts that had more ids than `room`, and fit with less of their input."""

        def render(row: int, characters: int) -> str:
            input, *others = self.values[row]
            return self.form.format(input[:characters], *others)

        inputs = {row: self.values[row][0] for row in np.flatnonzero(lengths > room).tolist()}
        kept = Shortener(encoder, render, lengths, room).characters_that_fit(inputs)
        return {row: render(row, characters) for row, characters in kept.items()}


def fill_template(
    template: str,
    batch: Batch,
    fields: Fields,
    encoder: PromptEncoder,
    rejector: RowRejector,
    labels: bool = False,
) -> Examples:
    """The rows that have the template's fields, and their prompts."""

    def takes(name: str) -> bool:
        # The benchmark's rows have all three fields, so there a missing one is a mistake.
        return (
            not fields.is_withheld(name) if template == "mlperf" else fields.has(batch.rows, name)
        )

    if template in ("alpaca", "mlperf"):
        named, has_input = ["instruction", "input"], takes("input")
        forms = (WITH_INPUT, WITHOUT_INPUT if template == "alpaca" else WITH_INPUT)
        if not has_input:
            check_for_input(batch.rows, fields, rejector.out)
        if template == "alpaca":
            refuse_question_parts(batch.rows, fields, named)
    else:
        named = _own_fields(template, batch.rows, fields)
        has_input, forms = "input" in named, (template, template)
    if template != "mlperf":
        refuse_context_columns(batch.rows, fields, [*named, "output"], "The template")
    names = [name for name in named if name != "input"]
    batch = rejector.keep_filled(batch, fields, [*names, "output"] if labels else names)
    targets = fields.text(batch.rows, "output") if takes("output") else None
    if template == "mlperf" and targets is not None:
        rejector.keep(batch, targets.is_valid(), "empty", 'the field "output" is missing or null')

    columns = [encoder.escaped_column(fields.text(batch.rows, name)) for name in names]
    inputs = fields.text(batch.rows, "input") if has_input else pa.repeat("", len(batch.rows))
    values = list(zip(encoder.escaped_column(inputs), *columns, strict=True))
    slots = {name: ["input", *names].index(name) for name in named}
    usual, bare = (_as_format(form, slots) for form in forms)
    prompts = [(usual if row[0] else bare).format(*row) for row in values]
    return Examples(batch, prompts, targets, usual, values)


def _own_fields(template: str, rows: pa.RecordBatch, fields: Fields) -> list[str]:
    names = [
        name
        for name in dict.fromkeys(BRACES.findall(template))
        if not fields.is_withheld(name)
        and (PATH.fullmatch(name) or name in rows.schema.names or fields.is_declared(name))
    ]
    if not names:
        raise SeqassetsError(
            "The template names no field, so every prompt would be the same. Put a column's "
            "name in braces, as in {instruction}.",
            setting="template",
        )
    for name in names:
        try:
            fields.values(rows, name)
        except NoSuchField as error:
            remedy = f"If the braces are only text, set fields: {{{name}: null}}."
            raise SeqassetsError(f"{error} {remedy}") from error
    return names


def _as_format(form: str, slots: dict[str, int]) -> str:
    """For `str.format`, which fills each slot once and does not look into the values."""

    def convert(found: re.Match[str]) -> str:
        if found[1] in slots:
            return f"{{{slots[found[1]]}}}"
        return found[0].replace("{", "{{").replace("}", "}}")

    return re.sub(f"{BRACES.pattern}|[{{}}]", convert, form)
