"""DuckDB over a store: the catalog's tables, and each asset's rows as `<pipeline>.<stage>`."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import duckdb
import pyarrow as pa

from seqassets.catalog.fates import FATES, fates_of
from seqassets.catalog.index import VersionIndex
from seqassets.catalog.rejects import REJECTS, rejects_of
from seqassets.catalog.tables import record_tables
from seqassets.errors import SeqassetsError, UsageError, suggest
from seqassets.store.layout import Store
from seqassets.store.lineage.lineage import Lineage
from seqassets.store.records import decode_schema
from seqassets.store.snapshot import Snapshot, holds_files
from seqassets.store.sql import LazyTable, connect, first_line
from seqassets.store.upkeep.leases import hold_for_reading, version_entry
from seqassets.store.versions import Versions

Conceal = Callable[[str, pa.Array], pa.Array]
"""Given an asset and values that its ledgers quote, gives them without what must stay hidden."""

_STEP_ROWS = 2048
_LINEAGE = """
    create view lineage as
    select * exclude (first, stop), unnest(range(first, stop)) as input_shard from _parts._spans
"""


def open_catalog(
    store: Store, defined: Sequence[str] | None = None, conceal: Conceal | None = None
) -> duckdb.DuckDBPyConnection:
    """Each asset's version is chosen now, so no query can see half of one.

    An asset that is not `defined` any more keeps its rows and its history, and leaves the tables
    that describe the project as it is.
    """
    stored = _held_indexes(store)
    current = [index for index in stored if defined is None or index.asset in defined]
    connection = connect()
    for name, table in record_tables(store, current, stored).items():
        _add_view(connection, "_parts" if name.startswith("_") else "main", name, table)
    for index in stored:
        if encoded := index.totals.arrow_schema:
            schema = decode_schema(encoded)
            schema = schema.append(pa.field(split := _split_column(schema), pa.string()))
            pipeline, stage = index.asset.split("/")
            _add_view(connection, pipeline, stage, _table_of_rows(index, schema, split))
    rejects = {(i.asset,): partial(rejects_of, i) for i in current if i.totals.set_aside}
    _add_union(connection, "rejects", ["asset"], REJECTS, rejects, conceal)
    fates = {
        (index.asset, parent): partial(_fates, index, number)
        for index in current
        for number, parent in enumerate(index.totals.parents)
    }
    _add_union(connection, "origins", ["asset", "input_asset"], FATES, fates, conceal)
    connection.execute(_LINEAGE)
    return connection


def _held_indexes(store: Store) -> list[VersionIndex]:
    """The index of each asset's current version, which is then safe from `gc`."""
    assets, each = Versions.of_all_assets(store), store.storage.each
    ids = each(Versions.current_id, assets)
    found = zip(assets, ids, strict=True)
    indexes = [VersionIndex(store, versions.asset, name) for versions, name in found if name]
    hold_for_reading(store, [version_entry(index.asset, index.id) for index in indexes])
    try:
        each(lambda index: index.totals, indexes)
    except SeqassetsError:
        # A version may have been replaced and freed before it could be held.
        if ids == each(Versions.current_id, assets):
            raise
        return _held_indexes(store)
    return indexes


def run_query(
    store: Store, query: str, parameters: Any, defined: Sequence[str] | None, conceal: Conceal
) -> pa.Table:
    with _result(store, query, parameters, defined, conceal) as result:
        return pa.table({}) if result is None else result.to_arrow_table()


def stream_query(
    store: Store, query: str, defined: Sequence[str] | None, conceal: Conceal | None = None
) -> Iterator[pa.RecordBatch]:
    """The result in batches, as DuckDB makes it. The first has no rows, and names the columns."""
    with _result(store, query, None, defined, conceal) as result:
        reader = pa.table({}).to_reader() if result is None else result.to_arrow_reader(_STEP_ROWS)
        yield pa.record_batch([pa.nulls(0, field.type) for field in reader.schema], reader.schema)
        yield from reader


@contextmanager
def _result(
    store: Store,
    query: str,
    parameters: Any,
    defined: Sequence[str] | None,
    conceal: Conceal | None,
) -> Iterator[duckdb.DuckDBPyRelation | None]:
    """None for a statement with no result, such as COPY. Errors in the block are explained too."""
    with open_catalog(store, defined, conceal) as connection:
        try:
            if not connection.extract_statements(query):
                raise UsageError("The query is empty. Try: select * from assets")
            yield connection.sql(query, params=parameters)
        except duckdb.CatalogException as error:
            assets = [*(defined or ()), *(each.asset for each in Versions.of_all_assets(store))]
            raise _unknown_table(store, query, assets) or _bad_query(error) from error
        except (duckdb.Error, OSError, pa.ArrowException) as error:
            raise _bad_query(error) from error


