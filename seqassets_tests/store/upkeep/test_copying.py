"""`copy` carries a whole store between a folder and a bucket."""

import json
import shutil

import pyarrow as pa
import pytest
from datasets import load_from_disk

import seqassets
from seqassets import SeqassetsError
from seqassets.store.upkeep.verify import Verifier
from seqassets_tests.faults.project import define
from seqassets_tests.released.stores import facts
from seqassets_tests.released.test_promises import unpack

VERSIONS = "select asset, version, current, pinned, published from versions order by all"


def build_at(lab, store):
    text = lab.file.read_text()
    lab.file.write_text(f"store: {store}\n{text[text.index('pipelines:') :]}")
    return lab.build()


def test_a_store_goes_to_a_bucket_and_back_with_its_versions_and_pins(
    tmp_path, bucket_url, another_machine
):
    (lab := define(tmp_path / "project", 9)).build()
    pinned = lab.project.pin("p/kept")
    define(lab.folder, 12).build()
    expected, versions = facts(lab.project), lab.project.sql(VERSIONS)
    assert f"has 8 versions of 4 assets. To build there, set store: {bucket_url}" in (
        lab.run("copy", bucket_url).stdout
    )
    assert lab.project.copy(bucket_url)["files"] == 0
    shutil.rmtree(lab.store)
    another_machine()
    seqassets.open(bucket_url).copy(back := tmp_path / "back")
    for place in (bucket_url, back):
        copy = seqassets.open(place)
        assert (facts(copy), copy.sql(VERSIONS)) == (expected, versions)
        assert len(copy.asset("p/kept", version=pinned).arrow()) == 8
        assert Verifier(copy._store).run() == []
        assert not any(build_at(lab, place).values())
    assert len(load_from_disk(back / "p/raw")["train"]) == 12


def test_a_store_of_format_1_opens_whole_in_a_bucket(tmp_path, bucket_url, another_machine):
    lab = unpack("0.2.0", tmp_path / "project")
    lab.project.copy(bucket_url)
    another_machine()
    assert facts(copy := seqassets.open(bucket_url)) == json.loads(
        (lab.folder / "facts.json").read_text()
    )
    assert Verifier(copy._store).run() == []


def test_rows_that_are_read_in_place_go_along(lab, tmp_path, capsys):
    for words in (["old"], ["a", "b"]):
        table = pa.table({"text": words})
        with pa.ipc.new_file(lab.folder / "a.arrow", table.schema) as file:
            file.write_table(table)
        lab.define("a.arrow").build()
    assert lab.version("raw").is_in_place
    lab.project.copy(tmp_path / "copy")
    assert capsys.readouterr().err.count("is copied without its rows") == 1
    shutil.rmtree(lab.folder)
    assert seqassets.open(tmp_path / "copy").asset("p/raw").arrow() == table


def test_a_later_copy_adds_what_is_new_and_hides_nothing(tmp_path):
    (lab := define(tmp_path / "project", 9)).build()
    lab.project.copy(copy := tmp_path / "copy")
    define(lab.folder, 12).build()
    lab.project.copy(copy)
    assert len(seqassets.open(copy).asset("p/raw").arrow()) == 12
    assert not {path.stat().st_ino for path in copy.rglob("*.arrow")} & {
        path.stat().st_ino for path in lab.store.rglob("*.arrow")
    }
    build_at(define(lab.folder, 13), copy)
    define(lab.folder, 13)
    for place, words in [
        (copy, "a copy would hide them"),
        (lab.store, "this store's own place"),
        (lab.store / "inside", "inside the store"),
        (lab.folder, "Name an empty folder"),
        ("ftp://127.0.0.1/store", "cannot hold a store"),
    ]:
        with pytest.raises(SeqassetsError, match=words):
            lab.project.copy(place)
    assert len(seqassets.open(copy).asset("p/raw").arrow()) == 13
