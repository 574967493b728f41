"""The `group_by:` setting: which rows must stay in one split."""

from typing import Annotated, Any

import pyarrow as pa
from pydantic import PlainValidator


def _checked(value: Any) -> Any:
    column = value.get("scaffold") if isinstance(value, dict) and len(value) == 1 else value
    if value is None or isinstance(column, str):
        return value
    raise ValueError("give a column's name, or {scaffold: COLUMN} for a column of SMILES")


Grouping = Annotated[Any, PlainValidator(_checked)]


def scaffolds(smiles: pa.Array) -> pa.Array:
    """Each molecule's Bemis-Murcko scaffold: empty without a ring, null if RDKit cannot read it."""
    from rdkit import Chem, rdBase
    from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

    with rdBase.BlockLogs():
        molecules = (text and Chem.MolFromSmiles(text) for text in smiles.to_pylist())
        return pa.array(
            [MurckoScaffoldSmiles(mol=m) if m else None for m in molecules], pa.string()
        )
