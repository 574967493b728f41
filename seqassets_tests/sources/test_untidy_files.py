"""Files as spreadsheets and people save them."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqassets import SeqassetsError
from seqassets_tests.sources.reading import read
from seqassets_tests.sources.test_any_block_size import line_ends, seeded, sizes

HEADER, BODY = "name,mass,count\n", "salt,1.5,2\nsugar,2.5,3\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.csv"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("untidy")


def numbers(path, cells, **settings):
    content = "\n".join(["x;y", *(f"{cell};a" for cell in cells)])
    return read(path, content, types={"x": "float64"}, **settings)["x"]


@pytest.mark.parametrize("cells", [["7", "1,234"], ["0.5", "1,234", "0,5"]])
def test_a_comma_that_may_be_either_mark_is_refused_until_decimal_is_set(path, cells):
    with pytest.raises(SeqassetsError, match=r"line 3: 1,234 .* 1\.234 or 1234\. Set decimal:"):
        numbers(path, cells)
    assert numbers(path, cells, decimal="comma")[1] == 1.234
    assert numbers(path, cells, decimal="point")[1] == 1234


@seeded
@given(
    st.lists(st.integers(-(10**10), 10**10) | st.integers(0, 10**6), max_size=8),
    st.sampled_from([",.", ".,", " ,", "'.", "\u00a0,"]),
    st.sampled_from(";\t|"),
    sizes,
)
def test_numbers_as_any_country_writes_them(folder, thousandths, marks, delimiter, size):
    def spelled(number, digits):
        return f"{number:,.{digits}f}".translate(str.maketrans(",.", marks))

    rows = [(n / 1000, n // 1000) for n in [*thousandths, 125]]
    lines = [f"x{delimiter}n", *(f"{spelled(x, 3)}{delimiter}{spelled(n, 0)}" for x, n in rows)]
    types = {"x": "float64", "n": "int64"}
    result = read(folder / "a.csv", "\n".join(lines), types=types, block_bytes=size)
    assert list(zip(result["x"], result["n"], strict=True)) == rows


@pytest.mark.parametrize("size", [1, 10_000])
@pytest.mark.parametrize(
    ("content", "line", "kind"),
    [
        (HEADER + ",g,-\n" + BODY, 2, "units"),
        (HEADER + "-,[mg],(pieces)\n" + BODY, 2, "units"),
        (HEADER + "---,---,---\n" + BODY, 2, "units"),
        (HEADER + BODY + "Total,4,5\n", 4, "totals"),
        (HEADER + BODY + ",,\nGrand total:,,5\n,,\n\n", 5, "totals"),
    ],
)
def test_units_and_totals_are_set_aside_with_a_warning(path, content, line, kind, size):
    result = read(path, content, block_bytes=size)
    assert result["name"] == ["salt", "sugar"]
    assert [(s.line, s.reason, s.malformed) for s in result.skipped] == [
        (line, f"row of {kind}", False)
    ]
    assert "set all_rows: true" in result.warnings[-1]
    assert line in read(path, all_rows=True).lines


@pytest.mark.parametrize("size", [1, 10_000])
@pytest.mark.parametrize(
    "rows", [f"total,1,2\n{BODY}", f"{BODY}total,a,2\n", f"tea,-,-\n{BODY}", f",NA,NaN\n{BODY}"]
)
def test_rows_that_only_resemble_them_stay(path, rows, size):
    result = read(path, HEADER + rows, block_bytes=size)
    assert (result.lines, result.skipped) == ([2, 3, 4], [])


def test_a_header_under_the_titles_of_merged_cells(path):
    result = read(path, "Kind,,Amounts\n" + HEADER + BODY)
    assert result.rows[0] == {"name": "salt", "mass": "1.5", "count": "2"}
    assert "took line 2 for the header" in result.warnings[0]


@pytest.mark.parametrize(
    "content",
    [
        "land,2020\nPeru,33\nChad,17\n",
        "land,2019,2020\nPeru,32,33\nChad,16,17\n",
        "word,count\nthe,5\nword,3\n",
        "drug,100,50,25\na,1,2,3\nb,3,2,5\n",
        "0,1\n7,3\n4,9\n",
        "leaf,400.5,401.1,401.6,402.2,402.9\na,0.3,0.1,0.4,0.1,0.5\nb,0.9,0.2,0.6,0.5,0.3\n",
        "rank,25,75\n1,12,40\n2,9,31\n",
        "Time,Describe your day.\n9:15,It was long.\n9:40,I slept.\n",
        "SOC,CO2\n0.5,410\n0.7,415\n",
    ],
)
def test_numbers_and_sentences_that_name_columns(path, content):
    result = read(path, content)
    assert result.table.column_names == content.partition("\n")[0].split(",")
    assert result.lines == [2, 3]


def test_a_first_line_that_is_like_the_rows(path):
    for content in [
        "tea,1.5\nrye,2.5\nrum,3.5\n",
        "5,2,3\n4,5,6\n9,1,1\n",
        "Alien,1979\nHeat,1995\nUp,2009\n",
        "CCO,ethanol\nc1ccccc1,benzene\nCC(=O)O,acetic acid\n",
        "AAACGGTTACGATCGA-1\nTTGACCGTAGGCATCA-1\nGGCATCATTGACCGTA-1\n",
        "Good morning.\tGuten Morgen.\nWho is there?\tWer ist da?\nCome in!\tHerein!\n",
        "".join(f"{'ab' * n},{'xyz' * (n % 30 + 1)}\n" for n in range(1, 90)),
        "CCO,ID-1\nCCN,ID-2\nC,ID-30\n",
        "fine,good\ndull,bad\nfun,good\nwow,good\n",
    ]:
        with pytest.raises(SeqassetsError, match=r"seems to have no header.*names:"):
            read(path, content)
    assert read(path, names=["text", "mood"])["mood"] == ["good", "bad", "good", "good"]
    assert read(path, need=["good"]).warnings == read(path, header_line=1).warnings == []
    assert read(path, HEADER + BODY).warnings == []


@pytest.mark.parametrize(
    ("name", "part", "settings"),
    [
        ("a.csv", '"text",id\nC,x\n', {}),
        ("a.txt", "C\n", {}),
        ("a.jsonl", '{"text": "C"}\n', {}),
        ("a.smi", "C x\n", {"columns": {"text": "smiles"}}),
    ],
)
def test_joined_files_lose_their_byte_order_marks(tmp_path, name, part, settings):
    assert read(tmp_path / name, f"\ufeff{part}" * 3, **settings)["text"] == ["C"] * 3


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "\n<!DOCTYPE html>\n<html>\n", "is a web page"),
        ("a.smi", "ZINC1 CCO\nZINC2 CCN\n", "line 1 has its SMILES after something else"),
        ("a.smi", "id smiles\n1 CCO\n2 CCN\n", "line 2 has its SMILES after something else"),
        ("a.json", '// made today\n[\n"a"\n]', "line 1 .*JSON has no comments"),
        ("a.json", '```json\n[\n"a"\n]\n```', "line 1 .*Markdown fence"),
        ("a.json", "[\n{'text': 'a'}\n]", 'line 2 .*JSON quotes with "'),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, name, content, message):
    with pytest.raises(SeqassetsError, match=message):
        read(tmp_path / name, content)


def test_a_title_in_a_smiles_file(tmp_path):
    assert read(tmp_path / "a.smi", "My molecules\nSMILES Name\nCCO a\n")["smiles"] == ["CCO"]
    result = read(tmp_path / "a.smi", "My molecules\nCCO a\n")
    assert (result["smiles"], [record.line for record in result.skipped]) == (["CCO"], [1])
    assert read(tmp_path / "a.smi", "```\nCCO a\n```\n")["smiles"] == ["CCO"]


@seeded
@given(st.lists(st.text("a é||", max_size=7), max_size=8), line_ends, sizes)
def test_an_e2e_line_is_a_row_if_it_can_be_cut_in_just_one_place(folder, lines, line_end, size):
    rows, bad = {}, []
    for number, line in enumerate(lines, 1):
        cuts = [n for n in range(len(line)) if line.startswith("||", n)]
        if len(cuts) == 1:
            rows[number] = {"source": line[: cuts[0]], "text": line[cuts[0] + 2 :] + "\n"}
        elif line.strip():
            bad.append(number)
    result = read(folder / "a.txt", line_end.join(lines), format="e2e", block_bytes=size)
    assert dict(zip(result.lines, result.rows, strict=True)) == rows
    assert [record.line for record in result.skipped] == bad


@seeded
@given(st.lists(st.sampled_from(["A", "b", "b.c", 1, 2, 3]), min_size=1, max_size=3), sizes)
def test_parquet_gives_any_choice_of_columns(folder, chosen, size):
    columns = {"a": list(range(9)), "b": [{"c": n} for n in range(9)], "b.c": list("abcdefghi")}
    pq.write_table(pa.table(columns), folder / "a.parquet", row_group_size=4)
    selection = {f"c{n}": column for n, column in enumerate(chosen)}
    result = read(folder / "a.parquet", columns=selection, concat={"t": [3]}, block_bytes=size)
    by_either = columns | dict(enumerate(columns.values(), 1)) | {"A": columns["a"]}
    expected = {name: by_either[column] for name, column in selection.items()}
    assert result.table.to_pydict() == expected | {"t": columns["b.c"]}
