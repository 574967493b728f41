"""The commands `status` and `show`."""

import os
from typing import Annotated, Any

import typer

from seqassets.cli.options import DEFAULT_FILE, AssetName, File, Json, VersionId, open_project
from seqassets.cli.output import print_json, print_line, print_table
from seqassets.wording import abridged, counted, size, tally


def status(file: File = DEFAULT_FILE, json: Json = False) -> None:
    """Show every asset at a glance. Reads no data."""
    from seqassets.engine.status import status_of

    assets = status_of(open_project(file)._project_file())
    if json:
        print_json({"assets": assets})
        return
    rows = []
    for name, asset in assets.items():
        facts = ["", "", "", ""]
        if asset["version"]:
            facts = [asset["shards"], asset["rows"], size(asset["bytes"]), asset["version"]]
        rows.append([name, asset["state"], *facts])
    print_table(["Asset", "State", "Shards", "Rows", "Size", "Version"], rows)


def show(
    asset: AssetName,
    split: Annotated[str | None, typer.Option(help="The split to show rows of.")] = None,
    rows: Annotated[int, typer.Option(min=0, help="How many rows to show.")] = 3,
    version: VersionId = None,
    file: File = DEFAULT_FILE,
    json: Json = False,
) -> None:
    """Show one asset's schema, counts and first rows, decoded."""
    from seqassets.catalog.describe import describe

    report = describe(open_project(file).asset(asset, version=version)._snapshot, split, rows)
    if json:
        print_json(report)
    else:
        print_asset(report)


def print_asset(report: dict[str, Any]) -> None:
    splits = ", ".join(f"{name} {count:,}" for name, count in report["splits"].items())
    facts = {
        "Version": report["version"],
        "Rows": splits,
        "Size": f"{size(report['bytes'])} in {counted(report['shards'], 'shard')}",
        "Set aside": tally(report["set_aside"]),
        "Unselected": report["unselected"] and f"{report['unselected']:,}",
        "Counts": tally(report["counts"]),
        **{name: f"{low:.7g} to {high:.7g}" for name, (low, high) in report["measures"].items()},
        "Folder": report["path"] and os.path.relpath(report["path"]),
    }
    print_line(report["asset"])
    print_table(["", ""], [(f"  {name}", value) for name, value in facts.items() if value])
    if report["files"]:
        print_line()
        print_table(["File", "Size"], [(name, size(n)) for name, n in report["files"].items()])
    if report["columns"]:
        print_line()
        print_table(["Column", "Type", ""], map(_column_row, report["columns"]))
    for number, (row, texts) in enumerate(
        zip(report["first_rows"], report["decoded"], strict=True)
    ):
        cells = []
        for name, value in row.items():
            cells.append((f"  {name}", abridged(value)))
            if name in texts:
                cells.append(("    decoded", abridged(texts[name], 2000)))
        print_line()
        print_line(f"Row {number} of {report['split']}")
        print_table(["", ""], cells)


def _column_row(column: dict[str, Any]) -> list[str]:
    notes = [f"{key} {column[key]}" for key in ("vocab_size", "pad_id") if key in column]
    return [column["name"], column["type"], ", ".join(notes)]
