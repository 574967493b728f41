from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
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
from seqassets.stages.merging.merger import Merger, MergingStage, output_schema, write_part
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

    def summarize(self, part: Rows) -> pa.Table | None:
        if self.by == "rows" or part.split != "train":
            return None
        lengths = [real_lengths(rows, "input_ids").fill_null(0) for rows in part.batches()]
        return pa.table({"tokens": pa.chunked_array(lengths)})

    def plan(self, input: Input) -> Sequence[Task]:
        inputs = list(input.assets.values())
        merger, origins = Merger(inputs, self), self._mixed_origins(inputs)
        trains = {own.split("train"): own.asset for own in inputs}
        step = self.shard_rows
        others = [(p, own.asset) for own in inputs for p in own.parts() if p.split != "train"]
        starts, tasks = range(0, len(origins), step), []
        for number, start in enumerate(starts):
            low, high = (n * len(others) // len(starts) for n in (number, number + 1))
            assets = trains | dict(others[low:high])
            params = merger.params(assets) | {"origins": origins[start : start + step]}
            tasks.append(Task(list(assets), params))
        return tasks

    def build(self, task: Task, out: Output) -> None:
        schema, assets = output_schema(task, out), task.params["assets"]
        starts, mixed = np.cumsum([0, *map(len, task.inputs)]), task.params["origins"]
        trains = task.inputs[: len(self.inputs)]
        step = min(rows_per_batch(len(rows), rows.table.nbytes, BATCH_ROWS) for rows in trains)
        for first in range(0, len(mixed), step):
            origins = mixed[first : first + step]
            turns = list(grouped(np.searchsorted(starts, origins, "right") - 1))
            pieces = [
                merged_rows(rows, assets[number], schema)
                for number, places in turns
                for rows in trains[number].take(origins[places] - starts[number])
            ]
            order = np.argsort(np.concatenate([places for _, places in turns]))
            # Arrow's own `take` copies lists item by item.
            (rows,) = Gatherer(pa.Table.from_batches(pieces), step).take(order)
            out.write("train", rows, origins)
            task.report((first + len(origins)) / len(mixed))
        for number in range(len(trains), len(task.inputs)):
            write_part(task, number, out)

    def _mixed_origins(self, inputs: Sequence[Input]) -> Numbers:
        """The rows of the mix, numbered through the inputs' training splits laid end to end."""
        sizes = list(map(self._sizes, inputs))
        amounts = self._amounts(inputs, [int(own.sum()) for own in sizes])
        drawn = list(map(self._draw, inputs, sizes, amounts))
        drawn_sizes = [own[rows] for own, rows in zip(sizes, drawn, strict=True)]
        if self.by == "tokens":
            self._require_shares(inputs, amounts, drawn_sizes)
        turns = interleave(drawn_sizes)
        origins, start = np.empty(len(turns), np.int64), 0
        for number, (input, own, rows) in enumerate(zip(inputs, sizes, drawn, strict=True)):
            input.leave(max(0, len(own) - len(rows)))
            origins[turns == number] = rows + start
            start += len(own)
        return origins

    def _sizes(self, input: Input) -> Numbers:
        """How much each training row counts towards `total`."""
        sizes: Numbers = np.broadcast_to(np.int64(1), len(input.split("train")))
        if self.by == "tokens" and len(sizes):
            tables = map(input.summary, input.parts("train"))
            sizes = np.concatenate(
                [table["tokens"].to_numpy().astype(np.int64) for table in tables]
            )
        if not sizes.any():
            raise SeqassetsError(
                f'Only the split "train" is mixed, and {input.asset} has no {self.by} in it. '
                "Name its split so, or leave it out of inputs:."
            )
        return sizes

    def _amounts(self, inputs: Sequence[Input], available: Sequence[int]) -> list[int]:
        """How many rows or tokens each input gives."""
        weights = whole_weights(list(self.inputs.values()))
        limits = [amount * self.max_repeats for amount in available]
        most = (most_rows if self.by == "rows" else most_tokens)(weights, limits)
        amounts = apportion(total := self.total or most, weights)
        if total > most or any(map(int.__gt__, amounts, limits)):
            short = max(range(len(inputs)), key=lambda n: (amounts[n] / limits[n], weights[n]))
            raise SeqassetsError(
                f"total: {total:,} needs {amounts[short]:,} {self.by} of {inputs[short].asset}, "
                f"which has {available[short]:,}. With these weights and max_repeats: "
                f"{self.max_repeats}, the most is {most:,}. Lower total:, or raise max_repeats:."
            )
        return amounts

    def _require_shares(
        self, inputs: Sequence[Input], amounts: Sequence[int], drawn: Sequence[Numbers]
    ) -> None:
        """Refuse a mix that rows too long to share out take far from its weights or its total."""
        given = np.array([sizes.sum() for sizes in drawn])
        weights = np.array(list(self.inputs.values()))
        wanted, shares = weights / weights.sum(), given / given.sum()
        is_off = np.abs(shares - wanted) > np.minimum(_MAX_SHARE_ERROR, wanted / 2)
        if not is_off.any() and given.sum() <= sum(amounts) * _MAX_OVERSHOOT:
            return
        worst = int(np.argmax(given - amounts))
        asset, longest = inputs[worst].asset, int(drawn[worst].max(initial=0))
        raise SeqassetsError(
            f"{asset} should give {amounts[worst]:,} of {sum(amounts):,} tokens "
            f"({wanted[worst]:.0%}). It has rows of {longest:,} tokens and rows are not cut, so "
            f"it would give {given[worst]:,} of {given.sum():,} ({shares[worst]:.0%}). Raise "
            "total: and max_repeats:, or first cut its rows with the stage blocks: "
            f"{{use: pack, input: {asset}, length: {max(1, sum(amounts) // 50)}}}."
        )

    def _draw(self, input: Input, sizes: Numbers, amount: int) -> Numbers:
        """Row numbers that reach the amount, in passes that each take every row once."""
        passes = [np.empty(0, np.int64)]
        generator = np.random.default_rng([self.seed, int(digest(input.asset), 16)])
        while amount > 0:
            order = generator.permutation(len(sizes))
            reached = np.cumsum(sizes[order])
            is_last = amount < reached[-1]
            passes.append(order[: np.searchsorted(reached, amount) + 1] if is_last else order)
            amount -= int(reached[-1])
        return np.concatenate(passes)
