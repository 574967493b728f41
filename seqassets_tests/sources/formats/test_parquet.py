import io
import lzma
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqassets import SeqassetsError
from seqassets.sources.formats import joined_files
from seqassets_tests.sources.reading import read

INT96 = {"use_deprecated_int96_timestamps": True, "store_schema": False}


def parquet(columns, **options):
    sink = io.BytesIO()
    pq.write_table(pa.table(columns), sink, **options)
    return sink.getvalue()


def numbers(count, **options):
    return parquet({"n": pa.array(range(count), pa.int32())}, **options)


@pytest.mark.parametrize("total", [0, 2, 50])
def test_the_row_groups_count_and_not_the_footers_total(tmp_path, total):
    content = numbers(7, row_group_size=3)
    # In Thrift's compact form: the total as a zigzag number, and then the list of row groups.
    before, _, after = content.rpartition(b"\x16\x0e\x19")
    path = tmp_path / "a.parquet"
    result = read(path, before + bytes([0x16, 2 * total, 0x19]) + after)
    assert pq.read_metadata(path).num_rows == total
    assert result["n"] == list(range(7))


@pytest.mark.parametrize("cut_off", ["d/2.pq", "d/2.pq.gz"])
def test_a_file_of_no_bytes_is_cut_off_and_one_of_no_rows_is_not(lab, cut_off):
    for name, content in {"d/1.pq": numbers(2), cut_off: b"", "d/3.pq": numbers(0)}.items():
        lab.write(name, content)
    with pytest.raises(SeqassetsError, match=f"{cut_off} has no bytes"):
        lab.define("d").build()
    (lab.folder / cut_off).unlink()
    lab.build()
    assert lab.column("raw", "n") == [0, 1]


@pytest.mark.parametrize("year", [1, 1676, 2263, 9999])
@pytest.mark.parametrize("wrap", [lambda day: day, lambda day: [{"until": day}]])
def test_int96_dates_keep_their_years(tmp_path, year, wrap):
    days = [wrap(datetime(2020, 1, 2, 3, 4, 5, 6))] * 5 + [None, wrap(datetime(year, 12, 31))]
    content = parquet({"n": range(7), "day": days}, row_group_size=2, **INT96)
    assert read(tmp_path / "a.parquet", content, block_bytes=1)["day"] == days


def test_int96_keeps_its_nanoseconds_where_they_fit(tmp_path):
    exact = pa.array([1_700_000_000_123_456_789], pa.timestamp("ns"))
    content = parquet({"at": exact, "until": [datetime(9999, 1, 1)]}, **INT96)
    assert read(tmp_path / "a.parquet", content, columns=["at"]).table["at"].chunk(0) == exact


def test_files_with_near_and_far_dates_are_never_wrapped_to_agree(lab):
    for name, year in enumerate([2020, 9999]):
        lab.write(f"{name}.parquet", parquet({"until": [datetime(year, 1, 1)]}, **INT96))
    with pytest.raises(SeqassetsError, match=r"1\.parquet .* types: \{until: string\}"):
        lab.define("*.parquet").build()
    lab.define({"path": "*.parquet", "types": {"until": "string"}}).build()
    assert [day[:10] for day in lab.column("raw", "until")] == ["2020-01-01", "9999-01-01"]


def test_list_views_become_lists(tmp_path):
    lists = pa.ListViewArray.from_arrays([2, 0, 1], [2, 3, 1], pa.array([1, 2, 3, 4]))
    assert read(tmp_path / "a.parquet", parquet({"v": lists}))["v"] == [[3, 4], [1, 2, 3], [2]]


@pytest.mark.parametrize("format", [None, "parquet", "midi"])
def test_a_file_compressed_whole_is_read(tmp_path, format):
    assert read(tmp_path / "a.pq.xz", lzma.compress(numbers(3)), format=format)["n"] == [0, 1, 2]


@pytest.mark.parametrize("scan_bytes", [7, 1 << 20])
@pytest.mark.parametrize("sizes", [(4, 4), (2, 900), (900, 2), (0, 3), (3, 0), (4, 4, 4)])
@pytest.mark.parametrize("options", [{}, {"write_page_index": True, "row_group_size": 100}])
def test_files_joined_with_cat_are_refused(tmp_path, monkeypatch, options, sizes, scan_bytes):
    monkeypatch.setattr(joined_files, "_SCAN_BYTES", scan_bytes)
    with pytest.raises(SeqassetsError, match=r"a\.parquet holds several Parquet files joined"):
        read(tmp_path / "a.parquet", b"".join(numbers(size, **options) for size in sizes))


def test_the_magic_in_a_value_is_no_join(tmp_path):
    values = [b"PAR1PAR1", numbers(1), numbers(2)] * 50
    options = {"compression": "none", "write_page_index": True, "row_group_size": 3}
    assert read(tmp_path / "a.parquet", parquet({"v": values}, **options))["v"] == values


def test_the_null_type_inside_lists(tmp_path):
    turns = [{"role": "user", "name": None, "calls": []}] * 3
    records = [{"gaps": [None] * 4, "turns": turns}, {"gaps": None, "turns": None}]
    pq.write_table(pa.Table.from_pylist(records), content := io.BytesIO())
    assert read(tmp_path / "a.parquet", content.getvalue()).rows == records
