"""`trace`: from a row back to its source lines, and from a line on to its rows."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.catalog.fates import FATES, fates_of
from seqassets.columns.ranges import Numbers, grouped
from seqassets.errors import SeqassetsError, UsageError, suggest
from seqassets.store.layout import Store
from seqassets.store.lineage.line_ranges import LineRanges, line_counts
from seqassets.store.lineage.lineage import NOWHERE, Lineage, Place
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
    reached = {lineage.key: lineage.positions.of_rows(split, np.array([row]))}
    path: list[dict[str, Any]] = []
    records: list[Place] = []
    has_parts = False
    for step in reversed(lineage.ancestry()):
        if (positions := reached.get(step.key)) is None:
            continue
        path.append({**_named(step.version), "rows": _rows(step, positions)})
        if not step.parents:
            # Sources are met last first, and a joined row's own record should lead.
            found = step.sources(positions).sort_by("index").to_pylist()
            records[:0] = [(each["file"], each["line"]) for each in found]
            continue
        links, lines = step.links_and_values(positions)
        has_parts |= lines.null_count < len(lines)
        for number, here in grouped(links.parent):
            key = step.parents[number].key
            reached[key] = np.union1d(reached.get(key, links.position[:0]), links.position[here])
    parts = _lines_of_parts(lineage, reached[lineage.key]) if has_parts else {}
    # Rows that were exploded from one record share its line.
    sources = [
        {"file": file, "line": line}
        for file, first in dict.fromkeys(records)
        for line in sorted(parts.get((file, first), [first]))
    ]
    return {**_named(version), "split": split, "row": row, "sources": sources, "path": path}


def _lines_of_parts(lineage: Lineage, positions: Numbers) -> dict[Place, set[int]]:
    """For each record of which these rows hold only parts, the lines of those parts."""
    places, lines = lineage.sources(positions), dict[Place, set[int]]()
    for part in places.filter(places["is_part"]).to_pylist():
        own = lines.setdefault((part["file"], part["record_line"]), set())
        own.update(range(part["line"], part["line"] + part["line_count"]))
    return lines


def trace_line(
    store: Store,
    pipeline: str,
    assets: Sequence[str],
    folder: Path,
    file: str | os.PathLike[str] | None,
    line: int,
) -> dict[str, Any]:
    """Follow a line of a source behind `pipeline` through the current versions of `assets`."""
    current = {a: Lineage(store, v) for a in assets if (v := Versions(store, a).current())}
    raw, name = _source_of(pipeline, current, folder, file)
    entries = _entries_of_line(raw, name, line)
    positions = entries["position"].to_numpy()
    reached = {raw.key: positions[positions != NOWHERE]}
    found, stale = {raw.version.asset: _outcome(raw, reached[raw.key], entries)}, []
    for asset, lineage in current.items():
        ancestry = lineage.ancestry()
        sources = {step.key for step in ancestry if step.version.asset == raw.version.asset}
        if sources - {raw.key}:
            stale.append(asset)
            continue
        for step in (step for step in ancestry if step.key not in reached):
            inputs = {n: reached[p.key] for n, p in enumerate(step.parents) if p.key in reached}
            if inputs:
                batches = (batch for n, rows in inputs.items() for batch in fates_of(step, n, rows))
                fates = pa.Table.from_batches(batches, FATES)
                rows = fates.filter(fates["row"].is_valid()).select(["split", "row"]).to_pylist()
                at = [step.positions.start(each["split"]) + each["row"] for each in rows]
                reached[step.key] = np.unique(np.array(at, np.int64))
                if LineRanges.of(fates["value"]).total.any():
                    reached[step.key] = _with_line(step, reached[step.key], name, line)
                found[step.version.asset] = _outcome(step, reached[step.key], fates)
    drops = ({"asset": a, **drop} for a, outcome in found.items() for drop in outcome["set_aside"])
    return {
        "file": name,
        "line": line,
        "assets": found,
        "dropped": next(drops, None),
        "stale": stale,
    }


def _with_line(lineage: Lineage, positions: Numbers, file: str, line: int) -> Numbers:
    """Of these rows, which are parts of their records, those that have the line."""
    first, count = pc.field("line"), pc.field("line_count")
    has_line = (pc.field("file") == file) & (first <= line) & (first + count > line)
    return np.unique(positions[lineage.sources(positions).filter(has_line)["index"].to_numpy()])


def _source_of(
    pipeline: str, current: dict[str, Lineage], folder: Path, file: str | os.PathLike[str] | None
) -> tuple[Lineage, str]:
    """The first of the sources behind the pipeline that has the file, and the file's name."""
    own = [lineage for asset, lineage in current.items() if asset.startswith(f"{pipeline}/")]
    behind = (step.version.asset for each in own for step in each.ancestry() if not step.parents)
    owners: dict[str, Lineage] = {}
    for source in (current[asset] for asset in dict.fromkeys(behind) if asset in current):
        if file is not None or not owners or own[0].parents:
            for name in (name for reading in source.version.readings for name in reading.files):
                owners.setdefault(name, source)
    if not owners:
        raise SeqassetsError(f"{pipeline} has not been built. Run: seqassets build {pipeline}")
    name = _file_name(pipeline, list(owners), folder, file)
    return owners[name], name


def _file_name(
    pipeline: str, names: list[str], folder: Path, file: str | os.PathLike[str] | None
) -> str:
    if file is None and len(names) == 1:
        return names[0]
    if file is None:
        raise UsageError(f"{pipeline} has {len(names):,} files. Name one, such as {names[0]}.")
    wanted = Path(file)
    if wanted.as_posix() in names:
        return wanted.as_posix()
    same = [name for name in names if Path(name).name == wanted.name]
    resolved = [name for name in same if (folder / name).resolve() == wanted.resolve()]
    if resolved or (len(same) == 1 and len(wanted.parts) == 1):
        return (resolved or same)[0]
    raise UsageError(f'{pipeline} has no file "{file}". {suggest(str(file), same or names[:200])}')


def _entries_of_line(raw: Lineage, file: str, line: int) -> pa.Table:
    readings = [n for n, reading in enumerate(raw.version.readings) if file in reading.files]

    def lines_where(condition: pc.Expression, *near: Any) -> Iterator[pa.Table]:
        groups = (group for number in readings for group in raw.lines(number, *near))
        return filter(
            len, (group.filter((pc.field("file") == file) & condition) for group in groups)
        )

    if exact := list(lines_where(pc.field("line") == line, "line", [line])):
        return pa.concat_tables(exact)
    earlier = (pc.max(lines["line"]).as_py() for lines in lines_where(pc.field("line") < line))
    before = max(earlier, default=None)
    if before:
        entries = pa.concat_tables(lines_where(pc.field("line") == before, "line", [before]))
        if line < before + line_counts(entries["value"]).max():
            return entries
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
