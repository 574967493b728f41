"""What became of every record of a small source in each later asset. `tracing` follows one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.catalog.fates import FATES, fates_of
from seqassets.columns.ranges import Numbers, joined_ranges
from seqassets.store.lineage.lineage import NOWHERE, Lineage

MOST_ROWS = 200_000
"""An asset that takes or gives more is not followed, which bounds the time and the memory."""

_OUTCOMES = pa.schema(
    {
        "record": pa.int64(),
        "position": pa.int64(),
        "fate": pa.string(),
        "reason": pa.string(),
        "value": pa.string(),
    }
)


class RecordFates(NamedTuple):
    records: pa.Table
    """Each one's `file` and `line`. A record's number is its place here."""
    outcomes: dict[str, pa.Table]
    """By asset, an entry for each row that a `record` gave or lost there, as `fates_of` has."""
    stale: list[str]
    """The assets that were built from another version of the source."""
    too_large: list[str]


def record_count(raw: Lineage) -> int:
    return raw.version.rows + sum(raw.version.set_aside.values())


def fates_of_records(raw: Lineage, later: Sequence[Lineage]) -> RecordFates:
    records, own = _records(raw)
    known: dict[tuple[str, str], pa.Table | None] = {raw.key: own}
    found = RecordFates(records, {raw.version.asset: own}, [], [])
    for lineage in later:
        ancestry, asset = lineage.ancestry(), lineage.version.asset
        if any(s.version.asset == raw.version.asset and s.key != raw.key for s in ancestry):
            found.stale.append(asset)
            continue
        for step in ancestry:
            inputs = {n: known[p.key] for n, p in enumerate(step.parents) if p.key in known}
            if inputs and step.key not in known:
                known[step.key] = _followed(step, inputs)
        if (outcomes := known.get(lineage.key)) is not None:
            found.outcomes[asset] = outcomes
        elif lineage.key in known:
            found.too_large.append(asset)
    return found


def _records(raw: Lineage) -> tuple[pa.Table, pa.Table]:
    """A record that gave several rows has an entry for each, and is one record all the same."""
    readings = range(len(raw.version.readings))
    lines = pa.concat_tables(table for number in readings for table in raw.lines(number))
    lines = lines.sort_by([("file", "ascending"), ("line", "ascending")]).combine_chunks()
    files = lines["file"].chunk(0).dictionary_encode().indices
    is_first = (np.diff(files, prepend=-1) != 0) | (np.diff(lines["line"], prepend=-1) != 0)
    fates = pc.if_else(lines["reason"].is_valid(), "set_aside", "used")
    columns = [is_first.cumsum() - 1, lines["position"], fates, lines["reason"], lines["value"]]
    return lines.select(["file", "line"]).filter(is_first), pa.table(columns, schema=_OUTCOMES)


def _followed(step: Lineage, inputs: dict[int, pa.Table | None]) -> pa.Table | None:
    """The outcomes of a step, given those of its parents. None if there are too many."""
    if max(step.version.rows, step.version.input_rows) > MOST_ROWS:
        return None
    found = [_OUTCOMES.empty_table()]
    for number, outcomes in inputs.items():
        if outcomes is None:
            return None
        links = outcomes.filter(pc.field("position") != NOWHERE)
        links = links.group_by(["position", "record"]).aggregate([]).sort_by("position")
        reached = links["position"].to_numpy()
        fates = pa.Table.from_batches(fates_of(step, number, reached), FATES)
        if number >= len(step.version.tallies):
            # A row that was only there to be looked up has no fate unless it was found.
            fates = fates.filter(fates["row"].is_valid())
        origins = _positions(step.parents[number], fates["input_split"], fates["input_row"])
        firsts = reached.searchsorted(origins)
        counts = reached.searchsorted(origins, "right") - firsts
        if counts.sum() > 5 * MOST_ROWS:
            return None
        fates = fates.take(np.repeat(np.arange(len(fates)), counts))
        records = links["record"].take(joined_ranges(firsts, counts))
        positions = _positions(step, fates["split"], fates["row"])
        columns = [records, positions, fates["fate"], fates["reason"], fates["value"]]
        found.append(pa.table(columns, schema=_OUTCOMES))
    return pa.concat_tables(found)


def _positions(lineage: Lineage, splits: Any, rows: Any) -> Numbers:
    names = lineage.version.splits
    starts = pa.array(map(lineage.positions.start, names), pa.int64())
    own = starts.take(pc.index_in(splits, pa.array(names, pa.string())))
    return np.asarray(pc.add(own, rows).fill_null(NOWHERE))
