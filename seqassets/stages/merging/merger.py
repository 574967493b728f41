"""What `concat` and `mix` share: one set of columns, and each held-out row only once."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.stage_api import Batch, Input, Output, Rows, Stage, Task, is_held_out
from seqassets.stage_api.columns import FROM_ASSET, Numbers, row_hashes
from seqassets.stages.merging.columns import merged_column, merged_rows, merged_schema


class MergingStage(Stage):
    """A stage that makes one asset of the rows of several."""

    same_numbering: bool = False
    """True says that ids or classes of unstated meaning are numbered as the other inputs' are."""


class Merger:
    """Plans the columns of a merging stage, and which rows it leaves out as repeats."""

    def __init__(self, inputs: Sequence[Input], stage: MergingStage) -> None:
        schemas = {input.asset: input.schema for input in inputs}
        self._schema = merged_schema(schemas, same_numbering=stage.same_numbering)
        self._replaced = [asset for asset, own in schemas.items() if FROM_ASSET in own.names]
        self._repeats: dict[Rows, Numbers] = {}
        for split in filter(is_held_out, {split for input in inputs for split in input.splits}):
            having = [input for input in inputs if len(input.split(split))]
            if len(having) > 1:
                self._repeats.update(self._find_repeats(having, split))

    def params(self, parts: Mapping[Rows, str]) -> dict[str, Any]:
        """The `params` of a task whose inputs are these parts, each with its asset."""
        return {
            "schema": np.frombuffer(self._schema.serialize(), np.uint8),
            "replaced": self._replaced,
            "assets": list(parts.values()),
            "repeats": [self._repeats.get(part, np.empty(0, np.int64)) for part in parts],
        }

    def _find_repeats(self, inputs: Sequence[Input], split: str) -> Iterator[tuple[Rows, Numbers]]:
        """For each part, the rows that an earlier input gave already.

        A row that one input has twice is that input's own affair, and comes twice.
        """
        fields = self._compared_fields(inputs)
        earlier = np.empty(0, "V24")
        for input in inputs:
            parts = input.parts(split)
            batches = (rows for part in parts for rows in part.batches())
            keys = _numbered(np.concatenate([_hashes(b, input.asset, fields) for b in batches]))
            is_repeat = np.isin(keys, earlier)
            earlier = np.concatenate([earlier, keys[~is_repeat]])
            by_part = np.split(is_repeat, np.cumsum([len(part) for part in parts])[:-1])
            yield from zip(parts, map(np.flatnonzero, by_part), strict=True)

    def _compared_fields(self, inputs: Sequence[Input]) -> list[pa.Field]:
        """If the other inputs only add columns to those of one, the added ones do not count."""
        names = [set(input.schema.names) - {FROM_ASSET} for input in inputs]
        shared = set.intersection(*names)
        compared = shared if shared in names else set.union(*names)
        return [field for field in self._schema if field.name in compared]


def output_schema(task: Task, out: Output) -> pa.Schema:
    """The columns that a task writes. It warns of an input's column that they replace."""
    for asset in task.params["replaced"]:
        out.warn(f'{asset} has a column "{FROM_ASSET}", and this stage replaces it.')
    return pa.ipc.read_schema(pa.py_buffer(task.params["schema"]))


def write_part(task: Task, number: int, out: Output) -> None:
    """Pass one of a task's inputs through to its own split, less its repeats."""
    part, schema = task.inputs[number], output_schema(task, out)
    asset, repeats = task.params["assets"][number], task.params["repeats"][number]
    is_new = np.ones(len(part), np.bool_)
    is_new[repeats] = False
    first, done = sum(map(len, task.inputs[:number])), 0
    for rows in part.batches():
        numbers = np.arange(done, done + len(rows))
        batch = Batch(part.split, merged_rows(rows, asset, schema), first + numbers)
        out.write(*out.keep(batch, is_new[numbers], "duplicate", batch.rows.column(0)))
        done += len(rows)
    task.report((number + 1) / len(task.inputs))


def _hashes(rows: pa.RecordBatch, asset: str, fields: Sequence[pa.Field]) -> NDArray[np.uint64]:
    merged = pa.record_batch([merged_column(rows, asset, f) for f in fields], pa.schema(fields))
    return row_hashes(merged, merged.schema.names)


def _numbered(hashes: NDArray[np.uint64]) -> NDArray[np.void]:
    """Each row's hash and how often that hash came before, as one value."""
    order = np.lexsort(hashes.T)
    places = np.arange(len(order))
    is_first = np.append(True, (hashes[order][1:] != hashes[order][:-1]).any(axis=1))
    copies = np.empty(len(order), np.uint64)
    copies[order] = places - np.maximum.accumulate(places * is_first)
    return np.column_stack([hashes, copies]).view("V24").ravel()
