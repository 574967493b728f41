import json
import math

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
    assert read(path, "\n".join(map(form.format, texts)))["text"] == texts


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


@pytest.mark.parametrize("depth", [64, 100_000])
@pytest.mark.parametrize("form", ["{}", "[{}]"])
def test_deep_nesting_is_refused(path, depth, form):
    with pytest.raises(SeqassetsError, match="line 1 is nested deeper than the limit of 63"):
        read(path, form.format('{"a":' * depth + "1" + "}" * depth))


def test_nesting_at_the_limit_and_brackets_in_text_are_read(path):
    assert read(path, '{"a":' * 63 + '"[[[["' + "}" * 63, records=False).lines == [1]


def test_keys_that_are_data_are_refused_with_a_remedy(path):
    path.write_text("\n".join(json.dumps({"m": {f"k{n}": n}}) for n in range(2_100)))
    with pytest.raises(SeqassetsError, match=r"Set types: \{m: string\}"):
        read(path)
    assert read(path, types={"m": "string"})["m"][-1] == '{"k2099": 2099}'


block_sizes = pytest.mark.parametrize("size", [40, 3_000, 1 << 20])


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@block_sizes
def test_items_after_the_first_are_kept(path, size):
    records = [["sun"]] * 200 + [["moon", "lune"], ["star", "étoile"]] * 100
    result = read(path, as_lines(records), block_bytes=size)
    assert result["text"] == [record[0] for record in records]
    assert result["column_2"] == [None] * 200 + ["lune", "étoile"] * 100
    named = read(path, names=["en", "fr"], block_bytes=size)
    assert (named["en"], named.warnings) == (result["text"], [])
    assert named["fr"] == [None] * 200 + ["lune", "étoile"] * 100


@pytest.mark.parametrize("write", [as_lines, json.dumps])
def test_named_items_are_of_any_kind_and_none_is_dropped(path, write):
    result = read(path, write([[7, ["x"]], [8, [], "more"], [9, None]]), names=["n", "tags"])
    assert result.rows == [{"n": 7, "tags": ["x"]}, {"n": 9, "tags": None}]
    assert [(s.line, s.value[:25]) for s in result.skipped] == [(2, "3 items, but names: has 2")]


def test_a_surplus_item_among_tidy_lines_is_not_dropped(path):
    result = read(path, as_lines([["a", "b"]] * 200 + [["a", "b", "c"]]), names=["x", "y"])
    assert (len(result.rows), [s.line for s in result.skipped]) == (200, [201])


def test_one_line_of_named_items_is_one_row(tmp_path):
    assert read(tmp_path / "a.jsonl", '[1, "b"]', names=["n", "s"]).rows == [{"n": 1, "s": "b"}]


@block_sizes
@pytest.mark.parametrize("indent", [None, 1])
def test_a_wrapping_object_gives_its_records(path, indent, size):
    wrapper = {"ids": [1, 2], "about": {"items": [0]}, "items": ROWS * 50, "version": 12345}
    result = read(path, json.dumps(wrapper, indent=indent), block_bytes=size)
    assert (result.rows, result.lines[:2]) == (ROWS * 50, [12, 16] if indent else [1, 2])
    # The file is larger than a record may be, so it is streamed.
    assert read(path, records="items", block_bytes=size, max_record_bytes=200) == result
    assert read(path, records=False).rows == read(path, need=["version"]).rows == [wrapper]
    assert read(path, explode="items")["items"] == ROWS * 50
    with pytest.raises(SeqassetsError, match=r"limit of 200 bytes.*set records: in source"):
        read(path, block_bytes=size, max_record_bytes=200)


@pytest.mark.parametrize(
    ("wrapper", "remedy"),
    [
        ({"q1": ROWS[0], "q2": ROWS[1]}, "on a line of its own"),
        ({"train": ROWS * 2, "test": ROWS}, "Set records: train in source"),
        ({"title": "Days", "entries": ROWS}, "Set records: entries in source"),
    ],
)
def test_an_object_that_may_be_one_row_or_many_is_refused(path, wrapper, remedy):
    with pytest.raises(SeqassetsError, match=f"a.json is one object.*{remedy}.*records: false"):
        read(path, json.dumps(wrapper))
    assert read(path, records=False).rows == [wrapper]


