"""The commands `status`, `show` and `report`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from seqassets.cli.options import (
    DEFAULT_FILE,
    AssetName,
    File,
    Json,
    Selection,
    VersionId,
    open_project,
    position_option,
)
from seqassets.cli.output import (
    print_json,
    print_line,
    print_table,
    rows_or_files,
    stray_output_diverted,
)
from seqassets.errors import UsageError
from seqassets.wording import abridged, counted, size, tally

if TYPE_CHECKING:
    from seqassets.catalog.passages import Passage
    from seqassets.graph.asset_graph import AssetGraph
    from seqassets.store.snapshot import Snapshot

REPORT_FILE = Path("report.html")

_DECODED_CHARACTERS = 2000
_RECORDS = 4
_LEGEND = {"labelled": "⟦Labelled tokens⟧ are in brackets.", "cut_after": "✂ marks a cut."}


def status(file: File = DEFAULT_FILE, json: Json = False) -> None:
    """Show every asset at a glance. Reads no data."""
    from seqassets.engine.reports.status import status_of

    assets = status_of(open_project(file)._require_graph())
    if json:
        print_json({"assets": assets})
        return
    rows = []
    for name, asset in assets.items():
        facts: list[Any] = ["", "", "", ""]
        if asset["version"]:
            sizes = size(asset["bytes"]), size(asset["bytes_added"])
            facts = [asset["shards"], rows_or_files(asset), *sizes, asset["version"]]
        rows.append([name, asset["state"], *facts])
    print_table(["Asset", "State", "Shards", "Rows", "Size", "Adds", "Version"], rows)
    for name, asset in assets.items():
        for warning in asset["warnings"]:
            first, *others = warning.split("\n")
            for line in (f"Warning: {name}: {first}", *others):
                print_line(line)


def show(
    asset: AssetName,
    split: Annotated[str | None, typer.Option(help="The split to show rows of.")] = None,
    rows: Annotated[int, typer.Option(min=0, help="How many rows to show.")] = 3,
    row: Annotated[int, position_option("The first row to show, from 0.")] = 0,
    midi: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write that row as a MIDI file instead.")
    ] = None,
    version: VersionId = None,
    file: File = DEFAULT_FILE,
    json: Json = False,
) -> None:
    """Show one asset's schema, counts and first rows, decoded."""
    from seqassets.catalog.describe import describe
    from seqassets.graph.protected_files import refuse_overwriting

    project = open_project(file)
    snapshot = project.asset(asset, version=version)._snapshot
    if midi:
        refuse_overwriting(project._graph, project._store, [midi])
        report = _write_midi(snapshot, split, row, midi)
    else:
        report = describe(snapshot, split, rows, row, as_stored=json)
        report["leakage"] = _leakage(project._graph, snapshot)
    if json:
        print_json(report)
    elif midi:
        print_line(f"Wrote row {row:,} of {report['split']} to {midi}: {report['music']}")
    else:
        print_asset(report)


def report(
    selection: Selection = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write.")] = REPORT_FILE,
    file: File = DEFAULT_FILE,
    json: Json = False,
) -> None:
    """Write one HTML file that shows the data, to look at or to send. Reads only samples."""
    project = open_project(file)
    with stray_output_diverted():
        project.report(*selection or []).write(out)
    if json:
        print_json({"file": str(out)})
    else:
        print_line(f"Wrote {out}. Open it in a browser.")


def _leakage(graph: "AssetGraph | None", snapshot: "Snapshot") -> dict[str, Any] | None:
    """The finding of the leakage check, if it compared the splits and is on record."""
    from seqassets.engine.checks.checker import NOT_RECORDED, recorded_checks

    if graph and snapshot.version and len(snapshot.splits) > 1:
        for check in recorded_checks(graph, snapshot.version):
            if check.name == "leakage" and not check.skipped and check.message != NOT_RECORDED:
                return {"passed": check.passed, "message": check.message}
    return None


