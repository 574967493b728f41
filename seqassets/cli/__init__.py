"""The `seqassets` command. Each command imports what it needs only when it runs."""

import atexit
import gc
import os
import sys

import typer

from seqassets.cli import building, inspecting, pushing, querying, starting, upkeep, versioning
from seqassets.errors import SeqassetsError
from seqassets.wording import printable

app = typer.Typer(
    help="Turn raw sequence data into versioned, training-ready datasets.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    starting.init,
    starting.demo,
    building.plan,
    building.build,
    building.ui,
    inspecting.status,
    inspecting.show,
    inspecting.report,
    querying.sql,
    querying.trace,
    versioning.diff,
    versioning.pin,
    pushing.push,
    upkeep.verify,
    upkeep.gc,
):
    app.command()(command)


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    # Imports make a million lasting objects, and at its usual pace the collector spends seconds
    # searching them for cycles, while they load and again at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="seqassets")
    except (SeqassetsError, OSError, MemoryError) as error:
        if os.environ.get("SEQASSETS_DEBUG"):
            raise
        print("Error:", printable(_message(error), keep="\n"), file=sys.stderr)
        sys.exit(getattr(error, "exit_status", 1))


def _message(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "Out of memory. Ask for fewer rows or columns, or use a larger machine."
    if isinstance(error, OSError) and error.strerror:
        place = f"{error.filename}: " if error.filename else ""
        return f"{place}{error.strerror}. Put that right and run again; finished shards are kept."
    return str(error)
