"""From the annotations of a Python function to the Arrow types of its columns."""

from collections.abc import Sequence
from datetime import date, datetime
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import numpy as np
import pyarrow as pa

from seqassets.columns.kinds import TEXT, Holds
from seqassets.columns.tokens import is_list

_SCALARS = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    bytes: pa.binary(),
    date: pa.date32(),
    datetime: pa.timestamp("us"),
}
_KINDS = {
    str: TEXT,
    int: Holds("whole numbers", pa.types.is_integer),
    float: Holds(
        "numbers",
        lambda kind: (
            pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)
        ),
    ),
    bool: Holds("true or false", pa.types.is_boolean),
    list: Holds("lists", is_list),
}


def arrow_type(annotation: Any) -> pa.DataType:
    """Raises TypeError. `Annotated[float, pa.float32()]` states the type outright."""
    annotation = _without_alias(_without_none(annotation))
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        stated = (note for note in arguments if isinstance(note, pa.DataType))
        return next(stated, None) or arrow_type(arguments[0])
    if origin is np.ndarray and _is_numpy_scalar(item := _item_of(annotation)):
        return pa.list_(arrow_type(item))
    if origin in (list, Sequence) and arguments:
        return pa.list_(arrow_type(arguments[0]))
    if (
        isinstance(annotation, type)
        and issubclass(annotation, dict)
        and hasattr(annotation, "__total__")
    ):
        members = get_type_hints(annotation, include_extras=True)
        return pa.struct({name: arrow_type(member) for name, member in members.items()})
    if _is_numpy_scalar(annotation):
        return pa.from_numpy_dtype(annotation)
    if annotation in _SCALARS:
        return _SCALARS[annotation]
    raise TypeError(
        f"{annotation} is no type of a column. Use str, int, float, bool, bytes, a NumPy type "
        "such as np.float32, a list or NDArray of one, a TypedDict, or "
        "Annotated[..., an Arrow type]"
    )


def column_kind(annotation: Any) -> Holds | None:
    """What a column must hold to be passed to a parameter, where the annotation says."""
    annotation = _without_none(annotation)
    holds = _KINDS.get(get_origin(annotation) or annotation)
    # Categories reach the function as their values.
    return holds and Holds(
        holds.description,
        lambda kind: holds.accepts(kind.value_type if pa.types.is_dictionary(kind) else kind),
    )


def is_optional(annotation: Any) -> bool:
    return type(None) in get_args(annotation) and get_origin(annotation) in (Union, UnionType)


def exact_array(values: list[Any], kind: pa.DataType) -> pa.Array:
    """`pa.array`, which by itself would cut 1.5 to 1, spell out a string, and ignore extra keys."""
    _check_values([value for value in values if value is not None], kind)
    try:
        return pa.array(values, kind)
    except (pa.ArrowException, TypeError):
        # Arrow takes NumPy's values only if they have the column's very type.
        values = list(map(_without_numpy, values))
        _check_values([value for value in values if value is not None], kind)
        return pa.array(values, kind)


def _without_numpy(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, dict):
        return {name: _without_numpy(member) for name, member in value.items()}
    return list(map(_without_numpy, value)) if isinstance(value, list | tuple) else value


def _is_numpy_scalar(annotation: Any) -> bool:
    """An abstract type such as `np.floating` has no width, and Arrow has no complex numbers."""
    codes = "?efd" + np.typecodes["AllInteger"]
    return any(annotation is np.dtype(code).type for code in codes)


def _item_of(array: Any) -> Any:
    """The `T` of `np.ndarray[Shape, np.dtype[T]]`."""
    return next(iter(get_args(get_args(array)[-1])), None)


def _without_alias(annotation: Any) -> Any:
    """Later releases of NumPy define `NDArray` with a `type` statement."""
    origin = get_origin(annotation)
    return origin.__value__[get_args(annotation)] if hasattr(origin, "__value__") else annotation


def _check_values(values: list[Any], kind: pa.DataType) -> None:
    if pa.types.is_struct(kind):
        if any(not isinstance(value, dict) or value.keys() - kind.names for value in values):
            raise TypeError
        for field in kind:
            _check_values(
                [v[field.name] for v in values if v.get(field.name) is not None], field.type
            )
    elif is_list(kind):
        if any(isinstance(value, str | bytes | dict | set) for value in values):
            raise TypeError
        if not pa.types.is_floating(kind.value_type):
            lists = (v for v in values if not (isinstance(v, np.ndarray) and v.dtype.kind in "biu"))
            _check_values([n for items in lists for n in items if n is not None], kind.value_type)
    elif pa.types.is_integer(kind) and set(map(type, values)) != {int}:
        floats = (value for value in values if isinstance(value, float | np.floating))
        if any(np.isfinite(value) and value != int(value) for value in floats):
            raise TypeError


def _without_none(annotation: Any) -> Any:
    others = [argument for argument in get_args(annotation) if argument is not type(None)]
    return others[0] if is_optional(annotation) and len(others) == 1 else annotation
