import gzip
import random

import pytest
from rdkit import Chem

from seqassets_tests.sources.reading import read


def drawing(smiles, title=""):
    molecule = Chem.MolFromSmiles(smiles, sanitize=False)
    molecule.UpdatePropertyCache(strict=False)
    molecule.SetProp("_Name", title)
    return Chem.MolToMolBlock(molecule)


ETHANOL = drawing("OCC", "ethanol") + ">  <logp>  (1)\n-0.3\n\n> <note>\n>100 mg\nof it\n\n$$$$\n"
ALANINE = drawing("N[C@@H](C)C(=O)O") + "> 25 <SMILES>\nas typed\n\n> <logp>\n\n\n$$$$\n"
SECOND_LINE = ETHANOL.count("\n") + 1
ROWS = [
    {
        "smiles": "CCO",
        "id": "ethanol",
        "logp": "-0.3",
        "note": ">100 mg\nof it",
        "tag_SMILES": None,
    },
    {"smiles": "C[C@H](N)C(=O)O", "id": None, "logp": None, "note": None, "tag_SMILES": "as typed"},
]


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.sdf", str.encode),
        ("a.SD.gz", lambda text: gzip.compress(text.encode())),
        ("a.sdf", lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.sdf", lambda text: text.replace("\n", " \n").encode("utf-16")),
        ("a.sdf", lambda text: text.rstrip()),
        ("a.sdf", lambda text: text + "\n\n"),
    ],
)
def test_files_as_people_save_them_give_the_same_rows(tmp_path, name, save):
    result = read(tmp_path / name, save(ETHANOL + ALANINE))
    assert (result.rows, result.lines) == (ROWS, [1, SECOND_LINE])
    assert not result.skipped and not result.warnings


def test_blank_lines_between_records_are_not_their_titles(tmp_path):
    result = read(tmp_path / "a.sdf", f"\n{ETHANOL}\n\n{ALANINE}")
    assert (result.rows, result.lines) == (ROWS, [2, SECOND_LINE + 3])


def test_no_text_of_a_tag_is_lost(tmp_path):
    tags = "> <a>\none\n\ntwo\n> <b>\n1\n\n> <b>\n2\n\n> DT7\nx\n\n$$$$\n"
    (row,) = read(tmp_path / "a.sdf", drawing("C") + tags).rows
    assert row == {"smiles": "C", "id": None, "a": "one\n\ntwo", "b": "1\n2", "DT7": "x"}


@pytest.mark.parametrize(
    ("smiles", "block"), [("C[C@H](N)C(=O)O", "|&1:1|"), ("CCOC", "|Sg:n:1,2:n:ht")]
)
def test_a_racemate_or_a_polymer_keeps_its_mark(tmp_path, smiles, block):
    marked = Chem.MolToV3KMolBlock(Chem.MolFromSmiles(f"{smiles} {block.rstrip('|')}|"))
    plain, kept = read(tmp_path / "a.sdf", f"{ETHANOL}{marked}$$$$\n")["cx_block"]
    assert plain is None and kept.startswith(block)


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (drawing("C(C)(C)(C)(C)C"), "Explicit valence for atom # 0 C, 5"),
        (drawing("CC").replace("  2  1", "  3  1", 1), f"on line {SECOND_LINE + 6}"),
        (drawing("C") + drawing("N"), "2 molecules have no line $$$$ between them"),
        (drawing("C") + "junk\n", '"junk" follows the molecule'),
        ("hello\n", 'no line "M  END"'),
    ],
)
def test_a_bad_record_is_set_aside_and_the_next_is_read(tmp_path, capfd, record, cause):
    result = read(tmp_path / "a.sdf", f"{ETHANOL}{record}$$$$\n{ALANINE}")
    (skipped,) = result.skipped
    assert (result.rows, skipped.line, skipped.reason) == (ROWS, SECOND_LINE, "malformed")
    assert cause in skipped.value
    assert not capfd.readouterr().err


def test_a_last_record_that_may_be_cut_off_is_set_aside(tmp_path):
    for cut in ETHANOL[:-10], ETHANOL[: ETHANOL.rindex("\n>") + 1]:
        result = read(tmp_path / "a.sdf", ETHANOL + cut)
        assert result.lines == [1] and "may be cut off" in result.skipped[0].value
    assert len(read(tmp_path / "a.sdf", ETHANOL + ETHANOL.removesuffix("$$$$\n")).rows) == 2
    assert read(tmp_path / "a.mol", drawing("C"))["smiles"] == ["C"]


def test_mol_files_share_a_shard(lab):
    for number, smiles in enumerate(["C", "N", "O"]):
        lab.write(f"data/{number}.mol", drawing(smiles))
    assert lab.define("data").build() == {"raw": [0]}
    assert lab.column("raw", "smiles") == ["C", "N", "O"]


def test_damage_to_one_record_leaves_the_others_as_they_are(tmp_path):
    draw, records = random.Random(0), []
    for _ in range(400):
        text = list(draw.choice([ETHANOL, ALANINE]).removesuffix("$$$$\n"))
        for _ in range(draw.randint(1, 4)):
            start = draw.randrange(len(text))
            pieces = [*"\n ><-09é", "", "999", "M  END\n", "M  CHG  1   1   1\n", "V3000"]
            text[start : start + draw.choice([0, 1, 1, 30])] = [draw.choice(pieces)]
        records += ["".join(text) + "\n$$$$\n", ETHANOL.replace("ethanol", "whole")]
    result = read(tmp_path / "a.sdf", "".join(records))
    assert len(result.rows) + len(result.skipped) == 800 and len(result.skipped) > 100
    whole = [row for row in result.rows if row["id"] == "whole"]
    assert [(row["smiles"], row["logp"]) for row in whole] == [("CCO", "-0.3")] * 400
    pieces = read(tmp_path / "a.sdf", block_bytes=5000)
    assert (pieces.rows, pieces.lines, pieces.skipped) == (
        result.rows,
        result.lines,
        result.skipped,
    )


def test_a_real_file_gives_what_rdkit_reads_of_it(data):
    path = data / "molecules/chembl/standardiser_examples.sdf"
    records = [f"{record}$$$$\n" for record in path.read_text().split("$$$$\n")[:-1]]
    expected = []
    for record in records:
        (supplier := Chem.SDMolSupplier()).SetData(record)
        if molecule := next(supplier):
            tags = {name: molecule.GetProp(name).strip() for name in molecule.GetPropNames()}
            expected.append({"smiles": Chem.MolToSmiles(molecule) or None, **tags})
    result = read(path)
    assert (len(records), len(expected), len(result.skipped)) == (77, 68, 9)
    assert result.table.select(list(expected[0])).to_pylist() == expected
