"""Telling the user how the work goes: a bar on a terminal, plain lines anywhere else.

Work that can be measured uses `progress`, and any other that may be slow uses `working`. Neither
shows anything for work that is soon over. Where they nest, only the innermost is shown.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field

from seqassets.wording import duration, printable, size

Update = Callable[[float], None]
"""Takes the amount done so far."""

_SECONDS_TO_A_LINE = 2.0
_SECONDS_BETWEEN_LINES = 10.0
_SECONDS_TO_A_BAR = 0.5
_SECONDS_A_FRAME = 0.1
_BAR_WIDTH = 20
_ERASE_LINE = "\r\x1b[K"


def _to_standard_error(line: str) -> None:
    print(printable(line, keep="\n"), file=sys.stderr, flush=True)


@dataclass
class _Work:
    title: str
    total: int | None = None
    unit: str = ""
    detail: Callable[[], str] = str
    """Gives more to show after the pace, such as the tokens used."""
    done: float = 0
    started: float = field(default_factory=time.monotonic)

    def update(self, done: float) -> None:
        self.done = done

    def pace(self) -> str:
        return "; ".join(filter(None, [self._pace(), self.detail()]))

    def _pace(self) -> str:
        seconds = time.monotonic() - self.started
        if self.total is None:
            return f"{duration(seconds)} so far"
        share = f"{self.done / max(self.total, 1):.0%} of {self._amount(self.total)}"
        if not self.done or not seconds:
            return share
        left = duration(max(self.total - self.done, 0) * seconds / self.done)
        return f"{share}, {self._amount(self.done / seconds)}/s, {left} left"

    def _amount(self, value: float) -> str:
        return size(value) if self.unit == "bytes" else f"{value:,.0f} {self.unit}"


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
        self._open: list[_Work] = []
        self._detail: Callable[[], str] = str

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

    def progress(self, title: str, total: int, unit: str) -> AbstractContextManager[Update]:
        return self._showing(_Work(title, total, unit, self._detail))

    @contextmanager
    def detailing(self, detail: Callable[[], str]) -> Iterator[None]:
        """Progress that begins inside the block also shows what `detail` gives."""
        self._detail = detail
        try:
            yield
        finally:
            self._detail = str

    def working(self, title: str) -> AbstractContextManager[object]:
        """For work of unknown length. It shows the time since the outermost work began."""
        started = self._open[0].started if self._open else time.monotonic()
        return self._showing(_Work(title, started=started))

    @contextmanager
    def _showing(self, work: _Work) -> Iterator[Update]:
        self._open.append(work)
        try:
            if len(self._open) > 1:
                yield work.update
            else:
                with in_background(self._follow):
                    yield work.update
        finally:
            self._open.pop()

    def _follow(self, finished: threading.Event) -> None:
        pause = _SECONDS_TO_A_LINE
        while not finished.wait(pause):
            work, pause = self._open[-1], _SECONDS_BETWEEN_LINES
            self.say(f"{work.title}: {work.pace()}")

    def _copy(self, message: str) -> None:
        for say, _ in self._copies:
            say(message)


class BarReporter(Reporter):
    """Keeps the progress on the terminal's last line, and takes it away when the work ends."""

    def __init__(self) -> None:
        super().__init__(lambda line: self._write(printable(line, keep="\n") + "\n"))

    def _follow(self, finished: threading.Event) -> None:
        if finished.wait(_SECONDS_TO_A_BAR):
            return
        logged = time.monotonic()
        while True:
            work = self._open[-1]
            self._write(_bar(work))
            if time.monotonic() - logged >= _SECONDS_BETWEEN_LINES:
                logged = time.monotonic()
                self._copy(f"{work.title}: {work.pace()}")
            if finished.wait(_SECONDS_A_FRAME):
                break
        self._write("")

    def _write(self, text: str) -> None:
        sys.stderr.write(_ERASE_LINE + text)
        sys.stderr.flush()


def default_reporter() -> Reporter:
    return BarReporter() if sys.stderr.isatty() else Reporter()


def _bar(work: _Work) -> str:
    """The text of the bar. It leaves the cursor at the left, so a stage's output replaces it."""
    line = f"{work.title}: {work.pace()}"
    if work.total is not None:
        filled = round(_BAR_WIDTH * min(work.done / max(work.total, 1), 1))
        line = f"{work.title} {'━' * filled:·<{_BAR_WIDTH}} {work.pace()}"
    # Turn line wrapping off, because only the last row of a wrapped line could be erased.
    return f"\x1b[?7l{printable(line)}\x1b[?7h\r"


@contextmanager
def in_background(watch: Callable[[threading.Event], None]) -> Iterator[None]:
    """Run `watch` on a thread. Its event is set when the block ends, and it is then waited for."""
    finished = threading.Event()
    thread = threading.Thread(target=watch, args=(finished,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
