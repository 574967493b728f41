"""The commands `diff` and `pin`."""

import json as json_module
from typing import Annotated, Any

import typer

from seqassets.cli.options import DEFAULT_FILE, AssetName, File, Json, VersionId, open_project
from seqassets.cli.output import print_json, print_line, print_table
from seqassets.wording import abridged, spans


def diff(
    asset: AssetName,
    version: VersionId = None,
    against: Annotated[
        str | None, typer.Option(help="The version to compare with. By default, the one before.")
    ] = None,
    file: File = DEFAULT_FILE,
    json: Json = False,
) -> None:
    """Show the settings, sources, shards and counts that differ from the version before."""
    report = open_project(file).diff(asset, version=version, against=against)
    if json:
        print_json(report)
        return
    shards = dict(report["shards"])
    same = shards.pop("same")
    sections = {
        "Settings": [
            (f"{owner} {name}", f"{_setting(change['old'])} -> {_setting(change['new'])}")
            for owner, changes in report["settings"].items()
            for name, change in changes.items()
        ],
        "Sources": [(how, abridged(", ".join(f))) for how, f in report["sources"].items() if f],
        "Shards": [*((how, spans(n)) for how, n in shards.items() if n), ("reused", f"{same:,}")],
        "Counts": [(name, f"{c['old']:,} -> {c['new']:,}") for name, c in report["counts"].items()],
    }
    print_line(f"{asset}: {report['old']} -> {report['new']}")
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
