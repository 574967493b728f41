"""The first few rows that a version set aside for each reason. Unlike `rejects`, it stops there."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.store.layout import Store
from seqassets.store.lineage.ledger import checked_lines_file, row_groups
from seqassets.store.lineage.lineage import Lineage, Links, places_by_index
from seqassets.store.records import Version


class Example(NamedTuple):
    """A row that a stage made from nothing has no file or line."""

    file: str | None
    line: int | None
    value: str | None


def reject_examples(store: Store, version: Version, count: int) -> dict[str, list[Example]]:
    """By reason. A row that was made from several records is listed under the first."""
    found: dict[str, list[Example]] = {reason: [] for reason in version.set_aside}

    def lacking(tally: Mapping[str, int]) -> dict[str, int]:
        room = {reason: min(rows, count - len(found[reason])) for reason, rows in tally.items()}
        return {reason: rows for reason, rows in room.items() if rows}

    for reading in version.readings:
        for reason, wanted in lacking(reading.set_aside).items():
            for group in row_groups(checked_lines_file(store, reading), "reason", [reason]):
                for entry in (entries := _first(group, reason, wanted)):
                    file = reading.files[entry["file"]]
                    found[reason].append(Example(file, entry["line"], entry["value"]))
                if not (wanted := wanted - len(entries)):
                    break
    lineage = Lineage(store, version)
    for number, shard in enumerate(version.shards):
        if room := lacking(shard.manifest.set_aside):
            ledger = lineage.ledger(number)
            ledger = ledger.filter(ledger["reason"].is_valid()).sort_by("input")
            entries = [entry for reason, n in room.items() for entry in _first(ledger, reason, n)]
            inputs = (np.array([entry[key] for entry in entries]) for key in ("parent", "input"))
            links = Links(np.arange(len(entries)), *inputs)
            places = places_by_index(lineage.sources_of_inputs(links, first_only=True))
            for index, entry in enumerate(entries):
                name, line = places.get(index) or (None, None)
                found[entry["reason"]].append(Example(name, line, entry["value"]))
    return found


def _first(ledger: pa.Table, reason: str, count: int) -> list[dict[str, Any]]:
    return list(ledger.filter(pc.equal(ledger["reason"], reason)).slice(0, count).to_pylist())
