"""From parsed JSON values to Arrow types and arrays."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

from seqassets.sources.shaping.schemas import as_json_text, widen_type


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


def parsed(text: str | bytes) -> Any:
    """The value that the text holds, or None if it is not JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def by_key(objects: Iterable[dict[str, Any]]) -> dict[str, list[Any]]:
    found = defaultdict(list)
    for members in objects:
        for key, value in members.items():
            found[key].append(value)
    return found


def infer_type(values: list[Any], check_keys: Callable[[int], None]) -> pa.DataType:
    result = pa.null()
    kinds = set(map(type, values))
    for kind in kinds:
        same: list[Any] = values if len(kinds) == 1 else [v for v in values if type(v) is kind]
        if kind is dict:
            members = by_key(same)
            check_keys(len(members))
            found = pa.struct({key: infer_type(v, check_keys) for key, v in members.items()})
        elif kind is list:
            found = pa.list_(infer_type(_items(same), check_keys))
        elif kind is int:
            found = pa.int64() if min(same) >= -(2**63) and max(same) < 2**63 else pa.string()
        else:
            found = _SCALARS[kind]
        result = widen_type(result, found)
    return result


def is_json_type(kind: pa.DataType) -> bool:
    if pa.types.is_list(kind) or pa.types.is_struct(kind):
        return all(is_json_type(kind.field(index).type) for index in range(kind.num_fields))
    return bool(kind == pa.int64() or kind in _SCALARS.values())


def walk(
    values: list[Any], kind: pa.DataType, path: str
) -> Iterator[tuple[list[Any], pa.DataType, str]]:
    """A column's values, and then those at each place inside them, such as `turns[].role`."""
    yield values, kind, path
    if pa.types.is_list(kind):
        yield from walk(_items(values), kind.value_type, f"{path}[]")
    elif pa.types.is_struct(kind):
        for key, members in by_key(v for v in values if type(v) is dict).items():
            yield from walk(members, kind.field(key).type, f"{path}.{key}")


def fitted(values: list[Any], kind: pa.DataType) -> list[Any]:
    """The values as Arrow takes them: text where the type has text, and NaN only among floats.

    Objects are changed in place.
    """
    if pa.types.is_floating(kind):
        return values
    if _BareNaN in map(type, values):
        values = [None if value is NAN else value for value in values]
    if kind == pa.string():
        return list(map(as_json_text, values))
    if pa.types.is_list(kind):
        items = iter(fitted(_items(values), kind.value_type))
        return [value and [next(items) for _ in value] for value in values]
    if pa.types.is_struct(kind):
        objects = [value for value in values if value]
        changed = {
            key: iter(fitted(members, kind.field(key).type))
            for key, members in by_key(objects).items()
        }
        for value in objects:
            for key in value:
                value[key] = next(changed[key])
    return values


def _items(values: list[Any]) -> list[Any]:
    return [item for value in values if type(value) is list for item in value]
