from collections.abc import Sequence
from fractions import Fraction
from itertools import accumulate
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import Field, model_validator

from seqassets.stage_api import (
    SPLIT_NAME,
    Batch,
    Holds,
    Input,
    Output,
    Rows,
    SeqassetsError,
    Task,
    import_extra,
)
from seqassets.stage_api.columns import is_empty, is_text, row_hashes
from seqassets.stages.rows.balancing import balance
from seqassets.stages.rows.split_groups import Grouping, scaffolds
from seqassets.stages.rows.split_sizes import REST, Splits, SplittingStage, share_of, within

_HASH_BITS = 53


class Split(SplittingStage):
    """One row of the input, in its order, in the split that its hash, position or group gives."""

    version = 1

    splits: Splits
    method: Literal["hash", "order", "balanced"] = "hash"
    seed: int = Field(0, ge=0, lt=2**63)
    group_by: Grouping = None
    hold_out: dict[str, list[str | int]] = {}
    """By split, the groups that go there whatever the method."""

    @model_validator(mode="after")
    def _settings_fit_method(self) -> Self:
        if self.method == "order" and ((self.group_by and not self.hold_out) or self.seed):
            raise ValueError("method: order takes consecutive rows. Remove group_by: and seed:")
        if self.method == "hash" and any(isinstance(size, int) for size in self.splits.values()):
            raise ValueError(
                "a hash cannot give exact numbers of rows. Give shares such as 0.1, or use "
                "method: order or the shuffle stage"
            )
        if self.hold_out and not self.group_by:
            raise ValueError("hold_out: names groups. Say with group_by: which column has them")
        if len(self._held_groups) < sum(map(len, self.hold_out.values())):
            raise ValueError("hold_out: names a group twice. Give each group one split")
        if not all(map(SPLIT_NAME.fullmatch, self.hold_out)):
            raise ValueError("hold_out: name each split with letters, digits and _")
        return self

    @property
    def new_splits(self) -> list[str]:
        return list(dict.fromkeys([*self.splits, *self.hold_out]))

    def needed_columns(self) -> list[str]:
        column = self.group_by["scaffold"] if self._is_by_scaffold else self.group_by
        return [column] if column else []

    def needs_whole_input(self) -> bool:
        return self.method == "order" or self._places_each_row

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        super().check(schema, splits)
        if self._is_by_scaffold:
            Holds("SMILES", is_text).check(schema, self.group_by["scaffold"])

    def prepare(self) -> None:
        if self._is_by_scaffold:
            import_extra("rdkit", "molecules")

    def summarize(self, part: Rows) -> pa.Table | None:
        """For each row that has a group, its key, and its number among the held groups or -1."""
        if not self._places_each_row or self.from_split not in (None, part.split):
            return None
        tables, named = [], pa.array(list(self._held_groups), pa.string())
        for rows in part.batches():
            groups, is_valid = self._groups_of(rows)
            groups = groups.filter(is_valid)
            names = groups.column(0).cast(pa.string()) if self.hold_out else pa.nulls(len(groups))
            held = pc.index_in(names.cast(pa.string()), named).fill_null(-1)
            tables.append(pa.table({"key": self._keys(groups), "held": held}))
        return pa.concat_tables(tables)

    def plan(self, input: Input) -> Sequence[Task]:
        if self._places_each_row:
            return self._plan_each_row(input)
        if self.method == "hash":
            # Otherwise only the tasks can tell how many hashes fall beyond the last share.
            if max(self._hash_limits()) == 2**_HASH_BITS:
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
                continue
            batch, groups = self._with_groups(batch, out)
            positions = np.arange(seen, seen := seen + len(batch.rows))
            if self._places_each_row:
                _write(batch, task.params["chosen"][positions], self.new_splits, out)
            elif self.method == "order":
                counts = task.params.get("counts", {})
                _write(batch, _below(list(accumulate(counts.values())), positions), counts, out)
            else:
                _write(batch, _below(self._hash_limits(), self._keys(groups)), self.splits, out)

    def groups(self, rows: pa.RecordBatch) -> pa.RecordBatch | None:
        # `drop:` may have taken the column away, and by position a group may lie in two splits.
        columns = [name for name in self.needed_columns() if name in rows.schema.names]
        return self._groups_of(rows)[0] if columns and self.method != "order" else None

    @property
    def _is_by_scaffold(self) -> bool:
        return isinstance(self.group_by, dict)

    @property
    def _places_each_row(self) -> bool:
        return self.method == "balanced" or bool(self.hold_out)

    @property
    def _held_groups(self) -> dict[str, str]:
        return {str(group): split for split, groups in self.hold_out.items() for group in groups}

    def _groups_of(self, rows: pa.RecordBatch) -> tuple[pa.RecordBatch, pa.Array]:
        """The values that stand for each row's group, and whether the row has a group."""
        if self._is_by_scaffold:
            found = scaffolds(rows[self.group_by["scaffold"]])
            return pa.record_batch({"scaffold": found}), found.is_valid()
        if self.group_by:
            return rows.select([self.group_by]), pc.invert(is_empty(rows[self.group_by]))
        return rows, pa.repeat(True, len(rows))

    def _with_groups(self, batch: Batch, out: Output) -> tuple[Batch, pa.RecordBatch]:
        batch = out.keep_filled(batch, *self.needed_columns())
        groups, is_valid = self._groups_of(batch.rows)
        if not self._is_by_scaffold:
            return batch, groups
        smiles = batch.rows[self.group_by["scaffold"]]
        return out.keep(batch, is_valid, "invalid_smiles", smiles), groups.filter(is_valid)

    def _keys(self, groups: pa.RecordBatch) -> NDArray[np.uint64]:
        hashes = row_hashes(groups, groups.schema.names, self.seed)
        return hashes[:, 0] >> np.uint64(64 - _HASH_BITS)

    def _hash_limits(self) -> list[int]:
        return [int(share * 2**_HASH_BITS) for share in accumulate(self._targets(1))]

    def _targets(self, rows: int) -> list[Fraction]:
        """How many of so many rows each split should get."""
        sizes = self.splits.values()
        fixed = [Fraction(size) if type(size) is int else share_of(size) * rows for size in sizes]
        rest = Fraction(rows - sum(fixed))
        return [rest if size == REST else own for size, own in zip(sizes, fixed, strict=True)]

    def _plan_each_row(self, input: Input) -> Sequence[Task]:
        source = self._source_split(input.splits)
        if not (parts := input.parts(source)):
            return super().plan(input)
        # Each is copied, since a process may not map the summaries of very many shards at once.
        copies = [[np.array(column) for column in input.summary(part).columns] for part in parts]
        sizes = [len(own) for own, _ in copies]
        keys, held = map(np.concatenate, zip(*copies, strict=True))
        del copies
        for number, group in enumerate(self._held_groups):
            if number not in held:
                cause = f'No row of the split "{source}" is in the group "{group}".'
                raise SeqassetsError(cause, setting="hold_out")
        splits = [self.new_splits.index(split) for split in self._held_groups.values()]
        chosen = np.array([*splits, -1], np.int16)[held]
        counts = np.bincount(chosen[held >= 0], minlength=len(self.splits))[: len(self.splits)]
        placed = self._place(keys[held < 0], counts.tolist(), source)
        chosen[held < 0] = np.where(placed < len(self.splits), placed, len(self.new_splits))
        input.leave(int(np.count_nonzero(chosen == len(self.new_splits))))
        pieces = np.split(chosen, np.cumsum(sizes))
        params = {part.shards[0]: {"chosen": own} for part, own in zip(parts, pieces, strict=False)}
        return [Task(input.shard(n), params.get(n, {})) for n in range(input.shard_count)]

    def _place(self, keys: NDArray[np.uint64], held: list[int], source: str) -> NDArray[Any]:
        """The split of each row that is not held out. Only `balanced` makes up for those."""
        if self.method == "hash":
            return _below(self._hash_limits(), keys)
        total = len(keys) + (sum(held) if self.method == "balanced" else 0)
        ends = [run.stop for run in self._runs(total, source).values()]
        if self.method == "order":
            return _below(ends, np.arange(len(keys)))
        targets = self._targets(total)
        chosen = balance(keys, [*targets, Fraction(max(0, total - sum(targets)))], held)
        filled = np.bincount(chosen, minlength=len(held))[: len(held)] + held
        if empty := [split for split, rows in zip(self.splits, filled, strict=True) if not rows]:
            groups = f'"{source}" has too few groups of rows to give one to {", ".join(empty)}.'
            remedy = "Ask for fewer splits, or make the groups smaller."
            if self.group_by == "cluster":
                remedy += " near_dedupe joins whole chains of similar rows: raise its threshold."
            raise SeqassetsError(f"{groups} {remedy}", setting="splits")
        return chosen


def _below(limits: Sequence[int], keys: NDArray[Any]) -> NDArray[np.intp]:
    """For each key, the number of the first limit that is above it."""
    return np.searchsorted(np.array(limits, keys.dtype), keys, "right")


def _write(batch: Batch, chosen: NDArray[Any], splits: Sequence[str], out: Output) -> None:
    """A row goes to the split of its number. Beyond the last, it is unselected."""
    out.leave(np.count_nonzero(chosen == len(splits)))
    for index, split in enumerate(splits):
        here = chosen == index
        out.write(split, batch.rows if here.all() else batch.rows.filter(here), batch.origins[here])
