"""The command `push`."""

from typing import Annotated

import typer

from seqassets.cli.options import DEFAULT_FILE, AssetName, File, Json, VersionId, open_project
from seqassets.cli.output import print_json, print_line
from seqassets.wording import counted

_LISTED = 20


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