def test_the_needed_columns_show_which_key_holds_the_records(path):
    wrapper = {"authors": [{"name": "Ann"}], "entries": ROWS}
    assert read(path, json.dumps(wrapper), need=["day"]).rows == ROWS


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", '{"text": "A note of some length.", "tags": ["a", "b"]}'),
        ("a.json", json.dumps({"messages": [{"role": "user", "content": "Hi"}] * 2})),
        ("a.json", json.dumps([{"turns": ROWS}])),
        ("a.json", as_lines([{"turns": ROWS}] * 2)),
        ("a.jsonl", as_lines([{"turns": ROWS}])),
    ],
)
def test_an_object_that_is_a_record_is_a_row(tmp_path, name, content):
    assert len(read(tmp_path / name, content).rows) == len(content.splitlines())


def test_each_page_gives_its_records(path):
    pages = as_lines([{"hits": ["a", "b"]}, {"hits": []}, {"next": None, "hits": ["c"]}])
    result = read(path, pages, records="hits")
    assert (result["text"], result.lines) == (["a", "b", "c"], [1, 1, 3])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"Hits": ["a"]}', 'no key "hits". Did you mean "Hits"'),
        ('{"hits": {"a": 1}}', '"hits" does not hold an array'),
        ('["a"]', "does not start an object"),
        ('{"hits": ["a"]', "ends before its object does"),
        ('{"hits" ["a"]}', "expected a key and a colon"),
        ('// page 1\n{"hits": []}', "JSON has no comments"),
        ('{"n":', "broken JSON"),
    ],
)
def test_records_that_are_not_there_are_an_error(path, content, message):
    with pytest.raises(SeqassetsError, match=message):
        read(path, content, records="hits")


@block_sizes
@pytest.mark.parametrize("indent", [None, 2])
def test_records_encoded_twice_are_decoded(path, indent, size):
    texts = [json.dumps(row, indent=indent) for row in ROWS * 100]
    assert read(path, as_lines(texts), block_bytes=size).rows == ROWS * 100
    assert read(path, types={"text": "string"}, block_bytes=size)["text"] == texts
    assert read(path, json.dumps(json.dumps(ROWS, indent=indent))).rows == ROWS
    assert read(path, as_lines(["{{cite}}", *texts]))["text"] == ["{{cite}}", *texts]
    assert read(path, as_lines(['{"a": 1}'] * 2), need=["text"])["text"] == ['{"a": 1}'] * 2


@block_sizes
@pytest.mark.parametrize(("usual", "odd"), [("red", ["red"]), ("red", {"r": 1}), (["red"], "red")])
def test_a_mix_of_text_and_lists(path, usual, odd, size):
    values = [usual] * 3 + [odd, None] + [usual] * 200 + [odd]
    kept = read(path, as_lines({"v": value} for value in values), block_bytes=size)
    assert kept.table["v"].type == pa.json_()
    assert [text and json.loads(text) for text in kept["v"]] == values
    for use in {"need": ["V"]}, {"concat": {"text": ["v"]}}:
        result = read(path, block_bytes=size, **use)
        assert result.table[0].to_pylist() == [value for value in values if value != odd]
        assert [(s.line, s.value[:10]) for s in result.skipped] == [
            (n, '"v" holds ') for n in (4, 206)
        ]
    assert result["text"][:4] == ["red", "red", "red", None]
    assert len(read(path, need=["v"], types={"v": "string"}, block_bytes=size).rows) == 206


@block_sizes
@pytest.mark.parametrize("write", [as_lines, json.dumps])
@pytest.mark.parametrize("order", [1, -1])
def test_a_bare_nan_is_null_except_among_floats(path, write, order, size):
    full = {"s": "NaN", "l": ["x"], "b": True, "i": 3, "o": {"s": "y"}, "in": ["z"]}
    gaps = dict.fromkeys(full, math.nan) | {"o": {"s": math.nan}, "in": [math.nan]}
    nulls = dict.fromkeys(full) | {"o": {"s": None}, "in": [None]}
    records = [gaps | {"f": math.nan, "t": math.nan}] * 99 + [full | {"f": 0.5, "t": 1}]
    result = read(path, write(records[::order]), block_bytes=size, types={"t": "float32"})
    assert result.table.select(list(full)).to_pylist()[::order] == [nulls] * 99 + [full]
    assert [sum(map(math.isnan, result[key])) for key in "ft"] == [99, 99]
    assert result.warnings == []
