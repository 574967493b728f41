"""The commands `verify`, `gc` and `copy`."""

import os
import re
import time
from pathlib import Path
from typing import Annotated

import typer

from seqassets.cli.options import DEFAULT_FILE, File, Json, open_project
from seqassets.cli.output import print_json, print_line, print_table, reporter
from seqassets.errors import UsageError
from seqassets.wording import counted, size

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def verify(
    repair: Annotated[
        bool, typer.Option("--repair", help="Take away what is damaged, so that it is due.")
    ] = False,
    file: File = DEFAULT_FILE,
    json: Json = False,
) -> None:
    """Check every stored file against its manifest."""
    from seqassets.store.upkeep import verify as checking

    store = open_project(file)._store
    with reporter().progress("verify", checking.stored_bytes(store), "bytes") as update:
        verifier = checking.Verifier(store, update)
        found = verifier.run()
    if repair and store.exists:
        checking.repair(store, found)
    damaged = [
        {"file": _shown(damage.path), "problem": damage.problem, "of": damage.used_by}
        for damage in found
    ]
    if json:
        counts = {"files": verifier.files, "bytes": verifier.bytes}
        print_json({**counts, "damaged": damaged, "repaired": repair})
    else:
        if damaged:
            print_table(
                ["Of", "File", "Problem"], [(d["of"], d["file"], d["problem"]) for d in damaged]
            )
        step = (
            "Run seqassets build to restore them." if repair else "Run seqassets verify --repair."
        )
        outcome = f"{len(damaged):,} damaged. {step}" if damaged else "All are whole."
        print_line(f"Read {counted(verifier.files, 'file')}, {size(verifier.bytes)}. {outcome}")
    if damaged and not repair:
        raise typer.Exit(1)


def _shown(place: Path | str) -> str:
    return os.path.relpath(place) if isinstance(place, Path) else place


def gc(
    grace: Annotated[
        str, typer.Option(metavar="7d", help="Keep what was replaced within this time: s, m, h, d.")
    ] = "7d",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    file: File = DEFAULT_FILE,
    json: Json = False,
) -> None:
    """Free what no current, recent or pinned version needs."""
    from seqassets.defs.old_runs import trim_runs
    from seqassets.store.upkeep.gc import collect

    store, seconds = open_project(file)._store, _seconds(grace)
    report = collect(store, seconds, dry_run=dry_run)
    report["runs"] = 0
    if not report["waiting"]:
        report["runs"], freed = trim_runs(store, time.time() - seconds, dry_run=dry_run)
        report["bytes"] += freed
    if json:
        print_json(report)
    elif report["waiting"]:
        print_line("A source is being read or the store verified, so nothing was freed. Try later.")
    else:
        if report["versions"]:
            print_table(["Asset", "Version"], [name.split("@") for name in report["versions"]])
        what = (
            f"{counted(len(report['versions']), 'version')}, {counted(report['shards'], 'shard')}"
        )
        what += f", {counted(report['runs'], 'Dagster run')}" if report["runs"] else ""
        print_line(f"{'Would free' if dry_run else 'Freed'} {size(report['bytes'])}: {what}.")


def copy(
    destination: Annotated[str, typer.Argument(help="A folder, or an s3:// or gs:// URL.")],
    file: File = DEFAULT_FILE,
    json: Json = False,
) -> None:
    """Copy the whole store, with its versions and pins."""
    report = open_project(file).copy(destination)
    if json:
        print_json(report)
    else:
        place, versions = report["destination"], counted(report["versions"], "version")
        print_line(f"Sent {counted(report['files'], 'file')}, {size(report['bytes'])}.")
        print_line(
            f"The copy has {versions} of {counted(report['assets'], 'asset')}. "
            f"To build there, set store: {place}"
        )


def _seconds(period: str) -> float:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd])|0", period.strip().lower())):
        raise UsageError(f'--grace: "{period}" is no length of time. Write 0, 30m, 12h or 7d.')
    return float(match[1]) * _SECONDS_IN[match[2]] if match[1] else 0
