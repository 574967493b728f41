import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from rdkit import Chem, DataStructs
from rdkit.Chem import Descriptors, rdFingerprintGenerator

from seqassets.errors import UsageError
from seqassets.stage_api.columns import matrix_of, tanimoto
from seqassets.testing import run_stage

SMILES = ["CCO", "CC(=O)Oc1ccccc1C(=O)O", "c1ccccc1O", "[Na+].[Cl-]", "C[C@H](N)C(=O)O |&1:1|"]


def rdkit_prints(smiles, radius=2, bits=2048):
    generator = rdFingerprintGenerator.GetMorganGenerator(radius=radius, fpSize=bits)
    return [generator.GetFingerprint(Chem.MolFromSmiles(each)) for each in smiles]


@pytest.mark.parametrize("options", [{}, {"radius": 1, "bits": 128}])
def test_bits_descriptors_and_similarities_are_rdkit_s(options):
    rows = [{"smiles": each} for each in ["C(", *SMILES, None, "CCé", "C C"]]
    result = run_stage("fingerprint", rows, column="smiles", descriptors=["TPSA"], **options)
    assert result.set_aside == {"invalid_smiles": 3, "empty": 1}
    packed, expected = matrix_of(result.rows["fingerprint"]), rdkit_prints(SMILES, **options)
    assert np.unpackbits(packed, axis=1).tolist() == [list(each) for each in expected]
    areas = [Descriptors.TPSA(Chem.MolFromSmiles(each)) for each in SMILES]
    assert result.rows["TPSA"].to_pylist() == areas
    scores = [DataStructs.BulkTanimotoSimilarity(each, expected) for each in expected]
    assert tanimoto(packed, packed).tolist() == scores


def test_a_descriptor_that_rdkit_cannot_compute_is_null_and_an_unknown_one_is_refused():
    rows = [{"smiles": "C[Hg]C"}, {"smiles": "CC"}]
    result = run_stage("fingerprint", rows, column="smiles", descriptors=["BCUT2D_MWHI"])
    assert result.rows["BCUT2D_MWHI"].is_null().to_pylist() == [True, False]
    with pytest.raises(UsageError, match=r'no descriptor "MolWeight".*MolWt'):
        run_stage("fingerprint", rows, column="smiles", descriptors=["MolWeight"])


def test_the_loader_and_the_exports_unpack_the_bits(lab):
    lab.write_rows("a.jsonl", [{"smiles": each} for each in SMILES])
    exports = {kind: {"use": "export", "format": kind} for kind in ("npy", "parquet", "jsonl")}
    prints = {"use": "fingerprint", "column": "smiles"}
    lab.define({"path": "a.jsonl", "shard_rows": 3}, prints=prints, **exports).build()
    expected = [list(each) for each in rdkit_prints(SMILES)]
    (batch,) = lab.asset("prints").loader(batch_size=5, shuffle=False)
    assert batch["fingerprint"].tolist() == expected
    assert np.load(lab.asset("npy").path / "train/fingerprint.npy").tolist() == expected
    assert pq.read_table(lab.asset("parquet").path / "train")["fingerprint"].to_pylist() == expected
    lines = (lab.asset("jsonl").path / "train.jsonl").read_text().splitlines()
    assert [json.loads(line)["fingerprint"] for line in lines] == expected
