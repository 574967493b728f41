"""What `concat` and `mix` share: one set of columns, and each held-out row only once."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import Field

from seqassets.stage_api import (
    Batch,
    Input,
    Output,
    Rows,
    SeqassetsError,
    Stage,
    Task,
    is_held_out,
    suggest,
)
from seqassets.stage_api.columns import FROM_ASSET, Hashes, Numbers, row_hashes
from seqassets.stages.merging.columns import merged_column, merged_rows, merged_schema


class MergingStage(Stage):
    """A stage that makes one asset of the rows of several."""

    same_numbering: bool = False
    """True says that ids or classes of unstated meaning are numbered as the other inputs' are."""
    repeats_by: list[str] | None = Field(None, min_length=1)
    """The columns in which a held-out row must equal an earlier input's to be left out."""


class Merger:
    """Plans the columns of a merging stage, and which rows it leaves out as repeats."""

    def __init__(self, inputs: Sequence[Input], stage: MergingStage) -> None:
        schemas = {input.asset: input.schema for input in inputs}
        self._schema = merged_schema(schemas, same_numbering=stage.same_numbering)
        self._replaced = [asset for asset, own in schemas.items() if FROM_ASSET in own.names]
        self._repeats_by = stage.repeats_by
        for name in self._repeats_by or []:
            if name not in (names := self._schema.names[:-1]):
                problem = f'The inputs have no column "{name}" to compare. {suggest(name, names)}'
                raise SeqassetsError(problem, setting="repeats_by")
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
        if not self._repeats_by:
            _refuse_relabelled_rows(inputs, split, fields)
        earlier = np.empty(0, "V24")
        for input in inputs:
            keys = _numbered(_hashes(input, split, fields))
            is_repeat = np.isin(keys, earlier)
            earlier = np.concatenate([earlier, keys[~is_repeat]])
            parts = input.parts(split)
            by_part = np.split(is_repeat, np.cumsum([len(part) for part in parts])[:-1])
            yield from zip(parts, map(np.flatnonzero, by_part), strict=True)

    def _compared_fields(self, inputs: Sequence[Input]) -> list[pa.Field]:
        """If the other inputs only add columns to those of one, the added ones do not count."""
        names = [set(input.schema.names) - {FROM_ASSET} for input in inputs]
        shared = set.intersection(*names)
        compared = self._repeats_by or (shared if shared in names else set.union(*names))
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


def _refuse_relabelled_rows(inputs: Sequence[Input], split: str, fields: list[pa.Field]) -> None:
    """Stop if two inputs have the same held-out rows, but for numbers or a tag of each input.

    A weight leaves a row the same example, and the label of another task makes it a new one.
    Only the user knows which it is.
    """
    content = [field for field in fields if _is_content(field, inputs, split)]
    if not content or content == fields:
        return
    earlier_content = earlier_whole = np.empty(0, np.uint64)
    for input in inputs:
        own, whole = (_hashes(input, split, each)[:, 0] for each in (content, fields))
        is_relabelled = np.isin(own, earlier_content) & ~np.isin(whole, earlier_whole)
        # Distinct values are counted, since rows that share only a category are not the same.
        if (count := len(np.unique(own[is_relabelled]))) * 2 > len(own):
            same, every = (json.dumps([field.name for field in each]) for each in (content, fields))
            raise SeqassetsError(
                f'{count:,} of the {len(own):,} rows of "{split}" in {input.asset} equal a row of '
                f"an earlier input in {same}, but not in the other columns. To give each of them "
                f"once, set repeats_by: {same}. If they are different examples, set repeats_by: "
                f"{every}."
            )
        earlier_content = np.concatenate([earlier_content, own])
        earlier_whole = np.concatenate([earlier_whole, whole])


def _is_content(field: pa.Field, inputs: Sequence[Input], split: str) -> bool:
    """Whether a column holds text, bytes or lists that vary among the rows of some input."""
    if pa.types.is_primitive(field.type):
        return False
    for input in inputs:
        first = None
        for hashes in _batch_hashes(input, split, [field]):
            first = hashes[0] if first is None else first
            if (hashes != first).any():
                return True
    return False


def _hashes(input: Input, split: str, fields: Sequence[pa.Field]) -> Hashes:
    return np.concatenate(list(_batch_hashes(input, split, fields)))


def _batch_hashes(input: Input, split: str, fields: Sequence[pa.Field]) -> Iterator[Hashes]:
    schema = pa.schema(fields)
    for rows in (rows for part in input.parts(split) for rows in part.batches()):
        merged = pa.record_batch([merged_column(rows, input.asset, f) for f in fields], schema)
        yield row_hashes(merged, schema.names)


def _numbered(hashes: Hashes) -> NDArray[np.void]:
    """Each row's hash and how often that hash came before, as one value."""
    order = np.lexsort(hashes.T)
    places = np.arange(len(order))
    is_first = np.append(True, (hashes[order][1:] != hashes[order][:-1]).any(axis=1))
    copies = np.empty(len(order), np.uint64)
    copies[order] = places - np.maximum.accumulate(places * is_first)
    return np.column_stack([hashes, copies]).view("V24").ravel()
