import numpy as np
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
