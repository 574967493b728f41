"""The `seqassets` command. Each command imports what it needs only when it runs."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Callable

import typer

from seqassets.cli import building, inspecting, querying, starting, upkeep, versioning
from seqassets.cli.output import with_progress
from seqassets.errors import SeqassetsError
from seqassets.wording import printable

app = typer.Typer(
    help="Turn raw sequence data into versioned, training-ready datasets.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
# Each command, with what it says while it is slow. Those with None report on their own.
_COMMANDS: dict[Callable[..., None], str | None] = {
    starting.init: "Writing the project",
    starting.demo: None,
    building.plan: "Planning",
    building.build: None,
    building.ui: None,
    inspecting.status: "Comparing the store with the project",
    inspecting.show: "Reading the rows",
    inspecting.report: "Making the report",
    querying.sql: "Running the query",
    querying.search: "Searching",
    querying.trace: "Tracing",
    versioning.diff: "Comparing",
    versioning.pin: "Pinning",
    versioning.push: None,
    upkeep.verify: "Verifying",
    upkeep.gc: "Freeing",
    upkeep.copy: None,
}
for command, title in _COMMANDS.items():
    app.command()(with_progress(command, title) if title else command)


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The output holds users' text, which the locale's encoding may have no way to spell.
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    # Imports make a million lasting objects, and at its usual pace the collector spends seconds
    # searching them for cycles, while they load and again at exit.
    gc.set_threshold(300_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="seqassets")
    except (SeqassetsError, OSError, MemoryError) as error:
        if os.environ.get("SEQASSETS_DEBUG"):
            raise
        print("Error:", printable(_message(error), keep="\n"), file=sys.stderr)
        sys.exit(getattr(error, "exit_status", 1))


def _message(error: Exception) -> str:
    from seqassets.store.full_disk import describe_full_disk, is_out_of_space

    if is_out_of_space(error):
        return describe_full_disk(error)
    if isinstance(error, MemoryError):
        return "Out of memory. Ask for fewer rows or columns, or use a larger machine."
    if isinstance(error, OSError) and error.strerror:
        place = f"{error.filename}: " if error.filename else ""
        return f"{place}{error.strerror}. Put that right and run again; finished shards are kept."
    return str(error)
