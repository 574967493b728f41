import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqassets import SeqassetsError
from seqassets.columns.tokens import TokenInfo
from seqassets.engine.ingest import grouping
from seqassets_tests.lab import numbered

GROUPED = {"path": "data", "group_files": True}
KEPT = {"use": "filter", "column": "text", "min_length": 1}


@pytest.fixture(autouse=True)
def small_groups(monkeypatch):
    monkeypatch.setattr(grouping, "_GROUP_FILES", 10)


def write_files(lab, numbers):
    for n in numbers:
        lab.write(f"data/{n:03}.csv", numbered(2, start=2 * n))


def test_small_files_share_shards_and_keep_their_lines(lab):
    write_files(lab, range(80))
    lab.write("data/040.csv", numbered(2, start=80) + "bad,line,here\n")
    assert 2 < len(lab.define(GROUPED).build()["raw"]) < 20
    assert lab.column("raw", "id") == list(map(str, range(160)))
    rejects = lab.project.sql("select file, line from rejects").to_pylist()
    assert rejects == [{"file": "data/040.csv", "line": 4}]
    assert "data/050.csv" in str(lab.project.trace("p/raw", row=101))


def test_adding_or_removing_a_file_rebuilds_at_most_two_shards(lab):
    write_files(lab, range(0, 160, 2))
    assert len(lab.define(GROUPED, kept=KEPT).build()["kept"]) > 4
    for number in (1, 33, 71, 159):
        write_files(lab, [number])
        assert 1 <= len(lab.build()["kept"]) <= 2
        (lab.folder / f"data/{number - 1:03}.csv").unlink()
        assert len(lab.build()["kept"]) <= 1
        assert lab.version("kept").rows == 160


def test_splits_and_large_files_stay_apart(lab, monkeypatch):
    monkeypatch.setattr(grouping, "_GROUP_BYTES", 20_000)
    monkeypatch.setattr(grouping, "_GROUP_FILES", 1_000)
    write_files(lab, range(5))
    lab.write("data/002.csv", numbered(2_000))
    lab.write("test.csv", numbered(1))
    lab.define({**GROUPED, "path": {"train": "data", "test": "test.csv"}}).build()
    assert [len(reading.files) for reading in lab.version("raw").readings] == [2, 1, 2, 1]


@pytest.mark.parametrize("merges", [False, True])
def test_grouped_files_give_the_rows_of_single_ones(lab, merges):
    for n, value in enumerate([1, 1.0, None, "a", [1], True]):
        lab.write(f"data/{n}.jsonl", json.dumps({"v": value} | ({str(n): n} if merges else {})))
    lab.define({"path": "data", "merge_columns": merges}).build()
    expected = lab.rows("p/raw")
    lab.define({**GROUPED, "merge_columns": merges}).build()
    assert len(lab.version("raw").shards) < 6
    assert lab.rows("p/raw") == expected


def test_files_of_one_group_must_agree(lab, monkeypatch):
    monkeypatch.setattr(grouping, "_GROUP_FILES", 1_000)
    write_files(lab, range(3))
    lab.write("data/001.csv", "id,words\n1,a\n")
    with pytest.raises(SeqassetsError, match=r"columns of data/001\.csv \(id, words\) disagree"):
        lab.define(GROUPED).build()
    (lab.folder / "ids").mkdir()
    for name in "ab":
        field = TokenInfo(f"{name}@1").field("input_ids", pa.list_(pa.int32()))
        pq.write_table(pa.table([[[1]]], pa.schema([field])), lab.folder / f"ids/{name}.parquet")
    with pytest.raises(SeqassetsError, match="same numbering"):
        lab.define({**GROUPED, "path": "ids"}).build()


@pytest.mark.parametrize("setting", [None, False, True])
def test_many_small_files_get_the_advice_until_it_is_settled(lab, monkeypatch, setting):
    monkeypatch.setattr(grouping, "_MANY_FILES", 4)
    write_files(lab, range(4))
    lab.define({"path": "data", "group_files": setting}).build()
    assert any("Set group_files: true" in line for line in lab.said) == (setting is None)
