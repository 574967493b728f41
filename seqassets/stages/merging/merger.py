"""What `concat` and `mix` share: one set of columns, and each held-out row only once."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import Field

from seqassets.stage_api import (
    Exchange,
    Input,
    Output,
    RowDecisions,
    Rows,
    SeqassetsError,
    Stage,
    Task,
    is_held_out,
    suggest,
)
from seqassets.stage_api.columns import FROM_ASSET, holds_ids, real_lengths, row_hashes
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
        self._inputs = inputs
        self._repeats: dict[tuple[str, str], RowDecisions] = {}
        for split in filter(is_held_out, dict.fromkeys(s for own in inputs for s in own.splits)):
            having = [input for input in inputs if len(input.split(split))]
            if len(having) > 1:
                self._find_repeats(having, split)

    def params(self, assets: Sequence[str]) -> dict[str, Any]:
        """The `params` of a task whose inputs are rows of these assets."""
        return {"schema": _serialized(self._schema), "replaced": self._replaced, "assets": assets}

    def passing_tasks(self, but: str | None = None) -> Iterator[Task]:
        """For each shard of each input, a task that passes all splits through, `but` one."""
        for input in self._inputs:
            for number in range(input.shard_count):
                if parts := [part for part in input.shard(number) if part.split != but]:
                    params = self.params([input.asset])
                    for part in parts:
                        if repeats := self._repeats.get((input.asset, part.split)):
                            params[f"repeats_{part.split}"] = repeats.of(parts)
                    yield Task(parts, params)

    def _find_repeats(self, inputs: Sequence[Input], split: str) -> None:
        """Decide which rows an earlier input gave already.

        A row that one input has twice is that input's own affair, and comes twice.
        """
        fields = self._compared_fields(inputs)
        content = [] if self._repeats_by else [f for f in fields if _is_content(f, inputs, split)]
        names = [field.name for field in content or fields]
        hashes = partial(_hashes, schema=_serialized(pa.schema(fields)), content=names)
        earlier: list[Exchange] = []
        for input in inputs:
            own = input.exchange(partial(hashes, asset=input.asset), input.parts(split))
            if earlier:
                if len(names) < len(fields):
                    count = pc.sum(own.decide(_count_relabelled, *earlier).collect()["count"])
                    _refuse_relabelled_rows(count.as_py(), input, split, content, fields)
                self._repeats[input.asset, split] = own.decide(_repeats, *earlier).to_rows()
            earlier.append(own)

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


def pass_through(task: Task, out: Output) -> None:
    """Build one of `passing_tasks`: each row goes to its own split, unless it is a repeat."""
    schema, (asset,) = output_schema(task, out), task.params["assets"]
    for batch in task.batches():
        if repeats := task.params.get(f"repeats_{batch.split}"):
            is_new = np.ones(len(batch.origins), np.bool_)
            is_new[repeats.on(batch)["row"].to_numpy()] = False
            shown = merged_column(batch.rows, asset, schema.field(0))
            batch = out.keep(batch, is_new, "duplicate", shown)
        if batch.split == "train":
            count_share(batch.rows, asset, out)
        out.write(batch.split, merged_rows(batch.rows, asset, schema), batch.origins)


def count_share(rows: pa.RecordBatch, asset: str, out: Output) -> None:
    """Count rows of the training split. The commands and the card show these as shares."""
    out.count(f"rows_from_{asset}", len(rows))
    if "input_ids" in rows.schema.names and holds_ids(rows["input_ids"].type):
        out.count(f"tokens_from_{asset}", pc.sum(real_lengths(rows, "input_ids")).as_py() or 0)


def _refuse_relabelled_rows(
    count: int, input: Input, split: str, content: list[pa.Field], fields: list[pa.Field]
) -> None:
    """Stop if two inputs have the same held-out rows, but for numbers or a tag of each input.

    A weight leaves a row the same example, and the label of another task makes it a new one.
    Only the user knows which it is.
    """
    if count * 2 > (rows := len(input.split(split))):
        same, every = (json.dumps([field.name for field in each]) for each in (content, fields))
        raise SeqassetsError(
            f'{count:,} of the {rows:,} rows of "{split}" in {input.asset} equal a row of '
            f"an earlier input in {same}, but not in the other columns. To give each of them "
            f"once, set repeats_by: {same}. If they are different examples, set repeats_by: "
            f"{every}."
        )


def _is_content(field: pa.Field, inputs: Sequence[Input], split: str) -> bool:
    """Whether a column holds text, bytes or lists that vary among the rows of some input."""
    if pa.types.is_primitive(field.type):
        return False
    for input in inputs:
        first = None
        for rows in _merged_batches(input.split(split), input.asset, pa.schema([field])):
            hashes = row_hashes(rows, [field.name])
            first = hashes[0] if first is None else first
            if (hashes != first).any():
                return True
    return False


def _serialized(schema: pa.Schema) -> NDArray[np.uint8]:
    return np.frombuffer(schema.serialize(), np.uint8)


def _merged_batches(part: Rows, asset: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    # A mask that the input lacks is made from its ids.
    read = {*schema.names, *(["input_ids"] if "attention_mask" in schema.names else [])}
    for rows in part.select([name for name in part.schema.names if name in read]).batches():
        yield pa.record_batch([merged_column(rows, asset, field) for field in schema], schema)


def _hashes(part: Rows, asset: str, schema: NDArray[np.uint8], content: list[str]) -> pa.Table:
    """For each row, a hash of its `content` as the key, and one of all the compared columns."""
    tables = []
    for rows in _merged_batches(part, asset, pa.ipc.read_schema(pa.py_buffer(schema))):
        whole = row_hashes(rows, rows.schema.names)
        own = whole if content == rows.schema.names else row_hashes(rows.select(content), content)
        tables.append(pa.table({"key": own[:, 0], "high": whole[:, 0], "low": whole[:, 1]}))
    return pa.concat_tables(tables).append_column("position", [np.arange(len(part))])


def _count_relabelled(own: pa.Table, *earlier: pa.Table) -> pa.Table:
    others = pa.concat_tables(earlier)
    is_content_known, is_known = (np.isin(own[name], others[name]) for name in ("key", "high"))
    # Distinct values are counted, since rows that share only a category are not the same.
    return pa.table({"count": [len(own["key"].filter(is_content_known & ~is_known).unique())]})


def _repeats(own: pa.Table, *earlier: pa.Table) -> pa.Table:
    is_repeat = np.isin(_numbered(own), np.concatenate(list(map(_numbered, earlier))))
    return own.select(["position"]).filter(is_repeat)


def _numbered(table: pa.Table) -> NDArray[np.void]:
    """Each row's hash and how often that hash came before, as one value."""
    hashes = np.column_stack([table["high"].to_numpy(), table["low"].to_numpy()])
    order = np.lexsort(hashes.T)
    places = np.arange(len(order))
    is_first = np.append(True, (hashes[order][1:] != hashes[order][:-1]).any(axis=1))[: len(order)]
    copies = np.empty(len(order), np.uint64)
    copies[order] = places - np.maximum.accumulate(places * is_first)
    return np.column_stack([hashes, copies]).view("V24").ravel()
