from collections.abc import Sequence
from itertools import accumulate
from typing import Annotated, Any, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, PlainValidator, model_validator

from seqassets.columns.row_hashes import row_hashes
from seqassets.columns.tokens import is_text
from seqassets.stage_api import Batch, Holds, Input, Output, Task, import_extra
from seqassets.stages.rows.split_sizes import REST, Splits, SplittingStage, share_of, within

_HASH_BITS = 53


def _grouping(value: Any) -> Any:
    column = value.get("scaffold") if isinstance(value, dict) and len(value) == 1 else value
    if value is None or isinstance(column, str):
        return value
    raise ValueError("give a column's name, or {scaffold: COLUMN} for a column of SMILES")


class Split(SplittingStage):
    """One row of the input, in its order, in the split that its hash or its position gives."""

    version = 1

    splits: Splits
    method: Literal["hash", "order"] = "hash"
    seed: int = Field(0, ge=0, lt=2**63)
    group_by: Annotated[Any, PlainValidator(_grouping)] = None

    @model_validator(mode="after")
    def _settings_fit_method(self) -> Self:
        if self.method == "order" and (self.group_by or self.seed):
            raise ValueError("method: order takes consecutive rows. Remove group_by: and seed:")
        if self.method == "hash" and any(isinstance(size, int) for size in self.splits.values()):
            raise ValueError(
                "a hash cannot give exact numbers of rows. Give shares such as 0.1, or use "
                "method: order or the shuffle stage"
            )
        return self

    def needed_columns(self) -> list[str]:
        column = self.group_by["scaffold"] if self._is_by_scaffold else self.group_by
        return [column] if column else []

    def needs_whole_input(self) -> bool:
        return self.method == "order"

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        super().check(schema, splits)
        if self._is_by_scaffold:
            Holds("SMILES", is_text).check(schema, self.group_by["scaffold"])

    def prepare(self) -> None:
        if self._is_by_scaffold:
            import_extra("rdkit", "molecules")

    def plan(self, input: Input) -> Sequence[Task]:
        if self.method == "hash":
            # Otherwise only the tasks can tell how many hashes fall beyond the last share.
            if max(self._hash_limits().values()) == 2**_HASH_BITS:
                input.leave(0)
            return super().plan(input)
        source = self._source_split(input.splits)
        runs, tasks, start = self._runs(len(input.split(source)), source), [], 0
        input.leave(len(input.split(source)) - sum(map(len, runs.values())))
        for number in range(input.shard_count):
            stop = start + len(input.split(source, number, number + 1))
            counts = {name: len(run) for name, run in within(runs, start, stop).items()}
            tasks.append(Task(input.shard(number), {"counts": counts} if counts else {}))
            start = stop
        return tasks

    def build(self, task: Task, out: Output) -> None:
        seen = 0
        out.leave(0)  # A shard that only passes rows through must say so too.
        for batch in task.batches():
            if self.from_split not in (None, batch.split):
                out.write(*batch)
            elif self.method == "order":
                counts = task.params.get("counts", {})
                keys = np.arange(len(batch.rows)) + seen
                _write_by_key(
                    batch, keys, dict(zip(counts, accumulate(counts.values()), strict=True)), out
                )
                seen += len(batch.rows)
            else:
                batch, hashed = self._values_to_hash(batch, out)
                hashes = row_hashes(hashed, hashed.schema.names, self.seed)
                _write_by_key(batch, hashes[:, 0] >> (64 - _HASH_BITS), self._hash_limits(), out)

    def groups(self, rows: pa.RecordBatch) -> pa.RecordBatch | None:
        # `drop:` may have taken the column away.
        if not (columns := [name for name in self.needed_columns() if name in rows.schema.names]):
            return None
        if self._is_by_scaffold:
            return pa.record_batch({"scaffold": _scaffolds(rows[columns[0]])})
        return rows.select(columns)

    @property
    def _is_by_scaffold(self) -> bool:
        return isinstance(self.group_by, dict)

    def _hash_limits(self) -> dict[str, int]:
        rest = 1 - sum(map(share_of, self.splits.values()))
        shares = (rest if size == REST else share_of(size) for size in self.splits.values())
        limits = (int(share * 2**_HASH_BITS) for share in accumulate(shares))
        return dict(zip(self.splits, limits, strict=True))

    def _values_to_hash(self, batch: Batch, out: Output) -> tuple[Batch, pa.RecordBatch]:
        batch = out.keep_filled(batch, *self.needed_columns())
        if not self._is_by_scaffold:
            return batch, batch.rows.select(self.needed_columns() or batch.rows.schema.names)
        smiles = batch.rows[self.group_by["scaffold"]]
        scaffolds = _scaffolds(smiles)
        batch = out.keep(batch, scaffolds.is_valid(), "invalid_smiles", smiles)
        return batch, pa.record_batch({"scaffold": scaffolds.drop_null()})


def _write_by_key(batch: Batch, keys: Any, limits: dict[str, int], out: Output) -> None:
    """A row goes to the first split whose limit is above its key. With none, it is unselected."""
    chosen = np.searchsorted(np.array(list(limits.values()), keys.dtype), keys, "right")
    out.leave(np.count_nonzero(chosen == len(limits)))
    for index, split in enumerate(limits):
        here = chosen == index
        out.write(split, batch.rows if here.all() else batch.rows.filter(here), batch.origins[here])


def _scaffolds(smiles: pa.Array) -> pa.Array:
    """Each molecule's Bemis-Murcko scaffold: empty without a ring, null if RDKit cannot read it."""
    from rdkit import Chem, rdBase
    from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

    with rdBase.BlockLogs():
        molecules = map(Chem.MolFromSmiles, smiles.to_pylist())
        return pa.array([m and MurckoScaffoldSmiles(mol=m) for m in molecules], pa.string())
