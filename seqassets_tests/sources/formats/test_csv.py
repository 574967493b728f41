import pytest

from seqassets.errors import SeqassetsError
from seqassets_tests.sources.reading import read

CLEAN = [{"smiles": "CC#N", "id": "007"}, {"smiles": "N", "id": "1e5"}]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.csv"


@pytest.mark.parametrize("need", [[], ["smiles"]])
@pytest.mark.parametrize(
    ("content", "lines"),
    [
        *((f"smiles{d}id\nCC#N{d}007\nN{d}1e5\n", [2, 3]) for d in ",;\t|"),
        ("sep=:\nsmiles:id\nCC#N:007\nN:1e5\n", [3, 4]),
        ("smiles,id\r\nCC#N,007\r\nN,1e5", [2, 3]),
        ("smiles,id\rCC#N,007\rN,1e5\r\x1a", [2, 3]),
        ("\nsmiles,id\n\nCC#N,007\n,\n , , ,\nN,1e5\n\n", [4, 7]),
        ("My molecules\n\n# one, two\nsmiles,id\nCC#N,007\nN,1e5\n", [5, 6]),
        ("My molecules,\n,\nsmiles,id\nCC#N,007\nN,1e5\n", [4, 5]),
        ('smiles , id\n CC#N , "007" \n"N\n",1e5\u00a0\n', [2, 3]),
        ('smiles,id\n"CC#N\n",007\n"N\n",1e5\n', [2, 4]),
        ("smiles,id,\nCC#N,007,\nN,1e5,\n", [2, 3]),
        ("smiles,id\nCC#N,007,\nN,1e5,\n", [2, 3]),
        ("smiles,id,\nCC#N,007\nN,1e5\n", [2, 3]),
    ],
)
def test_ordinary_files_give_the_clean_rows(path, content, lines, need):
    result = read(path, content, need=need)
    assert (result.rows, result.lines, result.skipped) == (CLEAN, lines, [])


@pytest.mark.parametrize("header", [" SMILES ,id", "#Smiles,id", "Made on 1 May, by us\nsmiles,id"])
def test_a_named_column_finds_the_header_and_takes_the_projects_spelling(path, header):
    assert read(path, header + "\nCC#N,007\nN,1e5\n", need=["smiles"]).rows == CLEAN


def test_an_exact_spelling_wins_and_two_near_ones_are_refused(path):
    assert read(path, "Id,id\na,b\n", need=["id"]).rows == [{"Id": "a", "id": "b"}]
    with pytest.raises(SeqassetsError, match='could be "ID": "Id" and "id"'):
        read(path, need=["ID"])


@pytest.mark.parametrize("need", [[], ["text"]])
def test_one_column_stays_one_column(path, need):
    texts = ["Yes, it is", "No; never", "NA", "text", "text, too", "a, b, c", "#tag"]
    assert read(path, "\n".join(["text", *texts]), need=need)["text"] == texts


def test_names(path):
    names = ["smiles", "id"]
    assert read(path, "# note\nCC#N;007\nN;1e5\n", names=names).rows == CLEAN
    assert read(path, "SMILES,ID\nCC#N,007\nN,1e5\n", names=names).rows == CLEAN
    assert read(path, "a,b\nx,y\nCC#N,007\nN,1e5\n", names=names, header_line=2).rows == CLEAN
    with pytest.raises(SeqassetsError, match="has 3 cells on line 1, but names: in source lists 2"):
        read(path, "C,1,2\nN,3,4\n", names=names)


def test_another_header_under_names_is_set_aside(path):
    result = read(path, "mol,n\nC,1\n", names=["smiles", "id"])
    assert (result["smiles"], result.skipped[0].reason) == (["C"], "row of column names")
    assert read(path, names=["smiles", "id"], all_rows=True)["smiles"] == ["mol", "C"]
    assert read(path, "N,NA\nC,1\n", names=["smiles", "id"])["smiles"] == ["N", "C"]


def test_unnamed_and_repeated_columns_are_kept(path):
    result = read(path, ",a,a\n0,x,y\n")
    assert result.rows == [{"column_1": "0", "a": "x", "a_3": "y"}]
    assert 'repeats "a"' in result.warnings[0]


def test_malformed_records_are_set_aside_and_spare_their_neighbours(path):
    result = read(path, 'a,b\nw,1\nCCO,1,2\n"open,2\nx,3\n"y",4\nshort\na,b\n5" nail,"6" wide\n')
    assert result["a"] == ["w", "x", "y", '5" nail']
    assert result.lines == [2, 5, 6, 9]
    assert [(s.line, s.reason, s.value, s.malformed) for s in result.skipped] == [
        (3, "malformed", "expected 2 cells, found 3: CCO,1,2", True),
        (4, "malformed", 'unclosed quote: "open,2', True),
        (7, "malformed", "expected 2 cells, found 1: short", True),
        (8, "repeated header", "a", False),
    ]


def test_quotes_can_be_plain_text(path):
    assert read(path, 'a\tb\n"x\t1\ny"\t2\n', quotes=False)["a"] == ['"x', 'y"']


def test_typed_cells(path):
    content = "x;n;ok\n1,5;+3;Yes\n\u22122.5;4.0;0\nNA;;\nabc;1;1\n1;300;1\n1e99;1;1\n1;1.000;1\n"
    result = read(path, content, types={"X": "float32", "n": "int8", "ok": "bool"})
    assert result.table.to_pydict() == {
        "X": [1.5, -2.5, None],
        "n": [3, 4, None],
        "ok": [True, False, None],
    }
    assert [record.line for record in result.skipped] == [5, 6, 7, 8]
    assert result.skipped[0].value == '"X" is not float32: abc'


def test_thousands_separators_that_cannot_be_decimal_marks(path):
    cells = ["1,200.5", "1.200,5", "1\u00a0200,5", "1,200,500", "1.200.500", "1.2.3"]
    result = read(path, "\n".join(["x;y", *(f"{c};a" for c in cells)]), types={"x": "float64"})
    assert result["x"] == [1200.5, 1200.5, 1200.5, 1_200_500, 1_200_500]
    assert [record.line for record in result.skipped] == [7]


def test_no_decimal_comma_where_commas_delimit(path):
    result = read(path, 'x,y\n"1,500",a\n2,b\n', types={"x": "float64"})
    assert (result["x"], result.skipped[0].line) == ([2.0], 2)


def test_a_missing_column(path):
    with pytest.raises(SeqassetsError) as error:
        read(path, "Smiles_Canonical,id\nCCO,1\n", need=["smiles"])
    assert str(error.value) == (
        'a.csv has no column "smiles". It has: Smiles_Canonical, id. Set column: in stages.first.'
        " If line 1 is a row, list the columns with names: in source."
    )


def test_columns_and_concat(path):
    path.write_text("id,Title,s1,s2\n1,T,One.,Two.\n")
    assert read(path, columns=["title", 1]).rows == [{"title": "T", "id": "1"}]
    assert read(path, columns={"text": 2}, need=["text"]).rows == [{"text": "T"}]
    result = read(path, columns=["id"], concat={"text": [3, "S2"]}, split_column="title")
    assert result.rows == [{"id": "1", "text": "One. Two.", "title": "T"}]
    with pytest.raises(SeqassetsError, match=r"has no column 9\. It has: id, Title, s1, s2"):
        read(path, columns=[9])
    with pytest.raises(SeqassetsError, match="columns: in source leaves out"):
        read(path, columns=["id"], need=["s1"])
