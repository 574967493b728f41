"""Arrow IPC files, as streams or in the file format, with every type but the views as it is."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext

import numpy as np
import pyarrow as pa

from seqassets.columns.batches import BATCH_ROWS, cut_batch, rows_per_batch
from seqassets.errors import SeqassetsError
from seqassets.sources.chunk import Chunk
from seqassets.sources.files.opening import Decompressed, open_file, unpacked_copy
from seqassets.sources.files.saved_datasets import saved_features
from seqassets.sources.formats.joined_files import ARROW_MAGIC, check_arrow_file, check_arrow_stream
from seqassets.sources.formats.views import has_views, without_views
from seqassets.sources.request import Request
from seqassets.sources.shaping.shaper import Shaper
from seqassets.store.shards.arrow_files import open_batches
from seqassets.store.shards.in_place import map_source


def read(request: Request) -> Iterator[Chunk]:
    done = 0
    with _opened(request) as (source, schema, batches):
        for batch in batches:
            # Hashing and pyarrow's kernels trust offsets, so a damaged one must stop here.
            batch.validate(full=True)
            for rows in _cut(pa.record_batch(batch.columns, schema)):
                lines = np.arange(done + 1, done + len(rows) + 1)
                done += len(rows)
                yield Chunk(rows, lines, position=source.tell())


def _cut(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    if not any(map(has_views, batch.schema.types)):
        return cut_batch(batch)
    # Cut first, since a batch of views may hold more text than a plain column can.
    step = rows_per_batch(len(batch), batch.get_total_buffer_size(), BATCH_ROWS)
    return (without_views(batch.slice(start, step)) for start in range(0, len(batch), step))


def columns_in_place(request: Request) -> list[int] | None:
    """The file's columns that its rows consist of, if they can be read in place, uncopied."""
    settings = request.file.settings
    is_reshaped = settings.types or settings.explode or settings.split_column
    if is_reshaped or settings.added_columns or request.file.partition:
        return None
    with _opened(request) as (source, schema, batches):
        if not isinstance(source, pa.MemoryMappedFile) or not _lies_in_file(next(batches, None)):
            return None
    # Shaping one row that holds each column's index shows which columns are kept, and where.
    probe = pa.record_batch([[index] for index in range(len(schema))], schema.names)
    (shaped,) = Shaper(request, False).shape([Chunk(probe, np.ones(1, np.int64))])
    indices = [column[0].as_py() for column in shaped.rows.columns]
    if None in indices:
        return None
    natural = pa.schema(
        map(pa.Field.with_name, map(schema.field, indices), shaped.rows.schema.names)
    )
    if any(map(has_views, natural.types)):
        return None
    return indices if request.schema is None or request.schema == natural else None


def _lies_in_file(batch: pa.RecordBatch | None) -> bool:
    """Buffers that were compressed have been unpacked into memory, which is writable."""
    buffers = [buffer for column in batch.columns for buffer in column.buffers()] if batch else []
    return not any(buffer and buffer.is_mutable for buffer in buffers)


@contextmanager
def _opened(
    request: Request,
) -> Iterator[tuple[pa.NativeFile, pa.Schema, Iterator[pa.RecordBatch]]]:
    file = request.file
    with open_file(file) as handle, ExitStack() as stack:
        is_stream = Decompressed(file, handle).read(len(ARROW_MAGIC)) != ARROW_MAGIC
        content = Decompressed(file, handle)
        try:
            if content.is_compressed and is_stream:
                stream = pa.ipc.open_stream(content)
                batches = _to_the_end(stream, content.read, request)
                yield handle, _with_features(stream.schema, request), batches
                return
            if content.is_compressed:
                handle = stack.enter_context(unpacked_copy(file, content))
            with (
                nullcontext(pa.PythonFile(handle, "r"))
                if file.remote or content.is_compressed
                else map_source(file.path, file.name)
            ) as source:
                schema, batches = open_batches(source)
                if is_stream:
                    batches = _to_the_end(batches, source.read, request)
                else:
                    check_arrow_file(handle, request)
                yield source, _with_features(schema, request), batches
        except (pa.ArrowException, OSError) as error:
            raise SeqassetsError(
                f"{file.name} is cut off, damaged or not Arrow ({str(error).strip()}). "
                f"Copy it again, or set format: in {request.place}."
            ) from error


def _to_the_end(
    batches: Iterable[pa.RecordBatch], read: Callable[[int], bytes], request: Request
) -> Iterator[pa.RecordBatch]:
    yield from batches
    check_arrow_stream(read, request)


def _with_features(schema: pa.Schema, request: Request) -> pa.Schema:
    """Of a schema's metadata only the features of `datasets` are kept: they name class labels."""
    path, remote = request.file.path, request.file.remote
    if not remote:
        features = saved_features(path.parent, path.name)
    else:
        features = remote.path.server.has_folders and saved_features(remote.path.parent, path.name)
    if not features and (own := (schema.metadata or {}).get(b"huggingface")):
        features = json.loads(own).get("info", {}).get("features")
    schema = schema.remove_metadata()
    if not features:
        return schema
    return schema.with_metadata({"huggingface": json.dumps({"info": {"features": features}})})
