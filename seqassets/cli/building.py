"""The commands `plan`, `build` and `ui`."""

import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from seqassets.cli.interrupts import killed_if_stuck_after_ctrl_c
from seqassets.cli.options import DEFAULT_FILE, File, Json, Selection, open_project
from seqassets.cli.output import (
    print_json,
    print_line,
    print_table,
    reporter,
    rows_or_files,
    stray_output_diverted,
)
from seqassets.errors import SeqassetsError, UsageError
from seqassets.wording import counted, duration, printable, size, spans, tally

if TYPE_CHECKING:
    from seqassets.project import Project


def plan(
    selection: Selection = None,
    sample: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="ROWS", help="Estimate by a build of this many rows. It asks any model."
        ),
    ] = None,
    file: File = DEFAULT_FILE,
    json: Json = False,
) -> None:
    """Say which shards are due and why, with estimated time and disk. Builds nothing."""
    from seqassets.engine.reports.plan import START_UP_SECONDS, plan_report

    graph = open_project(file)._require_graph()
    with stray_output_diverted(), killed_if_stuck_after_ctrl_c():
        assets = plan_report(graph, selection or [], reporter(), sample)
    if json:
        print_json({"assets": assets})
    elif any(asset["due"] for asset in assets.values()):
        rows = [_plan_row(name, asset) for name, asset in assets.items()]
        print_table(["Asset", "Due", "Shards", "Estimate", "Why"], rows)
        for name, asset in assets.items():
            if "requests" in asset:
                _print_requests(name, asset["requests"])
        due = [asset for asset in assets.values() if asset["due"]]
        if all(asset["seconds"] is not None for asset in due):
            seconds, disk = (sum(asset[key] for asset in due) for key in ("seconds", "bytes"))
            total, start_up = duration(seconds + START_UP_SECONDS), duration(START_UP_SECONDS)
            print_line(
                f"In all, about {total} with one worker ({start_up} of it to start), "
                f"and {size(disk)}."
            )
        elif not sample and any("requests" in asset for asset in due):
            print_line("To see a few answers and an estimate, add --sample 5. They are kept.")
        elif not sample:
            print_line("For an estimate of what was never built, add --sample 1000.")
    else:
        print_line("Nothing is due.")


def _print_requests(name: str, requests: dict[str, Any]) -> None:
    line = (
        f"{name}: {'about ' if requests['waits_for'] else ''}{counted(requests['due'], 'request')}"
    )
    line += " due"
    if requests["tokens"]:
        line += f", with about {counted(requests['tokens'], 'prompt token')}"
    if requests["kept"]:
        line += f", and {counted(requests['kept'], 'answer')} kept"
    if requests["waits_for"]:
        line += f". For the exact number, less kept answers, build {requests['waits_for']} first"
    print_line(f"{line}.")
    for answer in requests["answers"]:
        for column, value in answer.items():
            print_line(f"  {column}: {printable(value)}")
        print_line("")


def _plan_row(name: str, asset: dict[str, Any]) -> list[Any]:
    by_reason = defaultdict(list)
    for due in asset["due"]:
        by_reason[due["reason"]].append(due["shard"])
    why = "; ".join(
        reason if len(shards) == asset["shards"] else f"shard {spans(shards)}: {reason}"
        for reason, shards in by_reason.items()
    )
    is_known = asset["due"] and asset["seconds"] is not None
    estimate = f"{duration(asset['seconds'])}, {size(asset['bytes'])}" if is_known else ""
    return [name, len(asset["due"]), asset["shards"], estimate, why or "up to date"]


