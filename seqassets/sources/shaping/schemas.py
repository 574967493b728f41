"""Brings batches whose schemas differ to one schema, without loss."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.columns.tokens import is_list
from seqassets.errors import SeqassetsError
from seqassets.imports import import_pandas_if_needed


def widen(a: pa.Schema, b: pa.Schema) -> pa.Schema:
    """A schema that holds the rows of both: all their columns, in first-seen order."""
    return pa.schema(widen_type(pa.struct(a), pa.struct(b)), a.metadata or b.metadata)


def widen_type(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    """A type that holds the values of both. Where there is none, text."""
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
            kind = widen_type(first.type, field.type)
            is_mix = kind == pa.string() and any(pa.types.is_nested(f.type) for f in (first, field))
            if is_mix and field.name == "content" and "role" in a.names:
                # A message holds text or a list of parts, and a chat template tells them apart.
                kind = pa.json_()
            fields[field.name] = first.with_type(kind)
        return pa.struct(fields.values())
    if is_list(a) and is_list(b):
        return pa.list_(widen_type(a.value_type, b.value_type))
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


def spelled_as_json(where: str, path: str, column: str, place: str) -> str:
    """The warning for lists or objects that a mix of kinds turns into text."""
    return (
        f'{where}: "{path}" holds a list or an object here, and another kind of value elsewhere, '
        "so all became text, with JSON's brackets and quotes. Give it one kind of value, or set "
        f'types: {{{column}: string}} in {place} if all of "{column}" is meant as text.'
    )


def nested_as_text(kind: pa.DataType, wider: pa.DataType, path: str) -> str | None:
    """The first place, such as `turns[].content`, whose lists or structs `wider` has as text."""
    if pa.types.is_struct(kind) and pa.types.is_struct(wider):
        shared = (field for field in kind if wider.get_field_index(field.name) >= 0)
        found = (nested_as_text(f.type, wider[f.name].type, f"{path}.{f.name}") for f in shared)
        return next(filter(None, found), None)
    if is_list(kind) and is_list(wider):
        return nested_as_text(kind.value_type, wider.value_type, f"{path}[]")
    return path if pa.types.is_nested(kind) and wider == pa.string() else None


def _convert(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.type == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if kind == pa.json_():
        import_pandas_if_needed(array.type)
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
    import_pandas_if_needed(array.type)
    return pa.array([as_json_text(value) for value in array.to_pylist()], pa.string())


def as_json_text(value: Any) -> str | None:
    return value if isinstance(value, str) else as_json(value)


def as_json(value: Any) -> str | None:
    """The value as JSON spells it, with a string in its quotes."""
    return None if value is None else json.dumps(value, ensure_ascii=False, default=str)
