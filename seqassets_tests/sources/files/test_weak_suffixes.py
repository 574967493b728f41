"""Suffixes that release 0.1.0 did not know leave its projects' rows as they were."""

import pytest

from seqassets import SeqassetsError
from seqassets.sources.files.finding import find_files
from seqassets.sources.settings import Source
from seqassets_tests.sources.reading import read

CELL_RANGER = ["m/barcodes.tsv.gz", "m/features.tsv.gz", "m/matrix.mtx.gz"]


def found(root, names, /, path="data", **settings):
    for name in names:
        (root / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "data" / name).touch()
    files = find_files(Source(path=path, **settings), root, "source")
    return [file.name.removeprefix("data/") for file in files]


@pytest.mark.parametrize(
    ("names", "settings", "taken"),
    [
        (["a.csv", "b.sdf", "c.fa", "d.mtx"], {}, ["a.csv"]),
        (["a.sdf", "b.mol", "notes.md"], {}, ["a.sdf", "b.mol"]),
        (["a.csv", "b.sdf"], {"format": "sdf"}, ["b.sdf"]),
        (["a.h5", "a.csv", *CELL_RANGER], {"format": "cells"}, ["a.h5"]),
        (["a.h5", *CELL_RANGER], {}, ["a.h5"]),
        (CELL_RANGER, {"path": "data/m/*"}, CELL_RANGER[2:]),
        (CELL_RANGER, {"format": "csv"}, CELL_RANGER[:2]),
        (CELL_RANGER, {"names": ["a"]}, CELL_RANGER[:2]),
    ],
)
def test_which_files_of_a_folder_are_taken(tmp_path, names, settings, taken):
    assert found(tmp_path, names, **settings) == taken


@pytest.mark.parametrize("names", [["a.sdf", "b.fa"], ["samples.csv", *CELL_RANGER]])
def test_a_folder_of_several_formats_asks_for_a_choice(tmp_path, names):
    with pytest.raises(SeqassetsError, match="several formats"):
        found(tmp_path, names)


def test_settings_tell_the_format_before_the_suffix_does(tmp_path):
    assert read(tmp_path / "a.fa", ">a\nAC\n", unit="file")["text"] == [">a\nAC\n"]
    assert read(tmp_path / "a.sd", "1\t2\n", names=["a", "b"]).rows == [{"a": "1", "b": "2"}]


def test_json_is_json_under_such_a_suffix(tmp_path):
    assert read(tmp_path / "train.fa", '{"text": "salam"}\n')["text"] == ["salam"]
