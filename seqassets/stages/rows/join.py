from collections.abc import Sequence
from functools import partial
from typing import Annotated, Literal, NoReturn, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

from seqassets.stage_api import (
    Column,
    Input,
    Other,
    Output,
    Rows,
    SeqassetsError,
    Stage,
    Task,
    suggest,
)
from seqassets.stage_api.columns import features_of, is_padded, key_hashes, previews, with_features


class Join(Stage):
    """One row of the input, with the columns of the other asset's row that has the same key."""

    version = 1

    other: Other
    by: Column | Annotated[list[Column], Field(min_length=1)]
    other_by: str | list[str] | None = None
    """The key's columns in the other asset, if they have other names there."""
    columns: list[str] | dict[str, str] | None = Field(None, min_length=1)
    """Those to add, or `{new name: name in the other asset}`. By default, all but the key."""
    missing: Literal["set_aside", "keep"] = "set_aside"

    @model_validator(mode="after")
    def _keys_pair_up(self) -> Self:
        own, theirs = _listed(self.by), _listed(self.other_by or self.by)
        if not len(set(own)) == len(own) == len(theirs):
            raise ValueError("name each column of by: once, and as many in other_by:")
        return self

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        other, names = self.other, self.other.schema.names
        other.check_keys(schema, self._keys, "other_by")
        if not (added := self._added()):
            problem = f"{other.asset} has only the key. Name it in columns:, under a new name."
            raise SeqassetsError(problem)
        for new, old in added.items():
            if old not in names:
                problem = f'{other.asset} has no column "{old}". {suggest(old, names)}'
                raise SeqassetsError(problem, setting="columns")
            if new in schema.names:
                raise SeqassetsError(
                    f'The input and {other.asset} both have a column "{new}". Leave it out, or '
                    f"rename it as in columns: {{other_{new}: {old}}}.",
                    setting="columns",
                )

    def needs_whole_input(self) -> bool:
        return False

    def plan(self, input: Input) -> Sequence[Task]:
        own = input.exchange(partial(_hashed_keys, columns=list(self._keys))).temporary()
        theirs = partial(_hashed_keys, columns=list(self._keys.values()))
        matches = own.decide(
            self._matches, input.exchange(theirs, self.other.parts()), rowwise=True
        )
        found, shards = matches.to_rows(), map(input.shard, range(input.shard_count))
        return [Task(parts, {"matches": found.of(parts)} if parts else {}) for parts in shards]

    def build(self, task: Task, out: Output) -> None:
        added = self._added()
        fields = [self.other.schema.field(old).with_name(new) for new, old in added.items()]
        schema = pa.schema(field.with_nullable(True) for field in fields)
        theirs = features_of(self.other.schema)
        features = {new: theirs[old] for new, old in added.items() if old in theirs}
        other = self.other.select(list(dict.fromkeys(added.values())))
        # The names of classes are kept beside the columns.
        metadata = with_features(task.inputs[0].schema, features).metadata
        for batch in task.batches(columns=list(self._keys)):
            matches, found = task.params["matches"].on(batch), np.full(len(batch.origins), -1)
            found[matches["row"].to_numpy()] = matches["match"].to_numpy()
            out.count("unmatched", np.count_nonzero(unmatched := found < 0))
            if self.missing == "set_aside" and unmatched.any():
                keys = batch.rows.select(list(self._keys)).filter(unmatched)
                out.set_aside(batch.origins[unmatched], "no_match", _shown(keys))
                batch, found = batch.filter(~unmatched), found[~unmatched]
            rows = batch.rows.replace_schema_metadata(metadata).select([])
            # The added values may be far larger than the batch, so they come in pieces.
            start = 0
            for values in other.take(np.maximum(found, 0)):
                here = slice(start, start := start + len(values))
                if (missing := found[here] < 0).any():
                    values = values.take(pa.array(np.arange(len(values)), mask=missing))
                origins = task.joint_origins(batch.origins[here], self.other, found[here])
                columns = pa.record_batch([values[old] for old in added.values()], schema)
                out.write_with(batch._replace(rows=rows[here], origins=origins), columns)

    def _matches(self, own: pa.Table, theirs: pa.Table) -> pa.Table:
        """For each row whose key the other asset has, the number of that row as its `match`."""
        keys, lows, numbers = (theirs[name].to_numpy() for name in ("key", "low", "position"))
        if (keys[1:] == keys[:-1]).any():
            order = np.lexsort((lows, keys))
            lows, numbers = lows[order], numbers[order]
            for place in np.flatnonzero((keys[1:] == keys[:-1]) & (lows[1:] == lows[:-1]))[:1]:
                self._refuse_repeat(*numbers[place : place + 2].tolist())
        own_keys, own_lows = own["key"].to_numpy(), own["low"].to_numpy()
        matches = np.full(len(own), -1)
        rows, places = np.arange(len(own)), keys.searchsorted(own_keys)
        # Two keys may share the first half of their hash, so look on while that half is the same.
        while len(rows) and len(keys):
            is_near = (keys.take(places, mode="clip") == own_keys[rows]) & (places < len(keys))
            rows, places = rows[is_near], places[is_near]
            is_same = lows[places] == own_lows[rows]
            matches[rows[is_same]] = numbers[places[is_same]]
            rows, places = rows[~is_same], places[~is_same] + 1
        return pa.table({"position": own["position"], "match": matches}).filter(matches >= 0)

    def _refuse_repeat(self, first: int, second: int) -> NoReturn:
        other = self.other
        key = _shown(other.values(np.array([first]), list(self._keys.values())))[0]
        raise SeqassetsError(
            f"{other.asset} has the key {key} twice: at {other.location(first)}, and at "
            f"{other.location(second)}. Put a dedupe stage there, or add a column to by:."
        )

    @property
    def _keys(self) -> dict[str, str]:
        return dict(zip(_listed(self.by), _listed(self.other_by or self.by), strict=False))

    def _added(self) -> dict[str, str]:
        if isinstance(self.columns, dict):
            return self.columns
        usual = [name for name in self.other.schema.names if name not in self._keys.values()]
        return {name: name for name in self.columns or usual}


def _hashed_keys(part: Rows, columns: list[str]) -> pa.Table:
    """The two halves of each key's hash, for the rows that have a key."""
    masks = ["attention_mask" for name in columns if is_padded(part.schema, name)]
    batches = part.select(list(dict.fromkeys([*columns, *masks]))).batches()
    hashes, filled = map(
        np.concatenate, zip(*(key_hashes(b, columns) for b in batches), strict=True)
    )
    keys = pa.table({"key": hashes[:, 0], "low": hashes[:, 1], "position": np.arange(len(part))})
    return keys if filled.all() else keys.filter(filled)


def _listed(names: str | list[str]) -> list[str]:
    return [names] if isinstance(names, str) else names


def _shown(keys: pa.RecordBatch) -> pa.Array:
    return pc.binary_join_element_wise(*map(previews, keys.columns), ", ", null_handling="replace")
