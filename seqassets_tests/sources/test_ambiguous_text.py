"""Text files that can be read in two ways: the file decides, or else a setting does."""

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
# These put it past the records that show a table's layout.
MANY_ROWS = "plain,1\n" * 40_000
PAGE = "<!doctype html>\n<title>Quota exceeded</title>\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.csv"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("ambiguous")


def refusal(path, content=None, **settings):
    with pytest.raises(SeqassetsError) as error:
        read(path, content, **settings)
    return str(error.value)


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
    content = ROWS + f"{written},2\nF/C=C\\F,3\n" * 2
    assert quietly(path, content)["k"][100:] == [meant, "F/C=C\\F"] * 2
    assert quietly(path, escape="backslash").table == read(path, block_bytes=7).table
    assert meant not in read(path, escape="quote")["k"]


def test_backslashes_that_first_come_late(path):
    late = MANY_ROWS + r'"a \"b\"",2'
    assert quietly(path, ROWS + late, block_bytes=50_000)["k"][-1] == 'a "b"'
    # The two backslashes were read as two, and would have to be one.
    message = refusal(path, ROWS + '"C:\\\\",1\n' + late, block_bytes=50_000)
    assert "line 40103 has a backslash" in message and "escape: backslash" in message


def test_one_backslash_that_a_standard_file_contradicts_is_set_aside(path):
    result = read(path, ROWS + '"C:\\",1\n"D:\\",2\n"a \\"b\\" c",3\n')
    assert (result["k"][100:], [s.line for s in result.skipped]) == (["C:\\", "D:\\"], [104])


def test_a_backslash_in_a_standard_file_is_text(path):
    content = "k,n\n" + r'"C:\dir\",1' + "\n" + r'"{""a"": ""\""""}",2' + '\n5" nail,3\n'
    assert quietly(path, content)["k"] == ["C:\\dir\\", r'{"a": "\""}', '5" nail']


@pytest.mark.parametrize("untidy", ["", '5" nail,4\n'])
def test_space_inside_quotes(path, untidy):
    content = ROWS + ' bare cell ,"2"\n\n" ",""\n"\tgo on\n",3\n" Paris\n",3\n" ",5\n' + untidy
    assert quietly(path, content)["k"][100:104] == ["bare cell", "\tgo on\n", "Paris", " "]
    assert quietly(path, trim=True)["k"][100:104] == ["bare cell", "go on", "Paris", ""]
    assert quietly(path, trim=False)["k"][100:103] == [" bare cell ", "\tgo on\n", " Paris\n"]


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


@pytest.mark.parametrize("delimiter", "\t|,;")
def test_a_quote_that_would_join_rows_is_text(path, delimiter):
    content = ROWS + '"Stop,2\n\nor not,3\nnow",4\n"Yes.",5\n'
    texts = ['"Stop', "or not", 'now"', '"Yes."']
    assert quietly(path, content.replace(",", delimiter))["k"][100:] == texts
    assert quietly(path, quotes=True)["n"][100:] == ["4", "5"]


def test_speech_in_a_plain_tsv_keeps_its_quotes(path):
    texts = ["No.", '"Yes."', '"Go," he said.', "Then.", '"Never closed', "End."]
    content = "n\tk\n" + "".join(f"{n}\t{text}\n" for n, text in enumerate(texts))
    assert quietly(path, content)["k"] == texts


def test_joined_rows_that_first_come_late(path):
    late = (MANY_ROWS + '"Stop,2\nnow",4\n').replace(",", "\t")
    assert quietly(path, "k\tn\n" + late, block_bytes=50_000)["k"][-2:] == ['"Stop', 'now"']
    message = refusal(path, 'k\tn\n"Yes."\t1\n' + late, block_bytes=50_000)
    assert "line 40003 has a quote that closes on line 40004" in message
    assert "quotes: false" in message


def test_a_quote_that_joins_rows_of_one_column(tmp_path):
    content = 'line\n"Come in.\nSit down."\n'
    assert "quotes: false" in refusal(tmp_path / "a.tsv", content, need=["line"])
    assert quietly(tmp_path / "a.csv", content, need=["line"])["line"] == ["Come in.\nSit down."]


@pytest.mark.parametrize("delimiter", "\t,")
@pytest.mark.parametrize(
    "texts",
    [["Dear Ann\nThanks"], ["Dear Ann\nYes, thanks"], ["if x:\n\tgo"], ['a "b"', "c\nd\te"]],
)
def test_what_the_csv_module_quotes_is_one_cell(path, texts, delimiter):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows([("n", "k"), *enumerate(["a"] * 5 + texts)])
    assert quietly(path, out.getvalue())["k"][5:] == texts


def test_a_quoted_cell_is_never_a_comment(path):
    result = quietly(path, '# by hand\n"# Setup";a\n"#";b\nUse;c\n', names=["md", "tag"])
    assert result["md"] == ["# Setup", "#", "Use"]
    assert quietly(path, '"# of legs",name\n4,cat\n2,hen\n')["# of legs"] == ["4", "2"]


def test_a_comment_that_has_the_cells_of_a_row(path):
    names = ["md", "tag"]
    assert quietly(path, "# By Ann, in May\nDone,c\n", names=names)["tag"] == ["c"]
    message = refusal(path, "# Setup,a\n## Use,b\nDone,c\n", names=names)
    assert "line 1 starts with #" in message and "comments: false" in message
    assert quietly(path, names=names, comments=False)["tag"] == ["a", "b", "c"]
    assert quietly(path, names=names, comments=True)["tag"] == ["c"]


