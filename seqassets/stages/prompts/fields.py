"""Finding a template's fields in the input's columns, and inside nested ones."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.stage_api import SeqassetsError, suggest
from seqassets.stage_api.columns import is_empty, is_list

PATH = re.compile(r"[^\W\d]\w*(?:\.\w+|\[-?\d+\])*")
_STEP = re.compile(r"\[(-?\d+)\]|([^.\[]+)")

CONTEXT_FIELDS = ("system", "tools", "chat_template_kwargs")
"""The optional columns that go with a row's messages."""


class NoSuchField(SeqassetsError):
    pass


class Fields:
    """A field is the column of its name, unless the stage's `fields` gives it another place."""

    def __init__(self, places: Mapping[str, str | None]) -> None:
        self._places = places

    def is_declared(self, name: str) -> bool:
        return self._places.get(name) is not None

    def is_withheld(self, name: str) -> bool:
        """Whether `fields` says, with a null, that there is no such field."""
        return name in self._places and self._places[name] is None

    def has(self, rows: pa.RecordBatch, name: str) -> bool:
        """For a field that a template can do without. One that is declared must be there."""
        try:
            return not self.is_withheld(name) and self.values(rows, name) is not None
        except NoSuchField:
            if self.is_declared(name):
                raise
            return False

    def values(self, rows: pa.RecordBatch, name: str) -> pa.Array:
        """Null where a row lacks a key or an item on the way."""
        path = self._places.get(name) or name
        steps = [("", path)] if path in rows.schema.names else _STEP.findall(path)
        found = rows.to_struct_array()
        for depth, (index, key) in enumerate(steps):
            kind = found.type
            keys = [field.name for field in kind] if pa.types.is_struct(kind) else []
            if index and is_list(kind):
                found = _items_at(found, int(index))
            elif key and (match := _name_like(key, keys)):
                found = pc.struct_field(found, [keys.index(match)])
            elif key and keys:
                hint = suggest(key, keys)
                raise self._missing(name, f'no {"key" if depth else "column"} "{key}". {hint}')
            elif not pa.types.is_null(kind):
                step = key or f"[{index}]"
                raise self._missing(name, f'no "{step}" in a value of type {kind}.')
        return found

    def unused_columns(self, rows: pa.RecordBatch, used: Sequence[str]) -> list[str]:
        """The columns that hold something, and that none of the fields `used` reaches into."""
        names = rows.schema.names
        paths = [self._places.get(name) or name for name in used]
        taken = {_name_like(key, names) for p in paths for key in (p, re.split(r"[.\[]", p)[0])}
        return [name for name in names if name not in taken and is_empty(rows[name]).false_count]

    def text(self, rows: pa.RecordBatch, name: str) -> pa.Array:
        values = self.values(rows, name)
        if pa.types.is_nested(values.type):
            raise SeqassetsError(
                f'The field "{name}" must be text or a number, but it holds {values.type}. Reach '
                "into it, as in instances[0].input.",
                setting="fields",
            )
        return values.cast(pa.string())

    def _missing(self, name: str, cause: str) -> NoSuchField:
        if self.is_declared(name):
            return NoSuchField(f"fields.{name}: the input has {cause}")
        return NoSuchField(
            f'The template needs the field "{name}", but the input has {cause} '
            f"Name its column with fields: {{{name}: COLUMN}}."
        )


def _name_like(key: str, names: Sequence[str]) -> str | None:
    """As in a source, neither case nor surrounding space matters."""
    loosely = (name for name in names if name.strip().casefold() == key.strip().casefold())
    return key if key in names else next(loosely, None)


def _items_at(lists: pa.Array, index: int) -> pa.Array:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)
    within = np.full(len(lists), index) if index >= 0 else lengths + index
    absent = (within < 0) | (within >= lengths)
    return lists.flatten().take(pa.array(lengths.cumsum() - lengths + within, mask=absent))
