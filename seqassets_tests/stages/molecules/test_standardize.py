import chembl_structure_pipeline as chembl
import pytest
from rdkit import Chem, rdBase

from seqassets.testing import run_stage
from seqassets_tests.sources.reading import read

ASPIRIN = "CC(=O)Oc1ccccc1C(=O)O"


def standardize(molecules, **settings):
    rows = [{"smiles": smiles} for smiles in molecules]
    return run_stage("standardize", rows, column="smiles", **settings)


def test_salts_solvents_charges_and_isotopes_go_and_tautomers_stay():
    spellings = ["[Na+].[O-]C(=O)c1ccccc1OC(C)=O", f"O.{ASPIRIN}", f" [13CH3]{ASPIRIN[1:]}\n"]
    result = standardize([*spellings, "CC(O)=C", "CC(=O)C", "*C[O-]"])
    assert result.rows["smiles"].to_pylist() == [*[ASPIRIN] * 3, "C=C(C)O", "CC(C)=O", "*CO"]
    keys = result.rows["inchikey"].to_pylist()
    assert (keys[:3], keys[5]) == (["BSYNRYMUTXBXSQ-UHFFFAOYSA-N"] * 3, None)
    assert result.counts == {"without_inchikey": 1}


def test_what_is_no_smiles_is_set_aside_with_the_reason(lab, capfd):
    bad = ["C1CC", "C(C)(C)(C)(C)C", "CC O", "CCOé", "CC\nO", None]
    lab.write_rows("a.jsonl", [{"smiles": smiles} for smiles in [*bad, "OCC"]])
    stage = {"use": "standardize", "column": "smiles"}
    lab.define(
        {"path": {"train": "a.jsonl", "test": "a.jsonl"}}, s=stage | {"only_splits": ["train"]}
    )
    lab.build()
    assert (lab.column("s", "smiles"), lab.column("s", "smiles", "test")) == (
        ["CCO"],
        [*bad, "CCO"],
    )
    found = lab.project.sql("select line, reason, value from rejects order by line")
    rejects = [tuple(row.values()) for row in found.to_pylist()]
    assert rejects == [
        (1, "invalid_smiles", "unclosed ring: C1CC"),
        (
            2,
            "invalid_smiles",
            f"Explicit valence for atom # 0 C, 5, is greater than permitted: {bad[1]}",
        ),
        (3, "invalid_smiles", "what follows the space is no CXSMILES block: CC O"),
        (4, "invalid_smiles", "a SMILES is one line of ASCII characters: CCOé"),
        (5, "invalid_smiles", "a SMILES is one line of ASCII characters: CC\nO"),
        (6, "empty", None),
    ]
    assert not capfd.readouterr().err


def test_a_block_that_numbers_the_old_atoms_gets_a_warning():
    rows = [{"smiles": "OC(=O)[C@H](C)N", "cx_block": "|&1:3|"}]
    assert "drop: [cx_block]" in run_stage("standardize", rows, column="smiles").warnings[0]
    assert not run_stage("standardize", rows, column="smiles", drop=["cx_block"]).warnings


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("chembl/standardiser_examples.sdf", 1),
        ("datamol/chembl_drugs.csv", 25),
        ("moleculenet/tox21.csv.gz", 100),
    ],
)
def test_real_molecules_get_the_parents_of_the_chembl_pipeline(data, name, step):
    molecules = read(data / "molecules" / name)["smiles"][::step]
    with rdBase.BlockLogs():
        readable = filter(None, map(Chem.MolFromSmiles, filter(None, molecules)))
        parents = [chembl.get_parent_mol(chembl.standardize_mol(m))[0] for m in readable]
        expected = [(Chem.MolToSmiles(p), Chem.MolToInchiKey(p) or None) for p in parents]
    assert len(expected) > 60
    assert [tuple(row.values()) for row in standardize(molecules).rows.to_pylist()] == expected
