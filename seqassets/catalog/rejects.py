"""The rows that a version set aside, each with the file and line that it came from."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.catalog.index import Batches, VersionIndex
from seqassets.store.layout import Store
from seqassets.store.lineage.lineage import Lineage, Links
from seqassets.store.records import Version

REJECTS = pa.schema(
    {"file": pa.string(), "line": pa.int64(), "reason": pa.string(), "value": pa.string()}
)

# Rows are traced back this many at a time, which bounds the memory.
_ROWS_AT_ONCE = 250_000


def rejects_of(index: VersionIndex) -> Batches:
    """A row that was made from several records is listed under the first."""
    # Finding these reads a ledger of every shard of every earlier stage, so a build leaves it to
    # the first query.
    return index.table("rejects", REJECTS, _traced)


def _traced(store: Store, version: Version) -> Iterator[pa.RecordBatch]:
    lineage = Lineage(store, version)
    for number in range(len(version.readings)):
        for lines in lineage.lines_set_aside(number):
            yield from lines.select(REJECTS.names).to_batches()
    waiting, count = [], 0
    numbers = [number for number, shard in enumerate(version.shards) if shard.manifest.set_aside]
    for number in numbers:
        waiting.append(_set_aside(lineage.ledger(number)).sort_by("input"))
        count += len(waiting[-1])
        if count >= _ROWS_AT_ONCE or number == numbers[-1]:
            entries = pa.concat_tables(waiting).combine_chunks()
            inputs = (entries[name].to_numpy() for name in ("parent", "input"))
            places = lineage.sources_of_inputs(Links(np.arange(count), *inputs), first_only=True)
            # A row that a stage made from nothing has no place, and is listed all the same.
            places = places.take(pc.index_in(pa.arange(0, len(entries)), places["index"]))
            columns = [places["file"], places["line"], entries["reason"], entries["value"]]
            yield from pa.table(columns, schema=REJECTS).combine_chunks().to_batches()
            waiting, count = [], 0


def _set_aside(ledger: pa.Table) -> pa.Table:
    return ledger.filter(ledger["reason"].is_valid())