def _add_view(connection: duckdb.DuckDBPyConnection, schema: str, name: str, table: Any) -> None:
    connection.execute(f'create schema if not exists "{schema}"; use "{schema}"')
    connection.from_arrow(table).create_view(name)
    connection.execute("use main")


def _add_union(
    connection: duckdb.DuckDBPyConnection,
    name: str,
    labels: Sequence[str],
    schema: pa.Schema,
    parts: Mapping[Any, Callable[[], Iterable[pa.RecordBatch]]],
    conceal: Conceal | None,
) -> None:
    """One part an asset, under constant labels, so that `where asset = ...` reads no other."""
    selects = []
    for number, (values, batches) in enumerate((parts or {("",) * len(labels): tuple}).items()):
        shown = partial(_concealed, batches, partial(conceal, values[0])) if conceal else batches
        _add_view(connection, "_parts", f"{name}_{number}", LazyTable(schema, shown))
        constants = ", ".join(f"'{v}' as {label}" for label, v in zip(labels, values, strict=True))
        selects.append(f"select {constants}, * from _parts.{name}_{number}")
    connection.execute(f"create view {name} as {' union all '.join(selects)}")


def _concealed(
    batches: Callable[[], Iterable[pa.RecordBatch]], conceal: Callable[[pa.Array], pa.Array]
) -> Iterator[pa.RecordBatch]:
    for batch in batches():
        yield batch.set_column(batch.schema.names.index("value"), "value", conceal(batch["value"]))


def _fates(index: VersionIndex, parent: int) -> Iterator[pa.RecordBatch]:
    return fates_of(Lineage(index.store, index.version), parent)


def _split_column(schema: pa.Schema) -> str:
    """A user's column of that name keeps it, and ours gains another underscore."""
    name, taken = "_split", {name.lower() for name in schema.names}
    while name in taken:
        name = f"_{name}"
    return name


def _table_of_rows(index: VersionIndex, schema: pa.Schema, split_column: str) -> Any:
    read = partial(_rows, index, split_column)
    # DuckDB renames columns whose names differ only in case, and would ask for those new names.
    if not index.store.url or len({name.lower() for name in schema.names}) < len(schema):
        return LazyTable(schema, read)
    from seqassets.catalog.column_table import ColumnTable

    return ColumnTable(schema, read)


def _rows(
    index: VersionIndex, split_column: str, columns: Sequence[str] | None = None
) -> Iterator[pa.RecordBatch]:
    snapshot = Snapshot.of_version(index.store, index.version)
    for split in snapshot.splits:
        for file in snapshot.files_of(split):
            for batch in file.batches(columns=columns):
                # DuckDB may read a batch later, when a source could already have changed.
                rows = pa.concat_batches([batch]) if file.in_place else batch
                if columns is None or split_column in columns:
                    rows = rows.append_column(split_column, pa.repeat(split, len(rows)))
                yield rows


def _unknown_table(store: Store, query: str, assets: Sequence[str]) -> SeqassetsError | None:
    """DuckDB cannot know that a table it lacks is an asset that is not built, or a typing slip."""
    tables = {asset.replace("/", "."): asset for asset in assets}
    pipelines = {table.partition(".")[0] for table in tables}
    for pipeline, stage in re.findall(r'(?:from|join)\s+"?(\w+)"?\."?(\w+)', query.lower()):
        table = f"{pipeline}.{stage}"
        if table not in tables and pipeline in pipelines:
            return UsageError(f'There is no asset "{table}". {suggest(table, tables)}')
        if table in tables:
            if not (version := Versions(store, asset := tables[table]).current()):
                return SeqassetsError(f"{asset} has not been built. Run: seqassets build {asset}")
            if version.arrow_schema is None:
                return holds_files(store, asset, store.root / asset)
    return None


def _bad_query(error: Exception) -> SeqassetsError:
    # An error raised while a table was scanned comes back wrapped, with its traceback.
    message = str(error).partition("\n\nLINE")[0].partition(" Detail: Python exception")[0]
    cause = " ".join(message.split()) or first_line(error)
    if isinstance(error, duckdb.ParserException | duckdb.BinderException | duckdb.CatalogException):
        return UsageError(f"The query is wrong. {cause}")
    return SeqassetsError(f"The query failed. {cause}")
