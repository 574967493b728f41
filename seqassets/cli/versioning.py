"""The commands `diff`, `pin` and `push`."""

import json as json_module
from typing import Annotated, Any

import typer

from seqassets.cli.options import DEFAULT_FILE, AssetName, File, Json, VersionId, open_project
from seqassets.cli.output import print_json, print_line, print_table
from seqassets.wording import abridged, counted, spans

_LISTED = 20
_CELL_CHARACTERS, _CHARACTERS_BEFORE = 60, 20


def diff(
    asset: AssetName,
    other: Annotated[
        str | None, typer.Argument(metavar="[OTHER]", help="A second asset, to compare rows with.")
    ] = None,
    key: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Match rows by this column, not by source line."),
    ] = None,
    version: VersionId = None,
    against: Annotated[
        str | None, typer.Option(help="The version to compare with. By default, the one before.")
    ] = None,
    file: File = DEFAULT_FILE,
    json: Json = False,
) -> None:
    """Show what differs from the version before. With --key or OTHER, show the rows that differ."""
    report = open_project(file).diff(asset, other, version=version, against=against, key=key or ())
    if json:
        print_json(report)
    elif other or key:
        _print_rows(report)
    else:
        _print_versions(report)


def _print_rows(report: dict[str, Any]) -> None:
    print_line(f"Rows are matched by {', '.join(report['key']) or 'their source file and line'}.")
    sides = report["assets"]
    names = [side["asset"] for side in sides]
    if names[0] == names[1]:
        ages = zip(("new", "old"), sides, strict=True)
        names = [f"the {age} {side['asset']} (version {side['version']})" for age, side in ages]
    for name, side, other in zip(names, sides, sides[::-1], strict=True):
        print_line()
        print_line(f"Only in {name}: {side['only_here']:,} of {counted(side['rows'], 'row')}")
        own_columns = [column for column in side["columns"] if column not in other["columns"]]
        if own_columns and "changed" in report:
            print_line(f"Columns that only it has: {', '.join(own_columns)}")
        if examples := side["examples"]:
            columns = report["key"] or list(examples[0]["values"])[:3]
            rows = [
                [
                    e["split"],
                    e["row"],
                    e["source"],
                    *(abridged(e["values"][c], 60) for c in columns),
                ]
                for e in examples
            ]
            print_table(["Split", "Row", "Source", *columns], rows)
    if changed := report.get("changed"):
        print_line()
        print_line(f"In both, but changed: {counted(changed['keys'], 'key')}")
        lines = [line for each in changed["examples"] for line in _changes(each, report["key"])]
        if lines:
            print_table([*report["key"], "What", "Old", "New"], lines)


def _changes(example: dict[str, Any], key: list[str]) -> list[list[Any]]:
    """A line of the table for each thing that differs in the rows of one key."""
    new, old = example["rows"]
    pairs = [(name, old["values"][name], new["values"][name]) for name in example["columns"]]
    if old["split"] != new["split"]:
        pairs.append(("(split)", old["split"], new["split"]))
    if len(set(example["copies"])) > 1:
        pairs.append(("(rows with this key)", example["copies"][1], example["copies"][0]))
    keys = [abridged(new["values"][name], _CELL_CHARACTERS) for name in key]
    return [[*keys, name, *_from_the_difference(a, b)] for name, a, b in pairs]


def _from_the_difference(old: Any, new: Any) -> list[str]:
    """Both values. Long ones start just before they differ, so that they do not look the same."""
    start = 0
    if type(old) is type(new) and isinstance(old, str | list):
        pairs = enumerate(zip(old, new, strict=False))
        start = next((at for at, (a, b) in pairs if a != b), min(len(old), len(new)))
        if isinstance(old, str):
            start = max(0, start - _CHARACTERS_BEFORE)
        elif start:
            return [f"from item {start:,}: {abridged(each[start:])}" for each in (old, new)]
    elif isinstance(old, float) and isinstance(new, float):
        return [repr(old), repr(new)]
    cut = (f"...{each[start:]}" if start else each for each in (old, new))
    return [abridged(each, _CELL_CHARACTERS) for each in cut]


def _print_versions(report: dict[str, Any]) -> None:
    shards = dict(report["shards"])
    same = shards.pop("same")
    sections = {
        "Settings": [
            (f"{owner} {name}", f"{_setting(change['old'])} -> {_setting(change['new'])}")
            for owner, changes in report["settings"].items()
            for name, change in changes.items()
        ],
        "Sources": [(how, abridged(", ".join(f))) for how, f in report["sources"].items() if f],
        "Shards": [
            *((how, f"shard {spans(numbers)}") for how, numbers in shards.items() if numbers),
            ("reused", counted(same, "shard")),
        ],
        "Counts": [(name, f"{c['old']:,} -> {c['new']:,}") for name, c in report["counts"].items()],
    }
    print_line(f"{report['asset']}: {report['old']} -> {report['new']}")
    rows = [
        (f"  {title}" if index == 0 else "", *entry)
        for title, entries in sections.items()
        for index, entry in enumerate(entries or [("the same", "")])
    ]
    print_table(["", "", ""], rows)


def _setting(value: Any) -> str:
    if value is None:
        return "(not set)"
    return value if isinstance(value, str) else json_module.dumps(value)


def pin(
    asset: AssetName,
    version: VersionId = None,
    remove: Annotated[bool, typer.Option("--remove", help="Take the pin away.")] = False,
    file: File = DEFAULT_FILE,
    json: Json = False,
) -> None:
    """Mark a version as one to keep."""
    found = open_project(file).pin(asset, version=version, remove=remove)
    if json:
        print_json({"asset": asset, "version": found, "pinned": not remove})
    else:
        print_line(f"Version {found} of {asset} is {'no longer ' if remove else ''}pinned.")


def push(
    asset: AssetName,
    destination: Annotated[
        str,
        typer.Argument(metavar="DEST", help="A folder, or an s3://, gs:// or hf://datasets/ URL."),
    ],
    version: VersionId = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would change, and change nothing.")
    ] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Take the place of another asset that DEST holds.")
    ] = False,
    file: File = DEFAULT_FILE,
    json: Json = False,
) -> None:
    """Send an asset, with a card of its lineage, to a folder, a bucket or the Hub."""
    result = open_project(file).push(
        asset, destination, version=version, dry_run=dry_run, replace=replace
    )
    if json:
        print_json(result)
        return
    what, sent, removed = f"{asset}, version {result['version']}", result["sent"], result["removed"]
    if not sent and not removed:
        print_line(f"{destination} already holds {what}.")
        return
    send, keep, remove = (
        ("Would send", "would keep", "remove") if dry_run else ("Sent", "kept", "removed")
    )
    print_line(f"{send} {counted(len(sent), 'file')} of {what}, to {destination}.")
    if result["kept"] or removed:
        kept = counted(len(result["kept"]), "file")
        print_line(f"Of an earlier push, it {keep} {kept} and {remove} {len(removed):,}.")
    for sign, names in (("+", sent), ("-", removed)):
        for name in names[:_LISTED]:
            print_line(f"  {sign} {name}")
        if names[_LISTED:]:
            print_line(f"  {sign} and {len(names) - _LISTED:,} more")
