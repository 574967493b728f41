"""What becomes of the rows that a template cannot take."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from seqassets.stage_api import Batch, Output
from seqassets.stage_api.columns import is_empty
from seqassets.stages.prompts.encoder import Fault, unescaped
from seqassets.stages.prompts.fields import Fields

T = TypeVar("T")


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
        for reason, problem, is_bad, lengths in faults:
            problems: str | list[str] = problem
            if lengths is not None and is_bad.any():
                problems = [f"{problem} (it has {length:,})" for length in lengths[wanted].tolist()]
            batch = self.keep(batch, ~is_bad[wanted], reason, problems)
            wanted &= ~is_bad
        return batch, added if wanted.all() else added.filter(wanted)