@pytest.mark.parametrize(
    "content",
    [
        "town,1990,2000\nRye,4100,3900\nHove,7,8\n",
        "0,1,2\n0.5,0.25,1\n",
        "drug;10;1\nA;0,5;0,7\n",
        "V1,V2\nV3,V4\n",
        "CC,NC,CO\nCN,OC,SC\n",
        "400.5,401.0\n0.2,0.3\n",
    ],
)
def test_any_cells_may_name_columns(path, content):
    header = content.splitlines()[0].replace(";", ",").split(",")
    assert read(path, content).table.column_names == header
    assert read(path).table == quietly(path, header_line=1).table


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("#id,mass\n1,2.5\n2,3.5\n", 1),
        ("# x,y\n1,2\n3,4\n", 1),
        ("# made,today\nid,mass\n1,2.5\n", 2),
        ("Exported,today,\nid,mass,n\n1,2.5,3\n", 2),
        ("Exported,today\n\nen,de,fr\ncat,Katze,chat\n", 3),
        ("Pets, by language\nen,de,fr\ncat,Katze,chat\n", 2),
        ("a,b,\n1,2,3\n4,5,6\n", 1),
    ],
)
def test_a_line_above_the_first_of_full_width(path, content, line):
    assert read(path, content).rows == read(path, header_line=line).rows != []


def test_two_lines_that_could_be_the_header(path):
    message = refusal(path, "#en,de\ncat,Katze\ndog,Hund\n")
    assert "header_line: 1 or header_line: 2" in message
    assert quietly(path, need=["en"])["en"] == ["cat", "dog"]


@pytest.mark.parametrize(
    "content",
    [
        "liver,lung\nTP53,4,0\nEGFR,1,7\n",
        '"liver","lung"\n"a","high","0"\n"b","low","7"\n',
        "liver\tlung\n1\thigh\t0\n2\tlow\t7\n",
    ],
)
@pytest.mark.parametrize("need", [[], ["lung"]])
def test_row_names_as_r_writes_them(path, content, need):
    result = quietly(path, content, need=need)
    assert (result.table.column_names, result["lung"]) == (
        ["column_1", "liver", "lung"],
        ["0", "7"],
    )
    assert quietly(path, names=["a", "b", "c"], header_line=1)["c"] == ["0", "7"]
    assert len(read(path, header_line=1, row_names=False).skipped) == 2


def test_a_header_that_may_lack_its_first_name_or_its_last(path):
    message = refusal(path, "smiles,mass\nCCO,46,1\nCCN,45,2\n", need=["smiles"])
    assert "row_names: true" in message and "names:" in message
    assert quietly(path, need=["smiles"], row_names=True)["smiles"] == ["46", "45"]


def test_row_names_over_empty_last_cells_must_be_set(path):
    content = "kind,note\nRex,dog,\nTom,cat,\n"
    assert quietly(path, content, header_line=1)["kind"] == ["Rex", "Tom"]
    assert quietly(path, need=["kind"], row_names=True)["kind"] == ["dog", "cat"]


def test_many_repeated_names_get_one_warning(path):
    (warning,) = read(path, "g,g,g,g\n1,2,3,4\n").warnings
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
    assert "set format: text" in refusal(tmp_path / "a.txt", PAGE, unit=unit)
    assert "web page" in refusal(tmp_path / "b.txt", "<Error><Code>AccessDenied</Code>", unit=unit)
    assert "\n".join(quietly(tmp_path / "a.txt", format="text", unit=unit)["text"]) in PAGE


def test_html_that_is_plainly_meant(tmp_path):
    assert quietly(tmp_path / "a.html", PAGE, unit="file")["text"] == [PAGE]
    assert quietly(tmp_path / "a.txt", "<header> is a tag\n<html>\n").lines == [1, 2]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_carriage_return_among_line_feeds(tmp_path, end):
    path = tmp_path / "a.txt"
    kept = quietly(path, f"a plain line{end}" * 100 + f"10%\r90%{end}" * 2)
    assert (kept["text"][99:], kept.lines[-1]) == (["a plain line", "10%\r90%", "10%\r90%"], 102)
    assert quietly(path, block_bytes=1) == quietly(path, cr_ends_line=False) == kept
    assert quietly(path, cr_ends_line=True)["text"][100:] == ["10%", "90%"] * 2


@pytest.mark.parametrize("content", ["a\rb\rc", "a\rb\rc\r", "a\rb\rc\n", "a\r\r\nb\r\r\nc\r\r\n"])
def test_carriage_returns_that_end_lines(tmp_path, content):
    result = quietly(tmp_path / "a.txt", content)
    assert (result["text"], result.lines) == (["a", "b", "c"], [1, 2, 3])


def test_as_many_carriage_returns_as_line_feeds(tmp_path):
    message = refusal(tmp_path / "a.txt", "a\nb\nc\rd\re\n")
    assert "line 3" in message and "cr_ends_line: true" in message


def test_the_header_shows_what_ends_a_tables_lines(path):
    assert quietly(path, 'k,n\na\rb,1\n"c\rd",2\n')["k"] == ["a\rb", "c\rd"]
    assert quietly(path, 'k,n\r"a\nb\nc",1\r"d\ne\nf",2\r')["k"] == ["a\nb\nc", "d\ne\nf"]
