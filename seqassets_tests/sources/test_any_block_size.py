"""Whatever the block size, and whichever path reads a block, the rows are the same."""

import csv
import io
import json
import re
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqassets import SeqassetsError
from seqassets.sources.files import decoding
from seqassets.sources.formats.csv import reader as csv_reader
from seqassets.sources.formats.json import lines as json_lines
from seqassets_tests.sources.reading import read

seeded = settings(max_examples=150)
sizes = st.sampled_from([1, 2, 7, 30, 100, 10_000])
line_ends = st.sampled_from(["\n", "\r\n", "\r"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    # Small files would otherwise be read whole with their first bytes.
    with (
        mock.patch.multiple(decoding, _HEAD_BYTES=4, _SAMPLE_BYTES=4),
        mock.patch("seqassets.sources.formats.csv.sample._SAMPLE_BYTES", 8),
        mock.patch("seqassets.sources.formats.csv.sample._HEADER_WITHIN", 1),
        mock.patch("seqassets.sources.formats.json.reader._SAMPLE_BYTES", 8),
        mock.patch("seqassets.sources.formats.smi._SAMPLE_BYTES", 1),
        mock.patch.multiple(json_lines, _FIRST_LINES=1, _FEW_LINES=2),
    ):
        yield tmp_path_factory.mktemp("blocks")


@seeded
@given(
    st.lists(st.lists(st.text('ab,"\n é#', max_size=5), min_size=1, max_size=3), max_size=12),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_ends,
    sizes,
)
def test_csv_gives_back_what_was_written(folder, records, quoting, line_end, size):
    out = io.StringIO("x,y\n" + "p,q\n" * 14)
    out.seek(0, io.SEEK_END)
    rows, bad = {line: ["p", "q"] for line in range(2, 16)}, []
    for cells in records:
        line = out.getvalue().count("\n") + 1
        csv.writer(out, quoting=quoting, lineterminator="\n").writerow(cells)
        if any(cells := [cell.strip() for cell in cells]):
            rows.update({line: cells}) if len(cells) == 2 else bad.append(line)
    content = out.getvalue().replace("\n", line_end)
    result = read(folder / "a.csv", content, block_bytes=size, trim=True)
    assert dict(zip(result.lines, ([*r.values()] for r in result.rows), strict=True)) == rows
    assert [record.line for record in result.skipped] == bad


@seeded
@given(
    st.lists(st.sampled_from([*'a,,""\n\n é\ufeff\x1f', '"a",', '"\n"', "a,b\n"]), max_size=40),
    st.sampled_from(["x", "x,y"]),
    sizes,
)
def test_csv_paths_agree_on_any_text(folder, parts, header, size):
    content = f"{header}\n" + header.upper().join(["", *["\n"] * 45]) + "".join(parts)
    quick = read(folder / "a.csv", content, block_bytes=size, header_line=1, quotes=True)
    with mock.patch.object(csv_reader, "_parse_tidy", return_value=None):
        assert quick == read(folder / "a.csv", header_line=1, quotes=True)


@seeded
@given(
    st.lists(
        st.sampled_from([*'a,"\n \\\r', '" a",b\n', 'a ,"b"\n', 'a,"b\nc,d"\n', '"a\\"b",c\n']),
        max_size=12,
    ),
    st.sampled_from([{}, {"trim": False}, {"escape": "backslash"}, {"cr_ends_line": False}]),
    sizes,
)
def test_csv_paths_give_the_same_with_any_setting(folder, parts, given, size):
    given = {"quotes": True, "escape": "quote"} | given
    content = "x,y\n" + "p,q\n" * 45 + "".join(parts)
    quick = read(folder / "a.csv", content, block_bytes=size, header_line=1, **given)
    with mock.patch.object(csv_reader, "_parse_tidy", return_value=None):
        exact = read(folder / "a.csv", header_line=1, **given)
    assert quick == exact


@seeded
@given(st.text("ab é\n\n\u00a0", max_size=60), line_ends, sizes)
def test_text(folder, text, line_end, size):
    path, content = folder / "a.txt", text.replace("\n", line_end)
    lines = {n: line for n, line in enumerate(text.split("\n"), 1) if line.strip()}
    result = read(path, content, block_bytes=size)
    assert (result.lines, result["text"]) == (list(lines), list(lines.values()))
    paragraphs = {}
    for number, line in lines.items():
        start = max(paragraphs) if number - 1 in lines else number
        paragraphs.setdefault(start, []).append(line)
    result = read(path, unit="paragraph", block_bytes=size)
    assert result.lines == list(paragraphs)
    assert result["text"] == ["\n".join(paragraph) for paragraph in paragraphs.values()]


@seeded
@given(st.text("CN#é \t\n\n\u00a0\x1c", max_size=60), sizes)
def test_smi(folder, text, size):
    text = f"C\n{text}"
    words = {n: re.split(r"\s+", x.strip(), maxsplit=1) for n, x in enumerate(text.split("\n"), 1)}
    rows = {n: [*w, None][:2] for n, w in words.items() if w[0] and not w[0].startswith("#")}
    result = read(folder / "a.smi", text, block_bytes=size)
    assert dict(zip(result.lines, ([*r.values()] for r in result.rows), strict=True)) == rows


keys = st.sampled_from("abc")
values = st.recursive(
    st.sampled_from([None, True, 1, -20, 1.0, 2.5e-9, "", 'é"\n', "2024-01-01", "1", "😀"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=2),
    max_leaves=4,
)


def merged(column):
    """What a column of JSON values should read as."""
    kinds = {type(value) for value in column if value is not None}
    if kinds == {dict}:
        names = {name for value in column if value for name in value}
        members = {name: merged([(value or {}).get(name) for value in column]) for name in names}
        return [
            None if value is None else {name: members[name][index] for name in names}
            for index, value in enumerate(column)
        ]
    if kinds == {list}:
        items = iter(merged([item for value in column for item in value or ()]))
        return [value and [next(items) for _ in value] for value in column]
    if len(kinds) > 1 and kinds & {dict, list}:
        return [None if v is None else json.dumps(v, ensure_ascii=False) for v in column]
    if len(kinds) <= 1 or kinds == {int, float}:
        return column
    return [
        v if type(v) in (str, type(None)) else json.dumps(v, ensure_ascii=False) for v in column
    ]


@seeded
@given(st.lists(st.dictionaries(keys, values, min_size=1), min_size=1, max_size=6), sizes)
def test_json(folder, rows, size):
    rows = [row for row in rows for _ in range(2)]
    for content in ("\n".join(map(json.dumps, rows)), json.dumps(rows)):
        result = read(folder / "a.json", content, block_bytes=size)
        assert result.rows == merged(rows)
        assert result.lines == list(range(1, len(rows) + 1))


@pytest.mark.parametrize(
    ("name", "content", "slow_path"),
    [
        (
            "a.csv",
            'a,b\n"x\n""y""",1\n\nz,2\n',
            "seqassets.sources.formats.csv.reader._parse_exactly",
        ),
        ("a.jsonl", '{"a": 1}\n{"a": 2}\n', "seqassets.sources.formats.json.lines._parse_exactly"),
    ],
)
def test_tidy_blocks_take_the_quick_path(folder, name, content, slow_path):
    module = csv_reader if name == "a.csv" else json_lines
    with mock.patch(slow_path, wraps=module._parse_exactly) as slow:
        assert len(read(folder / name, content).rows) == 2
    # JSON's first lines are parsed exactly, to learn the types.
    assert slow.call_count == (name == "a.jsonl")


SOUND = '{"t": "a long enough text", "i": -12, "r": 1.5, "b": true, "l": [{"t": "x"}, null]}'
SPELLINGS = [
    *("-0", "-0.0", "01", "1.", ".5", "1e2", "1E+2", "1e999", "1e-999", "+1", "0x1", "NaN", "7"),
    *("9007199254740993", "9223372036854775807", "9223372036854775808", "0.1000000000000000055"),
    *('""', '"\t"', '"\x7f é"', r'"\/\b\f\r\t\u0000"', r'"\ud83d\ude00\u20ac\u00e9"', r'"\ud83d"'),
    *(r'"\ude00\ud83d"', r'"\u-123"', r'"\u12"', r'"\x"', '"' + "long " * 300 + '"'),
    *("null", "nul", "false", "truee", "[]", "{}", "[{}]", "[{},]", '[{"t": "a", "t": "b"}]'),
]


@pytest.mark.parametrize("key", ["t", "i", "r", "b", "l", r"\u0074", "new"])
def test_arrows_parser_agrees_with_python_on_any_spelling(folder, key):
    def outcome():
        try:
            return repr(vars(result := read(folder / "a.jsonl", content)) | {"table": result.rows})
        except SeqassetsError as error:
            return str(error)

    odd_lines = ["{}", '{"i": 1} {"i": 2}\n{"l": [{"t": "a"}\n,{"t": "b"}]}', '{"i": 1}\0', "null"]
    for line in [*(f'{{"{key}" :\t{spelling} }}' for spelling in SPELLINGS), *odd_lines]:
        content = f"{SOUND}\n{line}\n"
        quick = outcome()
        with mock.patch.object(json_lines, "parse_objects", return_value=None):
            assert quick == outcome(), content


def test_lists_of_nothing_but_nulls_keep_their_items(folder):
    call = {"function": {"arguments": {"a": 1}}, "notes": [None] * 3}
    records = [{"gaps": [None] * 4, "tool_calls": [call]}, {"gaps": None, "tool_calls": None}]
    content = "".join(json.dumps(record) + "\n" for record in records)
    call["function"]["arguments"] = '{"a": 1}'
    assert read(folder / "a.jsonl", content).rows == records


def test_json_lines_longer_and_shorter_than_what_arrow_parses_at_once(folder):
    records = [{"t": "é" * (n % 7) + "x" * (3_000 if n == 150 else n)} for n in range(200)]
    content = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    with (
        mock.patch.object(json_lines, "_PARSED_AT_ONCE_BYTES", 500),
        mock.patch.object(json_lines, "_parse_exactly", wraps=json_lines._parse_exactly) as slow,
    ):
        assert read(folder / "a.jsonl", content).rows == records
    assert slow.call_count == 1
