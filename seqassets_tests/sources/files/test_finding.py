import subprocess
import sys

import pytest
from pydantic import ValidationError

from seqassets.errors import SeqassetsError
from seqassets.sources.files.finding import find_files
from seqassets.sources.files.source_file import default_shard_rows, one_row_a_file
from seqassets.sources.reading import read_file
from seqassets.sources.settings import Source


def find(root, names, path, **settings):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("a,b\nx,y\n")
    return find_files(Source(path=path, **settings), root, "source", root / "store")


@pytest.mark.parametrize("path", [".", "**/*.csv", "*", ["d/2.csv", "d"]])
def test_natural_order_without_hidden_files_repeats_or_the_store(tmp_path, path):
    names = ["d/10.csv", "d/2.csv", "d/e/1.csv", "d/.1.csv", ".git/1.csv", "store/1.csv"]
    assert [file.name for file in find(tmp_path, names, path)] == ["d/2.csv", "d/10.csv", names[2]]


def test_a_folder_tells_what_it_passes_over(tmp_path):
    (file,) = find(tmp_path, ["d/a.csv", "d/SOURCE.txt", "d/readme.txt", "d/b.pdf"], "d")
    warning = next(read_file(file)).warnings[0]
    assert warning.startswith("Passed over d/b.pdf, d/readme.txt, d/SOURCE.txt")


def test_a_folder_of_several_formats_needs_a_choice(tmp_path):
    with pytest.raises(SeqassetsError, match=r"several formats: csv \(a.csv\), text \(b.txt\)"):
        find(tmp_path, ["d/a.csv", "d/b.txt"], "d")
    assert [file.name for file in find(tmp_path, [], "d", format="text")] == ["d/b.txt"]


def cell_ranger(folder):
    return [f"{folder}{name}.gz" for name in ("matrix.mtx", "barcodes.tsv", "features.tsv")]


OUTS = [
    name
    for kind in ("raw", "filtered")
    for name in (f"d/{kind}_feature_bc_matrix.h5", *cell_ranger(f"d/{kind}_feature_bc_matrix/"))
]


@pytest.mark.parametrize(
    ("names", "settings", "taken"),
    [
        (["d/a.sdf", "d/b.mol", "d/notes.md", "d/COPYRIGHT.txt"], {}, ["d/a.sdf", "d/b.mol"]),
        (["d/a.csv", "d/b.sdf"], {"format": "sdf"}, ["d/b.sdf"]),
        (["d/a.h5", *cell_ranger("d/")], {}, ["d/a.h5"]),
        (OUTS, {}, ["d/filtered_feature_bc_matrix.h5"]),
        (["d/a.h5", *cell_ranger("d/b/")], {"format": "cells"}, ["d/a.h5", "d/b/matrix.mtx.gz"]),
        (cell_ranger("d/"), {"format": "csv"}, cell_ranger("d/")[1:]),
    ],
)
def test_a_folder_gives_each_sample_once(tmp_path, names, settings, taken):
    assert [file.name for file in find(tmp_path, names, "d", **settings)] == taken


@pytest.mark.parametrize(
    "names", [["d/a.csv", "d/b.fa"], *([f"d/a.{e}", *cell_ranger("d/")] for e in ("csv", "h5ad"))]
)
def test_no_format_is_passed_over_for_another(tmp_path, names):
    with pytest.raises(SeqassetsError, match="several formats"):
        find(tmp_path, names, "d")


def test_a_download_that_broke_off_is_not_taken_for_a_sample(tmp_path):
    shards = [f"d/web-{number:05}-of-00004.csv" for number in range(4)]
    assert len(find(tmp_path, shards[:2], "d")) == 2
    for path in ("d", "d/*.csv"):
        with pytest.raises(SeqassetsError, match=f"{shards[2]} is missing") as caught:
            find(tmp_path, shards[3:], path)
    assert len(find(tmp_path, [], str(caught.value).split('"')[1])) == 3
    with pytest.raises(SeqassetsError, match=r"b\.csv\.part is a download that has not ended"):
        find(tmp_path, ["e/a.csv", "e/b.csv.part"], "e")


def test_a_glob_that_matches_nothing(tmp_path):
    with pytest.raises(SeqassetsError, match=r'"\*.tsv" in source.path matches no file'):
        find(tmp_path, ["a.csv"], "*.tsv")


def test_literal_and_absolute_names(tmp_path):
    files = find(tmp_path, ["a[1].csv", "b.csv"], ["a[1].csv", str(tmp_path / "b*")])
    assert [file.name for file in files] == ["a[1].csv", (tmp_path / "b.csv").as_posix()]


def test_entries_override_the_sources_settings(tmp_path):
    text = {"path": "b.txt", "format": "text", "unit": "file"}
    path = {"train": ["a.csv", text], "valid": {"path": "c.csv", "delimiter": "tab"}}
    files = find(tmp_path, ["a.csv", "b.txt", "c.csv"], path, delimiter=";")
    assert [(f.split, f.settings.delimiter, one_row_a_file(f)) for f in files] == [
        ("train", ";", False),
        ("train", None, True),
        ("valid", "\t", False),
    ]
    assert default_shard_rows(files[0]) == 100_000


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"format": "cvs"}, 'Did you mean "csv"'),
        ({"types": {"a": "flaot32"}}, 'Did you mean "float32"'),
        ({"format": "json", "delimiter": ";"}, "delimiter: does not apply to format: json"),
        ({"encoding": "zlib"}, 'no encoding "zlib"'),
        ({"delimiter": "||"}, "one ASCII character"),
        ({"columns": [0]}, "counted from 1"),
        ({"names": ["a", "a"]}, "a name of its own"),
        ({"path": {"../up": "a"}}, "cannot name a split"),
        ({"path": []}, "expected a file"),
        ({"path": [{"path": "a", "fromat": "csv"}]}, 'Did you mean "format"'),
        ({"path": [{"path": "a", "format": "cvs"}]}, 'Did you mean "csv"'),
        ({"path": {"valid": "a"}, "split_column": "s"}, "keep one of them"),
    ],
)
def test_bad_settings_get_one_clear_error(settings, message):
    with pytest.raises(ValidationError, match=message) as error:
        Source(**{"path": "a"} | settings)
    assert error.value.error_count() == 1


def test_finding_files_loads_no_arrow():
    code = "import sys; import seqassets.sources.files.finding; print('pyarrow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
