"""Templates that are text with `{field}` in it: Alpaca's, MLPerf's and the user's own."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from seqassets.stage_api import Batch, SeqassetsError
from seqassets.stages.prompts.fields import PATH, Fields, NoSuchField
from seqassets.stages.prompts.rejecting import RowRejector
from seqassets.stages.prompts.unused_columns import (
    check_for_input,
    refuse_context_columns,
    refuse_question_parts,
)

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


@dataclass(frozen=True)
class Examples:
    """A batch of rows as prompts and answers, ready for a `PromptEncoder`."""

    batch: Batch
    prompts: list[str]
    inputs: list[str]
    """The part of each prompt that may be shortened."""
    render: Callable[[int, str], str]
    """A row's prompt with another input."""
    answers: list[str] | None
    """Only where labels are wanted."""
    targets: pa.Array | None
    """The answers as the rows hold them, if they hold any."""


@dataclass(frozen=True)
class TextTemplate:
    template: str
    fields: Fields
    labels: bool

    def fill(self, batch: Batch, rejector: RowRejector, escaped: Callable[[str], str]) -> Examples:
        fields = self.fields
        if self.template in ("alpaca", "mlperf"):
            named, has_input = ["instruction", "input"], self._takes(batch.rows, "input")
            forms = (WITH_INPUT, WITHOUT_INPUT if self.template == "alpaca" else WITH_INPUT)
            if not has_input:
                check_for_input(batch.rows, fields, rejector.out)
            if self.template == "alpaca":
                refuse_question_parts(batch.rows, fields, named)
        else:
            named = self._own_fields(batch.rows)
            has_input, forms = "input" in named, (self.template, self.template)
        if self.template != "mlperf":
            refuse_context_columns(batch.rows, fields, [*named, "output"], "The template")
        names = [name for name in named if name != "input"]
        batch = rejector.keep_filled(batch, fields, [*names, "output"] if self.labels else names)
        targets = fields.text(batch.rows, "output") if self._takes(batch.rows, "output") else None
        if self.template == "mlperf" and targets is not None:
            rejector.keep(
                batch, targets.is_valid(), "empty", 'the field "output" is missing or null'
            )

        columns = [_escaped_values(fields.text(batch.rows, name), escaped) for name in names]
        inputs = [""] * batch.rows.num_rows
        if has_input:
            inputs = _escaped_values(fields.text(batch.rows, "input"), escaped)
        slots = {name: ["input", *names].index(name) for name in named}
        usual, bare = (_as_format(form, slots) for form in forms)
        rows = list(zip(inputs, *columns, strict=True))

        def render(row: int, input: str) -> str:
            return (usual if inputs[row] else bare).format(input, *rows[row][1:])

        prompts = list(map(render, range(len(rows)), inputs))
        answers = _escaped_values(targets, escaped) if self.labels else None
        return Examples(batch, prompts, inputs, render, answers, targets)

    def _takes(self, rows: pa.RecordBatch, name: str) -> bool:
        """The benchmark's rows have all three fields, so there a missing one is a mistake."""
        if self.template == "mlperf":
            return not self.fields.is_withheld(name)
        return self.fields.has(rows, name)

    def _own_fields(self, rows: pa.RecordBatch) -> list[str]:
        names = [
            name
            for name in dict.fromkeys(BRACES.findall(self.template))
            if not self.fields.is_withheld(name)
            and (PATH.fullmatch(name) or name in rows.schema.names or self.fields.is_declared(name))
        ]
        if not names:
            raise SeqassetsError(
                "The template names no field, so every prompt would be the same. Put a column's "
                "name in braces, as in {instruction}.",
                setting="template",
            )
        for name in names:
            try:
                self.fields.values(rows, name)
            except NoSuchField as error:
                remedy = f"If the braces are only text, set fields: {{{name}: null}}."
                raise SeqassetsError(f"{error} {remedy}") from error
        return names


def _escaped_values(values: pa.Array, escaped: Callable[[str], str]) -> list[str]:
    return list(map(escaped, values.fill_null("").to_pylist()))


def _as_format(form: str, slots: dict[str, int]) -> str:
    """For `str.format`, which fills each slot once and does not look into the values."""

    def convert(found: re.Match[str]) -> str:
        if found[1] in slots:
            return f"{{{slots[found[1]]}}}"
        return found[0].replace("{", "{{").replace("}", "}}")

    return re.sub(f"{BRACES.pattern}|[{{}}]", convert, form)
