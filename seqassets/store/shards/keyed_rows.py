"""Finding rows of an earlier version by key, so that a stage need not compute them again.

A shard keeps its rows' keys in a file for each split. One sorted index covers them all. It is
sorted on disk and then mapped, so a look-up's memory does not grow with the version.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import PurePath

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.columns.ranges import Numbers, grouped
from seqassets.columns.row_hashes import Hashes
from seqassets.store.hashing import digest
from seqassets.store.integrity import DamagedFile
from seqassets.store.layout import Store
from seqassets.store.objects import is_whole, local_file
from seqassets.store.records import Part, StoredFile, Version
from seqassets.store.shards.parts import PartFile, PartReader
from seqassets.store.shards.sorted_index import SortedIndex, load_index


def keys_file(split: str) -> str:
    return f"{split}.keys"


class KeyedRows:
    """The keyed rows of a version's shards that are still in the store, numbered end to end.

    A row that was computed from damaged input has another key, so a shard serves even if a repair
    has made it due.
    """

    def __init__(self, store: Store, version: Version | None) -> None:
        self._store = store
        self._cache = store.version_cache(version.asset, version.id) if version else PurePath()
        manifests = {s.manifest.fingerprint: s.manifest for s in version.shards} if version else {}
        self._parts: list[Part] = []
        self._files: list[list[StoredFile]] = []
        """For each part, its keys, and then its files that hold what the stage computed."""
        for manifest in manifests.values():
            for part in manifest.parts:
                if keys := manifest.file(keys_file(part.split)):
                    self._parts.append(part)
                    self._files.append([keys, *(f for f in part.files if f in manifest.files)])
        self._starts = np.cumsum([0, *(part.rows for part in self._parts)])
        self._sound: dict[int, bool] = {}

    def find(self, keys: Hashes) -> Numbers:
        """The number of a row with each key, or -1."""
        found = np.full(len(keys), -1, np.int64)
        if not self._parts:
            return found
        sorted_keys, rows = self._index.keys, self._index.rows
        places = np.searchsorted(sorted_keys, keys[:, 0]).clip(max=len(rows) - 1)
        hits = np.flatnonzero(sorted_keys[places] == keys[:, 0])
        numbers = rows[places[hits]].astype(np.int64)
        # The index has only half of each key, so compare the whole keys in the shards.
        for index, here, local in self._by_part(numbers):
            if self._is_sound(index):
                same = here[(self._keys(index)[local] == keys[hits[here]]).all(axis=1)]
                found[hits[same]] = numbers[same]
        return found

    def take(self, numbers: Numbers, column: str) -> pa.Array:
        """One column of these rows, in the order given. There must be at least one."""
        pieces, order = [], []
        for index, here, local in self._by_part(numbers):
            rising, places = np.unique(local, return_inverse=True)
            reader = PartReader(PartFile(self._store, self._parts[index]), [column])
            pieces.append(reader.take(rising)[column].take(places))
            order.append(here)
        return pa.concat_arrays(pieces).take(np.argsort(np.concatenate(order)))

    def _by_part(self, numbers: Numbers) -> Iterator[tuple[int, Numbers, Numbers]]:
        """Each part with such rows: its index, and their places in `numbers` and in it."""
        for index, here in grouped(np.searchsorted(self._starts, numbers, "right") - 1):
            if 0 <= index < len(self._parts):
                yield index, here, numbers[here] - self._starts[index]

    def _is_sound(self, index: int) -> bool:
        """Verify a shard before reusing its rows. Those of a damaged one are computed again."""
        if index not in self._sound:
            self._sound[index] = all(is_whole(self._store, file) for file in self._files[index])
        return self._sound[index]

    def _keys(self, index: int) -> Hashes:
        """All zero if the file is missing or has another size."""
        file, rows = self._files[index][0], self._parts[index].rows
        with suppress(DamagedFile), local_file(self._store, file) as path:
            if path.stat().st_size == 16 * rows:
                return np.memmap(path, "<u8", "r").reshape(-1, 2)
        return np.zeros((rows, 2), np.uint64)

    @cached_property
    def _index(self) -> SortedIndex:
        def entries() -> Iterator[tuple[NDArray[np.uint64], Numbers]]:
            for index, start in enumerate(self._starts[:-1]):
                keys = np.ascontiguousarray(self._keys(index)[:, 0])
                yield keys, np.arange(len(keys)) + start

        # A file that is missing now may come back, and then the index must be made again.
        names = [files[0].key for files in self._files]
        exist = list(map(bool, self._store.storage.each(self._store.storage.stat, names)))
        return load_index(self._store, self._cache / f"keys-{digest([names, exist])}.npy", entries)
