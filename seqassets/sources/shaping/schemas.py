"""Brings batches whose schemas differ to one schema, without loss."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.columns.tokens import is_list
from seqassets.errors import SeqassetsError
from seqassets.sources.shaping.class_labels import class_names, renumbered, with_class_names


def widen(a: pa.Schema, b: pa.Schema) -> pa.Schema:
    """A schema that holds the rows of both: all their columns, in first-seen order."""
    wide = pa.schema(widen_type(pa.struct(a), pa.struct(b)), a.metadata or b.metadata)
    # The first file's numbering of classes stays, unless a later file has more of them.
    return with_class_names(wide, with_class_names(b, wide))


def widen_type(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    """A type that holds the values of both. Where there is none, text, or JSON if one is nested."""
    if a == b or pa.types.is_null(b):
        return a
    if pa.types.is_null(a):
        return b
    if pa.json_() in (a, b):
        return pa.json_()
    if pa.types.is_struct(a) and pa.types.is_struct(b):
        fields = {field.name: field for field in a}
        for field in b:
            first = fields.get(field.name, field)
            fields[field.name] = first.with_type(widen_type(first.type, field.type))
        return pa.struct(fields.values())
    if is_list(a) and is_list(b):
        return pa.list_(widen_type(a.value_type, b.value_type))
    if pa.types.is_nested(a) or pa.types.is_nested(b):
        # As text, a list's brackets and quotes would pass for words.
        return pa.json_()
    if all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in (a, b)):
        common = pa.from_numpy_dtype(np.promote_types(a.to_pandas_dtype(), b.to_pandas_dtype()))
        # No integer type holds both uint64 and a signed one.
        lossy = pa.types.is_integer(a) and pa.types.is_integer(b) and pa.types.is_floating(common)
        return pa.string() if lossy else common
    if pa.types.is_decimal(a) != pa.types.is_decimal(b):
        return pa.string()
    try:
        schemas = [pa.schema([("value", kind)]) for kind in (a, b)]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return pa.string()


def conform(batch: pa.RecordBatch, schema: pa.Schema, name: str = "A file") -> pa.RecordBatch:
    """The batch in a schema that `widen` gave. `name` is the file's, for messages."""
    if batch.schema.equals(schema, check_metadata=True):
        return batch
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    if batch.num_rows and (extra := columns.keys() - set(schema.names)):
        raise SeqassetsError(
            f'{name} has a column "{min(extra)}" that was not there before. '
            "If it changed while it was read, build again."
        )
    old, new = class_names(batch.schema), class_names(schema)
    for column in old.keys() & new.keys():
        if old[column] != new[column] and set(old[column]) <= set(new[column]):
            columns[column] = renumbered(columns[column], old[column], new[column])
    arrays = []
    for field in schema:
        try:
            arrays.append(_convert(columns.get(field.name, pa.nulls(len(batch))), field.type))
        except pa.ArrowException as error:
            raise inexact(name, field.name, str(error)) from error
    return pa.RecordBatch.from_arrays(arrays, schema=schema) if arrays else batch


def inexact(file_name: str, column: str, cause: str) -> SeqassetsError:
    return SeqassetsError(
        f'{file_name} has a value in "{column}" that the column\'s type cannot hold exactly '
        f"({cause}). Set types: {{{column}: string}} to keep every value."
    )


def _convert(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.type == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if kind == pa.json_():
        return pa.array(map(as_json, array.to_pylist()), pa.string()).cast(kind)
    if kind == pa.string():
        if pa.types.is_floating(array.type):
            # Among text, NaN is a data frame's missing value and not a word.
            array = pc.if_else(pc.is_nan(array), None, array)
        return as_text(array)
    nulls = array.is_null() if array.null_count else None
    if pa.types.is_struct(kind) and pa.types.is_struct(array.type):
        children = dict(zip(array.type.names, array.flatten(), strict=True))
        absent = pa.nulls(len(array))
        arrays = [_convert(children.get(field.name, absent), field.type) for field in kind]
        return pa.StructArray.from_arrays(arrays, fields=list(kind), mask=nulls)
    if pa.types.is_list(kind) and is_list(array.type):
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())
        values = _convert(array.flatten(), kind.value_type)
        return pa.ListArray.from_arrays(offsets, values, kind, mask=nulls)
    return array.cast(kind)


def as_text(array: pa.Array) -> pa.StringArray:
    """Text as it is, and any other value as JSON spells it."""
    if not pa.types.is_nested(array.type):
        return array.cast(pa.string())
    return pa.array([as_json_text(value) for value in array.to_pylist()], pa.string())


def as_json_text(value: Any) -> str | None:
    return value if isinstance(value, str) else as_json(value)


def as_json(value: Any) -> str | None:
    """The value as JSON spells it, with a string in its quotes."""
    return None if value is None else json.dumps(value, ensure_ascii=False, default=str)
