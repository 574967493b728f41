"""The fate of each record of a source, as the data that the page's script searches."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.catalog.picked_rows import batches_at, content_column, id_columns
from seqassets.catalog.record_fates import MOST_ROWS, fates_of_records, record_count
from seqassets.columns.conversations import conversation_text
from seqassets.graph.concealing import Concealer
from seqassets.report.rendering import limit_text, visible
from seqassets.stage_api import Limit
from seqassets.store.lineage.lineage import NOWHERE, Lineage

MOST_RECORDS = 20_000

_ID_COLUMNS = 3
_ID_CHARACTERS, _START_CHARACTERS = 200, 100
_MARGIN = 10_000
# The start of each text is worth reading only so much.
_CONTENT_BYTES = 128 << 20
# `report.js` knows these, which stand in the place of a row's position.
_WITHOUT_ROW = {"unselected": -2, "used": -3}


class Lookup(NamedTuple):
    source: str
    records: int
    file: str
    """One of the source's, for an example of the command."""
    data: dict[str, Any] | None = None
    """None for a source of over `MOST_RECORDS`, or one that cannot be read."""
    problem: str | None = None


def lookup_of(
    raw: Lineage,
    later: Sequence[Lineage],
    limits: Mapping[str, Sequence[Limit]],
    concealers: Mapping[str, Concealer],
) -> Lookup:
    """By asset: its limits, and what conceals the text of the rows that it was given."""
    version, count = raw.version, record_count(raw)
    example = next((name for reading in version.readings for name in reading.files), "FILE")
    if not 0 < count <= MOST_RECORDS:
        return Lookup(version.asset, count, example)
    fates = fates_of_records(raw, later)
    count, assets = len(fates.records), []
    for lineage in (raw, *later):
        name = lineage.version.asset
        if (outcomes := fates.outcomes.get(name)) is not None:
            found = _of_asset(outcomes, count, concealers[name])
            splits = [(split, lineage.positions.start(split)) for split in lineage.version.splits]
            said = [(limit.reason, visible(limit_text(limit))) for limit in limits[name]]
            assets.append({"name": name, "splits": splits, "limits": said, **found})
        elif name in fates.stale:
            assets.append({"name": name, "note": "built from an earlier state of the source"})
        elif name in fates.too_large:
            note = f"not followed past {MOST_ROWS:,} rows: run seqassets trace"
            assets.append({"name": name, "note": note})
    files = fates.records["file"].combine_chunks().dictionary_encode()
    data = {
        "files": _shown(files.dictionary),
        "file": files.indices.to_pylist(),
        "line": fates.records["line"].to_pylist(),
        "columns": _columns(raw, concealers[version.asset]),
        "assets": assets,
    }
    return Lookup(version.asset, count, example, data)


def _columns(raw: Lineage, conceal: Concealer) -> list[tuple[str, list[str]]]:
    """The values by which a reader may know a row, for each row of the source."""
    if not (positions := np.arange(raw.version.rows)).size:
        return []
    first = pa.table(next(batches_at(raw, positions[:50])))
    content = content_column(first)
    lengths = dict.fromkeys(id_columns(first, _ID_COLUMNS, content), _ID_CHARACTERS)
    if content and raw.version.size <= _CONTENT_BYTES:
        lengths[content] = _START_CHARACTERS
    found: dict[str, list[str]] = {name: [] for name in lengths}
    for batch in batches_at(raw, positions, list(lengths)) if lengths else ():
        for name, length in lengths.items():
            texts = conversation_text(batch[name], without=["system"]).cast(pa.large_string())
            # The margin keeps whole any value to conceal that lies across the cut.
            texts = conceal.all(pc.utf8_slice_codeunits(texts, 0, length + _MARGIN))
            found[name] += _shown(pc.utf8_slice_codeunits(texts, 0, length))
    return [(visible(name), values) for name, values in found.items()]


def _of_asset(outcomes: pa.Table, count: int, conceal: Concealer) -> dict[str, Any]:
    """Each record's `first` row, and for the few that have them, `more` rows and those `aside`."""
    first = np.full(count, NOWHERE)
    for fate, code in _WITHOUT_ROW.items():
        first[outcomes.filter(pc.field("fate") == fate)["record"].to_numpy()] = code
    rows = outcomes.filter(pc.field("position") != NOWHERE).group_by("record")
    rows = rows.aggregate([("position", "min"), ("position", "count_distinct")])
    first[rows["record"].to_numpy()] = rows["position_min"].to_numpy()
    several = rows.filter(pc.field("position_count_distinct") > 1).to_pydict()
    lost = outcomes.filter(outcomes["reason"].is_valid())
    lost = lost.group_by(["record", "reason"], use_threads=False)
    lost = lost.aggregate([("value", "first"), ([], "count_all")])
    values = _shown(conceal.of_previews(lost["value_first"].combine_chunks()))
    aside: dict[int, list[Any]] = {}
    for record, *entry in zip(
        lost["record"].to_pylist(),
        _shown(lost["reason"]),
        values,
        lost["count_all"].to_pylist(),
        strict=True,
    ):
        aside.setdefault(record, []).append(entry)
    more = dict(zip(several["record"], several["position_count_distinct"], strict=True))
    return {"first": first.tolist(), "more": more, "aside": aside}


def _shown(texts: Any) -> list[str]:
    return [visible(text or "") for text in texts.to_pylist()]
