"""The files of an exchange: tables that are sorted by a key, and read by ranges of it.

A file in the cache holds the size of its head, an index with an entry for each block, an Arrow
stream's schema and dictionaries, and then one record batch for each block.
"""

import struct
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from seqassets.columns.ranges import is_sorted, sort_order
from seqassets.errors import SeqassetsError
from seqassets.store.cache import caching, is_cached, read_cached_range
from seqassets.store.layout import Store

KEY, POSITION = "key", "position"
LAST_KEY = (1 << 64) - 1
BLOCK_BYTES = 1 << 16

BLOCK = np.dtype([(name, "<u8") for name in ("first", "last", "sample", "rows", "start", "stop")])
"""A block's lowest key, its highest, one of its keys at random, its rows, and its bytes."""

_SIZES = struct.Struct("<QQ")
# No file is shorter, so the first read needs no size, and most often takes in the whole head.
_FIRST_READ = 4096
_ALIGNMENT = 64
_COMPRESSED_BLOCKS = 8
_WRITTEN_AT_ONCE = 1 << 20
_KEPT_HEADS = 4096
_ZSTD = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
# Every core has a worker, so a thread that Arrow hands a block to would first wait for its turn.
_HERE = pa.ipc.IpcReadOptions(use_threads=False)


class SortedFile(NamedTuple):
    """A file, and what to add to its positions. A part's file is the same wherever the part is."""

    path: PurePath
    shift: int = 0


class Index(NamedTuple):
    """What a file holds. `column` is the one that it is sorted by, if it has any."""

    column: str | None
    blocks: NDArray[Any]


def sort_column(schema: pa.Schema) -> str | None:
    return next((name for name in (KEY, POSITION) if name in schema.names), None)


def keys_of(table: pa.Table | pa.RecordBatch) -> NDArray[np.uint64]:
    """What the table is sorted by. With neither column, all of its rows have the key 0."""
    if column := sort_column(table.schema):
        keys: NDArray[Any] = table[column].to_numpy()
        return keys.view(np.uint64) if keys.itemsize == 8 else keys.astype(np.uint64)
    return np.zeros(len(table), np.uint64)


def sorted_by_key(table: pa.Table) -> pa.Table:
    """The table in one chunk. Rows with equal keys keep their order."""
    table = table.unify_dictionaries().combine_chunks()
    keys = keys_of(table)
    return table if is_sorted(keys) else table.take(sort_order(keys))


def with_shift(table: pa.Table, shift: int) -> pa.Table:
    """The table with `shift` added to its positions, which become int64."""
    if (place := table.schema.get_field_index(POSITION)) < 0:
        return table
    return table.set_column(
        place, POSITION, [np.add(table[place].to_numpy(), shift, dtype=np.int64)]
    )


