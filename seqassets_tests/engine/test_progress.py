import threading

import pytest

from seqassets.engine import progress
from seqassets_tests.lab import wait_until


@pytest.fixture
def impatient(monkeypatch):
    for name in ("TO_A_LINE", "BETWEEN_LINES", "TO_A_BAR", "A_FRAME"):
        monkeypatch.setattr(progress, f"_SECONDS_{name}", 0.01)


def test_work_that_is_soon_over_says_nothing_and_leaves_no_thread():
    said, threads = [], set(threading.enumerate())
    with progress.Reporter(said.append).working("Waiting"):
        pass
    assert not said and set(threading.enumerate()) <= threads


def test_the_innermost_work_is_shown_even_if_it_never_reports(impatient):
    reporter = progress.Reporter((said := []).append)
    with reporter.working("Building"):
        with reporter.progress("p/a", 200, "rows") as update:
            wait_until(lambda: "p/a: 0% of 200 rows" in said)
            update(50)
            wait_until(lambda: said[-1].startswith("p/a: 25% of 200 rows, "))
        wait_until(lambda: said[-1].startswith("Building: ") and said[-1].endswith(" so far"))


def test_a_bar_shows_a_title_as_text_and_is_erased(impatient, capsys):
    shown = []
    with progress.BarReporter().progress("a\x1b[2Jb", 4, "rows") as update:
        update(1)
        wait_until(lambda: shown.append(capsys.readouterr().err) or " ━━━━━·····" in shown[-1])
    everything = "".join(shown) + capsys.readouterr().err
    assert "\x1b[2J" not in everything and everything.endswith("\r\x1b[K")
