import re
from collections.abc import Sequence
from importlib.metadata import distributions
from typing import Any, NamedTuple

import pyarrow as pa

from seqassets.stage_api import Batch, DroppingStage, Input, Output, Task, TextColumn, import_extra
from seqassets.stage_api.columns import CX_BLOCK, is_text, parse_smiles

# The field of a CXSMILES block which says that no stereocentre is absolute.
_RELATIVE_FLAG = re.compile(r"[|,]r[|,]")


class _Parent(NamedTuple):
    """A molecule's parent; or the text as it came, with the reason why it has none."""

    smiles: str | None
    block: str | None = None
    """What a SMILES cannot say of the parent, such as that it is a racemate, in CXSMILES."""
    inchikey: str | None = None
    problem: str | None = None

    @property
    def cxsmiles(self) -> str | None:
        return f"{self.smiles} {self.block}" if self.block else self.smiles


class Standardize(DroppingStage):
    """One molecule, as the SMILES and `inchikey` of its parent: no salt, solvent or isotope."""

    version = 2
    batch_rows = 1024

    column: TextColumn

    def plan(self, input: Input) -> Sequence[Task]:
        return tasks_naming_rdkit(input)

    def prepare(self) -> None:
        import_extra("chembl_structure_pipeline", "molecules")

    def build(self, task: Task, out: Output) -> None:
        for batch in task.batches(self.batch_rows, [self.column, CX_BLOCK]):
            may_drop = self.applies_to(batch.split)
            if may_drop:
                batch = out.keep_filled(batch, self.column)
            texts = batch.rows[self.column].to_pylist()
            blocks = batch.rows[CX_BLOCK].to_pylist() if _has_blocks(batch) else [None] * len(texts)
            parents = list(map(_parent_of, texts, blocks))
            if may_drop:
                problems = [p.problem and f"{p.problem}: {p.cxsmiles}" for p in parents]
                batch = out.keep(batch, [not p for p in problems], "invalid_smiles", problems)
                parents = [parent for parent in parents if not parent.problem]
            if parents:
                self._write(batch, parents, out)

    def _write(self, batch: Batch, parents: list[_Parent], out: Output) -> None:
        replaced = {self.column: [parent.cxsmiles for parent in parents]}
        if _has_blocks(batch):
            replaced[self.column] = [parent.smiles for parent in parents]
            replaced[CX_BLOCK] = [parent.block for parent in parents]
        rows = batch.rows
        for name, values in replaced.items():
            index, field = rows.schema.get_field_index(name), rows.schema.field(name)
            rows = rows.set_column(index, field, pa.array(values, field.type))
        # Where InChI cannot tell a molecule from others, its canonical spelling serves as its key.
        keys = [None if p.problem else p.inchikey or p.cxsmiles for p in parents]
        added = pa.record_batch({"inchikey": pa.array(keys, pa.string())})
        out.add_columns(batch._replace(rows=rows), added)
        out.count("without_inchikey", sum(not parent.inchikey for parent in parents))


def tasks_naming_rdkit(input: Input) -> list[Task]:
    """RDKit's results can change between releases, and one asset must not mix those of two."""
    release = {"rdkit": [package.version for package in distributions(name="rdkit")]}
    return [Task(input.shard(number), release) for number in range(input.shard_count)]


def _has_blocks(batch: Batch) -> bool:
    """Whether the blocks have a column of their own, as in rows of SD and SMILES files."""
    return CX_BLOCK in batch.rows.schema.names and is_text(batch.rows[CX_BLOCK].type)


def _parent_of(text: str | None, block: str | None) -> _Parent:
    from rdkit import rdBase

    given = _Parent(text, block)
    smiles = (text and given.cxsmiles) or ""
    molecule, problem = parse_smiles(smiles)
    if problem:
        return given._replace(problem=problem)
    with rdBase.BlockLogs():
        try:
            if "|" in smiles:
                return _parent_with_block(molecule, bool(_RELATIVE_FLAG.search(smiles)))
            return _plain(_chembl_parent(molecule))
        except (ValueError, RuntimeError) as error:
            return given._replace(problem=" ".join(str(error).split()))


def _plain(parent: Any) -> _Parent:
    from rdkit import Chem

    return _Parent(Chem.MolToSmiles(parent), inchikey=Chem.MolToInchiKey(parent) or None)


def _parent_with_block(molecule: Any, is_relative: bool) -> _Parent:
    """Keeps those parts of a block that tell one substance from another."""
    from rdkit import Chem

    # The pipeline would turn a polymer into its unit.
    is_polymer = any(
        group.GetProp("TYPE") not in ("DAT", "SUP")
        for group in Chem.GetMolSubstanceGroups(molecule)
    )
    parent = Chem.RWMol(molecule if is_polymer else _chembl_parent(molecule))
    # A centre outside every group is absolute too, so a group of absolute centres says nothing.
    types = Chem.StereoGroupType
    groups = [g for g in parent.GetStereoGroups() if g.GetGroupType() != types.STEREO_ABSOLUTE]
    if is_relative and not molecule.GetStereoGroups():
        centres = [atom.GetIdx() for atom in parent.GetAtoms() if atom.GetChiralTag()]
        groups = [Chem.CreateStereoGroup(types.STEREO_AND, parent, centres)] if centres else []
    parent.SetStereoGroups(groups)
    kinds = Chem.CXSmilesFields
    fields = kinds.CX_ENHANCEDSTEREO | kinds.CX_BOND_ATROPISOMER | kinds.CX_POLYMER
    fields |= kinds.CX_LINKNODES
    if any(atom.GetAtomicNum() == 0 for atom in parent.GetAtoms()):
        fields |= kinds.CX_ATOM_LABELS
    smiles, _, block = Chem.MolToCXSmiles(parent, Chem.SmilesWriteParams(), fields).partition(" ")
    return _Parent(smiles, block) if block else _plain(parent)


def _chembl_parent(molecule: Any) -> Any:
    from chembl_structure_pipeline import standardizer
    from rdkit import Chem

    molecule = standardizer.standardize_mol(molecule)
    if len(Chem.GetMolFrags(molecule)) > 1:
        return standardizer.get_parent_mol(molecule)[0]
    # `get_parent_mol` parses its lists of salts and solvents on every call, which takes most of
    # its time. It never strips a molecule's only fragment, so these are its steps that remain.
    return standardizer.uncharge_mol(standardizer.get_isotope_parent_mol(molecule))