def _write_midi(snapshot: "Snapshot", split: str | None, row: int, path: Path) -> dict[str, Any]:
    from seqassets.catalog.describe import rows_from
    from seqassets.catalog.scores import summary
    from seqassets.columns.music import first_row_notes, first_row_piece

    split, rows = rows_from(snapshot, split, row, 1)
    piece, notes = first_row_piece(rows), first_row_notes(rows)
    if not (piece and notes):
        raise UsageError(
            f'There is no music in row {row:,} of the split "{split}" of {snapshot.asset}. '
            "--midi takes a row that parse_midi or midi_batches made."
        )
    piece.write(path)
    facts = {"asset": snapshot.asset, "split": split, "row": row}
    return {**facts, "file": str(path), "music": summary(notes)}


def print_asset(report: dict[str, Any]) -> None:
    from seqassets.catalog.shares import shares_in_words

    splits = ", ".join(f"{name} {count:,}" for name, count in report["splits"].items())
    facts = {
        "Version": report["version"],
        "Rows": report["columns"] and splits,
        "Files": report["files"] and f"{len(report['files']):,}",
        "Shares": shares_in_words(report["shares"]),
        "Size": f"{size(report['bytes'])} in {counted(report['shards'], 'shard')}",
        "Set aside": tally(report["set_aside"]),
        "Unselected": report["unselected"] and f"{report['unselected']:,}",
        "Counts": tally(report["counts"]),
        **{name: _range(*ends) for name, ends in report["measures"].items()},
        "Folder": report["path"] and os.path.relpath(report["path"]),
    }
    print_line(report["asset"])
    print_table(["", ""], [(f"  {name}", value) for name, value in facts.items() if value])
    if leakage := report.get("leakage"):
        print_line()
        outcome = "passed" if leakage["passed"] else "failed"
        print_line(f"The leakage check {outcome}. {leakage['message']}")
    if report["files"]:
        print_line()
        print_table(["File", "Size"], [(name, size(n)) for name, n in report["files"].items()])
    if report["columns"]:
        print_line()
        print_table(["Column", "Type", ""], map(_column_row, report["columns"]))
    for number, (row, texts) in enumerate(
        zip(report["first_rows"], report["passages"], strict=True), report["first_row"]
    ):
        cells = []
        for name, value in row.items():
            cells.append((f"  {name}", _shown(value)))
            if name in texts:
                cells.append(("    decoded", _marked(texts[name])))
        print_line()
        print_line(f"Row {number} of {report['split']}")
        print_table(["", ""], cells)
    shown = [piece for row in report["passages"] for found in row.values() for piece in found]
    if legend := [words for key, words in _LEGEND.items() if any(piece[key] for piece in shown)]:
        print_line()
        print_line(" ".join(legend))


def _shown(value: Any) -> str:
    """Of a list of records, such as windows, the first in full says more than the start of many."""
    if not (isinstance(value, list) and value and isinstance(value[0], dict)):
        return abridged(value)
    count = 1 if len(value) > _RECORDS else _RECORDS
    more = f", ... {len(value):,} in all" if len(value) > count else ""
    return f"[{', '.join(map(abridged, value[:count]))}{more}]"


def _marked(passages: list["Passage"]) -> str:
    from seqassets.catalog.passages import shortened

    pieces = []
    for passage in shortened(passages, _DECODED_CHARACTERS):
        text = passage["text"]
        pieces.append(f"⟦{text}⟧" if passage["labelled"] else text)
        pieces.append("✂" if passage["cut_after"] else "")
    return "".join(pieces)


def _column_row(column: dict[str, Any]) -> list[str]:
    notes = [f"{key} {column[key]}" for key in ("vocab_size", "pad_id") if key in column]
    return [column["name"], column["type"], ", ".join(notes)]


def _range(low: float, high: float) -> str:
    """One number, if both ends read the same."""
    return " to ".join(dict.fromkeys((f"{low:.7g}", f"{high:.7g}")))
