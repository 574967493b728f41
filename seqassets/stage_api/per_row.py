"""A plain function as a stage: `@seqassets.per_row`."""

import inspect
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, TypeVar, cast, get_type_hints, overload

import numpy as np
import pyarrow as pa
from pydantic import PositiveInt, create_model

from seqassets.columns.values import is_empty
from seqassets.errors import UsageError, describe_exception
from seqassets.stage_api.annotations import arrow_type, column_kind, exact_array, is_optional
from seqassets.stage_api.asker import SetAside
from seqassets.stage_api.asking import AskingStage, record_set_aside
from seqassets.stage_api.output import BadRow, Output
from seqassets.stage_api.setting_types import Role, RunOnly, settings_in_role
from seqassets.stage_api.stage import Stage
from seqassets.stage_api.task import Batch, Task
from seqassets.store.records import Recipe
from seqassets.wording import abridged

F = TypeVar("F", bound=Callable[..., Any])

_STAGE = "__seqassets_stage__"
_UNFIT = (pa.ArrowException, TypeError, OverflowError)


@overload
def per_row(function: F) -> F: ...


@overload
def per_row(
    *, remember: bool = False, concurrency: int | None = None, version: int | None = None
) -> Callable[[F], F]: ...


def per_row(
    function: F | None = None,
    *,
    remember: bool = False,
    concurrency: int | None = None,
    version: int | None = None,
) -> Any:
    """Make a stage of a function of one row, plain or `async`. The function stays as it is.

    Positional parameters are columns, keyword-only ones are settings, and the return annotation
    gives the new column's type. A `TypedDict` gives several columns.

    `remember` keeps each result in the store, so no later build calls it with those values again.
    `concurrency` is how many calls run at once in the whole build. With a `version`, an edit to the
    code leaves the stage and its kept results up to date. Another number or setting does not.

    >>> @seqassets.per_row
    ... def carbons(smiles: str, *, letter: str = "C") -> int:
    ...     return smiles.count(letter)
    """
    if function is None:
        return partial(per_row, remember=remember, concurrency=concurrency, version=version)
    is_async = inspect.iscoroutinefunction(function)
    base: type[RowFunction] = RowFunction
    if is_async or remember or concurrency is not None:
        base = AsyncFunction if is_async else AskingFunction
    name, hints = function.__name__, get_type_hints(function, include_extras=True)
    try:
        if concurrency is not None and not (type(concurrency) is int and concurrency > 0):
            raise TypeError("concurrency must be a whole number above 0")
        columns, settings = _parameters(function, hints, base)
        if "return" not in hints:
            raise TypeError("add a return annotation, such as -> float, for the new column's type")
        result = arrow_type(hints["return"])
    except TypeError as error:
        raise UsageError(f"{function.__module__}:{name} cannot be a stage: {error}.") from None
    if not pa.types.is_struct(result):
        settings["output"] = (str, name)
    if concurrency:
        settings["concurrency"] = (RunOnly[PositiveInt], concurrency)
    stage = create_model(
        name,
        __base__=base,
        __module__=function.__module__,
        __doc__=function.__doc__,
        **settings,
    )
    stage.signature = _Signature(function, columns, result, remember)
    if version is not None:
        # A function from a notebook is asked for its version, and any other one's class is.
        stage.version = vars(function)["version"] = version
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
    remembers: bool

    @property
    def settings(self) -> list[str]:
        return [n for n in inspect.signature(self.function).parameters if n not in self.columns]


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
        call, step = self._with_settings(), max(task.row_count // 100, 1)
        for batch in task.batches(self.batch_rows, list(self.signature.columns)):
            batch = out.keep_filled(batch, *self._required_columns())
            results = []
            for index, row in enumerate(self._arguments(batch.rows)):
                if not index % step:
                    task.report(int(batch.origins[index]) / task.row_count)
                try:
                    results.append(call(*row))
                except SetAside as aside:
                    results.append(SetAside(str(aside), aside.detail))
                except Exception as error:
                    out.refuse(batch.origins[index], describe_exception(error))
            batch, values = self._without_set_aside(batch, results, out)
            out.add_columns(batch, self._as_columns(self._array(values, batch)))

    def _with_settings(self) -> Callable[..., Any]:
        paths = settings_in_role(self, Role.FILE, Role.PRETRAINED, Role.UPSTREAM)
        own = self.signature.settings
        # A function has no `self` to ask, so it is given the local paths.
        settings = {n: str(self.locate(n)) if n in paths else getattr(self, n) for n in own}
        return partial(self.signature.function, **settings)

    def _required_columns(self) -> list[str]:
        return [name for name, hint in self.signature.columns.items() if not is_optional(hint)]

    def _arguments(self, rows: pa.RecordBatch) -> Iterator[tuple[Any, ...]]:
        return zip(*(rows[name].to_pylist() for name in self.signature.columns), strict=True)

    def _without_set_aside(
        self, batch: Batch, results: list[Any], out: Output
    ) -> tuple[Batch, list[Any]]:
        asides = {n: result for n, result in enumerate(results) if isinstance(result, SetAside)}
        if not asides:
            return batch, results
        record_set_aside(batch, asides, out, batch.rows[next(iter(self.signature.columns))])
        values = [result for n, result in enumerate(results) if n not in asides]
        return batch.filter([n not in asides for n in range(len(results))]), values

    def _array(self, values: list[Any], batch: Batch) -> pa.Array:
        try:
            return exact_array(values, self.signature.result)
        except _UNFIT:
            for origin, value in zip(batch.origins, values, strict=True):
                self._single(value, int(origin))
            raise

    def _single(self, value: Any, origin: int | None = None) -> pa.Array:
        try:
            return exact_array([value], self.signature.result)
        except _UNFIT:
            shown = abridged(repr(value).replace("\n", ""), 80)
            problem = (
                f"{type(self).__name__} returned {shown}, which is not {self.signature.result}"
            )
            raise BadRow(f"{problem}. Correct it or its annotation.", origin) from None

    def _as_columns(self, array: pa.Array) -> pa.RecordBatch:
        if pa.types.is_struct(array.type):
            return pa.record_batch(array.flatten(), array.type.names)
        return pa.record_batch({dict(self)["output"]: array})


class AskingFunction(AskingStage, RowFunction):
    """The base for a function with `remember` or `concurrency`. A row's values are its request."""

    version = 1

    _call: Callable[..., Any]

    def prepare(self) -> None:
        self._call = self._with_settings()

    def remembered_as(self, recipe: Recipe) -> Any:
        if not self.signature.remembers:
            return None
        settings = {k: v for k, v in recipe.settings.items() if k not in ("output", "drop")}
        shape = [list(self.signature.columns), str(self.signature.result)]
        return [recipe.use, recipe.code, settings, recipe.resources, shape]

    def requests(self, rows: pa.RecordBatch, warn: Callable[[str], None]) -> list[Any]:
        requests: list[Any] = list(self._arguments(rows))
        for name in self._required_columns():
            for row in np.flatnonzero(is_empty(rows[name])):
                requests[row] = SetAside("empty")
        return requests

    def ask(self, request: Any, counts: Counter[str]) -> bytes | Awaitable[bytes]:
        return self._as_bytes(self._call(*request))

    def write_answers(self, batch: Batch, answers: list[bytes | SetAside], out: Output) -> None:
        batch, kept = self._without_set_aside(batch, answers, out)
        if kept:
            schema = pa.schema({"result": self.signature.result})
            arrays = [pa.ipc.read_record_batch(pa.py_buffer(each), schema)[0] for each in kept]
            out.add_columns(batch, self._as_columns(pa.concat_arrays(arrays)))

    def _as_bytes(self, value: Any) -> bytes:
        """Arrow's own bytes hold every type of column exactly, and reading them runs no code."""
        return bytes(pa.record_batch({"result": self._single(value)}).serialize())


class AsyncFunction(AskingFunction):
    """The base for an `async` function."""

    version = 1

    async def ask(self, request: Any, counts: Counter[str]) -> bytes:
        return self._as_bytes(await self._call(*request))


def _parameters(
    function: Callable[..., Any], hints: dict[str, Any], base: type[RowFunction]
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
        elif name in {*base.model_fields, *dir(base), "output", "signature", "use"}:
            raise TypeError(f"{name} has a meaning for every stage. Give the setting another name")
        else:
            settings[name] = (
                hint,
                ... if parameter.default is parameter.empty else parameter.default,
            )
    if not columns:
        raise TypeError("give it a parameter for each column that it reads")
    return columns, settings
