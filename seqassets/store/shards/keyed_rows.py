"""Finding stored results by key, so that a stage need not compute them, or ask for them, again.

The results lie in parts: an earlier version's shards, or packs of kept answers. One sorted index
covers all the parts. It is sorted on disk and then mapped, so a look-up's memory does not grow.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Protocol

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


class KeyedPart(Protocol):
    """Some stored rows, each of which has a key."""

    @property
    def name(self) -> str:
        """Where the storage has the keys."""

    @property
    def rows(self) -> int: ...

    @property
    def is_sound(self) -> bool:
        """A part is verified before its rows are reused. Those of a damaged one are made again."""

    def keys(self) -> Hashes:
        """All zero if they cannot be read."""

    def take(self, rising: Numbers, column: str) -> pa.Array: ...


@dataclass
class _ShardPart:
    store: Store
    part: Part
    keys_file: StoredFile
    computed: list[StoredFile]
    """The part's files that hold what the stage computed."""

    @property
    def name(self) -> str:
        return self.keys_file.key

    @property
    def rows(self) -> int:
        return self.part.rows

    @cached_property
    def is_sound(self) -> bool:
        return all(is_whole(self.store, file) for file in (self.keys_file, *self.computed))

    def keys(self) -> Hashes:
        with suppress(DamagedFile), local_file(self.store, self.keys_file) as path:
            if path.stat().st_size == 16 * self.rows:
                return np.memmap(path, "<u8", "r").reshape(-1, 2)
        return np.zeros((self.rows, 2), np.uint64)

    def take(self, rising: Numbers, column: str) -> pa.Array:
        return PartReader(PartFile(self.store, self.part), [column]).take(rising)[column]


class KeyedRows:
    """The rows of some parts, numbered end to end. Their index is kept under the prefix `cache`."""

    def __init__(self, store: Store, parts: Sequence[KeyedPart], cache: PurePath) -> None:
        self._store, self.parts, self._cache = store, parts, cache
        self._starts = np.cumsum([0, *(part.rows for part in parts)])

    @staticmethod
    def of_version(store: Store, version: Version | None) -> "KeyedRows":
        """The keyed rows of those of a version's shards that are still in the store.

        A row that was computed from damaged input has another key, so a shard serves even if a
        repair has made it due.
        """
        if not version:
            return KeyedRows(store, [], PurePath())
        parts = []
        for manifest in {s.manifest.fingerprint: s.manifest for s in version.shards}.values():
            for part in manifest.parts:
                if keys := manifest.file(keys_file(part.split)):
                    computed = [file for file in part.files if file in manifest.files]
                    parts.append(_ShardPart(store, part, keys, computed))
        return KeyedRows(store, parts, store.version_cache(version.asset, version.id))

    def find(self, keys: Hashes) -> Numbers:
        """The number of a row with each key, or -1."""
        found = np.full(len(keys), -1, np.int64)
        if not self.parts:
            return found
        sorted_keys, rows = self._index.keys, self._index.rows
        places = np.searchsorted(sorted_keys, keys[:, 0]).clip(max=len(rows) - 1)
        hits = np.flatnonzero(sorted_keys[places] == keys[:, 0])
        numbers = rows[places[hits]].astype(np.int64)
        # The index has only half of each key, so compare the whole keys in the parts.
        for part, here, local in self._by_part(numbers):
            if part.is_sound:
                same = here[(part.keys()[local] == keys[hits[here]]).all(axis=1)]
                found[hits[same]] = numbers[same]
        return found

    def take(self, numbers: Numbers, column: str) -> pa.Array:
        """One column of these rows, in the order given. There must be at least one."""
        pieces, order = [], []
        for part, here, local in self._by_part(numbers):
            rising, places = np.unique(local, return_inverse=True)
            pieces.append(part.take(rising, column).take(places))
            order.append(here)
        return pa.concat_arrays(pieces).take(np.argsort(np.concatenate(order)))

    def _by_part(self, numbers: Numbers) -> Iterator[tuple[KeyedPart, Numbers, Numbers]]:
        """Each part with such rows, and their places in `numbers` and in it."""
        for index, here in grouped(np.searchsorted(self._starts, numbers, "right") - 1):
            if 0 <= index < len(self.parts):
                yield self.parts[index], here, numbers[here] - self._starts[index]

    @cached_property
    def _index(self) -> SortedIndex:
        def entries() -> Iterator[tuple[NDArray[np.uint64], Numbers]]:
            for part, start in zip(self.parts, self._starts, strict=False):
                keys = np.ascontiguousarray(part.keys()[:, 0])
                yield keys, np.arange(len(keys)) + start

        # A file that is missing now may come back, and then the index must be made again.
        names = [part.name for part in self.parts]
        exist = list(map(bool, self._store.storage.each(self._store.storage.stat, names)))
        return load_index(self._store, self._cache / f"keys-{digest([names, exist])}.npy", entries)
