"""Names for input rows that a ledger can keep, such as that of the copy which `dedupe` kept.

A row's number in its split changes whenever a row is put before it. So a ledger names the row by
its part's content and its number there, and readers are shown the number in the split.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.columns.values import PREVIEW_CHARACTERS, previews
from seqassets.store.records import Part, Version

_DIGITS = 12
_PART = rf"[\w-]+ part [0-9a-f]{{{_DIGITS}}}"
_NAME = rf"(?s)^(?P<before>.*?)(?P<part>{_PART}) row (?P<row>\d{{1,18}})(?P<after>.*)"


def part_table(parts: Iterable[Part]) -> pa.Table:
    """Each part's `name`, and its `start` when all of them are laid end to end."""
    names, rows = zip(*((f"{_part_name(part)} row ", part.rows) for part in parts), strict=True)
    return pa.table({"name": names, "start": np.cumsum([0, *rows[:-1]])})


def stable_names(parts: pa.Table, positions: pa.ChunkedArray) -> pa.ChunkedArray:
    """As in `train part 0f3a59c1d2e4 row 12`, for positions through the parts of `part_table`."""
    starts = parts["start"].to_numpy()
    which = starts.searchsorted(positions.fill_null(0).to_numpy(), "right") - 1
    rows = pc.subtract(positions, starts[which]).cast(pa.string())
    return pc.binary_join_element_wise(parts["name"].take(which), rows, "")


def stored_values(values: Any) -> pa.Array:
    """The start of each value, with room for what `RowNamer` takes out of a name before its cut."""
    long = previews(values, PREVIEW_CHARACTERS + len(" part ") + _DIGITS)
    if (short := previews(long)) is long:
        return long
    return pc.if_else(pc.match_substring(long, " part "), long, short)


class RowNamer:
    """Turns the stable names of these versions' rows into such as `train row 1012`."""

    def __init__(self, versions: Iterable[Version]) -> None:
        found: dict[str, tuple[str, int]] = {}
        for version in versions:
            before: Counter[str] = Counter()
            for part in (part for shard in version.shards for part in shard.manifest.parts):
                found.setdefault(_part_name(part), (f"{part.split} row ", before[part.split]))
                before[part.split] += part.rows
        self._numbers = {name: number for number, name in enumerate(found)}
        self._splits = pa.array([split for split, _ in found.values()], pa.string())
        self._starts = pa.array([start for _, start in found.values()], pa.int64())

    def shown(self, values: pa.ChunkedArray) -> pa.ChunkedArray:
        """The values, each with the first name in it replaced."""
        if not pc.any(pc.match_substring(values, " part ")).as_py():
            return values
        before, part, row, after = pc.extract_regex(values, _NAME).combine_chunks().flatten()
        part = part.dictionary_encode()
        known = [self._numbers.get(name) for name in part.dictionary.to_pylist()]
        which = pa.array(known, pa.int64()).take(part.indices)
        rows = pc.add(row.cast(pa.int64()), self._starts.take(which)).cast(pa.string())
        named = pc.binary_join_element_wise(before, self._splits.take(which), rows, after, "")
        return pc.utf8_slice_codeunits(pc.coalesce(named, values), 0, PREVIEW_CHARACTERS)


def _part_name(part: Part) -> str:
    return f"{part.split} part {part.content[:_DIGITS]}"
