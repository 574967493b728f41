"""`trace`: from a row back to its source lines, and from a line on to its rows."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.catalog.fates import FATES, fates_of
from seqassets.columns.ranges import Numbers
from seqassets.errors import SeqassetsError, UsageError, suggest
from seqassets.store.layout import Store
from seqassets.store.lineage.lineage import NOWHERE, Lineage
from seqassets.store.records import Version
from seqassets.store.versions import Versions
from seqassets.wording import counted


def trace_row(store: Store, version: Version, split: str | None, row: int) -> dict[str, Any]:
    counts = version.split_rows
    if not counts:
        raise UsageError(f"{version.asset} holds files, not rows. Trace a row of {version.input}.")
    split = split or ("train" if "train" in counts else version.splits[0])
    if split not in counts:
        raise UsageError(f'{version.asset} has no split "{split}". {suggest(split, counts)}')
    if not 0 <= row < counts[split]:
        raise UsageError(
            f'The split "{split}" of {version.asset} has {counted(counts[split], "row")}, counted '
            f"from 0, and no row {row:,}."
        )
    lineage = Lineage(store, version)
    positions, path = lineage.positions.of_rows(split, np.array([row])), []
    while True:
        path.append({**_named(lineage.version), "rows": _rows(lineage, positions)})
        if not lineage.parent:
            break
        lineage, positions = lineage.parent, np.unique(lineage.step_back(positions).position)
    places = lineage.sources(positions).sort_by("index").select(["file", "line"]).to_pylist()
    # Rows that were exploded from one record share its line.
    sources = list({tuple(place.values()): place for place in places}.values())
    return {**_named(version), "split": split, "row": row, "sources": sources, "path": path}


def trace_line(
    store: Store,
    raw: Version,
    assets: Sequence[str],
    folder: Path,
    file: str | os.PathLike[str] | None,
    line: int,
) -> dict[str, Any]:
    """Follow the line through the current versions of `assets`. `folder` is the project's."""
    name, lineage = _file_name(raw, folder, file), Lineage(store, raw)
    entries = _entries_of_line(lineage, name, line)
    positions = entries["position"].to_numpy()
    reached: dict[tuple[str, str], Numbers] = {(raw.asset, raw.id): positions[positions != NOWHERE]}
    found = {raw.asset: _outcome(lineage, reached[raw.asset, raw.id], entries)}

    def follow(lineage: Lineage) -> Numbers | None:
        """The line's rows in this version. None if it was not made from the current source."""
        version = lineage.version
        if (key := (version.asset, version.id)) not in reached:
            if not lineage.parent or (inputs := follow(lineage.parent)) is None:
                return None
            fates = pa.Table.from_batches(fates_of(lineage, inputs), FATES)
            rows = fates.filter(fates["row"].is_valid()).select(["split", "row"]).to_pylist()
            at = [lineage.positions.start(each["split"]) + each["row"] for each in rows]
            reached[key] = np.unique(np.array(at, np.int64))
            found[version.asset] = _outcome(lineage, reached[key], fates)
        return reached[key]

    versions = [version for asset in assets if (version := Versions(store, asset).current())]
    stale = [version.asset for version in versions if follow(Lineage(store, version)) is None]
    drops = ({"asset": a, **drop} for a, outcome in found.items() for drop in outcome["set_aside"])
    return {
        "file": name,
        "line": line,
        "assets": found,
        "dropped": next(drops, None),
        "stale": stale,
    }


def _file_name(raw: Version, folder: Path, file: str | os.PathLike[str] | None) -> str:
    names = list(dict.fromkeys(name for reading in raw.readings for name in reading.files))
    if file is None and len(names) == 1:
        return names[0]
    if file is None:
        raise UsageError(f"{raw.asset} has {len(names):,} files. Name one, such as {names[0]}.")
    wanted = Path(file)
    if wanted.as_posix() in names:
        return wanted.as_posix()
    same = [name for name in names if Path(name).name == wanted.name]
    resolved = [name for name in same if (folder / name).resolve() == wanted.resolve()]
    if resolved or (len(same) == 1 and len(wanted.parts) == 1):
        return (resolved or same)[0]
    raise UsageError(f'{raw.asset} has no file "{file}". {suggest(str(file), same or names[:200])}')


def _entries_of_line(raw: Lineage, file: str, line: int) -> pa.Table:
    readings = [n for n, reading in enumerate(raw.version.readings) if file in reading.files]
    entries = pa.concat_tables(map(raw.lines, readings)).filter(pc.field("file") == file)
    if len(exact := entries.filter(pc.field("line") == line)):
        return exact
    before = pc.max(entries.filter(pc.field("line") < line)["line"]).as_py()
    hint = f" The last one before it starts on line {before:,}." if before else ""
    raise SeqassetsError(
        f"No record starts on line {line:,} of {file} as it was last built: that is a header, a "
        f"blank line, the middle of a record, or past the end.{hint}"
    )


def _outcome(lineage: Lineage, positions: Numbers, entries: pa.Table) -> dict[str, Any]:
    dropped = entries.filter(entries["reason"].is_valid()).select(["reason", "value"]).to_pylist()
    fates = set(entries["fate"].to_pylist()) if "fate" in entries.column_names else set()
    fates |= {fate for fate, has in (("used", len(positions)), ("set_aside", dropped)) if has}
    return {
        "version": lineage.version.id,
        "fate": next((f for f in ("used", "set_aside", "unselected") if f in fates), None),
        "rows": _rows(lineage, positions),
        "set_aside": dropped,
    }


def _rows(lineage: Lineage, positions: Numbers) -> list[dict[str, Any]]:
    if not len(positions):
        return []
    splits, rows = lineage.positions.as_rows(positions)
    return list(pa.table({"split": splits, "row": rows}).to_pylist())


def _named(version: Version) -> dict[str, str]:
    return {"asset": version.asset, "version": version.id}
