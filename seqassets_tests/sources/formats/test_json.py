import json

import pyarrow as pa
import pytest

from seqassets.errors import SeqassetsError
from seqassets_tests.sources.reading import read

ROWS = [{"text": "a]", "day": "2024-01-01"}, {"text": "é", "day": "2024-01-02"}]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.json"


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        ("\n\n".join(map(json.dumps, ROWS)), [1, 3]),
        (json.dumps(ROWS), [1, 2]),
        (json.dumps(ROWS, indent=2), [2, 6]),
        ("\n".join(json.dumps(row, indent=2) for row in ROWS), [1, 5]),
    ],
)
def test_lines_and_arrays_are_told_apart(path, content, lines):
    result = read(path, content)
    assert (result.rows, result.lines) == (ROWS, lines)


@pytest.mark.parametrize("form", ['["{}", "x"]', '["{}", 1]', '"{}"'])
def test_strings_and_first_items_are_text(path, form):
    texts = [f"story {number}" for number in range(100)]
    assert read(path, "\n".join(map(form.format, texts))).table.to_pydict() == {"text": texts}


def test_jsonl_forces_lines(path):
    assert read(path, '["a", "b"]')["text"] == ["a", "b"]
    assert read(path, format="jsonl")["text"] == ["a"]


@pytest.mark.parametrize("bad", ['{"a": ', '{"a": "x"}{"a": "y"}', "7", '{"a": "\\udc00"}'])
@pytest.mark.parametrize("at", [0, 900])
def test_a_broken_line_is_set_aside(path, bad, at):
    lines = ['{"a": "x"}'] * 1_000
    lines[at] = bad
    result = read(path, "\n".join(lines))
    assert [(s.line, s.reason) for s in result.skipped] == [(at + 1, "malformed")]
    assert result["a"] == ["x"] * 999


@pytest.mark.parametrize("content", ['[\n"a",\n"b"', '[\n"a",\n{"b" 1}]', '[\n"a"\n"b"]'])
def test_a_broken_array_is_an_error(path, content):
    with pytest.raises(SeqassetsError, match=r"a\.json, line 3 is broken JSON"):
        read(path, content)


def test_a_comment_above_an_array_does_not_make_it_lines(path):
    with pytest.raises(SeqassetsError, match="line 1 is broken JSON"):
        read(path, '// made today\n[\n"a",\n"b"\n]')


def test_types_widen_without_loss(path):
    first = '{"n": 1, "s": null, "m": 1.0, "o": {"a": 1}, "big": 1}\n' * 100
    last = '{"n": 1.5, "s": "x", "m": [true], "o": {"b": "y"}, "big": 99999999999999999999, "k": 1}'
    rows = read(path, first + last, block_bytes=600).rows
    assert [rows[0], rows[-1]] == [
        {"n": 1.0, "s": None, "m": "1.0", "o": {"a": 1, "b": None}, "big": "1", "k": None},
        {"n": 1.5, "s": "x", "m": "[true]", "o": {"a": None, "b": "y"}, "big": "9" * 20, "k": 1},
    ]


@pytest.mark.parametrize("order", [1, -1])
def test_a_big_integer_among_floats_is_not_rounded(path, order):
    lines = ['{"n": 0.5}'] * 100 + ['{"n": 9007199254740993}']
    with pytest.raises(SeqassetsError, match=r"Set types: \{n: string\}"):
        read(path, "\n".join(lines[::order]))
    assert read(path, types={"n": "string"})["n"][::order][-1] == "9007199254740993"


def test_a_declared_key_is_always_present(path):
    result = read(path, '{"a": 1}', types={"b": "float32"})
    assert result.table.schema == pa.schema({"a": pa.int64(), "b": pa.float32()})


def test_a_needed_key_may_come_late_but_must_come(path):
    assert read(path, '{"a": 1}\n' * 99 + '{"B": "x"}', need=["b"])["b"][-2:] == [None, "x"]
    with pytest.raises(SeqassetsError, match=r'has no column "c"\. It has: a, B\.'):
        read(path, need=["c"])


def test_explode(path):
    content = '{"id": 1, "Scene": ["a", "b"]}\n{"id": 2, "Scene": []}\n{"id": 3, "Scene": ["c"]}'
    result = read(path, content, explode="scene", columns={"text": "scene", "id": "id"})
    assert result.table.to_pydict() == {"text": ["a", "b", "c"], "id": [1, 1, 3]}
    assert result.lines == [1, 1, 3]
    assert [(s.line, s.reason, s.malformed) for s in result.skipped] == [(2, "empty", False)]
    with pytest.raises(SeqassetsError, match="Set explode: in source to a column of lists"):
        read(path, explode="id")


@pytest.mark.parametrize("depth", [65, 100_000])
@pytest.mark.parametrize("form", ["{}", "[{}]"])
def test_deep_nesting_is_refused(path, depth, form):
    with pytest.raises(SeqassetsError, match="line 1 is nested deeper than the limit of 64"):
        read(path, form.format('{"a":' * depth + "1" + "}" * depth))


def test_nesting_at_the_limit_and_brackets_in_text_are_read(path):
    assert read(path, '{"a":' * 64 + '"[[[["' + "}" * 64).lines == [1]


def test_keys_that_are_data_are_refused_with_a_remedy(path):
    path.write_text("\n".join(json.dumps({"m": {f"k{n}": n}}) for n in range(2_100)))
    with pytest.raises(SeqassetsError, match=r"Set types: \{m: string\}"):
        read(path)
    assert read(path, types={"m": "string"})["m"][-1] == '{"k2099": 2099}'
