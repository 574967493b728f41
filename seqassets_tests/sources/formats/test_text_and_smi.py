import pytest

from seqassets_tests.sources.reading import read

PROSE = "One\r\n two \r\n \r\n\r\nThree"


@pytest.mark.parametrize(
    ("unit", "texts", "lines"),
    [
        ("line", ["One", " two ", "Three"], [1, 2, 5]),
        ("paragraph", ["One\n two ", "Three"], [1, 5]),
        ("file", ["One\n two \n \n\nThree"], [1]),
    ],
)
def test_text_units(tmp_path, unit, texts, lines):
    result = read(tmp_path / "a.txt", PROSE, unit=unit)
    assert (result["text"], result.lines) == (texts, lines)


def test_smi(tmp_path):
    content = "# made today\nSMILES Name\n CC#N\tmethyl cyanide \n\nN\nC |$a b$| m\nC |open\nC,1\n"
    result = read(tmp_path / "a.smi", content)
    assert result.rows == [
        {"smiles": "CC#N", "id": "methyl cyanide", "cx_block": None},
        {"smiles": "N", "id": None, "cx_block": None},
        {"smiles": "C", "id": "m", "cx_block": "|$a b$|"},
    ]
    assert result.lines == [3, 5, 6]
    assert [record.line for record in result.skipped] == [7, 8]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        (
            "smiles\tName\tmw\nC\tmarsh gas\t16\nN\t\t17\nO\n",
            [["marsh gas", "16"], [None, "17"], [None, None]],
        ),
        ("SMILES mw ID\nC 16 a\nN 17 b\n", [["a", "16"], ["b", "17"]]),
    ],
)
def test_smi_with_many_columns(tmp_path, content, rows):
    result = read(tmp_path / "a.smi", content)
    assert [[row["id"], row["mw"]] for row in result.rows] == rows


def test_smi_whose_header_has_a_name_of_two_words(tmp_path):
    result = read(tmp_path / "a.smi", "SMILES Common name\nC methane\nN ammonia\nO heavy water\n")
    assert result["id"] == ["methane", "ammonia", "heavy water"]
