"""A plain function as a stage: `@seqassets.per_row`."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, TypeVar, cast, get_type_hints

import numpy as np
import pyarrow as pa
from pydantic import create_model

from seqassets.errors import UsageError, describe_exception
from seqassets.stage_api.annotations import arrow_type, column_kind, exact_array, is_optional
from seqassets.stage_api.output import Output
from seqassets.stage_api.setting_types import Role, settings_in_role
from seqassets.stage_api.stage import Stage
from seqassets.stage_api.task import Batch, Task
from seqassets.wording import abridged

F = TypeVar("F", bound=Callable[..., Any])

_STAGE = "__seqassets_stage__"


class SetAside(Exception):
    """Raise it in a `per_row` function to leave the row out, with a reason such as `too_large`."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)


def per_row(function: F) -> F:
    """Make a stage of a function of one row. The function itself stays as it is.

    Positional parameters are columns, keyword-only ones are settings, and the return annotation
    gives the new column's type. A `TypedDict` gives several columns.

    >>> @seqassets.per_row
    ... def carbons(smiles: str, *, letter: str = "C") -> int:
    ...     return smiles.count(letter)
    """
    name, hints = function.__name__, get_type_hints(function, include_extras=True)
    try:
        columns, settings = _parameters(function, hints)
        if "return" not in hints:
            raise TypeError("add a return annotation, such as -> float, for the new column's type")
        result = arrow_type(hints["return"])
    except TypeError as error:
        raise UsageError(f"{function.__module__}:{name} cannot be a stage: {error}.") from None
    if not pa.types.is_struct(result):
        settings["output"] = (str, name)
    stage = create_model(
        name,
        __base__=RowFunction,
        __module__=function.__module__,
        __doc__=function.__doc__,
        **settings,
    )
    stage.signature = _Signature(function, columns, result)
    setattr(function, _STAGE, stage)
    return function


def stage_class(value: object) -> type[Stage] | None:
    """The class that `use:` means by this value, if it is a stage or a `per_row` function."""
    found = getattr(value, _STAGE, value) if inspect.isfunction(value) else value
    is_stage = isinstance(found, type) and issubclass(found, Stage) and found is not Stage
    return cast(type[Stage], found) if is_stage else None


class _Signature(NamedTuple):
    function: Callable[..., Any]
    columns: dict[str, Any]
    """By name, each column's annotation."""
    result: pa.DataType


class RowFunction(Stage):
    """The base of the classes that `per_row` makes."""

    version = 1
    batch_rows = 4096
    signature: ClassVar[_Signature]

    def needed_columns(self) -> list[str]:
        return list(self.signature.columns)

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        for name, annotation in self.signature.columns.items():
            if holds := column_kind(annotation):
                holds.check(schema, name)

    def build(self, task: Task, out: Output) -> None:
        function, columns, _ = self.signature
        own = type(self).model_fields.keys() - {*Stage.model_fields, "output"}
        paths = settings_in_role(self, Role.FILE, Role.PRETRAINED, Role.UPSTREAM)
        # A function has no `self` to ask, so it is given the local paths.
        settings = {n: str(self.locate(n)) if n in paths else getattr(self, n) for n in own}
        call = partial(function, **settings)
        needed = [name for name, annotation in columns.items() if not is_optional(annotation)]
        step = max(task.row_count // 100, 1)
        for batch in task.batches(self.batch_rows, list(columns)):
            batch = out.keep_filled(batch, *needed)
            values, reasons = [], np.full(len(batch.rows), None)
            rows = zip(*(batch.rows[name].to_pylist() for name in columns), strict=True)
            for index, row in enumerate(rows):
                if not index % step:
                    task.report(int(batch.origins[index]) / task.row_count)
                try:
                    values.append(call(*row))
                except SetAside as aside:
                    reasons[index] = str(aside)
                except Exception as error:
                    out.refuse(batch.origins[index], describe_exception(error))
            for reason in sorted(set(reasons.tolist()) - {None}):
                wanted = reasons != reason
                batch = out.keep(batch, wanted, reason, batch.rows[next(iter(columns))])
                reasons = reasons[wanted]
            out.add_columns(batch, self._as_columns(values, batch, out))

    def _as_columns(self, values: list[Any], batch: Batch, out: Output) -> pa.RecordBatch:
        kind = self.signature.result
        try:
            array = exact_array(values, kind)
        except (pa.ArrowException, TypeError, OverflowError):
            for origin, value in zip(batch.origins, values, strict=True):
                try:
                    exact_array([value], kind)
                except (pa.ArrowException, TypeError, OverflowError):
                    problem = f"{type(self).__name__} returned {abridged(repr(value), 80)}"
                    out.refuse(
                        origin, f"{problem}, which is not {kind}. Correct it or its annotation."
                    )
            raise
        if pa.types.is_struct(kind):
            return pa.record_batch(array.flatten(), kind.names)
        return pa.record_batch({dict(self)["output"]: array})


def _parameters(
    function: Callable[..., Any], hints: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The columns with their annotations, and the settings as pydantic's fields."""
    columns, settings = {}, {}
    for name, parameter in inspect.signature(function).parameters.items():
        # YAML gives 1e-3 as text, which only a type turns into a number.
        hint = hints.get(name, int | float if type(parameter.default) in (int, float) else Any)
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise TypeError(f"name each column and setting, in the place of *{name}")
        if parameter.kind is not parameter.KEYWORD_ONLY:
            if parameter.default is not parameter.empty:
                raise TypeError(f"{name} has a default, as a setting would. Put a * before it")
            columns[name] = hint
        elif name in {*Stage.model_fields, *dir(RowFunction), "output", "signature", "use"}:
            raise TypeError(f"{name} has a meaning for every stage. Give the setting another name")
        else:
            settings[name] = (
                hint,
                ... if parameter.default is parameter.empty else parameter.default,
            )
    if not columns:
        raise TypeError("give it a parameter for each column that it reads")
    return columns, settings
