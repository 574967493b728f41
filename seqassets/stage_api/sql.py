"""SQL expressions on one row at a time, by DuckDB."""

import json
import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from seqassets.errors import UsageError
from seqassets.stage_api.limits import Limit
from seqassets.store.sql import LazyTable, connect, first_line

_ORDERINGS = {
    f"COMPARE_{kind}"
    for kind in (
        "LESSTHAN",
        "GREATERTHAN",
        "LESSTHANOREQUALTO",
        "GREATERTHANOREQUALTO",
        "BETWEEN",
        "NOT_BETWEEN",
    )
}
_CLOCK_KEYWORDS = {
    "current_date",
    "current_time",
    "current_timestamp",
    "localtime",
    "localtimestamp",
}
_ROW_NUMBER = "_seqassets_row"
_OPERANDS = ("left", "right", "input", "lower", "upper")
_UNLESS_NAN = """
    case when typeof(x) in ('FLOAT', 'DOUBLE') and isnan(try_cast(x as double)) then null else y end
"""


_THREAD = threading.local()


def evaluate_sql(rows: pa.RecordBatch, expression: str, setting: str) -> pa.Array:
    """The value of a DuckDB expression for each row. Errors name the `setting` that holds it.

    Whether NaN is above or below a number is null. DuckDB itself ranks it above all.
    """
    import duckdb

    if may_reorder := _has_subquery(expression):
        # DuckDB runs a subquery as a join, which need not keep the rows in order.
        rows = rows.append_column(_ROW_NUMBER, pa.array(np.arange(len(rows))))
    relation = _connection().from_arrow(LazyTable(rows.schema, lambda: [rows]))
    try:
        # Filtering refuses aggregates and windows, whose result would depend on the batch.
        relation.filter(duckdb.SQLExpression(expression).isnull())
        parsed = duckdb.SQLExpression(_with_nan_unordered(expression))
        if may_reorder:
            table = relation.select(parsed, _ROW_NUMBER).to_arrow_table()
            values, *more = table.sort_by(_ROW_NUMBER).drop_columns(_ROW_NUMBER).columns
        else:
            values, *more = relation.select(parsed).to_arrow_table().columns
    except duckdb.Error as error:
        raise _sql_error(error, rows.schema, setting) from error
    if more:
        raise UsageError("this gives several columns. Write one expression.", setting=setting)
    return values.combine_chunks()


def aggregate_sql(
    schema: pa.Schema,
    batches: Callable[[], Iterable[pa.RecordBatch]],
    by: Sequence[str],
    expressions: Mapping[str, str],
    setting: str,
) -> pa.Table:
    """A column for each named DuckDB aggregate, and a row for each value of `by`.

    Rows are sorted by the first of `by`. The batches stream through in their order. Errors
    name the `setting` that holds the SQL.
    """
    import duckdb

    if any(node.get("class") == "WINDOW" for text in expressions.values() for node in _nodes(text)):
        problem = "a window would look beyond the rows of one key. Leave out over (...)."
        raise UsageError(problem, setting=setting)
    keys = ", ".join(map(_quoted, by))
    try:
        named = (f"({_with_nan_unordered(e)}) as {_quoted(n)}" for n, e in expressions.items())
        relation = _connection().from_arrow(LazyTable(schema, batches))
        grouped = relation.aggregate(", ".join([keys, *named]), keys)
        table = grouped.order(_quoted(by[0])).to_arrow_table()
    except duckdb.Error as error:
        raise _sql_error(error, schema, setting) from error
    if table.num_columns != len(by) + len(expressions):
        raise UsageError("this gives several columns. Write one expression.", setting=setting)
    return pa.table(table.columns[len(by) :], list(expressions))


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _sql_error(error: Exception, schema: pa.Schema, setting: str) -> UsageError:
    fields = (field for field in schema if not field.name.startswith("_seqassets"))
    # A forecast gives the null type to a column whose type it does not know.
    columns = (f.name if f.type == pa.null() else f"{f.name} ({f.type})" for f in fields)
    problem = f"{first_line(error)}. The columns are: {', '.join(columns)}."
    return UsageError(problem, setting=setting)


def check_sql(expression: str, kind: str = "expression", *, repeatable: bool = False) -> str:
    """For a validator: the expression, or a ValueError. `repeatable` refuses `random()`."""
    import duckdb

    try:
        duckdb.SQLExpression(expression)
    except duckdb.Error as error:
        raise ValueError(f"this is not one SQL {kind} ({first_line(error)})") from error
    if repeatable and (name := _changing_part(expression)):
        raise ValueError(
            f"{name} can give another value each time, so the rows could not be built again. "
            "Compute it from the row, as hash(id) does, or write a constant"
        )
    return expression


def sql_columns(schema: pa.Schema, *expressions: str) -> list[str]:
    """The columns that these expressions may read.

    >>> batches = task.batches(columns=sql_columns(task.inputs[0].schema, "score > 3"))
    """
    nodes = [node for expression in expressions for node in _nodes(expression)]
    if any(node.get("class") in ("STAR", "POSITIONAL_REFERENCE") for node in nodes):
        return list(schema.names)
    # Any part of a dotted name may be a column, and so may the `text` of `text.lower()`.
    names = [name for node in nodes for name in node.get("column_names", [])]
    names += [node.get(key) for node in nodes for key in ("catalog", "schema")]
    folded = {name.casefold() for name in names if isinstance(name, str)}
    # DuckDB refuses a table with no column.
    return [name for name in schema.names if name.casefold() in folded] or schema.names[:1]


