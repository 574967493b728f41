"""Compression, encodings and limits, which all text formats share."""

import bz2
import gzip
import lzma

import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from seqassets.errors import SeqassetsError
from seqassets.sources.files import text_stream as blocks
from seqassets_tests.sources.reading import read

COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}
NUMBERS = "".join(f"{number}\n" for number in range(5_000))


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_files_whole_joined_misnamed_and_cut_off(tmp_path, suffix):
    path, packed = tmp_path / f"a.txt.{suffix}", COMPRESSORS[suffix](NUMBERS.encode())
    assert read(path, packed * 2)["text"] == NUMBERS.split() * 2
    assert read(tmp_path / "a.txt", packed)["text"] == NUMBERS.split()
    for size in (len(packed) // 2, len(packed) - 1):
        with pytest.raises(SeqassetsError, match=f"{path.name} is a cut-off or damaged"):
            read(path, packed[:size])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("block_bytes", [1, blocks.BLOCK_BYTES])
def test_encodings(tmp_path, encoding, block_bytes):
    texts = ["plain"] * 200 + ["„Fuß“ café €"]
    content = "\r\n".join(texts).encode(encoding)
    result = read(tmp_path / "a.txt", content, block_bytes=block_bytes)
    assert result["text"] == texts
    assert ["Windows-1252" in warning for warning in result.warnings] == [True] * (
        encoding == "cp1252"
    )


def test_a_file_that_mixes_encodings_is_never_read_in_silence(tmp_path):
    path, stray = tmp_path / "a.txt", b"caf\xe9\n"
    with pytest.raises(SeqassetsError, match=r"line 2 is not UTF-8 or Windows-1252"):
        read(path, "é è ü\n".encode() + stray)
    with pytest.raises(SeqassetsError, match=r"line 2 is not utf-8.*correct the line"):
        read(path, encoding="utf-8")
    with pytest.raises(SeqassetsError, match=r"line 50001 is not UTF-8.*correct the line"):
        read(path, "é è ü\n".encode() * 50_000 + stray, block_bytes=1_000)


@given(st.text(st.characters(min_codepoint=33, exclude_categories=["C", "Z"]), min_size=1))
@example("cafÃ© Ã¨ â€œ")
@example("# coding: cp1252 é")
@example("漢🙂" * 30_000)
def test_utf8_is_taken_for_nothing_else_however_odd_its_text(tmp_path_factory, text):
    result = read(tmp_path_factory.getbasetemp() / "odd.txt", text)
    assert (result["text"], result.warnings) == ([text], [])


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "Нижний Новгород"),
        ("koi8_r", "Сегодня тепло"),
        ("cp1253", "Καλή όρεξη φίλοι"),
        ("cp1250", "Dzień dobry państwu oto książka"),
        ("cp1256", "صباح الخير"),
        ("gbk", "我们去公园散步"),
        ("euc_kr", "좋은 아침입니다"),
    ],
)
def test_other_code_pages_are_refused_even_in_a_few_cells(tmp_path, encoding, text):
    rows = "".join(f"{n},{text if n % 50 == 7 else 'plain words'},3.5\n" for n in range(500))
    with pytest.raises(SeqassetsError, match=r"line 9 is not .* Set encoding:"):
        read(tmp_path / "a.csv", f"n,k,x\n{rows}".encode(encoding))
    assert read(tmp_path / "a.csv", encoding=encoding)["k"][7] == text


@pytest.mark.parametrize(
    "text", ["25 °C", "£20", "Où es-tu allé cet été ?", "São João", "¿Qué año?", "“so” — no…"]
)
def test_western_text_is_read_however_late_it_comes(tmp_path, text):
    content = ("plain\n" * 30_000 + text).encode("cp1252")
    assert read(tmp_path / "a.txt", content, block_bytes=50_000)["text"][-1] == text


def test_a_byte_order_mark_overrides_the_setting(tmp_path):
    assert read(tmp_path / "a.txt", "é".encode("utf-8-sig"), encoding="cp1252")["text"] == ["é"]


def test_records_of_more_lines_than_a_block_holds(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_LINES", 3)
    result = read(tmp_path / "a.txt", "a\n\n" + "b\n" * 20 + "\nc\n\nd", unit="paragraph")
    assert (result["text"], result.lines) == (["a", "\n".join("b" * 20), "c", "d"], [1, 3, 24, 26])


def test_encoding_settles_the_rest(tmp_path):
    path = tmp_path / "a.txt"
    with pytest.raises(
        SeqassetsError, match=r"line 2 is not UTF-8 or Windows-1252\. Set encoding:"
    ):
        read(path, "a\n日本語、\n".encode("shift_jis"))
    assert read(path, encoding="shift_jis")["text"] == ["a", "日本語、"]
    with pytest.raises(SeqassetsError, match="without a byte-order mark"):
        read(path, "ab".encode("utf-16-le"))
    assert read(path, encoding="utf-16-le")["text"] == ["ab"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv.gz", b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        ("a.parquet", b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        ("a.parquet", b"PAR1\x15\x00", "is cut off, damaged or not Parquet"),
        ("a.csv", b"PK\x03\x04\x14", "is a zip archive or a spreadsheet"),
        ("a.dat", b"x y\n", r"Set format: in source"),
    ],
)
def test_files_that_are_not_what_they_seem(tmp_path, name, content, cause):
    with pytest.raises(SeqassetsError, match=f"{name}.* {cause}"):
        read(tmp_path / name, content)


@pytest.mark.parametrize("content", ["", "\n \n", "\ufeff"])
@pytest.mark.parametrize("name", ["a.csv", "a.smi", "a.json", "a.txt"])
def test_empty_files_give_nothing(tmp_path, name, content):
    result = read(tmp_path / name, content, need=["other"])
    assert (result.rows, result.skipped) == ([], [])


@pytest.mark.parametrize(("name", "content"), [("a.csv", "a,b"), ("a.json", "[ ]")])
def test_files_without_records_give_nothing(tmp_path, name, content):
    assert read(tmp_path / name, content, need=["other"]).rows == []


@pytest.mark.parametrize("block_bytes", [64, blocks.BLOCK_BYTES])
@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("a.txt", "a\n\n" + "x" * 3_000, {}),
        ("a.txt", "a\n\n" + "x\n" * 1_500, {"unit": "paragraph"}),
        ("a.csv", 'a,b\nc,d\n"' + "x\n" * 1_500 + '",e\n', {"header_line": 1}),
        ("a.csv", 'a,b\nc,d\n "' + "x\n" * 1_500 + '",e\n', {"header_line": 1}),
        ("a.json", '[\n"a",\n"' + "x" * 3_000 + '"]', {}),
    ],
    ids=["line", "paragraph", "tidy csv", "untidy csv", "array"],
)
def test_the_record_limit_can_be_raised(tmp_path, name, content, settings, block_bytes):
    path, settings = tmp_path / name, settings | {"block_bytes": block_bytes}
    with pytest.raises(SeqassetsError, match=r"line 3 .* limit of 1,000 bytes.*max_record_bytes"):
        read(path, content, max_record_bytes=1_000, **settings)
    assert read(path, max_record_bytes=4_000, **settings).lines[-1] == 3


@pytest.mark.parametrize("unit", ["line", "file"])
def test_an_endless_record_is_refused_at_the_default_limit(tmp_path, unit):
    with pytest.raises(SeqassetsError, match="limit of 64 MB"):
        read(tmp_path / "a.txt.gz", gzip.compress(b"x" * 2**20) * 4_000, unit=unit)
