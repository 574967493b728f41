"""No command writes over the project's own files, its sources or the store."""

import os

import pytest

import seqassets
from seqassets import UsageError
from seqassets.catalog.query_outputs import written_paths
from seqassets.graph.protected_files import refuse_overwriting
from seqassets_tests.lab import numbered
from seqassets_tests.midi.handmade import midi_file, play

STAGE = """import seqassets


@seqassets.per_row
def count(text: str, *, words: seqassets.File) -> int:
    return len(text)
"""


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def built(lab, monkeypatch):
    lab.write("data/a.csv", numbered(3))
    lab.write("../elsewhere/b.csv", numbered(2))
    (lab.folder / "data/b.csv").symlink_to("../../elsewhere/b.csv")
    lab.write("lists/words.txt", "one\n")
    lab.write("counting.py", STAGE)
    lab.write("helper.py", "")
    lab.write("other.yml", "pipelines: {}\n")
    lab.define("data", counted={"use": "counting:count", "words": "lists"}).build()
    monkeypatch.chdir(lab.folder)
    return lab


def test_neither_a_report_nor_a_query_replaces_what_the_project_needs(built):
    (built.folder / "link.html").symlink_to("seqassets.yaml")
    (built.folder / "shortcut").symlink_to("store")
    os.link("data/a.csv", "twin.html")
    project, before = built.project, contents(built.folder.parent)
    targets = {
        "a project file": "data/../seqassets.yaml link.html seqassets.lock other.yml",
        "a source of p/raw": "data/a.csv ../elsewhere/b.csv twin.html",
        "a module of the project": "counting.py helper.py",
        "read by pipelines.p.stages.counted.words": "lists/words.txt",
        "inside the store": "store/new.html store/p/raw/new.html shortcut/.seqassets/store.json",
    }
    for what, paths in targets.items():
        for path in paths.split():
            with pytest.raises(UsageError, match=f"Will not write to {path}: it is {what}"):
                project.report().write(path)
            with pytest.raises(UsageError, match=what):
                project.sql(f"copy (from p.raw) to '{path}' (format csv)")
    with pytest.raises(UsageError, match="it holds"):
        project.sql("copy p.raw to '.' (format csv, partition_by id, overwrite)")
    with pytest.raises(UsageError, match="a project file"):
        seqassets.open("store").sql("copy p.raw to ? (format csv)", ["seqassets.yaml"])
    assert {
        p: content for p, content in contents(built.folder.parent).items() if p in before
    } == before


def test_any_other_file_is_written(built):
    built.write("notes.html", "old")
    for path in ("notes.html", "data/report.html", "data/report.html"):
        assert "p/counted" in built.project.report().write(path).read_text()
    for _ in range(2):
        built.project.sql("copy (select id from p.raw limit 1) to 'ids.csv'")
    assert (built.folder / "ids.csv").read_text() == "id\n0\n"


def test_a_caller_can_keep_new_files_out_of_a_source(built):
    graph = built.graph
    refuse_overwriting(graph, graph.store, ["shared/data/0.parquet"], also_new=True)
    with pytest.raises(UsageError, match="lies in a folder that is a source of p/raw"):
        refuse_overwriting(graph, graph.store, ["data/train/0.parquet"], also_new=True)


def test_the_commands_refuse_too(lab):
    song = lab.write("song.mid", midi_file(play([(0, 96, 60)])))
    lab.define("song.mid", pieces={"use": "parse_midi"}).build()
    before = song.read_bytes()
    for command in (
        ("show", "p/pieces", "--midi", "song.mid"),
        ("sql", "copy (select 1) to 'song.mid' (format csv)"),
        ("init", "text", "store/p/pieces"),
    ):
        assert "Will not write to" in lab.run(*command, status=2).stderr
    assert song.read_bytes() == before


@pytest.mark.parametrize(
    ("query", "parameters", "paths"),
    [
        ("select 'é to'; COPY (select 1 to_x from t) TO /* c */ 'a''b.csv'", None, ["a'b.csv"]),
        ('copy t (a, b) to x.csv; explain analyze copy t to "y z"', None, ["x.csv", "y z"]),
        ("copy (select ?) to ?", [1, "a"], ["a"]),
        ("copy t to 'file:///a'; copy t to 'file://localhost/b'", None, ["/a", "/b"]),
        ("copy t to $out", {"out": "a"}, ["a"]),
        ("export database 'a'; export database memory to 'b'", None, ["a", "b"]),
        ("copy t from 'a'; select copy, 'copy t to b' from t", None, []),
    ],
)
def test_what_a_query_writes_is_found(query, parameters, paths):
    assert list(written_paths(query, parameters)) == paths


@pytest.mark.parametrize("path", ["('seqassets' || '.yaml')", "'seqassets'\n'.yaml'"])
def test_a_path_that_a_query_computes_is_refused(path):
    with pytest.raises(UsageError, match="as plain text"):
        list(written_paths(f"copy t to {path}"))
