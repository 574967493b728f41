import pytest

from seqassets import SeqassetsError
from seqassets_tests.sources.reading import read


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_only_lines_with_one_double_bar_are_rows(tmp_path, end):
    lines = ["a | b || café ", "no bars", "", "a||b||c", "||", "last||one"]
    found = read(tmp_path / "a.txt", end.join(lines), format="e2e", block_bytes=8)
    assert found["source"] == ["a | b ", "", "last"]
    assert found["text"] == [" café \n", "\n", "one\n"]
    assert found.lines == [1, 5, 6]
    assert [(record.line, record.reason, record.value) for record in found.skipped] == [
        (2, "malformed", "expected one ||, found 0: no bars"),
        (4, "malformed", "expected one ||, found 2: a||b||c"),
    ]


def test_constants_add_columns_and_replace_none(tmp_path):
    constants = {"story": True, "kind": "x"}
    found = read(
        tmp_path / "a.csv", "a,b\nc,2\n", constants=constants, columns=["b"], need=["kind"]
    )
    assert found.rows == [{"b": "2", **constants}]
    with pytest.raises(SeqassetsError, match='already has a column "b"'):
        read(tmp_path / "a.csv", constants={"b": 1})
