import re
from typing import Any, NamedTuple

import pyarrow as pa

from seqassets.stage_api import (
    Batch,
    DroppingStage,
    Output,
    Task,
    TextColumn,
    import_extra,
)

_LOG_NOISE = re.compile(r"^\[[\d:]+\] (SMILES Parse Error: )?| (for input|while parsing): .*")


class _Parent(NamedTuple):
    """A molecule's parent; or the text as it came, with the reason why it has none."""

    smiles: str | None
    inchikey: str | None = None
    problem: str | None = None


class Standardize(DroppingStage):
    """One molecule, as the SMILES and `inchikey` of its parent: no salt, solvent or isotope."""

    version = 1
    batch_rows = 1024

    column: TextColumn

    def prepare(self) -> None:
        import_extra("chembl_structure_pipeline", "molecules")

    def build(self, task: Task, out: Output) -> None:
        for batch in task.batches(self.batch_rows):
            may_drop = self.applies_to(batch.split)
            if may_drop:
                batch = out.keep_filled(batch, self.column)
            parents = [_parent_of(smiles) for smiles in batch.rows[self.column].to_pylist()]
            if may_drop:
                problems = [p.problem and f"{p.problem}: {p.smiles}" for p in parents]
                batch = out.keep(batch, [not p for p in problems], "invalid_smiles", problems)
                parents = [parent for parent in parents if not parent.problem]
            if parents:
                self._write(batch, parents, out)

    def _write(self, batch: Batch, parents: list[_Parent], out: Output) -> None:
        schema = batch.rows.schema
        field = schema.field(self.column)
        smiles = pa.array([parent.smiles for parent in parents], field.type)
        keys = pa.array([parent.inchikey for parent in parents], pa.string())
        rows = batch.rows.set_column(schema.get_field_index(self.column), field, smiles)
        out.add_columns(batch._replace(rows=rows), pa.record_batch({"inchikey": keys}))
        out.count("without_inchikey", keys.null_count)
        has_blocks = "cx_block" in schema.names and rows["cx_block"].null_count < len(rows)
        if has_blocks and "cx_block" not in self.drop:
            out.warn(
                '"cx_block" numbers the atoms of each SMILES as it was before this stage, and '
                "the parent leaves out what the block says. Set drop: [cx_block] on this stage."
            )


def _parent_of(text: str | None) -> _Parent:
    from rdkit import Chem, rdBase

    smiles = (text or "").strip()
    # RDKit would stop at such a character, and take what came before it for the whole.
    if not (smiles and smiles.isascii() and smiles.isprintable()):
        return _Parent(text, problem="a SMILES is one line of ASCII characters")
    options = Chem.SmilesParserParams()
    options.parseName = False
    with rdBase.BlockLogs():
        with rdBase.CaptureErrorLog() as log:
            molecule = Chem.MolFromSmiles(smiles, options)
        if molecule is None:
            reason = _LOG_NOISE.sub("", log.messages.partition("\n")[0])
            return _Parent(text, problem=reason or "what follows the space is no CXSMILES block")
        try:
            parent = _chembl_parent(molecule)
            return _Parent(Chem.MolToSmiles(parent), Chem.MolToInchiKey(parent) or None)
        except (ValueError, RuntimeError) as error:
            return _Parent(text, problem=" ".join(str(error).split()))


def _chembl_parent(molecule: Any) -> Any:
    from chembl_structure_pipeline import standardizer
    from rdkit import Chem

    molecule = standardizer.standardize_mol(molecule)
    if len(Chem.GetMolFrags(molecule)) > 1:
        return standardizer.get_parent_mol(molecule)[0]
    # `get_parent_mol` parses its lists of salts and solvents on every call, which takes most of
    # its time. It never strips a molecule's only fragment, so these are its steps that remain.
    return standardizer.uncharge_mol(standardizer.get_isotope_parent_mol(molecule))
