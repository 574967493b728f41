"""The catalog's small tables, made from the store's records when a query scans them."""

import json
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from itertools import chain
from typing import Any

import pyarrow as pa

from seqassets.catalog.index import Batches, VersionIndex
from seqassets.errors import without_secrets
from seqassets.store.layout import Store
from seqassets.store.lineage.lineage import Lineage
from seqassets.store.records import Version
from seqassets.store.run_log import RunRecord
from seqassets.store.sql import LazyTable
from seqassets.store.versions import VERSION, Versions

Entries = Iterator[tuple[Any, ...]]

_TEXT, _NUMBER, _TIME = pa.string(), pa.int64(), pa.timestamp("us", "UTC")
_VERSION = {"asset": _TEXT, "version": _TEXT}


def record_tables(
    store: Store, current: Sequence[VersionIndex], stored: Sequence[VersionIndex]
) -> dict[str, LazyTable]:
    """`stored` has the assets that have left the project file too."""

    def lazy(columns: dict[str, Any], entries: Callable[[], Entries]) -> LazyTable:
        return LazyTable(pa.schema(columns), lambda: _batches(columns, entries()))

    def indexed(name: str) -> LazyTable:
        schema = pa.schema(_INDEXED[name][0])
        return LazyTable(schema, lambda: (b for index in current for b in _indexed(index, name)))

    return {
        "assets": lazy(_ASSETS, lambda: map(_asset, current)),
        "versions": lazy(_VERSIONS, lambda: chain.from_iterable(map(_versions, stored))),
        "runs": lazy(_RUNS, lambda: map(_run, RunRecord.all_in(store))),
        **{name: indexed(name) for name in _INDEXED},
    }


def index_version(store: Store, version: Version) -> None:
    """Fill the index of a version that was just published, so that the first query is quick."""
    index = VersionIndex(store, version.asset, version.id)
    for name in _INDEXED:
        deque(_indexed(index, name), maxlen=0)


def _indexed(index: VersionIndex, name: str) -> Batches:
    columns, entries = _INDEXED[name]
    # Only `raw` has sources, and only a stage has input shards.
    if name == ("sources" if index.totals.input else "_spans"):
        return []
    return index.table(name, pa.schema(columns), lambda s, v: _batches(columns, entries(s, v)))


def _batches(columns: dict[str, Any], entries: Entries) -> Batches:
    values = list(zip(*entries, strict=True))
    return [pa.record_batch(values, pa.schema(columns))] if values else []


_ASSETS = {
    **_VERSION,
    **dict.fromkeys(["pipeline", "stage", "use"], _TEXT),
    "created": _TIME,
    **dict.fromkeys(["shards", "rows", "bytes"], _NUMBER),
    "input": _TEXT,
    **dict.fromkeys(["input_rows", "used", "set_aside", "unselected"], _NUMBER),
    "path": _TEXT,
}


def _asset(index: VersionIndex) -> tuple[Any, ...]:
    totals, folder = index.totals, Versions(index.store, index.asset).data_folder(index.id)
    input_rows = totals.input_rows if totals.input else totals.rows + totals.set_aside
    used = input_rows - totals.set_aside - totals.unselected
    return (
        *(index.asset, index.id, *index.asset.split("/"), totals.use),
        *(totals.created, totals.shards, totals.rows, totals.size, totals.input),
        *(input_rows, used, totals.set_aside, totals.unselected),
        None if totals.is_in_place or index.store.url else str(folder),
    )


_VERSIONS = {
    **_VERSION,
    **dict.fromkeys(["current", "pinned"], pa.bool_()),
    **dict.fromkeys(["created", "published"], _TIME),
    **dict.fromkeys(["shards", "rows", "bytes"], _NUMBER),
    **dict.fromkeys(["settings", "inputs"], _TEXT),
}


def _versions(current: VersionIndex) -> Entries:
    versions = Versions(current.store, current.asset)
    published: dict[str, datetime] = {entry.version: entry.time for entry in versions.history()}
    pinned = versions.pinned()
    for name, time in published.items():
        if current.store.storage.stat(versions.key(name, VERSION)):
            totals = VersionIndex(current.store, current.asset, name).totals
            yield (
                *(current.asset, name, name == current.id, name in pinned, totals.created, time),
                *(totals.shards, totals.rows, totals.size),
                *map(json.dumps, (totals.settings, totals.input_versions)),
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
            rows, set_aside = Counter(), Counter()
            for lines in lineage.lines(number):
                for counter, column in ((rows, "row"), (set_aside, "reason")):
                    found = lines["file"].filter(lines[column].is_valid()).value_counts()
                    counter.update(
                        dict(zip(*(a.to_pylist() for a in found.flatten()), strict=True))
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
    folders = [
        (asset, name, 0, VersionIndex(store, asset, name).totals.shards)
        for asset, name in version.input_versions.items()
        if asset not in version.parents
    ]
    for number, shard in enumerate(version.shards):
        own = (version.asset, version.id, number)
        reached: Counter[str] = Counter()
        spans = ((span.asset or str(version.input), span.first, span.stop) for span in shard.inputs)
        # The parts of several splits lie in the same shards, and each shard is listed once.
        for asset, first, stop in sorted(spans):
            if stop > reached[asset]:
                yield *own, asset, version.input_versions[asset], max(first, reached[asset]), stop
                reached[asset] = stop
        yield from ((*own, *folder) for folder in folders)


# These grow with a version's shards or files.
_INDEXED = {
    "shards": (_SHARDS, _shards),
    "sources": (_SOURCES, _sources),
    "_spans": (_SPANS, _spans),
}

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
    error = run.error and without_secrets(run.error)
    facts = (run.started, run.seconds, run.built, run.reused, error)
    return run.run_id, run.asset, run.version, status, *facts
