from collections.abc import Sequence
from fractions import Fraction
from functools import partial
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
    Exchange,
    Holds,
    Input,
    Output,
    Rows,
    SeqassetsError,
    Task,
    import_extra,
)
from seqassets.stage_api.columns import (
    TOKEN_IDS,
    Numbers,
    is_empty,
    is_text,
    real_lengths,
    row_hashes,
)
from seqassets.stages.rows.balancing import balance, share_out
from seqassets.stages.rows.choosing import Columns, listed
from seqassets.stages.rows.ranking import (
    BY_POSITION,
    decide_in_order,
    group_hashes,
    ranks,
    table_of,
)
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
    stratify: Columns | None = None
    """The columns of the classes, of which each split gets its share."""
    by: Literal["rows", "tokens"] = "rows"
    """What the sizes count."""

    @model_validator(mode="after")
    def _settings_fit_method(self) -> Self:
        if self.method == "order" and ((self.group_by and not self.hold_out) or self.seed):
            raise ValueError("method: order takes consecutive rows. Remove group_by: and seed:")
        has_counts = any(isinstance(size, int) for size in self.splits.values())
        if self.method == "hash" and has_counts and not self._measures_splits:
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
        ids = ["input_ids"] if self.by == "tokens" else []
        return list(dict.fromkeys([*self._group_columns, *listed(self.stratify), *ids]))

    def needs_whole_input(self) -> bool:
        return self.method == "order" or self._places_each_row

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        super().check(schema, splits)
        if self.by == "tokens":
            TOKEN_IDS.check(schema, "input_ids")
        if self._is_by_scaffold:
            Holds("SMILES", is_text).check(schema, self.group_by["scaffold"])

    def prepare(self) -> None:
        if self._is_by_scaffold:
            import_extra("rdkit", "molecules")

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
        hashes_rows = not (self.group_by or self.needs_whole_input())
        for batch in task.batches(columns=None if hashes_rows else self._group_columns):
            if self.from_split not in (None, batch.split):
                out.write_with(batch)
                continue
            batch = out.keep_filled(batch, *self._group_columns)
            if self._places_each_row:
                found = task.params["chosen"].on(batch)
                is_valid = np.zeros(len(batch.origins), np.bool_)
                is_valid[found["row"].to_numpy()] = True
                chosen = found["split"].to_numpy()
                _write(self._with_groups(batch, is_valid, out), chosen, self.new_splits, out)
            elif self.method == "order":
                counts = task.params.get("counts", {})
                positions = np.arange(seen, seen := seen + len(batch.origins))
                _write(batch, _below(list(accumulate(counts.values())), positions), counts, out)
            else:
                groups, is_valid = self._groups_of(batch.rows)
                keys = self._keys(groups.filter(is_valid) if self._is_by_scaffold else groups)
                batch = self._with_groups(batch, is_valid, out)
                _write(batch, _below(self._hash_limits(), keys), self.splits, out)

    def groups(self, rows: pa.RecordBatch) -> pa.RecordBatch | None:
        # `drop:` may have taken the column away, and by position a group may lie in two splits.
        columns = [name for name in self._group_columns if name in rows.schema.names]
        return self._groups_of(rows)[0] if columns and self.method != "order" else None

    @property
    def _is_by_scaffold(self) -> bool:
        return isinstance(self.group_by, dict)

    @property
    def _group_columns(self) -> list[str]:
        return listed(self.group_by["scaffold"] if self._is_by_scaffold else self.group_by)

    @property
    def _measures_splits(self) -> bool:
        """Whether even a hash only orders the rows, which are then cut at the sizes."""
        return bool(self.stratify) or self.by == "tokens"

    @property
    def _balances(self) -> bool:
        """A group may have rows of several classes, so no order of groups would stratify them."""
        by_hash = self.method == "hash" and self.stratify and self.group_by
        return self.method == "balanced" or bool(by_hash)

    @property
    def _places_each_row(self) -> bool:
        return self._balances or self._measures_splits or bool(self.hold_out)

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

    def _with_groups(self, batch: Batch, is_valid: Any, out: Output) -> Batch:
        if not self._is_by_scaffold:
            return batch
        return out.keep(batch, is_valid, "invalid_smiles", batch.rows[self.group_by["scaffold"]])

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
        entries = input.exchange(self._entries, parts)
        sums = entries.decide(_sizes_by_class, rowwise=True).collect()
        held = sums["held"].to_numpy()
        for number, group in enumerate(self._held_groups):
            if number not in held:
                cause = f'No row of the split "{source}" is in the group "{group}".'
                raise SeqassetsError(cause, setting="hold_out")
        if self._balances:
            placed = entries.decide(_sizes_by_group).decide(partial(self._balance, source=source))
            chosen = entries.decide(self._as_placed, placed, rowwise=True)
        elif self.method == "hash" and not self._measures_splits:
            chosen = entries.decide(self._by_hash, rowwise=True)
        else:
            chosen = self._cut(entries, sums.filter(held < 0), input.split(source))
        decisions, shards = chosen.to_rows(), map(input.shard, range(input.shard_count))
        return [
            Task(own, {"chosen": decisions.of(own)} if any(p.split == source for p in own) else {})
            for own in shards
        ]

    def _entries(self, part: Rows) -> pa.Table:
        """For each row that has a group, what places it. `held` counts through the held groups."""
        named = pa.array(list(self._held_groups), pa.string())

        def entries(rows: pa.RecordBatch) -> dict[str, Any]:
            groups, is_valid = self._groups_of(rows)
            held = np.full(len(rows), -1, np.int32)
            if self.hold_out:
                names = groups.column(0).cast(pa.string())
                held = pc.index_in(names, named).fill_null(-1).to_numpy()
            size = np.ones(len(rows), np.int64)
            if self.by == "tokens":
                size = real_lengths(rows, "input_ids").fill_null(0).to_numpy().astype(np.int64)
            classes = group_hashes(rows, listed(self.stratify))[:, 0]
            found = {"held": held, "class": classes, "size": size, "keep": is_valid}
            if self._balances:
                return found | {"key": self._keys(groups)}
            hashes = {"hash": self._keys(groups)} if self.method == "hash" else {}
            return found | hashes | {"key": classes, "weight": size * (held < 0)}

        read = [*self.needed_columns(), "attention_mask"]
        is_whole = not self.group_by and self.method != "order"
        return table_of(
            part, None if is_whole else [n for n in part.schema.names if n in read], entries
        )

    def _decided(self, entries: pa.Table, chosen: NDArray[Any]) -> pa.Table:
        """Each row's number among `new_splits`: its held group's, or else the `chosen` one."""
        held = entries["held"].to_numpy()
        chosen = np.where(chosen < len(self.splits), chosen, len(self.new_splits))
        splits = np.where(held < 0, chosen, self._held_splits()[held]).astype(np.int16)
        return pa.table({"position": entries["position"], "split": splits})

    def _held_splits(self) -> Numbers:
        """The number of each held group's split, and last -1, for rows that are not held."""
        return np.array([*map(self.new_splits.index, self._held_groups.values()), -1])

    def _by_hash(self, bucket: pa.Table) -> pa.Table:
        return self._decided(bucket, _below(self._hash_limits(), bucket["hash"].to_numpy()))

    def _cut(self, entries: Exchange, sums: pa.Table, source: Rows) -> Exchange:
        """Put each class's rows in order, and give each split a run. Equal hashes stay together."""
        sums = sums.group_by("class").aggregate([("size_sum", "sum")]).sort_by("class")
        sizes = sums["size_sum_sum"].to_numpy()
        runs = self._runs(int(sizes.sum()), source.split, self.by)
        ends = share_out(sizes, list(map(len, runs.values()))).cumsum(axis=1)
        order = [("hash", "ascending") if self.method == "hash" else BY_POSITION]
        classes = sums["class"].to_numpy()
        return decide_in_order(
            entries, order, len(source), self._by_run, classes=classes, ends=ends
        )

    def _by_run(
        self, bucket: pa.Table, classes: NDArray[np.uint64], ends: Numbers, **ranking: Any
    ) -> pa.Table:
        """A row or group that straddles the end of a run goes where its middle is."""
        found = ranks(bucket, **ranking)
        middles = np.minimum(found.before + found.tied // 2, found.total - 1)
        # A class whose rows are all held out has no runs, and may lie beyond the last that has.
        own = np.pad(ends, [(0, 1), (0, 0)])[classes.searchsorted(found.groups)]
        return self._decided(found.rows, (own <= middles[:, None]).sum(axis=1))

    def _balance(self, sums: pa.Table, source: str) -> pa.Table:
        """Each group's split. It makes up for the groups that are held out."""
        if not len(sums):
            return pa.schema({"key": pa.uint64(), "split": pa.int16()}).empty_table()
        keys, sizes = sums["group"].to_numpy(), sums["size"].to_numpy()
        kinds, classes = np.unique(sums["class"].to_numpy(), return_inverse=True)
        held_in = self._held_splits()[sums["held"].to_numpy()]
        is_free, counts = held_in < 0, (held_in >= 0) & (held_in < len(self.splits))
        held = np.zeros((len(kinds), len(self.splits)), np.int64)
        np.add.at(held, (classes[counts], held_in[counts]), sizes[counts])
        total = int(sizes[is_free].sum() + held.sum())
        self._runs(total, source, self.by)  # This refuses sizes that add up to more.
        targets = self._targets(total)
        targets.append(Fraction(max(0, total - sum(targets))))
        keys, groups = np.unique(keys[is_free], return_inverse=True)
        chosen = balance(groups, classes[is_free], sizes[is_free], targets, held)
        filled = np.bincount(chosen, minlength=len(targets))[:-1] + held.sum(axis=0)
        if empty := [split for split, rows in zip(self.splits, filled, strict=True) if not rows]:
            cause = f'"{source}" has too few groups of rows to give one to {", ".join(empty)}.'
            remedy = "Ask for fewer splits, or make the groups smaller."
            if self.group_by == "cluster":
                remedy += " near_dedupe joins whole chains of similar rows: raise its threshold."
            raise SeqassetsError(f"{cause} {remedy}", setting="splits")
        return pa.table({"key": keys, "split": chosen})

    def _as_placed(self, bucket: pa.Table, placed: pa.Table) -> pa.Table:
        places = placed["key"].to_numpy().searchsorted(bucket["key"].to_numpy())
        # A group that is held out was not placed, and may lie beyond the last that was.
        return self._decided(bucket, np.append(placed["split"].to_numpy(), 0)[places])


def _sizes_by_class(bucket: pa.Table) -> pa.Table:
    return bucket.group_by(["class", "held"], use_threads=False).aggregate([("size", "sum")])


def _sizes_by_group(bucket: pa.Table) -> pa.Table:
    """They get one key, since one worker must place all groups, each after the larger ones."""
    sums = bucket.group_by(["key", "class", "held"], use_threads=False).aggregate([("size", "sum")])
    sums = sums.sort_by([("key", "ascending"), ("class", "ascending")])
    sums = sums.rename_columns({"key": "group", "size_sum": "size"})
    return sums.append_column("key", [np.zeros(len(sums), np.uint64)])


def _below(limits: Sequence[int], keys: NDArray[Any]) -> NDArray[np.intp]:
    """For each key, the number of the first limit that is above it."""
    return np.searchsorted(np.array(limits, keys.dtype), keys, "right")


def _write(batch: Batch, chosen: NDArray[Any], splits: Sequence[str], out: Output) -> None:
    """A row goes to the split of its number. Beyond the last, it is unselected."""
    out.leave(np.count_nonzero(chosen == len(splits)))
    for index, split in enumerate(splits):
        here = chosen == index
        out.write_with((batch if here.all() else batch.filter(here))._replace(split=split))
