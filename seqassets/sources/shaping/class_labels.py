"""Gives the class labels of `datasets` one numbering, where a source's files differ in it."""

from typing import Any

import numpy as np
import pyarrow as pa

from seqassets.columns.numbering import features_of, with_features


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
