"""Which lines of its record a row stands for, as a passage stands for a few lines of a book.

Ledgers say so in the `value` of an entry that gave a row. A reading's says `1200 lines` of a record
of plain text, and a stage's says `lines 4-10 of 1200` of a row that is a part of its origin's text.
The range holds in the file only if the two counts agree. They do not if a stage between has removed
lines, or if the file spelled the line breaks, as JSON does.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.columns.ranges import Numbers
from seqassets.columns.tokens import is_text
from seqassets.columns.values import text_bytes

_COUNT = r"^(?P<count>\d+) lines$"
_RANGE = r"^lines (?P<first>\d+)-(?P<last>\d+) of (?P<count>\d+)$"


class LineRanges(NamedTuple):
    """For each row: its first and last line in its origin's text, from 1, and that text's lines."""

    first: Numbers
    last: Numbers
    total: Numbers

    def as_values(self) -> pa.Array:
        first, last, total = (pa.array(numbers).cast(pa.string()) for numbers in self)
        return pc.binary_join_element_wise("lines ", first, "-", last, " of ", total, "")

    @staticmethod
    def of(values: pa.ChunkedArray) -> "LineRanges":
        """Those that a ledger's values give. A value that gives none has zeros."""
        return LineRanges(*_numbers_in(values, _RANGE))


def line_count_values(rows: pa.RecordBatch) -> pa.Array:
    """For a reading's ledger, the lines of each record of plain text. One line needs no value."""
    counts = np.ones(len(rows), np.int64)
    for data, offsets in (text_bytes(own) for own in rows.columns if is_text(own.type)):
        breaks = np.flatnonzero(data == ord("\n"))
        counts = np.maximum(counts, 1 + np.diff(breaks.searchsorted(offsets)))
    spelled = pa.array(counts, mask=counts == 1).cast(pa.string())
    return pc.binary_join_element_wise(spelled, " lines", "")


def line_counts(values: pa.ChunkedArray) -> Numbers:
    """The counts that `line_count_values` gave."""
    return np.maximum(_numbers_in(values, _COUNT)[0], 1)


def _numbers_in(values: pa.ChunkedArray, pattern: str) -> list[Numbers]:
    groups = pc.extract_regex(values, pattern).flatten()
    return [group.cast(pa.int64()).fill_null(0).to_numpy() for group in groups]
