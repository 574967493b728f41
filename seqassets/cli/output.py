"""Printing reports. Users' text stays text: it is never read as markup or as terminal escapes."""

import json
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import cache, wraps
from typing import Any

from seqassets.engine.progress import Reporter, default_reporter
from seqassets.wording import counted, printable

_PIPE_WIDTH = 10_000

_until_output = ExitStack()


@cache
def reporter() -> Reporter:
    """A command has one, so that only its innermost work shows."""
    return default_reporter()


def with_progress(command: Callable[..., None], title: str) -> Callable[..., None]:
    """The command, showing its time so far if it is slow to print anything."""

    @wraps(command)
    def run(**options: Any) -> None:
        with _until_output:
            _until_output.enter_context(reporter().working(title))
            command(**options)

    return run


def end_progress() -> None:
    """Call this before printing, or on a terminal the progress would overwrite the output."""
    _until_output.close()


def print_json(report: Any) -> None:
    end_progress()
    print(json.dumps(_as_json(report), indent=2))


def print_json_list(pieces: Iterable[list[Any]]) -> None:
    """Print what `print_json` would of the pieces joined, holding only one at a time."""
    is_first = True
    for piece in pieces:
        if sys.stdout.isatty():
            end_progress()
        items = json.dumps(_as_json(piece), indent=2)[1:-2]
        print("[" if is_first else ",", items, sep="", end="")
        is_first = False
    end_progress()
    print("[]" if is_first else "\n]")


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes):
        return value.hex()
    if value is None or isinstance(value, int | str):
        return value
    if hasattr(value, "as_integer_ratio"):  # DuckDB sums integers as decimals.
        return int(value) if value == int(value) else float(value)
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def print_line(text: str = "") -> None:
    end_progress()
    print(printable(text))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Integers are grouped in thousands and set to the right. An empty header is left out."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    rows = list(rows)
    table = Table(box=None, pad_edge=False, show_header=any(header))
    for index, title in enumerate(header):
        is_number = any(type(row[index]) is int for row in rows)
        table.add_column(
            Text(printable(title)),
            justify="right" if is_number else "left",
            overflow="fold",
            no_wrap=is_number or (index == 0 and len(header) < 10),
        )
    for row in rows:
        table.add_row(*(Text(_cell(value)) for value in row))
    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    with console.capture() as captured:
        console.print(table)
    end_progress()
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def rows_or_files(asset: dict[str, Any]) -> int | str:
    """What a table of assets has under Rows."""
    return int(asset["rows"]) if asset["files"] is None else counted(asset["files"], "file")


def _cell(value: Any) -> str:
    if value is None:
        return ""
    return f"{value:,}" if type(value) is int else printable(str(value))


@contextmanager
def stray_output_diverted() -> Iterator[None]:
    """Send whatever a user's stage prints, in a worker too, to standard error."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(original, 1)
        os.close(original)
