"""The catalog's small tables, made from the store's records when a query scans them."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

import pyarrow as pa

from seqassets.catalog.lineage import Lineage
from seqassets.store.layout import Store
from seqassets.store.records import Version
from seqassets.store.runs import RunRecord
from seqassets.store.sql import LazyTable
from seqassets.store.versions import Versions

Entries = Iterator[tuple[Any, ...]]

_TEXT, _NUMBER, _TIME = pa.string(), pa.int64(), pa.timestamp("us", "UTC")
_VERSION = {"asset": _TEXT, "version": _TEXT}


def record_tables(store: Store, current: Sequence[Version]) -> dict[str, LazyTable]:
    def table(columns: dict[str, Any], entries: Callable[[Store, Version], Entries]) -> LazyTable:
        return _lazy(columns, lambda: (entry for v in current for entry in entries(store, v)))

    return {
        "assets": table(_ASSETS, _asset),
        "versions": table(_VERSIONS, _versions),
        "shards": table(_SHARDS, _shards),
        "sources": table(_SOURCES, _sources),
        "_spans": table(_SPANS, _spans),
        "runs": _lazy(_RUNS, lambda: map(_run, RunRecord.all_in(store))),
    }


def _lazy(columns: dict[str, Any], entries: Callable[[], Iterable[tuple[Any, ...]]]) -> LazyTable:
    schema = pa.schema(columns)

    def batches() -> list[pa.RecordBatch]:
        values = list(zip(*entries(), strict=True))
        return [pa.record_batch(values, schema)] if values else []

    return LazyTable(schema, batches)


_ASSETS = {
    **_VERSION,
    **dict.fromkeys(["pipeline", "stage", "use"], _TEXT),
    "created": _TIME,
    **dict.fromkeys(["shards", "rows", "bytes"], _NUMBER),
    "input": _TEXT,
    **dict.fromkeys(["input_rows", "used", "set_aside", "unselected"], _NUMBER),
    "path": _TEXT,
}


def _asset(store: Store, version: Version) -> Entries:
    set_aside = sum(version.set_aside.values())
    input_rows = version.input_rows if version.input else version.rows + set_aside
    folder = Versions(store, version.asset).data_folder(version.id)
    yield (
        *(version.asset, version.id, *version.asset.split("/"), version.recipe.use),
        *(version.created, len(version.shards), version.rows, version.size, version.input),
        *(input_rows, input_rows - set_aside - version.unselected, set_aside, version.unselected),
        None if version.is_in_place else str(folder),
    )


_VERSIONS = {
    **_VERSION,
    **dict.fromkeys(["current", "pinned"], pa.bool_()),
    **dict.fromkeys(["created", "published"], _TIME),
    **dict.fromkeys(["shards", "rows", "bytes"], _NUMBER),
    **dict.fromkeys(["settings", "inputs"], _TEXT),
}


def _versions(store: Store, current: Version) -> Entries:
    versions = Versions(store, current.asset)
    published: dict[str, datetime] = {entry.version: entry.time for entry in versions.history()}
    pinned = versions.pinned()
    for name, time in published.items():
        if found := current if name == current.id else versions.get(name):
            yield (
                *(found.asset, name, found is current, name in pinned, found.created, time),
                *(len(found.shards), found.rows, found.size),
                *map(json.dumps, (found.settings, found.input_versions)),
            )


_SHARDS = {
    **_VERSION,
    "shard": _NUMBER,
    "fingerprint": _TEXT,
    **dict.fromkeys(["rows", "bytes", "set_aside"], _NUMBER),
    "seconds": pa.float64(),
    "counts": pa.map_(_TEXT, _NUMBER),
    "measures": pa.map_(_TEXT, pa.float64()),
}


def _shards(store: Store, version: Version) -> Entries:
    for number, shard in enumerate(version.shards):
        made = shard.manifest
        yield (
            *(version.asset, version.id, number, made.fingerprint, made.rows, made.size),
            *(sum(made.set_aside.values()), made.seconds, made.counts, made.measures),
        )


_SOURCES = {**_VERSION, "file": _TEXT, **dict.fromkeys(["bytes", "rows", "set_aside"], _NUMBER)}


def _sources(store: Store, version: Version) -> Entries:
    lineage = None
    for number, reading in enumerate(version.readings):
        rows = Counter({reading.files[0]: sum(reading.rows.values())})
        set_aside = Counter({reading.files[0]: sum(reading.set_aside.values())})
        if len(reading.files) > 1:
            lineage = lineage or Lineage(store, version)
            lines = lineage.lines(number)
            rows, set_aside = (
                Counter(lines["file"].filter(lines[column].is_valid()).to_pylist())
                for column in ("row", "reason")
            )
        for file, size in zip(reading.files, reading.sizes, strict=True):
            yield version.asset, version.id, file, size, rows[file], set_aside[file]


# `lineage` unfolds these as it is read: a shuffle's shards each read all of its input's.
_SPANS = {
    **_VERSION,
    "shard": _NUMBER,
    **dict.fromkeys(["input_asset", "input_version"], _TEXT),
    **dict.fromkeys(["first", "stop"], _NUMBER),
}


def _spans(store: Store, version: Version) -> Entries:
    others = [
        (asset, name, 0, len(found.shards))
        for asset, name in version.input_versions.items()
        if asset != version.input and (found := Versions(store, asset).get(name))
    ]
    for number, shard in enumerate(version.shards):
        own = (version.asset, version.id, number)
        reached = 0
        # The parts of several splits lie in the same shards, and each shard is listed once.
        for first, stop in sorted((span.first, span.stop) for span in shard.inputs):
            if stop > reached and version.input:
                source = (version.input, version.input_versions[version.input])
                yield *own, *source, max(first, reached), stop
                reached = stop
        yield from ((*own, *other) for other in others)


_RUNS = {
    "run_id": _TEXT,
    **_VERSION,
    "status": _TEXT,
    "started": _TIME,
    "seconds": pa.float64(),
    **dict.fromkeys(["built", "reused"], _NUMBER),
    "error": _TEXT,
}


def _run(run: RunRecord) -> tuple[Any, ...]:
    status = "failed" if run.error else "done"
    facts = (run.started, run.seconds, run.built, run.reused, run.error)
    return run.run_id, run.asset, run.version, status, *facts
