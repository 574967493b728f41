"""The commands `diff`, `pin` and `push`."""

import json as json_module
from typing import Annotated, Any

import typer

from seqassets.cli.options import DEFAULT_FILE, AssetName, File, Json, VersionId, open_project
from seqassets.cli.output import print_json, print_line, print_table
from seqassets.wording import abridged, counted, spans

_LISTED = 20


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
    """Show what differs from the version before, or the rows that only one of two assets has."""
    report = open_project(file).diff(asset, other, version=version, against=against, key=key or ())
    if json:
        print_json(report)
    elif other:
        _print_rows(report)
    else:
        _print_versions(report)


def _print_rows(report: dict[str, Any]) -> None:
    print_line(f"Rows are matched by {', '.join(report['key']) or 'their source file and line'}.")
    for side in report["assets"]:
        print_line()
        print_line(
            f"Only in {side['asset']}: {side['only_here']:,} of {counted(side['rows'], 'row')}"
        )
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
