"""Mapping Arrow files: the store's own, and sources that are read in place."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

import pyarrow as pa

from seqassets.errors import SeqassetsError
from seqassets.store.durable import move_file
from seqassets.store.hashing import content_hash
from seqassets.store.records import InPlace, Part, SourceStamp, decode_schema

_FILE_MAGIC = b"ARROW1"


def open_batches(source: pa.NativeFile) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """The schema and batches of an IPC stream, or of a file in the IPC file format."""
    source.seek(0)
    head = source.read(len(_FILE_MAGIC))
    source.seek(0)
    if head != _FILE_MAGIC:
        stream = pa.ipc.open_stream(source)
        return stream.schema, iter(stream)
    file = pa.ipc.open_file(source)
    return file.schema, map(file.get_batch, range(file.num_record_batches))


def map_arrow(path: Path) -> pa.Table:
    # The mapping outlives the descriptor, so thousands of shards do not use up the open files.
    with pa.memory_map(str(path)) as source:
        schema, batches = open_batches(source)
        return pa.Table.from_batches(batches, schema)


def write_arrow(
    path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch], scratch: Path
) -> None:
    """Write a stream in the folder `scratch`, and move it into place once it is whole."""
    draft = scratch / path.name
    with pa.OSFile(str(draft), "wb") as file, pa.ipc.new_stream(file, schema) as stream:
        for batch in batches:
            stream.write_batch(batch)
    move_file(draft, path)


def stamp_of(path: Path, name: str) -> SourceStamp:
    status = path.stat()
    changed = (status.st_mtime_ns, status.st_ctime_ns)
    return SourceStamp(name=name, size=status.st_size, changed=changed)


def rows_in_place(path: Path, place: InPlace, part: Part) -> pa.Table:
    """A raw shard's rows from its source file, if that still holds them."""
    try:
        stamp = stamp_of(path, place.file.name)
        rows = _mapped_source(path, stamp).slice(place.first_row, part.rows).select(place.columns)
        table = pa.table(rows.columns, schema=decode_schema(place.arrow_schema))
        if stamp == place.file:
            return table
        # A copy or a touch changes the stamp and no row.
        table.validate(full=True)
        if content_hash(table) == part.content:
            return table
        cause = "has changed"
    except FileNotFoundError:
        cause = f"is no longer at {path}"
    except (OSError, IndexError, pa.ArrowException):
        cause = "has changed"
    raise SeqassetsError(
        f"{place.file.name} {cause}, and this version of raw reads its rows from there. Build "
        "again for a new version; with copy: true in the source, old ones stay readable."
    )


@lru_cache(maxsize=4)
def _mapped_source(path: Path, stamp: SourceStamp) -> pa.Table:
    """One file may hold hundreds of shards, and mapping a stream walks all its batches."""
    return map_arrow(path)
