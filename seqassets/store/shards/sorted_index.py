"""An index from 64-bit keys to row numbers. It is sorted on disk and mapped, so it may be huge."""

import shutil
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path, PurePath

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.columns.ranges import Numbers
from seqassets.store.cache import caching, is_cached
from seqassets.store.layout import Store
from seqassets.store.sql import LazyTable, connect

_ENTRIES = pa.schema({"key": pa.uint64(), "row": pa.uint64()})

_MAX_BUCKET_BITS = 21

Entries = Callable[[], Iterable[tuple[NDArray[np.uint64], Numbers]]]


class SortedIndex:
    """`keys` in rising order, and their `rows`. The keys must be spread evenly, as hashes are."""

    def __init__(self, path: Path) -> None:
        self.keys, self.rows = np.asarray(np.load(path, mmap_mode="r"))
        self._bits = min(len(self.keys).bit_length() + 1, _MAX_BUCKET_BITS)

    def search(self, keys: NDArray[np.uint64]) -> Numbers:
        """Like `np.searchsorted`, with fewer cache misses: a key's top bits pick a bucket."""
        buckets = (keys >> np.uint64(64 - self._bits)).view(np.int64)
        low, high = self._bucket_starts[buckets], self._bucket_starts[buckets + 1]
        places, waiting = low, np.flatnonzero(low < high)
        low, high, keys = low[waiting], high[waiting], keys[waiting]
        while len(waiting):
            middle = (low + high) >> 1
            is_above = keys > self.keys[middle]
            low, high = np.where(is_above, middle + 1, low), np.where(is_above, high, middle)
            places[waiting], more = low, np.flatnonzero(low < high)
            waiting, low, high, keys = waiting[more], low[more], high[more], keys[more]
        return places

    @cached_property
    def _bucket_starts(self) -> Numbers:
        edges = np.arange(1 << self._bits, dtype=np.uint64) << np.uint64(64 - self._bits)
        return np.append(np.searchsorted(self.keys, edges), len(self.keys))


def load_index(store: Store, key: PurePath, entries: Entries) -> SortedIndex:
    """The index that this machine keeps under `key`. It is made if it is missing or damaged."""
    from filelock import FileLock

    path = store.private / key
    path.parent.mkdir(parents=True, exist_ok=True)
    # The first worker makes it, and the others wait.
    with FileLock(path.with_suffix(".lock")):
        if not is_cached(store.local, key):
            _write(store.local, key, entries)
    return SortedIndex(path)


def _write(store: Store, key: PurePath, entries: Entries) -> None:
    batches = LazyTable(
        _ENTRIES, lambda: (pa.record_batch(list(pair), _ENTRIES) for pair in entries())
    )
    with (
        caching(store, key) as draft,
        store.scratch() as folder,
        connect(memory_limit="256MB", threads=1, temp_directory=str(folder)) as duck,
        (folder / "keys").open("w+b") as keys,
        (folder / "rows").open("w+b") as rows,
        draft.open("wb") as file,
    ):
        for batch in duck.from_arrow(batches).order("key, row").to_arrow_reader():
            keys.write(batch["key"].to_numpy().data)
            rows.write(batch["row"].to_numpy().data)
        header = {"descr": "<u8", "fortran_order": False, "shape": (2, keys.tell() // 8)}
        np.lib.format.write_array_header_1_0(file, header)
        for half in (keys, rows):
            half.seek(0)
            shutil.copyfileobj(half, file)
