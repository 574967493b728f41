"""Brings batches whose schemas, or numberings of class labels, differ to one, without loss."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.columns.numbering import features_of, with_features
from seqassets.columns.tokens import is_list
from seqassets.errors import SeqassetsError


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
    return _by_level(array, kind, _convert)


def cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Like pyarrow's cast, which gives a nested array of the null type the wrong length."""
    return _by_level(array, kind, cast) if _has_null_type(kind) else array.cast(kind)


def _has_null_type(kind: pa.DataType) -> bool:
    inner = (kind.field(index).type for index in range(kind.num_fields))
    return pa.types.is_null(kind) or any(map(_has_null_type, inner))


def _by_level(
    array: pa.Array, kind: pa.DataType, convert: Callable[[pa.Array, pa.DataType], pa.Array]
) -> pa.Array:
    """Rebuild a struct or a list from its converted members or items. Any other is cast."""
    nulls = array.is_null() if array.null_count else None
    if pa.types.is_struct(kind) and pa.types.is_struct(array.type):
        children = dict(zip(array.type.names, array.flatten(), strict=True))
        absent = pa.nulls(len(array))
        arrays = [convert(children.get(field.name, absent), field.type) for field in kind]
        return pa.StructArray.from_arrays(arrays, fields=list(kind), mask=nulls)
    if pa.types.is_list(kind) and is_list(array.type):
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())
        values = convert(array.flatten(), kind.value_type)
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


def class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """For each column of class numbers, or of lists of them, the names that they stand for."""
    return {
        column: label["names"] for column, label in _labels(features_of(schema), schema).items()
    }


def with_class_names(schema: pa.Schema, other: pa.Schema) -> pa.Schema:
    """The schema with the other's numbering, for each column where that has all its classes."""
    features, names = features_of(schema), class_names(other)
    labels = _labels(features, schema).items()
    changed = [
        (label, names[column])
        for column, label in labels
        if label["names"] != names.get(column) and set(label["names"]) <= set(names.get(column, ()))
    ]
    for label, new in changed:
        label.update({"names": new} | ({"num_classes": len(new)} if "num_classes" in label else {}))
    return with_features(schema, features) if changed else schema


def renumbered(numbers: pa.Array, old: list[str], new: list[str]) -> pa.Array:
    """The numbers of the same classes among the `new` names. One that has no name stays."""
    if pa.types.is_list(numbers.type):
        values = renumbered(numbers.values, old, new)
        return pa.Array.from_buffers(
            numbers.type,
            len(numbers),
            numbers.buffers()[:2],
            offset=numbers.offset,
            children=[values],
        )
    places = {name: place for place, name in enumerate(new)}
    result = np.array(numbers.fill_null(0), np.int64)
    is_named = (result >= 0) & (result < len(old))
    result[is_named] = np.array([places[name] for name in old])[result[is_named]]
    return pa.array(result, numbers.type, mask=np.array(numbers.is_null()))


def _labels(features: dict[str, Any], schema: pa.Schema) -> dict[str, dict[str, Any]]:
    labels = {}
    for field in schema if features else ():
        feature, kind = features.get(field.name), field.type
        if pa.types.is_list(kind) and isinstance(feature, list | dict):
            feature = feature[0] if isinstance(feature, list) else feature.get("feature")
            kind = kind.value_type
        is_label = isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        if feature and is_label and feature.get("names") and pa.types.is_integer(kind):
            labels[field.name] = feature
    return labels
