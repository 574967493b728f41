"""Opening and mapping Arrow files."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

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
