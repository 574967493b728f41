"""Text files that can be read in two ways: one warning, and a setting for each way."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqassets import SeqassetsError
from seqassets_tests.sources.reading import read
from seqassets_tests.sources.test_any_block_size import seeded, sizes

# These put what follows them past the first bytes of the file, which are read in one piece.
ROWS = "k,n\n" + "plain,1\n" * 100
PAGE = "<!doctype html>\n<title>Quota exceeded</title>\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.csv"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ambiguous")


def only_warning(path, content=None, **settings):
    (warning,) = read(path, content, **settings).warnings
    assert read(path, block_bytes=7, **settings).warnings == [warning]
    return warning


def quietly(path, content=None, **settings):
    result = read(path, content, **settings)
    assert (result.warnings, result.skipped) == ([], [])
    return result


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (r'"a \"b\" c"', 'a "b" c'),
        (r'"7\""', '7"'),
        (r'"say \", then stop"', 'say ", then stop'),
        ('"one\ntwo \\"x\\""', 'one\ntwo "x"'),
        (r'"C:\\ \"d\" \w"', r'C:\ "d" \w'),
    ],
)
def test_backslashes_before_quotes(path, written, meant):
    warning = only_warning(path, ROWS + f"{written},2\nF/C=C\\F,3\n" * 2, need=["k"])
    assert "line 102 seems to escape" in warning and "escape: backslash" in warning
    assert quietly(path, escape="backslash")["k"][100:] == [meant, "F/C=C\\F"] * 2
    assert read(path, need=["k"], escape="quote").warnings == []


def test_a_backslash_in_a_standard_file_is_text(path):
    content = "k,n\n" + r'"C:\dir\",1' + "\n" + r'"{""a"": ""\""""}",2' + '\n5" nail,3\n'
    assert quietly(path, content)["k"] == ["C:\\dir\\", r'{"a": "\""}', '5" nail']


@pytest.mark.parametrize("untidy", ["", '5" nail,4\n'])
def test_space_inside_quotes(path, untidy):
    content = ROWS + ' bare ,"2"\n\n" ",""\n"\tpass\n",3\n" Paris",3\n' + untidy
    warning = only_warning(path, content)
    assert "line 105 has space" in warning and '"k"' in warning and "trim: false" in warning
    assert quietly(path, trim=True)["k"][100:103] == ["bare", "pass", "Paris"]
    assert quietly(path, trim=False)["k"][100:103] == [" bare ", "\tpass\n", " Paris"]


def test_space_that_cannot_matter_gets_no_warning(path):
    content = 'k,n\n"a"," 1"\nb ,2\n'
    assert quietly(path, content, columns=["k"])["k"] == ["a", "b"]
    assert quietly(path, types={"n": "int8"})["n"] == [1, 2]


def test_keeping_space_changes_nothing_else(path):
    result = read(path, "k , n\na , 1\n , \nk , n\nTotal , 1\n", trim=False, types={"n": "int8"})
    assert result.rows == [{"k": "a ", "n": 1}]
    assert [record.reason for record in result.skipped] == ["repeated header", "row of totals"]


@seeded
@given(st.lists(st.text('a ,"\n\\', max_size=6), max_size=8), sizes)
def test_without_trimming_cells_are_as_written(folder, texts, size):
    out = io.StringIO()
    csv.writer(out).writerows([text, 1] for text in texts)
    content = ROWS + out.getvalue()
    result = quietly(folder / "a.csv", content, trim=False, quotes=True, block_bytes=size)
    assert result["k"][100:] == texts


@pytest.mark.parametrize("delimiter", "\t|,")
def test_a_quote_that_joins_rows(path, delimiter):
    content = ROWS + '"Stop,2\n\nor not,3\nnow",4\n' * 2
    warning = only_warning(path, content.replace(",", delimiter))
    assert "line 102 has a quote that closes on line 105" in warning and "quotes: false" in warning
    assert quietly(path, quotes=False)["k"][100:] == ['"Stop', "or not", 'now"'] * 2
    assert quietly(path, quotes=True)["n"][100:] == ["4", "4"]


def test_a_quote_that_joins_rows_of_one_column(tmp_path):
    content = 'line\n"Come in.\nSit down."\n'
    assert "quotes: false" in only_warning(tmp_path / "a.tsv", content, need=["line"])
    assert quietly(tmp_path / "a.csv", content, need=["line"])["line"] == ["Come in.\nSit down."]


@pytest.mark.parametrize(
    "content", ['n\tk\n1\t"Dear Ann\nThanks"\n', 'n,k\n0,"a, b"\n1,"Dear Ann\nYes, thanks"\n']
)
def test_a_real_cell_of_several_lines_gets_no_warning(path, content):
    assert quietly(path, content)["k"][-1].startswith("Dear Ann\n")


def test_a_quoted_cell_is_never_a_comment(path):
    result = quietly(path, '# by hand\n"# Setup";a\n"#";b\nUse;c\n', names=["md", "tag"])
    assert result["md"] == ["# Setup", "#", "Use"]
    assert quietly(path, '"# of legs",name\n4,cat\n2,hen\n')["# of legs"] == ["4", "2"]


