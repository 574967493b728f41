"""Dagster's default storage, SQLite: making it fast, and keeping it small."""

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


def is_in_use(instance: dg.DagsterInstance) -> bool:
    return type(instance.event_log_storage).__name__ == "SqliteEventLogStorage"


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
    if not is_in_use(instance) or "_connect" in vars(storage):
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
        # Closing a connection that another thread is using can crash the process.
        with storage._db_lock:
            while connections:
                connections.popitem()[1].close()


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


def latest_run_ids(instance: dg.DagsterInstance) -> set[str]:
    """The runs that have the latest event of some partition, or the latest result of a check."""
    storage: Any = instance.event_log_storage
    # With max(), SQLite takes the other columns from the row that has the maximum.
    queries = (
        f"select run_id, max(id) from event_logs where dagster_event_type in {_SHARD_EVENTS} "
        "group by asset_key, partition, dagster_event_type",
        "select run_id, max(id) from asset_check_executions "
        "group by asset_key, check_name, execution_status = 'PLANNED'",
    )
    with storage.index_connection() as connection:
        return {run for query in queries for run in connection.exec_driver_sql(query).scalars()}


def run_files(instance: dg.DagsterInstance, run_id: str) -> list[Path]:
    storage: Any = instance.event_log_storage
    database = Path(storage.path_for_shard(run_id))
    return list(database.parent.glob(f"{database.name}*"))


def delete_run(instance: dg.DagsterInstance, run_id: str) -> None:
    """Dagster's own way leaves the run's database, and fails on a run of very many events."""
    storage: Any = instance.event_log_storage
    with storage.index_connection() as connection:
        for rows in (
            "asset_event_tags where event_id in (select id from event_logs where run_id = ?)",
            "event_logs where run_id = ?",
            "asset_check_executions where run_id = ?",
        ):
            connection.exec_driver_sql(f"delete from {rows}", (run_id,))
    for file in run_files(instance, run_id):
        file.unlink(missing_ok=True)
    instance.run_storage.delete_run(run_id)
