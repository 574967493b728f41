"""What folders and names say, on a disk and at URLs alike."""

import shutil

import pyarrow as pa
import pytest
import yaml

from seqassets import SeqassetsError
from seqassets_tests.sources.files.places import Place
from seqassets_tests.sources.formats.test_arrow import ipc
from seqassets_tests.sources.formats.test_parquet import parquet


def test_partition_folders_below_the_named_path_become_columns(place):
    folders = ["year=2024/site=__HIVE_DEFAULT_PARTITION__", "year=2025/site=a%2Fb%3Dc d+"]
    place.put(*(f"run=1/d/{folder}/k=v.parquet" for folder in folders))
    rows = {"text": ["row0", "row1"], "year": ["2024", "2025"], "site": [None, "a/b=c d+"]}
    for path in ("run=1/d", "run=1/d/**/*.parquet", "run=1/d/year=*"):
        assert place.build(path) == rows
    assert place.build("run=*/d") == rows | {"run": ["1", "1"]}
    assert place.build("run=1/d/year=2025/*/*.parquet") == {"text": ["row1"], "site": ["a/b=c d+"]}
    assert place.build(f"run=1/d/{folders[0]}/k=v.parquet") == {"text": ["row0"]}


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "csv", "jsonl"])
def test_settings_see_a_partition_as_a_column_of_the_file(disk, suffix):
    disk.put(f"d/Year=07/a.{suffix}", f"d/Year=8/a.{suffix}")
    texts = {"text": ["row0", "row1"]}
    assert disk.build("d") == texts | {"Year": ["07", "8"]}
    assert disk.build("d", columns=["text"]) == texts
    assert disk.build("d", types={"year": "int8"}) == texts | {"year": [7, 8]}
    chosen = {"concat": {"both": ["text", "year"]}, "columns": {"y": "year"}}
    assert disk.build("d", **chosen) == {"y": ["07", "8"], "both": ["row0 07", "row1 8"]}
    assert disk.build("d", constants={"Year": 1}) == texts | {"Year": [1, 1]}


def test_a_files_own_column_wins_and_a_file_outside_the_partitions_gets_nulls(disk):
    disk.write("d/n=01/tag=x/a.parquet", parquet({"N": [1, 2], "tag": ["own", None]}))
    assert disk.build("d") == {"N": [1, 2], "tag": ["own", "x"]}
    disk.put("e/a.csv", "e/tag=x/a.csv", "extra.csv")
    assert disk.build(["e", "extra.csv"])["tag"] == [None, "x", None]


@pytest.mark.parametrize("path", ["out", "out/*", "out/**/*.jsonl"])
def test_a_jobs_drafts_and_markers_are_not_data(place, path):
    names = ["_first.jsonl", "_more/1.jsonl", "_temporary/0/1.jsonl", "_SUCCESS", "_committed_12"]
    place.put(*(f"out/{name}" for name in names))
    assert place.build(path)["text"] == ["row0", "row1"]
    assert not place.said("Passed over")
    assert place.build("o*/_temporary")["text"] == ["row2"]


def test_the_caches_of_datasets_are_read_only_when_asked_for(place):
    place.put("d/cache-00ff_00000_of_00002.arrow", "d/corpus.arrow")
    for path in ("d/*.arrow", "d"):
        assert place.build(path, shard_rows=len(path))["text"] == ["row1"]
        assert "d/cache-00ff" in place.said("Passed over")[0]
    assert place.build(["d/cache-*", "d"])["text"] == ["row0", "row1"]
    assert not place.said("Passed over")


def test_a_first_file_without_rows_still_tells_what_was_passed_over(disk):
    disk.write("e/0.arrow", ipc(pa.table({"text": pa.array([], pa.string())})))
    disk.put("e/1.arrow", "e/cache-1.arrow")
    disk.build("e")
    assert disk.said("Passed over e/cache-1.arrow")


def texts_by_split(place, path, **settings):
    place.build(path, **settings)
    splits = place.lab.version("raw").splits
    return {split: place.lab.column("raw", "text", split) for split in splits}


def test_files_named_for_splits_form_them_unless_the_project_names_its_own(place):
    names = ["test/qa_dev.jsonl", "test/qa_test.jsonl", "test/qa_train.jsonl"]
    place.put(*names)
    for path in ("test", "test/*.jsonl", names):
        found = list(texts_by_split(place, path).items())
        assert found == [("train", ["row2"]), ("dev", ["row0"]), ("test", ["row1"])]
    assert texts_by_split(place, {"train": "test"}) == {"train": ["row0", "row1", "row2"]}
    assert texts_by_split(place, names[1]) == {"train": ["row1"]}
    assert list(texts_by_split(place, "test", split_column="text")) == ["row0", "row1", "row2"]


def test_web_addresses_named_for_splits_form_them(lab, web):
    site = Place(lab, web.files.__setitem__, f"{web.url}/")
    site.put("test.csv", "train.csv")
    found = texts_by_split(site, ["test.csv?sig=1", "train.csv?sig=2"])
    assert found == {"train": ["row1"], "test": ["row0"]}


def test_either_line_that_an_unclear_folder_prints_settles_it(disk):
    disk.put("d/everything.csv", "d/test.csv", "d/train.csv")
    with pytest.raises(SeqassetsError, match=r"which split d/everything\.csv belongs to") as caught:
        disk.build("d")
    lines = [line for line in str(caught.value).splitlines() if line.startswith("  path:")]
    assert [texts_by_split(disk, yaml.safe_load(line)["path"]) for line in lines] == [
        {"train": ["row0", "row2"], "test": ["row1"]},
        {"train": ["row0", "row1", "row2"]},
    ]


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_folders_inside_an_archive_form_splits(lab, kind):
    for name in ("test/b.mid", "train/a.mid", "train/test pattern.mid", "notes.txt"):
        lab.write(f"songs/{name}", name)
    archive = shutil.make_archive(lab.folder / "all", kind, lab.folder, "songs")
    lab.define({"path": archive, "format": "midi"}).build()
    assert lab.version("raw").split_rows == {"train": 2, "test": 1}
    assert lab.column("raw", "member", "test") == ["songs/test/b.mid"]
    lab.define({"path": {"train": archive}, "format": "midi"}).build()
    assert lab.version("raw").split_rows == {"train": 3}
