"""`seqassets ui` loads the project again when its file changes."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from seqassets import SeqassetsError
from seqassets.defs import ui
from seqassets.engine.progress import Reporter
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


def test_a_broken_stage_leaves_the_server_what_it_has_loaded(
    lab, own_stages, tmp_path, monkeypatch
):
    lab.define("a.csv", upper={"use": "my_stages:Upper", "column": "text"})
    edits, reloads, said = ui._Edits(lab.file, tmp_path), [], []
    monkeypatch.setattr(ui, "_reload", lambda port, name: reloads.append(name))

    def reloads_after(module):
        own_stages.write_text(module)
        reloads.clear()
        edits.follow(3000, Reporter(said.append))
        return reloads

    valid = own_stages.read_text()
    lab.file.write_text(f"{lab.file.read_text()}# Saved again.\n")
    assert reloads_after("def broken(:") == ["project_file"]
    assert reloads_after("def broken(:") == []
    assert reloads_after(valid) == ["seqassets", "project_file"]
    assert "importing my_stages failed" in said[0] and said[1:] == ["Loaded seqassets.yaml again."]
