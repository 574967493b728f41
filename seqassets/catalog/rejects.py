"""The rows that a version set aside, each with the file and line that it came from."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from seqassets.catalog.lineage import Lineage
from seqassets.store.arrow_files import map_arrow, write_arrow
from seqassets.store.layout import Store
from seqassets.store.records import Version

REJECTS = pa.schema(
    {"file": pa.string(), "line": pa.int64(), "reason": pa.string(), "value": pa.string()}
)

# Rows are traced back this many at a time, which bounds the memory.
_ROWS_AT_ONCE = 2_000_000


def rejects_of(store: Store, version: Version) -> Iterator[pa.RecordBatch]:
    """A row that was made from several records is listed under the first."""
    with suppress(OSError):  # A store may be read-only.
        index_rejects(store, version)
    index = _index(store, version)
    return iter(map_arrow(index).to_batches()) if index.exists() else _traced(store, version)


def index_rejects(store: Store, version: Version) -> None:
    """Keep the answer, since finding it reads a ledger of every shard of every earlier stage."""
    if version.set_aside and not (index := _index(store, version)).exists():
        with store.scratch() as folder:
            write_arrow(index, REJECTS, _traced(store, version), folder)


def _index(store: Store, version: Version) -> Path:
    return store.version_cache(version.asset, version.id) / "rejects.arrow"


def _traced(store: Store, version: Version) -> Iterator[pa.RecordBatch]:
    lineage = Lineage(store, version)
    for number, reading in enumerate(version.readings):
        if reading.set_aside:
            yield from _set_aside(lineage.lines(number)).select(REJECTS.names).to_batches()
    waiting, count = [], 0
    numbers = [number for number, shard in enumerate(version.shards) if shard.manifest.set_aside]
    for number in numbers:
        waiting.append(_set_aside(lineage.ledger(number)).sort_by("input"))
        count += len(waiting[-1])
        if count >= _ROWS_AT_ONCE or number == numbers[-1]:
            assert lineage.parent
            entries = pa.concat_tables(waiting).combine_chunks()
            places = lineage.parent.sources(entries["input"].to_numpy(), first_only=True)
            # A row that a stage made from nothing has no place, and is listed all the same.
            places = places.take(pc.index_in(pa.arange(0, len(entries)), places["index"]))
            columns = [places["file"], places["line"], entries["reason"], entries["value"]]
            yield from pa.table(columns, schema=REJECTS).combine_chunks().to_batches()
            waiting, count = [], 0


def _set_aside(ledger: pa.Table) -> pa.Table:
    return ledger.filter(ledger["reason"].is_valid())
