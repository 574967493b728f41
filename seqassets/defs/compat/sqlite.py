"""Making Dagster's default storage, SQLite, fast enough for a command and for many shards."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

import dagster as dg
import sqlalchemy
from alembic.config import Config
from alembic.script import ScriptDirectory
from dagster._core.storage.event_log.schema import SqlEventLogStorageTable
from sqlalchemy.pool import NullPool

_OPTIONS = {"timeout": 60, "check_same_thread": False}
_EVENTS_A_BATCH = 1000
_SHARD_EVENTS = ("ASSET_MATERIALIZATION", "ASSET_MATERIALIZATION_PLANNED")

_migrations: dict[str | None, ScriptDirectory] = {}


@contextmanager
def migrations_read_once() -> Iterator[None]:
    """Dagster loads its 90 migration scripts again for each database that it opens or creates."""
    original = vars(ScriptDirectory)["from_config"]
    load = ScriptDirectory.from_config

    def from_config(config: Config) -> ScriptDirectory:
        location = config.get_main_option("script_location")
        if not str(location).startswith("dagster:"):
            return load(config)
        if location not in _migrations:
            _migrations[location] = load(config)
        return _migrations[location]

    ScriptDirectory.from_config = staticmethod(from_config)  # type: ignore[method-assign]
    try:
        yield
    finally:
        ScriptDirectory.from_config = original  # type: ignore[method-assign]


@contextmanager
def without_syncs(folder: Path) -> Iterator[None]:
    """For the draft of a new instance. SQLite would sync several times for each table and index."""

    def connected(connection: sqlalchemy.Connection) -> None:
        if Path(connection.engine.url.database or "").is_relative_to(folder):
            driver: Any = connection.connection
            driver.execute("pragma synchronous = off")

    sqlalchemy.event.listen(sqlalchemy.Engine, "engine_connect", connected)
    try:
        yield
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "engine_connect", connected)


@contextmanager
def fast_event_log(instance: dg.DagsterInstance) -> Iterator[None]:
    """Keep connections open, and write the events of a range of shards in batches.

    On SQLite, Dagster connects, compiles its statements and syncs anew for every event.
    """
    storage: Any = instance.event_log_storage
    if type(storage).__name__ != "SqliteEventLogStorage" or "_connect" in vars(storage):
        yield
        return
    connections: dict[str, sqlalchemy.Connection] = {}

    @contextmanager
    def connect(shard: str) -> Iterator[sqlalchemy.Connection]:
        with storage._db_lock:
            if shard not in connections:
                connections[shard] = _open_database(storage, shard)
            with connections[shard].begin():
                yield connections[shard]

    storage._connect = connect
    storage.store_event_batch = lambda events: _store_batch(storage, events)
    vars(instance)["_get_event_batch_size"] = lambda: _EVENTS_A_BATCH
    try:
        yield
    finally:
        del storage._connect, storage.store_event_batch, vars(instance)["_get_event_batch_size"]
        for connection in connections.values():
            connection.close()


def _open_database(storage: Any, shard: str) -> sqlalchemy.Connection:
    """Each run has a database of its own, and one called "index" has the events of assets."""
    url = storage.conn_string_for_shard(shard)
    engine = sqlalchemy.create_engine(url, poolclass=NullPool, connect_args=_OPTIONS)
    connection = engine.connect()
    # A power cut may then lose the last events, which the sensor restores from the store.
    connection.exec_driver_sql("pragma synchronous = normal")
    if not connection.exec_driver_sql("select count(*) from sqlite_master").scalar():
        _copy_tables(storage.path_for_shard("index"), connection)
    connection.commit()
    return connection


def _copy_tables(index: str, connection: sqlalchemy.Connection) -> None:
    """Give a run's new database the index's tables, in one transaction instead of a hundred."""
    run = connection.exec_driver_sql
    run("pragma journal_mode = wal")
    run("attach ? as source", (index,))
    tables = "select sql from source.sqlite_master where name not like 'sqlite_%' order by rowid"
    statements = run(tables).scalars().all()
    revisions = [tuple(row) for row in run("select version_num from source.alembic_version")]
    run("detach source")
    run("begin immediate")
    # The UI may have opened the run first, and then it has made the tables.
    if not run("select count(*) from sqlite_master").scalar():
        for statement in statements:
            run(statement)
        for revision in revisions:
            run("insert into alembic_version values (?)", revision)


def _store_batch(storage: Any, events: Sequence[dg.EventLogEntry]) -> None:
    """Leave the databases as `store_event` would for each of these events in turn."""

    def kind(entry: dg.EventLogEntry) -> tuple[str, str, dg.AssetKey | None]:
        event = entry.get_dagster_event()
        return event.event_type_value, entry.run_id, event.asset_key

    table = SqlEventLogStorageTable
    for (event_type, run_id, _), group in groupby(events, kind):
        alike = list(group)
        if event_type not in _SHARD_EVENTS:
            for event in alike:
                storage.store_event(event)
            continue
        rows = [storage._event_to_row(event) for event in alike]
        with storage.run_connection(run_id) as connection:
            connection.execute(table.insert(), rows)
        with storage.index_connection() as connection:
            connection.execute(table.insert(), rows)
            # SQLite has one writer at a time, so the new rows have consecutive ids.
            last = connection.scalar(sqlalchemy.select(sqlalchemy.func.max(table.c.id)))
            storage._store_asset_event_tags(
                connection, alike, range(last - len(rows) + 1, last + 1)
            )
            storage._store_asset_event(connection, alike[-1], last)
