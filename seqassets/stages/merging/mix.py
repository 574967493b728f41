from collections.abc import Sequence
from functools import partial
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, NonNegativeInt, PositiveInt

from seqassets.stage_api import Input, InputAsset, Output, Rows, SeqassetsError, Task, digest
from seqassets.stage_api.columns import (
    BATCH_ROWS,
    TOKEN_IDS,
    Gatherer,
    Numbers,
    grouped,
    real_lengths,
    rows_per_batch,
)
from seqassets.stages.merging.columns import merged_rows
from seqassets.stages.merging.merger import (
    Merger,
    MergingStage,
    count_share,
    output_schema,
    pass_through,
)
from seqassets.stages.merging.shares import (
    apportion,
    interleave,
    most_rows,
    most_tokens,
    whole_weights,
)

Weight = Annotated[float, Field(gt=0, allow_inf_nan=False)]

# How far a mix by tokens may be from an input's share, and above its total.
_MAX_SHARE_ERROR = 0.05
_MAX_OVERSHOOT = 1.25
_SHARD_BYTES = 128_000_000
_SHARDS = pa.schema(
    {"key": pa.uint64(), "origins": pa.large_list(pa.int64()), "left": pa.list_(pa.int64())}
)


class Mix(MergingStage):
    """One row of one of the inputs, drawn by weight, with that input's name in `from_asset`."""

    version = 2
    samples = True
    reads_at_random = True

    inputs: dict[InputAsset, Weight] = Field(min_length=1)
    by: Literal["rows", "tokens"] = "rows"
    total: PositiveInt | None = None
    max_repeats: PositiveInt = 1
    seed: NonNegativeInt = 0
    shard_rows: PositiveInt = 100_000

    def needed_columns(self) -> list[str]:
        return ["input_ids"] if self.by == "tokens" else []

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        TOKEN_IDS.check(schema, *self.needed_columns())

    def plan(self, input: Input) -> Sequence[Task]:
        inputs = list(input.assets.values())
        merger, assets = Merger(inputs, self), [own.asset for own in inputs]
        trains = [own.split("train") for own in inputs]
        for asset, rows in zip(assets, trains, strict=True):
            self._require_some(asset, len(rows))
        step = min(self.shard_rows, *(_SHARD_BYTES * len(r) // max(r.size, 1) or 1 for r in trains))
        parts = [part for own in inputs for part in own.parts("train")]
        # A mix by rows needs only their counts, so one part is enough to start the exchange.
        lengths = input.exchange(self._lengths, parts if self.by == "tokens" else parts[:1])
        counts = list(map(len, trains))
        shards = lengths.decide(partial(self._shards, assets=assets, counts=counts, step=step))
        left = shards.decide(_without_origins).collect()["left"]
        for own, count in zip(inputs, left[0].as_py(), strict=True):
            own.leave(count)
        params = merger.params(assets)
        mixed = [Task(trains, params | {"mixed": own}) for own in shards.to_tasks(len(left))]
        return [*mixed, *merger.passing_tasks(but="train")]

    def build(self, task: Task, out: Output) -> None:
        if "mixed" not in task.params:
            pass_through(task, out)
            return
        schema, assets = output_schema(task, out), task.params["assets"]
        mixed = np.asarray(task.params["mixed"].table()["origins"][0].values)
        starts, trains = np.cumsum([0, *map(len, task.inputs)]), task.inputs
        step = min(rows_per_batch(len(rows), rows.size, BATCH_ROWS) for rows in trains)
        for first in range(0, len(mixed), step):
            origins = mixed[first : first + step]
            turns = list(grouped(np.searchsorted(starts, origins, "right") - 1))
            pieces = []
            for number, places in turns:
                for rows in trains[number].take(origins[places] - starts[number]):
                    pieces.append(merged_rows(rows, assets[number], schema))
                    count_share(rows, assets[number], out)
            order = np.argsort(np.concatenate([places for _, places in turns]))
            # Arrow's own `take` copies lists item by item.
            (rows,) = Gatherer(pa.Table.from_batches(pieces), step).take(order)
            out.write("train", rows, origins)
            task.report((first + len(origins)) / len(mixed))

    def _lengths(self, part: Rows) -> pa.Table:
        """The tokens of each row, for a mix by tokens. One key takes them all to one worker."""
        read = [name for name in part.schema.names if name in ("input_ids", "attention_mask")]
        batches = part.select(read).batches() if self.by == "tokens" else ()
        found = [real_lengths(rows, "input_ids").fill_null(0).cast(pa.int64()) for rows in batches]
        tokens = pa.chunked_array(found, pa.int64()).combine_chunks()
        lists = pa.LargeListArray.from_arrays([0, len(tokens)], tokens)
        return pa.table({"key": np.zeros(1, np.uint64), "tokens": lists})

    def _shards(
        self, lengths: pa.Table, assets: list[str], counts: list[int], step: int
    ) -> pa.Table:
        """For each shard, its `origins` in the inputs' training splits laid end to end.

        `left` says how many rows of each input no shard has.
        """
        if not len(lengths):
            return _SHARDS.empty_table()
        sizes: list[Numbers] = [np.broadcast_to(np.int64(1), count) for count in counts]
        if self.by == "tokens":
            tokens = pc.list_flatten(lengths["tokens"]).to_numpy()
            sizes = np.split(tokens, np.cumsum(counts)[:-1])
        available = [int(own.sum()) for own in sizes]
        for asset, amount in zip(assets, available, strict=True):
            self._require_some(asset, amount)
        amounts = self._amounts(assets, available)
        drawn = list(map(self._draw, assets, sizes, amounts))
        drawn_sizes = [own[rows] for own, rows in zip(sizes, drawn, strict=True)]
        if self.by == "tokens":
            self._require_shares(assets, amounts, drawn_sizes)
        turns = interleave(drawn_sizes)
        origins = np.empty(len(turns), np.int64)
        for number, rows in enumerate(drawn):
            origins[turns == number] = rows + sum(counts[:number])
        left = [max(0, count - len(rows)) for count, rows in zip(counts, drawn, strict=True)]
        lists = pa.LargeListArray.from_arrays(
            [*range(0, len(origins), step), len(origins)], origins
        )
        keys = np.arange(len(lists), dtype=np.uint64)
        return pa.table([keys, lists, [left] * len(lists)], _SHARDS)

    def _require_some(self, asset: str, amount: int) -> None:
        if not amount:
            raise SeqassetsError(
                f'Only the split "train" is mixed, and {asset} has no {self.by} in it. '
                "Name its split so, or leave it out of inputs:."
            )

    def _amounts(self, assets: Sequence[str], available: Sequence[int]) -> list[int]:
        """How many rows or tokens each input gives."""
        weights = whole_weights(list(self.inputs.values()))
        limits = [amount * self.max_repeats for amount in available]
        most = (most_rows if self.by == "rows" else most_tokens)(weights, limits)
        amounts = apportion(total := self.total or most, weights)
        if total > most or any(map(int.__gt__, amounts, limits)):
            short = max(range(len(assets)), key=lambda n: (amounts[n] / limits[n], weights[n]))
            raise SeqassetsError(
                f"total: {total:,} needs {amounts[short]:,} {self.by} of {assets[short]}, "
                f"which has {available[short]:,}. With these weights and max_repeats: "
                f"{self.max_repeats}, the most is {most:,}. Lower total:, or raise max_repeats:."
            )
        return amounts

    def _require_shares(
        self, assets: Sequence[str], amounts: Sequence[int], drawn: Sequence[Numbers]
    ) -> None:
        """Refuse a mix that rows too long to share out take far from its weights or its total."""
        given = np.array([sizes.sum() for sizes in drawn])
        weights = np.array(list(self.inputs.values()))
        wanted, shares = weights / weights.sum(), given / given.sum()
        is_off = np.abs(shares - wanted) > np.minimum(_MAX_SHARE_ERROR, wanted / 2)
        if not is_off.any() and given.sum() <= sum(amounts) * _MAX_OVERSHOOT:
            return
        worst = int(np.argmax(given - amounts))
        asset, longest = assets[worst], int(drawn[worst].max(initial=0))
        raise SeqassetsError(
            f"{asset} should give {amounts[worst]:,} of {sum(amounts):,} tokens "
            f"({wanted[worst]:.0%}). It has rows of {longest:,} tokens and rows are not cut, so "
            f"it would give {given[worst]:,} of {given.sum():,} ({shares[worst]:.0%}). Raise "
            "total: and max_repeats:, or first cut its rows with the stage blocks: "
            f"{{use: pack, input: {asset}, length: {max(1, sum(amounts) // 50)}}}."
        )

    def _draw(self, asset: str, sizes: Numbers, amount: int) -> Numbers:
        """Row numbers that reach the amount, in passes that each take every row once."""
        passes = [np.empty(0, np.int64)]
        generator = np.random.default_rng([self.seed, int(digest(asset), 16)])
        while amount > 0:
            order = generator.permutation(len(sizes))
            reached = np.cumsum(sizes[order])
            is_last = amount < reached[-1]
            passes.append(order[: np.searchsorted(reached, amount) + 1] if is_last else order)
            amount -= int(reached[-1])
        return np.concatenate(passes)


def _without_origins(shards: pa.Table) -> pa.Table:
    return shards.drop_columns("origins")
