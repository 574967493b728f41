"""Code, settings and sources that change under a build."""

import importlib
import sys

import pytest

from seqassets import SeqassetsError
from seqassets.engine.ingest.ingest import Ingest
from seqassets_tests.lab import numbered

UPPER = {"use": "my_stages:Upper", "column": "text"}


def started(lab):
    build = lab.open_build()
    build.run("p/raw")
    return build


def edit(module):
    module.write_text(module.read_text().replace("utf8_upper", "utf8_title"))


def test_a_module_that_the_user_imported_and_then_edited_is_refused(lab, own_stages, monkeypatch):
    module = own_stages.rename(lab.folder / "imported_first.py")
    monkeypatch.syspath_prepend(lab.folder)
    monkeypatch.setitem(sys.modules, "imported_first", importlib.import_module("imported_first"))
    lab.write("a.csv", numbered(2))
    lab.define("a.csv", upper=UPPER | {"use": "imported_first:Upper"}).build()
    edit(module)
    with pytest.raises(SeqassetsError, match="edited after this process imported it"):
        lab.build()


def test_code_that_is_edited_after_planning_builds_nothing(lab, own_stages):
    lab.write("a.csv", numbered(2))
    build = started(lab.define("a.csv", upper=UPPER))
    build.result("p/upper")
    edit(own_stages)
    with pytest.raises(SeqassetsError, match="not what the build was planned with"):
        build.run("p/upper")


def test_a_build_does_not_publish_over_a_stage_that_was_put_before_it(lab, own_stages):
    lab.write("a.csv", "text\na\na\nb\n")
    slow = started(lab.define("a.csv", upper=UPPER))
    lab.define("a.csv", once={"use": "dedupe", "column": "text"}, upper=UPPER).build()
    with pytest.raises(SeqassetsError, match="was not published"):
        slow.run("p/upper")
    assert lab.column("upper", "upper") == ["A", "B"]


def test_a_slow_ingest_does_not_publish_over_a_newer_one(lab, monkeypatch):
    lab.write("in/a.csv", numbered(3))
    run = Ingest.run

    def overtaken(self):
        monkeypatch.setattr(Ingest, "run", run)
        lab.write("in/b.csv", numbered(3, start=3))
        lab.build()
        return run(self)

    monkeypatch.setattr(Ingest, "run", overtaken)
    with pytest.raises(SeqassetsError, match="was not published"):
        lab.define("in").build()
    assert lab.asset("raw").arrow().num_rows == 6


WITH_A_FILE = """
import pyarrow as pa, seqassets

class Read(seqassets.Stage):
    words: seqassets.File
    edits: seqassets.RunOnly[bool] = False

    def transform(self, batch):
        path = self.locate("words")
        path = path / "w.txt" if path.is_dir() else path
        if self.edits:
            path.write_text("new")
        return pa.record_batch({"word": [path.read_text()] * len(batch)})
"""


@pytest.mark.parametrize("named", ["words/w.txt", "words"])
@pytest.mark.parametrize("while_building", [False, True])
def test_no_shard_is_kept_from_a_file_that_was_edited_after_planning(lab, named, while_building):
    lab.write("mine.py", WITH_A_FILE)
    lab.write("a.csv", numbered(1))
    lab.write("words/w.txt", "old")
    stage = {"use": "mine:Read", "words": named}
    build = started(lab.define("a.csv", it=stage | {"edits": while_building}))
    build.result("p/it")
    if not while_building:
        lab.write("words/w.txt", "new")
    with pytest.raises(SeqassetsError, match=r"w\.txt is not as it was when the build began"):
        build.run("p/it")
    lab.write("words/w.txt", "old")
    lab.define("a.csv", it=stage).build()
    assert lab.column("it", "word") == ["old"]


def test_a_file_may_be_replaced_by_an_equal_copy(lab):
    lab.write("mine.py", WITH_A_FILE)
    lab.write("a.csv", numbered(1))
    lab.write("w.txt", "old")
    build = started(lab.define("a.csv", it={"use": "mine:Read", "words": "w.txt"}))
    build.result("p/it")
    lab.write("copy", "old").replace(lab.folder / "w.txt")
    build.run("p/it")
    assert lab.column("it", "word") == ["old"]
