"""What every kind of template makes of a batch of rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from seqassets.columns.values import is_empty
from seqassets.stage_api import Batch, Output
from seqassets.stages.prompts.fields import Fields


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
    turns: Mapping[int, Sequence[int]] = field(default_factory=dict)
    """By row: the start, stop, start, ... of the earlier answers in its prompt, in characters."""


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


class Template(Protocol):
    def fill(self, batch: Batch, rejector: RowRejector, escaped: Callable[[str], str]) -> Examples:
        """The rows that have what the template needs. Each value goes through `escaped`."""


def escaped_values(values: pa.Array, escaped: Callable[[str], str]) -> list[str]:
    return list(map(escaped, values.fill_null("").to_pylist()))


def warn_of_no_input(fields: Fields, rejector: RowRejector) -> None:
    """Inputs under another name would be left out of every prompt without a trace."""
    if not fields.is_withheld("input"):
        rejector.out.warn(
            'There is no column "input", so no prompt has one. Name it with '
            "fields: {input: COLUMN}, or say that there is none with fields: {input: null}."
        )