def test_a_comment_that_has_the_cells_of_a_row(path):
    names = ["md", "tag"]
    warning = only_warning(path, "# Setup,a\n## Use,b\nDone,c\n", names=names)
    assert "line 1 starts with #" in warning and "comments: false" in warning
    assert quietly(path, names=names, comments=False)["tag"] == ["a", "b", "c"]
    assert quietly(path, names=names, comments=True)["tag"] == ["c"]


@pytest.mark.parametrize(
    "content",
    ["town,1990,2000\nRye,4100,3900\nHove,7,8\n", "0,1,2\n0.5,0.25,1\n", "drug;1;10\nA;0,5;0,7\n"],
)
def test_numbers_may_name_columns(path, content):
    assert "header_line: 1 confirms it" in only_warning(path, content)
    header = content.splitlines()[0].replace(";", ",").split(",")
    assert read(path).table == quietly(path, header_line=1).table
    assert read(path).table.column_names == header


@pytest.mark.parametrize(
    "content", ["Ann,1950,2010\nBob,1931,1999\n", "a,1,2\nb,3,4\n", "a,9,2\nb,0.5,1.5\n"]
)
def test_numbers_like_those_below_are_still_data(path, content):
    with pytest.raises(SeqassetsError, match="seems to have no header"):
        read(path, content)


@pytest.mark.parametrize("need", [[], ["liver"]])
def test_row_names(path, need):
    warning = only_warning(path, "liver,lung\nTP53,4,0\nEGFR,1,7\n", need=need)
    assert "row_names: true" in warning
    rows = [["TP53", "4", "0"], ["EGFR", "1", "7"]]
    result = quietly(path, need=need, row_names=True)
    assert result.rows == [dict(zip(["column_1", "liver", "lung"], r, strict=True)) for r in rows]
    assert read(path, need=need).rows == result.rows
    assert quietly(path, names=["a", "b", "c"], header_line=1)["c"] == ["0", "7"]
    assert len(read(path, header_line=1, row_names=False).skipped) == 2


def test_row_names_over_empty_last_cells_must_be_set(path):
    content = "kind,note\nRex,dog,\nTom,cat,\n"
    assert quietly(path, content, header_line=1)["kind"] == ["Rex", "Tom"]
    assert quietly(path, need=["kind"], row_names=True)["kind"] == ["dog", "cat"]


def test_many_repeated_names_get_one_warning(path):
    warning = only_warning(path, "g,g,g,g\n1,2,3,4\n")
    assert '"g_2", and 2 more' in warning and "names: and header_line: 1" in warning
    assert quietly(path, names=list("abcd"), header_line=1)["d"] == ["4"]


@pytest.mark.parametrize("start", ["", "\ufeff\r\n", '<?xml version="1.0"?>\n<!-- a\nb -->'])
@pytest.mark.parametrize(
    ("name", "format"),
    [("a.tsv", None), ("a.smi", None), ("a.json", None), ("a.jsonl", "jsonl"), ("a.txt", "e2e")],
)
def test_a_web_page_is_refused(tmp_path, name, format, start):
    with pytest.raises(SeqassetsError, match=f"{name} is a web page"):
        read(tmp_path / name, start + PAGE, format=format)


@pytest.mark.parametrize("unit", ["line", "paragraph", "file"])
def test_a_web_page_may_be_meant_as_text(tmp_path, unit):
    assert "set format: text" in only_warning(tmp_path / "a.txt", PAGE, unit=unit)
    assert "\n".join(quietly(tmp_path / "a.txt", format="text", unit=unit)["text"]) in PAGE


def test_html_that_is_plainly_meant(tmp_path):
    assert quietly(tmp_path / "a.html", PAGE, unit="file")["text"] == [PAGE]
    assert quietly(tmp_path / "a.txt", "<header> is a tag\n<html>\n").lines == [1, 2]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_carriage_return_among_line_feeds(tmp_path, end):
    path = tmp_path / "a.txt"
    warning = only_warning(path, f"a plain line{end}" * 100 + f"10%\r90%{end}" * 2)
    assert "line 101 has a carriage return" in warning and "cr_ends_line: false" in warning
    assert quietly(path, cr_ends_line=True)["text"][100:] == ["10%", "90%"] * 2
    kept = quietly(path, cr_ends_line=False, block_bytes=1)
    assert (kept["text"][99:], kept.lines[-1]) == (["a plain line", "10%\r90%", "10%\r90%"], 102)


def test_carriage_returns_before_the_first_line_feed(tmp_path):
    path = tmp_path / "a.txt"
    assert len(quietly(path, "a plain line\r" * 100).rows) == 100
    assert "line 1 has a carriage return" in only_warning(path, "a plain line\r" * 100 + "b\n")


def test_a_carriage_return_in_a_cell(path):
    assert quietly(path, 'k,n\na\rb,1\n"c\rd",2\n', cr_ends_line=False)["k"] == ["a\rb", "c\rd"]