def sql_limits(schema: pa.Schema, condition: str, reason: str, setting: str) -> list[Limit]:
    """For `reject_limits`: each comparison with a number that a row must meet, as `score > 3`."""
    found, waiting = [], [_substituted(condition)]
    while waiting:
        node = waiting.pop(0)
        if node["type"] == "CONJUNCTION_AND":
            waiting[:0] = node["children"]
        elif node["class"] == "BETWEEN":
            ends = (("x >= y", node["lower"]), ("x <= y", node["upper"]))
            waiting[:0] = [_substituted(form, x=node["input"], y=end) for form, end in ends]
        elif node["class"] == "COMPARISON" and node["type"] in _ORDERINGS:
            is_minimum, figure, bound = "GREATER" in node["type"], node["left"], node["right"]
            if figure["class"] == "CONSTANT":
                is_minimum, figure, bound = not is_minimum, bound, figure
            if not re.fullmatch(r"-?[\d.]+(e[-+]?\d+)?", number := _as_sql(bound)):
                continue
            measured, comparison = _as_sql(figure), _as_sql(node)
            figures = f"case when not {comparison} then try_cast({measured} as double) end"
            limit = Limit(
                reason,
                setting,
                float(number),
                measured,
                is_minimum=is_minimum,
                figure=partial(evaluate_sql, expression=figures, setting=setting),
                columns=sql_columns(schema, comparison),
            )
            found.append(limit)
    return found


def _as_sql(node: dict[str, Any]) -> str:
    statement = json.loads(_syntax_tree("1"))
    statement["statements"][0]["node"]["select_list"] = [node]
    return _deserialized(statement)


def _deserialized(statement: dict[str, Any]) -> str:
    query = "select json_deserialize_sql(?::json)"
    (text,) = _connection().execute(query, [json.dumps(statement)]).fetchall()[0]
    return str(text).removeprefix("SELECT ")


@cache
def _nodes(expression: str) -> list[dict[str, Any]]:
    nodes: list[dict[str, Any]] = []
    # The hook sees every object, and puts None in its place.
    json.loads(_syntax_tree(expression), object_hook=nodes.append)
    return nodes


@cache
def _has_subquery(expression: str) -> bool:
    return '"class":"SUBQUERY"' in _syntax_tree(expression)


def _changing_part(expression: str) -> str | None:
    for node in _nodes(expression):
        # DuckDB parses `x = any(list)` as a subquery too, but that one reads no table.
        if node.get("type") in ("BASE_TABLE", "TABLE_FUNCTION") or node.get("sample"):
            return "a subquery that reads a table or takes a sample"
        names = [node["function_name"]] if "function_name" in node else node.get("column_names", [])
        name, is_call = "".join(names).lower(), "function_name" in node
        counts_from_today = (
            name == "age" and len(node.get("arguments") or node.get("children", ())) == 1
        )
        if counts_from_today or name in (_changing_functions() if is_call else _CLOCK_KEYWORDS):
            return f"{name}()" if is_call else name
    return None


@cache
def _changing_functions() -> set[str]:
    """Those that DuckDB does not call consistent, and the macros that use one."""
    query = "select function_name, stability, macro_definition from duckdb_functions()"
    functions = _connection().execute(query).fetchall()
    names = {name for name, stability, _ in functions if stability not in (None, "CONSISTENT")}
    # Where only some forms of a function can change, they follow the time zone, which is fixed.
    names -= {name for name, stability, _ in functions if stability == "CONSISTENT"}
    names = (names | _CLOCK_KEYWORDS) - {"error"}
    return names | {
        name
        for name, _, macro in functions
        if names & set(re.findall(r"\w+", (macro or "").lower()))
    }


def _connection() -> Any:
    """One for each thread, since DuckDB's connections cannot be shared."""
    if not hasattr(_THREAD, "connection"):
        # An expression that read a file would make rows depend on something with no fingerprint.
        _THREAD.connection = connect(threads=1, enable_external_access=False)
        # Nor may they depend on the machine's time zone.
        _THREAD.connection.execute("set timezone = 'UTC'").fetchall()
    return _THREAD.connection


@cache
def _with_nan_unordered(expression: str) -> str:
    def guarded(node: dict[str, Any]) -> dict[str, Any]:
        if node.get("class") in ("COMPARISON", "BETWEEN") and node["type"] in _ORDERINGS:
            for operand in [node[key] for key in _OPERANDS if key in node]:
                if operand["class"] != "CONSTANT":
                    node = _substituted(_UNLESS_NAN, x=operand, y=node)
        return node

    return _deserialized(json.loads(_syntax_tree(expression), object_hook=guarded))


def _substituted(template: str, **parts: dict[str, Any]) -> dict[str, Any]:
    """The syntax tree of an expression, with these trees in the place of its columns."""

    def replace(node: dict[str, Any]) -> dict[str, Any]:
        is_column = node.get("class") == "COLUMN_REF"
        return parts.get(node["column_names"][0], node) if is_column else node

    tree = json.loads(_syntax_tree(template), object_hook=replace)
    return dict(tree["statements"][0]["node"]["select_list"][0])


def _syntax_tree(expression: str) -> str:
    query = f"select {expression}"
    return str(
        _connection().execute("select json_serialize_sql(?::varchar)", [query]).fetchall()[0][0]
    )