def write_sorted(
    store: Store, path: PurePath, table: pa.Table, *, compressed: bool = False
) -> Index:
    table = sorted_by_key(_with_narrow_positions(table))
    keys, count = keys_of(table), len(table)
    # Each block is compressed by itself, which for a small one takes mostly setting up.
    block_bytes = BLOCK_BYTES * (_COMPRESSED_BLOCKS if compressed else 1)
    step = max(1, block_bytes * count // max(1, table.nbytes))
    batches = [batch for batch in table.to_batches(step) if len(batch)]
    blocks = np.zeros(len(batches), BLOCK)
    blocks["rows"] = rows = np.array(list(map(len, batches)), np.int64)
    starts = rows.cumsum() - rows
    # The sample of a file with a single block must not always be its lowest key.
    chance = xxhash.xxh3_64_intdigest(path.name.encode()) >> 1
    blocks["first"], blocks["last"] = keys[starts], keys[starts + rows - 1]
    blocks["sample"] = keys[starts + chance % rows]
    cuts: list[int] = []
    with caching(store, path, cuts) as draft:
        with pa.output_stream(draft, compression=None, buffer_size=_WRITTEN_AT_ONCE) as file:
            file.write(bytes(_stream_start(len(blocks))))
            stream = pa.ipc.new_stream(file, table.schema, options=_ZSTD if compressed else None)
            # An empty batch puts the schema and the dictionaries before the first block.
            stream.write_batch(batches[0][:0] if batches else _empty_batch(table))
            cuts.append(file.tell())
            for batch in batches:
                stream.write_batch(batch)
                cuts.append(file.tell())
            file.write(bytes(max(0, _FIRST_READ - file.tell())))
        blocks["start"], blocks["stop"] = cuts[:-1], cuts[1:]
        with draft.open("r+b") as head:
            head.write(_SIZES.pack(cuts[0], len(blocks)) + blocks.tobytes())
    return Index(sort_column(table.schema), blocks)


def read_index(store: Store, path: PurePath) -> Index | None:
    """None if the file is missing or damaged."""
    # This machine's copy of a bucket's file may outlast it, and other machines have none.
    if (store.url and not is_cached(store, path)) or not (head := _read_head(store, path)):
        return None
    blocks, opening = head
    return Index(sort_column(pa.ipc.open_stream(opening).schema), blocks)


def read_sorted(store: Store, file: SortedFile, low: int = 0, high: int = LAST_KEY) -> pa.Table:
    """The rows whose keys are from `low` to `high`. Only the blocks that have them are read."""
    blocks, opening, empty = _opened(store, store.opened_at, file.path)
    shift = file.shift if sort_column(empty.schema) == POSITION else 0
    if high < max(low, shift):
        return with_shift(empty, 0)
    lowest, highest = np.uint64(max(0, low - shift)), np.uint64(high - shift)
    wanted = blocks[
        blocks["last"].searchsorted(lowest) : blocks["first"].searchsorted(highest, "right")
    ]
    if not len(wanted):
        return with_shift(empty, 0)
    body = read_cached_range(store, file.path, int(wanted["start"][0]), int(wanted["stop"][-1]))
    if body is None:
        raise _lost(file.path)
    _, *batches = pa.ipc.open_stream(b"".join([opening, body]), options=_HERE)
    # Only the first and the last block can hold other keys.
    batches[-1] = batches[-1].slice(0, keys_of(batches[-1]).searchsorted(highest, "right"))
    batches[0] = batches[0].slice(keys_of(batches[0]).searchsorted(lowest))
    return with_shift(pa.Table.from_batches(batches), file.shift)


@lru_cache(maxsize=_KEPT_HEADS)
def _opened(store: Store, opened_at: int, path: PurePath) -> tuple[NDArray[Any], bytes, pa.Table]:
    """The head, and a table with no rows. A worker reads each file again for every bucket."""
    if not (head := _read_head(store, path)):
        raise _lost(path)
    return *head, pa.ipc.open_stream(head[1], options=_HERE).read_all()


def read_bucket(store: Store, files: Sequence[SortedFile], low: int, high: int) -> pa.Table:
    """`read_sorted` for several files, as one sorted table."""
    tables = store.storage.each(lambda file: read_sorted(store, file, low, high), files)
    if not tables:
        return pa.table({})
    return sorted_by_key(pa.concat_tables(tables, promote_options="default"))


def _read_head(store: Store, path: PurePath) -> tuple[NDArray[Any], bytes] | None:
    """The index, and the bytes with which the Arrow stream opens."""
    if (head := read_cached_range(store, path, 0, _FIRST_READ)) is None:
        return None
    size, count = _SIZES.unpack_from(head)
    if size > len(head) and (head := read_cached_range(store, path, 0, size)) is None:
        return None
    # This is a copy, since a process may have only so many files mapped.
    copy = head[:size].to_pybytes()
    return np.frombuffer(copy, BLOCK, count, _SIZES.size), copy[_stream_start(count) :]


def _with_narrow_positions(table: pa.Table) -> pa.Table:
    """Keys stay on disk as long as their part, and its positions need only half the bytes."""
    if (place := table.schema.get_field_index(POSITION)) >= 0:
        with suppress(pa.ArrowInvalid):
            return table.set_column(place, POSITION, table[place].cast(pa.uint32()))
    return table


def _stream_start(blocks: int) -> int:
    return -(-(_SIZES.size + blocks * BLOCK.itemsize) // _ALIGNMENT) * _ALIGNMENT


def _empty_batch(table: pa.Table) -> pa.RecordBatch:
    return pa.record_batch([pa.nulls(0, kind) for kind in table.schema.types], table.schema)


def delete_folder(store: Store, folder: PurePath) -> None:
    store.storage.delete([entry.key for entry in store.storage.list(str(folder))])


def _lost(path: PurePath) -> SeqassetsError:
    return SeqassetsError(f"The cached file {path} was lost during the build. Build again.")