def build(
    selection: Selection = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Processes to use. By default, as many as help.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Build on this Dask cluster.")
    ] = None,
    shards: Annotated[
        str | None, typer.Option(metavar="0-9,12", help="Build only these shards.")
    ] = None,
    update: Annotated[
        bool, typer.Option("--update", help="Move hub names to their newest commits.")
    ] = False,
    file: File = DEFAULT_FILE,
    json: Json = False,
) -> None:
    """Build what is due."""
    project, only = open_project(file), None if shards is None else _shard_numbers(shards)
    try:
        report = run_build(project, selection or [], workers, scheduler, only, update)
    except SeqassetsError as error:
        if error._build_report:
            print_build(error._build_report | {"error": str(error)}, json=json)
            # Where both go to one file, the error should come last.
            sys.stdout.flush()
        raise
    print_build(report, json=json)


def run_build(
    project: "Project",
    selection: Sequence[str] = (),
    workers: int | None = None,
    scheduler: str | None = None,
    shards: set[int] | None = None,
    update: bool = False,
) -> dict[str, Any]:
    """Dagster takes seconds to import, so only a user with an instance of their own gets runs."""
    in_dagster = bool(os.environ.get("DAGSTER_HOME"))
    with stray_output_diverted(), killed_if_stuck_after_ctrl_c():
        return project._build(selection, workers, scheduler, shards, update, in_dagster=in_dagster)


def print_build(report: dict[str, Any], *, json: bool = False) -> None:
    from seqassets.catalog.shares import shares_in_words

    if json:
        print_json(report)
        for warning in _check_warnings(report):
            print(printable(warning), file=sys.stderr)
        return
    print_table(
        ["Asset", "Built", "Reused", "Rows", "Version", "Set aside"],
        (
            [
                name,
                asset["built"],
                asset["reused"],
                rows_or_files(asset),
                asset["version"]
                or (f"{asset['missing']:,} still due" if asset["missing"] else "not published"),
                tally(asset["set_aside"]),
            ]
            for name, asset in report["assets"].items()
        ),
    )
    if not_built := report.get("not_built"):
        print_line(f"Not built: {', '.join(not_built)}.")
    for name, asset in report["assets"].items():
        if asset["shares"]:
            print_line(f"Shares in {name}, {shares_in_words(asset['shares'])}.")
    checks = [check for asset in report["assets"].values() for check in asset["checks"]]
    if passed := Counter(c["name"] for c in checks if c["passed"] and not c["skipped"]):
        print_line(f"Checks passed: {tally(passed)}.")
    skipped = defaultdict(list)
    for name, asset in report["assets"].items():
        for check in asset["checks"]:
            if check["skipped"]:
                skipped[check["name"]].append(name)
    if places := [f"{check} of {', '.join(names)}" for check, names in skipped.items()]:
        print_line(f"Checks skipped, with nothing to look at: {'; '.join(places)}.")
    for warning in _check_warnings(report):
        print_line(warning)
    if older := [name for name, a in report["assets"].items() if a["warnings"] and a["reused"]]:
        print_line(f"`seqassets status` shows the warnings of {', '.join(older)}.")
    if "error" not in report and not any(asset["built"] for asset in report["assets"].values()):
        print_line("Nothing was due.")


def _check_warnings(report: dict[str, Any]) -> Iterator[str]:
    # What one stage leaks, every later stage leaks too.
    failed = defaultdict(list)
    for name, asset in report["assets"].items():
        for check in asset["checks"]:
            # A check that blocks is told in the build's error.
            if not check["passed"] and not check["blocking"]:
                failed[check["name"], check["message"]].append(name)
    for (check, message), names in failed.items():
        yield f"Warning from the {check} check of {', '.join(names)}: {message}"


def _shard_numbers(text: str) -> set[int]:
    numbers: set[int] = set()
    for item in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,7})(?:-(\d{1,7}))?\s*", item)
        if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise UsageError(f'--shards: "{item}" is no number or rising range. Write 3 or 0-9,12.')
        numbers.update(span)
    return numbers


def ui(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port on 127.0.0.1.")] = 3000,
    file: File = DEFAULT_FILE,
) -> None:
    """Start Dagster's web server and daemon."""
    graph = open_project(file)._require_graph()
    with reporter().working("Loading Dagster"):
        from seqassets.defs.ui import serve

    serve(graph, port)
