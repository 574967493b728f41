"""From parsed JSON values to Arrow types and arrays."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa

from seqassets.sources.formats.json.limits import width
from seqassets.sources.shaping.schemas import as_json, as_json_text, cast, widen_type


class _BareNaN(float):
    """What data frames write for a missing value of any kind, so it says nothing of the type."""


NAN = _BareNaN("nan")
DECODER = json.JSONDecoder(parse_constant=lambda word: NAN if word == "NaN" else float(word))
_SCALARS = {
    str: pa.string(),
    bool: pa.bool_(),
    float: pa.float64(),
    type(None): pa.null(),
    _BareNaN: pa.null(),
}
# Each tool has keys of its own, which a chat template prints in their order and with their types.
# A struct over all rows would keep neither, so objects at these places stay JSON.
_ARGUMENTS = re.compile(r"(tool_calls\[\](\.function)?|\.function_call)\.arguments$")
_TOOLS = ("tools[]", "functions[]")
_KEYS_OF_A_TOOL = {"function", "parameters", "input_schema"}


def parsed(text: str | bytes) -> Any:
    """The value that the text holds, or None if it is not JSON."""
    try:
        return DECODER.decode(text if isinstance(text, str) else text.decode())
    except (ValueError, RecursionError):
        return None


def by_key(objects: Iterable[dict[str, Any]]) -> dict[str, list[Any]]:
    found = defaultdict(list)
    for members in objects:
        for key, value in members.items():
            found[key].append(value)
    return found


def infer_type(values: list[Any], check_keys: Callable[[int], None], path: str) -> pa.DataType:
    """The type for the values at one place, such as `turns[].role`."""
    result = pa.null()
    kinds = set(map(type, values))
    if dict in kinds and (_ARGUMENTS.search(path) or (path in _TOOLS and _has_tools(values))):
        return pa.json_()
    for kind in kinds:
        same: list[Any] = values if len(kinds) == 1 else [v for v in values if type(v) is kind]
        if kind is dict:
            members = by_key(same)
            check_keys(len(members))
            types = {key: infer_type(v, check_keys, f"{path}.{key}") for key, v in members.items()}
            found = pa.struct(types)
        elif kind is list:
            found = pa.list_(infer_type(_items(same), check_keys, f"{path}[]"))
        elif kind is int:
            found = pa.int64() if min(same) >= -(2**63) and max(same) < 2**63 else pa.string()
        else:
            found = _SCALARS[kind]
        result = widen_type(result, found)
    return result


def is_json_type(kind: pa.DataType) -> bool:
    if pa.types.is_list(kind) or pa.types.is_struct(kind):
        return all(is_json_type(kind.field(index).type) for index in range(kind.num_fields))
    return bool(kind in (pa.int64(), pa.json_(), *_SCALARS.values()))


def cells_in_lists(values: list[Any], kind: pa.DataType) -> int:
    """The cells that the items of lists will take, at any depth of these values."""
    if pa.types.is_list(kind):
        items = _items(values)
        return len(items) * width(kind.value_type) + cells_in_lists(items, kind.value_type)
    if pa.types.is_struct(kind):
        members = by_key(value for value in values if type(value) is dict)
        return sum(cells_in_lists(inner, kind.field(key).type) for key, inner in members.items())
    return 0


def as_array(values: list[Any], kind: pa.DataType) -> pa.Array:
    """The values under a type that holds them all. Objects are changed in place."""
    # Arrow makes no nested JSON value from a Python one, but it casts text to it.
    return cast(pa.array(_fitted(values, kind), with_json_as(pa.string(), kind)), kind)


def with_json_as(other: pa.DataType, kind: pa.DataType) -> pa.DataType:
    """The type with `other` in each place where it has Arrow's JSON type."""
    if pa.types.is_list(kind):
        return pa.list_(with_json_as(other, kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct({field.name: with_json_as(other, field.type) for field in kind})
    return other if kind == pa.json_() else kind


def _fitted(values: list[Any], kind: pa.DataType) -> list[Any]:
    """The values as Arrow takes them: text where the type has text, and NaN only among floats."""
    if pa.types.is_floating(kind):
        return values
    if _BareNaN in map(type, values):
        values = [None if value is NAN else value for value in values]
    if kind == pa.string():
        return list(map(as_json_text, values))
    if kind == pa.json_():
        return list(map(as_json, values))
    if pa.types.is_list(kind):
        items = iter(_fitted(_items(values), kind.value_type))
        return [value and [next(items) for _ in value] for value in values]
    if pa.types.is_struct(kind):
        objects = [value for value in values if value]
        changed = {
            key: iter(_fitted(members, kind.field(key).type))
            for key, members in by_key(objects).items()
        }
        for value in objects:
            for key in value:
                value[key] = next(changed[key])
    return values


def _has_tools(values: list[Any]) -> bool:
    """Whether some object defines a tool for a model, and not, say, a workshop's hammer."""
    keys = (value.keys() for value in values if type(value) is dict)
    return any(found & _KEYS_OF_A_TOOL or found == {"name", "description"} for found in keys)


def _items(values: list[Any]) -> list[Any]:
    return [item for value in values if type(value) is list for item in value]
