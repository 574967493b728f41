"""Finding the row on which an SQL expression fails, since DuckDB does not say."""

from bisect import bisect_left
from collections.abc import Callable
from typing import TypeVar

import pyarrow as pa

from seqassets.stage_api import Batch, Output, UsageError

T = TypeVar("T")
_FAULTS = (UsageError, pa.ArrowInvalid)


def evaluate_or_refuse(evaluate: Callable[[pa.RecordBatch], T], batch: Batch, out: Output) -> T:
    """`evaluate` the batch. If that fails, refuse the first row that makes it fail."""
    problems: dict[int, str] = {}

    def fails_by(row: int) -> bool:
        try:
            evaluate(batch.rows.slice(0, row + 1))
        except _FAULTS as error:
            problems[row] = str(error.__cause__ or error).partition("\n")[0].rstrip(".")
        return row in problems

    try:
        return evaluate(batch.rows)
    except _FAULTS:
        row = bisect_left(range(len(batch.rows)), True, key=fails_by)
        if row in problems:
            remedy = "Correct the row, or write try(...) around the SQL to get a null."
            out.refuse(batch.origins[row], f"{problems[row]}. {remedy}")
        raise
