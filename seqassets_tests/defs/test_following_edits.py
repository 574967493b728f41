"""`seqassets ui` loads the project again when its file changes."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from seqassets import SeqassetsError
from seqassets.defs import ui
from seqassets_tests.lab import numbered


def test_an_edit_while_the_server_starts_is_loaded(lab, monkeypatch):
    lab.write("a.csv", numbered(1))
    lab.define("a.csv")
    reloads, listening, statuses = [], iter([False, True]), iter([None] * 4)

    def edit_and_start(*_):
        # The real server cannot be held between reading the file and opening its port.
        lab.define("a.csv", kept={"use": "filter", "column": "text"})
        return nullcontext(SimpleNamespace(poll=lambda: next(statuses, 0), returncode=0))

    monkeypatch.setattr(ui, "_dagster", edit_and_start)
    monkeypatch.setattr(ui, "_is_listening", lambda port: next(listening))
    monkeypatch.setattr(ui, "_reload", lambda *asked: reloads.append(asked))
    with pytest.raises(SeqassetsError, match="Dagster stopped"):
        ui.serve(lab.graph, 3000)
    assert reloads == [(3000, "seqassets")]
