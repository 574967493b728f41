from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

from seqassets.stage_api import Batch, Column, Other, Output, SeqassetsError, Stage, Task, suggest
from seqassets.stage_api.columns import features_of, previews, with_features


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

    def prepare(self) -> None:
        other, columns = self.other, list(self._keys.values())
        if repeat := other.find_repeat(columns):
            key = _shown(other.values(np.array(repeat[:1]), columns))[0]
            raise SeqassetsError(
                f"{other.asset} has the key {key} twice: at {other.location(repeat[0])}, and at "
                f"{other.location(repeat[1])}. Put a dedupe stage there, or add a column to by:."
            )

    def build(self, task: Task, out: Output) -> None:
        added = self._added()
        fields = [self.other.schema.field(old).with_name(new) for new, old in added.items()]
        schema = pa.schema(field.with_nullable(True) for field in fields)
        theirs = features_of(self.other.schema)
        features = {new: theirs[old] for new, old in added.items() if old in theirs}
        for batch in task.batches():
            found = self.other.find(batch.rows, self._keys)
            out.count("unmatched", np.count_nonzero(unmatched := found < 0))
            if self.missing == "set_aside" and unmatched.any():
                keys = batch.rows.select(list(self._keys)).filter(unmatched)
                out.set_aside(batch.origins[unmatched], "no_match", _shown(keys))
                matched = ~unmatched
                batch = Batch(batch.split, batch.rows.filter(matched), batch.origins[matched])
                found = found[matched]
            values = self.other.values(found, list(added.values()))
            origins = task.joint_origins(batch.origins, self.other, found)
            # The names of classes are kept beside the columns.
            metadata = with_features(batch.rows.schema, features).metadata
            joined = Batch(batch.split, batch.rows.replace_schema_metadata(metadata), origins)
            out.write_with(joined, pa.record_batch(values.columns, schema))

    @property
    def _keys(self) -> dict[str, str]:
        return dict(zip(_listed(self.by), _listed(self.other_by or self.by), strict=False))

    def _added(self) -> dict[str, str]:
        if isinstance(self.columns, dict):
            return self.columns
        usual = [name for name in self.other.schema.names if name not in self._keys.values()]
        return {name: name for name in self.columns or usual}


def _listed(names: str | list[str]) -> list[str]:
    return [names] if isinstance(names, str) else names


def _shown(keys: pa.RecordBatch) -> pa.Array:
    return pc.binary_join_element_wise(*map(previews, keys.columns), ", ", null_handling="replace")
