"""Telling the user how the work goes: a bar on a terminal, plain lines anywhere else."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from seqassets.wording import duration, printable, size

Update = Callable[[float], None]
"""Takes the amount done so far."""

_SECONDS_BETWEEN_LINES = 10


def _to_standard_error(line: str) -> None:
    print(printable(line, keep="\n"), file=sys.stderr, flush=True)


class Reporter:
    """Reports in plain lines, to standard error or to a log."""

    def __init__(
        self,
        say: Callable[[str], None] = _to_standard_error,
        warn: Callable[[str], None] | None = None,
    ) -> None:
        self._say = say
        self._warn = warn or (lambda message: say(f"Warning: {message}"))
        self._copies: list[tuple[Callable[[str], None], Callable[[str], None]]] = []
        self._warned: set[str] = set()

    def say(self, message: str) -> None:
        self._say(message)
        self._copy(message)

    def warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            for warn in (self._warn, *(warn for _, warn in self._copies)):
                warn(message)

    @contextmanager
    def copying_to(self, say: Callable[[str], None], warn: Callable[[str], None]) -> Iterator[None]:
        """Report in a second place too, such as a run's log."""
        self._copies = [] if say == self._say else [(say, warn)]
        try:
            yield
        finally:
            self._copies = []

    @contextmanager
    def progress(self, title: str, total: int, unit: str) -> Iterator[Update]:
        yield _throttled(self.say, title, total, unit)

    def _copy(self, message: str) -> None:
        for say, _ in self._copies:
            say(message)


class BarReporter(Reporter):
    @contextmanager
    def progress(self, title: str, total: int, unit: str) -> Iterator[Update]:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TextColumn("{task.fields[pace]}", markup=False),
        )
        started = time.monotonic()
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(printable(title), total=max(total, 1), pace="")
            log = _throttled(self._copy, title, total, unit)

            def update(done: float) -> None:
                pace = _pace(done, total, unit, time.monotonic() - started)
                bar.update(task, completed=done, pace=pace)
                log(done)

            yield update


def default_reporter() -> Reporter:
    return BarReporter() if sys.stderr.isatty() else Reporter()


def _throttled(say: Callable[[str], None], title: str, total: int, unit: str) -> Update:
    started = last_line = time.monotonic()

    def update(done: float) -> None:
        nonlocal last_line
        now = time.monotonic()
        if now - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = now
            say(f"{title}: {_pace(done, total, unit, now - started)}")

    return update


def _pace(done: float, total: int, unit: str, seconds: float) -> str:
    def amount(value: float) -> str:
        return size(value) if unit == "bytes" else f"{value:,.0f} {unit}"

    share = f"{done / max(total, 1):.0%} of {amount(total)}"
    if not done or not seconds:
        return share
    left = duration(max(total - done, 0) * seconds / done)
    return f"{share}, {amount(done / seconds)}/s, {left} left"
