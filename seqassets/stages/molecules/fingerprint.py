from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import Field

from seqassets.stage_api import (
    Input,
    Output,
    Stage,
    Task,
    TextColumn,
    UsageError,
    import_extra,
    suggest,
)
from seqassets.stage_api.columns import fingerprint_field, morgan, parse_smiles
from seqassets.stages.molecules.standardize import tasks_naming_rdkit


class Fingerprint(Stage):
    """One molecule, with its Morgan fingerprint as packed bits, and any descriptors."""

    version = 1
    batch_rows = 1024

    column: TextColumn
    radius: int = Field(2, ge=0, le=16)
    bits: int = Field(2048, ge=64, le=65536, multiple_of=64)
    descriptors: list[str] = []
    """Names from RDKit's `Descriptors`, such as MolWt. Each becomes a column."""
    output: str = Field("fingerprint", min_length=1)

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        self._descriptor_functions()

    def plan(self, input: Input) -> Sequence[Task]:
        return tasks_naming_rdkit(input)

    def needs_whole_input(self) -> bool:
        return False

    def build(self, task: Task, out: Output) -> None:
        field = fingerprint_field(self.output, self.radius, self.bits)
        functions = self._descriptor_functions()
        schema = pa.schema([field, *(pa.field(name, pa.float64()) for name in functions)])
        for batch in task.batches(self.batch_rows, [self.column]):
            batch = out.keep_filled(batch, self.column)
            texts = batch.rows[self.column].to_pylist()
            parsed = [parse_smiles(text) for text in texts]
            problems = [why and f"{why}: {t}" for (_, why), t in zip(parsed, texts, strict=True)]
            batch = out.keep(batch, [not each for each in problems], "invalid_smiles", problems)
            if molecules := [molecule for molecule, problem in parsed if not problem]:
                packed = morgan(molecules, self.radius, self.bits)
                columns = [pa.FixedSizeListArray.from_arrays(packed.ravel(), packed.shape[1])]
                columns += [_described(molecules, function) for function in functions.values()]
                out.add_columns(batch, pa.record_batch(columns, schema=schema))

    def _descriptor_functions(self) -> dict[str, Any]:
        known = dict(import_extra("rdkit.Chem.Descriptors", "molecules").descList)
        for name in self.descriptors:
            if name not in known:
                problem = f'RDKit has no descriptor "{name}". {suggest(name, list(known))}'
                raise UsageError(problem, setting="descriptors")
        return {name: known[name] for name in self.descriptors}


def _described(molecules: list[Any], function: Any) -> pa.Array:
    """A descriptor that RDKit cannot compute, as some cannot for metals, is null."""
    from rdkit import rdBase

    values = np.full(len(molecules), np.nan)
    with rdBase.BlockLogs():
        for row, molecule in enumerate(molecules):
            try:
                values[row] = function(molecule)
            except (ValueError, RuntimeError, ArithmeticError):
                continue
    return pa.array(values, mask=~np.isfinite(values))
