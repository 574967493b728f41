from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, PositiveInt

from seqassets.stage_api import (
    Column,
    Input,
    Output,
    Rows,
    SeqassetsError,
    Stage,
    Task,
    is_held_out,
)
from seqassets.stage_api.columns import (
    VECTORS,
    is_fingerprint,
    k_means,
    matrix_of,
    nearest_centres,
    unit_vectors,
    unpacked,
)

_SAMPLE_ROWS_A_CLUSTER, _FEWEST_SAMPLE_ROWS = 100, 50_000


class Cluster(Stage):
    """One row of the input, with the `cluster` of its vector and its `distance` from the centre."""

    version = 1
    batch_rows = 4096

    k: PositiveInt
    column: Column = "embedding"
    seed: NonNegativeInt = 0
    sample: PositiveInt | None = None
    """The most rows to fit on: by default 100 for each cluster, and at least 50,000."""
    output: str = Field("cluster", min_length=1)

    @property
    def added_columns(self) -> list[str]:
        return [self.output, "distance" if self.output == "cluster" else f"{self.output}_distance"]

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        if not is_fingerprint(schema.field(self.column)):
            VECTORS.check(schema, self.column)
        taken = [name for name in self.added_columns if name in schema.names]
        # A split may group by the `cluster` of `near_dedupe`, and would leak with this one.
        if taken and "output" not in self.model_fields_set:
            raise SeqassetsError(
                f'The input has a column "{taken[0]}", which this stage would replace. To replace '
                "it, set output: cluster. To keep both, set this on the stage:\n  output: topic"
            )

    def plan(self, input: Input) -> Sequence[Task]:
        """The fit is one decision of an exchange, so a worker makes it and the store keeps it."""
        splits = [rows for rows in map(input.split, input.splits) if len(rows)]
        training = [rows for rows in splits if not is_held_out(rows.split)] or splits
        one_key = input.exchange(self._one_key, input.parts()[:1])
        fitted = one_key.decide(partial(self._fit, splits=training)).collect()
        centres = {"centres": matrix_of(fitted["centre"])}
        shards = map(input.shard, range(input.shard_count))
        return [Task(parts, centres if parts else {}) for parts in shards]

    def build(self, task: Task, out: Output) -> None:
        centres = task.params["centres"]
        for batch in task.batches(self.batch_rows, [self.column]):
            batch = out.keep_filled(batch, self.column)
            units = self._units(batch.rows)
            batch = out.keep(batch, has_direction := units.any(axis=1), "no_direction")
            if has_direction.any():
                _check_width(units, centres.shape[1])
                labels, cosines = nearest_centres(units[has_direction], centres)
                added = [labels.astype(np.int32), (1 - cosines).clip(0, 2).astype(np.float32)]
                out.write_with(batch, pa.record_batch(added, names=self.added_columns))

    def _one_key(self, part: Rows) -> pa.Table:
        return pa.table({"key": np.zeros(1, np.uint64)})

    def _fit(self, bucket: pa.Table, splits: list[Rows]) -> pa.Table:
        units = self._sample(splits)
        centres = k_means(units, self.k, self.seed) if len(units) else units
        if len(centres) < self.k:
            raise SeqassetsError(
                f"The {len(units):,} rows to fit on have {len(centres):,} distinct vectors, too "
                f"few for {self.k:,} clusters.",
                setting="k",
            )
        column = pa.FixedSizeListArray.from_arrays(centres.ravel(), centres.shape[1])
        return pa.table({"key": np.zeros(self.k, np.uint64), "centre": column})

    def _sample(self, splits: list[Rows]) -> NDArray[np.float32]:
        """Rows are drawn by their numbers in the split, which do not depend on its shards."""
        total = sum(map(len, splits))
        size = self.sample or max(_FEWEST_SAMPLE_ROWS, _SAMPLE_ROWS_A_CLUSTER * self.k)
        drawn = np.sort(np.random.default_rng(self.seed).choice(total, min(size, total), False))
        found, start = list[NDArray[np.float32]](), 0
        for rows in splits:
            for batch in rows.select([self.column]).batches(self.batch_rows):
                first, stop = np.searchsorted(drawn, [start, start + len(batch)])
                units = self._units(batch.take(drawn[first:stop] - start))
                if len(units := units[units.any(axis=1)]):
                    found.append(units)
                    _check_width(units, found[0].shape[1])
                start += len(batch)
        return np.concatenate(found) if found else np.empty((0, 0), np.float32)

    def _units(self, rows: pa.RecordBatch) -> NDArray[np.float32]:
        # Converted first, each vector's length is added up in the same way in any batch.
        return unit_vectors(matrix_of(unpacked(rows)[self.column]).astype(np.float64))


def _check_width(units: NDArray[np.float32], width: int) -> None:
    if units.shape[1] != width:
        raise SeqassetsError(
            f"One vector has {width:,} numbers and another {units.shape[1]:,}. Keep those of one "
            "length with a filter."
        )
