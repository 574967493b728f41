"""What becomes of the rows that a template cannot take."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from seqassets.stage_api import Batch, Output, SeqassetsError
from seqassets.stage_api.columns import has_length, is_empty
from seqassets.stages.prompts.encoder import Fault, unescaped
from seqassets.stages.prompts.fields import CONTEXT_FIELDS, Fields

T = TypeVar("T")

_OTHER_NAMES_OF_INPUT = {"inputs", "context", "passage", "document", "article", "question"}


class UnfitRow(Exception):
    """A row to set aside. Its arguments are the reason and the problem."""


@dataclass(frozen=True)
class RowRejector:
    """Sets bad rows aside, or fails the build over the first where each row's number matters."""

    out: Output
    keeps_every_row: bool

    def keep(self, batch: Batch, wanted: Any, reason: str, problem: str | Sequence[str]) -> Batch:
        """`problem` says what is wrong with the unwanted rows, or with each."""
        bad = np.flatnonzero(~np.asarray(wanted, np.bool_))
        if not len(bad):
            return batch
        problems = [problem] * len(wanted) if isinstance(problem, str) else problem
        if self.keeps_every_row:
            self.out.refuse(
                batch.origins[bad[0]],
                f"{problems[bad[0]]}. Leaving the row out would change the number of every later "
                "sample, so correct it.",
            )
        return self.out.keep(batch, wanted, reason, problems)

    def keep_filled(self, batch: Batch, fields: Fields, names: Sequence[str]) -> Batch:
        for name in names:
            empty = np.asarray(is_empty(fields.text(batch.rows, name)), np.bool_)
            batch = self.keep(batch, ~empty, "empty", f'the field "{name}" is missing or empty')
        return batch

    def map(
        self, batch: Batch, function: Callable[..., T], *columns: Iterable[Any]
    ) -> tuple[Batch, list[T]]:
        """The function's result for each row's values, less the rows that raise `UnfitRow`."""
        results, unfit = [], {}
        for row, values in enumerate(zip(*columns, strict=True)):
            try:
                results.append(function(*values))
            except UnfitRow as error:
                unfit[int(batch.origins[row])] = error.args
        for reason in sorted({reason for reason, _ in unfit.values()}):
            found = [unfit.get(origin, ("", "")) for origin in batch.origins.tolist()]
            problems = [unescaped(problem) for _, problem in found]
            batch = self.keep(batch, [own != reason for own, _ in found], reason, problems)
        return batch, results

    def without_faults(
        self, batch: Batch, added: pa.RecordBatch, faults: Sequence[Fault]
    ) -> tuple[Batch, pa.RecordBatch]:
        """The rows that have no fault, and their new columns. A row's first fault is its reason."""
        wanted = np.ones(added.num_rows, np.bool_)
        for reason, problem, is_bad in faults:
            batch = self.keep(batch, ~is_bad[wanted], reason, problem)
            wanted &= ~is_bad
        return batch, added if wanted.all() else added.filter(wanted)


def check_for_input(rows: pa.RecordBatch, fields: Fields, out: Output) -> None:
    """For rows with no `input`. One under another name would be left out of every prompt."""
    # Rows with no instruction either get the error about that.
    if fields.is_withheld("input") or not fields.has(rows, "instruction"):
        return
    remedy = "or say that there is none with fields: {input: null}."
    unused = fields.unused_columns(
        rows, ["instruction", "output", "chosen", "rejected", *CONTEXT_FIELDS]
    )
    for name in unused:
        if name.strip().casefold() in _OTHER_NAMES_OF_INPUT:
            raise SeqassetsError(
                f'The template has no place for the column "{name}", which looks like a part of '
                f"the question. Set fields: {{input: {name}}}, {remedy}"
            )
    if any(has_length(rows[name].type) or pa.types.is_struct(rows[name].type) for name in unused):
        out.warn(
            'There is no column "input", so no prompt has one. Name it with '
            f"fields: {{input: COLUMN}}, {remedy}"
        )


def refuse_context_columns(
    rows: pa.RecordBatch, fields: Fields, used: Sequence[str], cause: str
) -> None:
    """Stop at a system message or tools that a template of plain text would leave out."""
    for name in fields.unused_columns(rows, used):
        if (field := name.strip().casefold()) in ("system", "tools") and not fields.is_withheld(
            field
        ):
            raise SeqassetsError(
                f'{cause} has no place for the column "{name}". Set template: chat to use it, or '
                f"fields: {{{field}: null}} to go without."
            )
