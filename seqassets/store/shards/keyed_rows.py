"""Finding rows of an earlier version by key, so that a stage need not compute them again.

A shard keeps its rows' keys in a file for each split. One sorted index covers them all. It is
sorted on disk and then mapped, so a look-up's memory does not grow with the version.
"""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.columns.batches import BATCH_ROWS
from seqassets.columns.gather import Gatherer
from seqassets.columns.ranges import Numbers, grouped
from seqassets.columns.row_hashes import Hashes
from seqassets.store.hashing import digest
from seqassets.store.integrity import is_sound
from seqassets.store.layout import Store
from seqassets.store.records import Manifest, Version
from seqassets.store.shards.rows import PartFile
from seqassets.store.shards.sorted_index import SortedIndex, load_index


def keys_file(split: str) -> str:
    return f"{split}.keys"


def _folder_of(store: Store, fingerprint: str) -> Path:
    """A row that was computed from damaged input has another key, so a suspect shard serves too."""
    folder = store.shard_folder(fingerprint)
    return folder if folder.exists() else store.suspect_folder(fingerprint)


class KeyedRows:
    """The keyed rows of a version's shards that are still in the store, numbered end to end."""

    def __init__(self, store: Store, version: Version | None) -> None:
        self._store = store
        self._cache = store.version_cache(version.asset, version.id) if version else Path()
        manifests = {s.manifest.fingerprint: s.manifest for s in version.shards} if version else {}
        self._folders = {name: _folder_of(store, name) for name in manifests}
        self._parts = [
            (manifest, part)
            for manifest in manifests.values()
            for part in manifest.parts
            if any(file.name == keys_file(part.split) for file in manifest.files)
            and self._path(manifest, keys_file(part.split)).exists()
        ]
        self._starts = np.cumsum([0, *(part.rows for _, part in self._parts)])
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
            manifest, part = self._parts[index]
            table = PartFile(part, self._path(manifest, part.file_name)).table().select([column])
            pieces += [batch[column] for batch in Gatherer(table, BATCH_ROWS).take(local)]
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
            manifest, part = self._parts[index]
            files = [f for f in manifest.files if f.name in (part.file_name, keys_file(part.split))]
            sound = all(
                is_sound(self._store, self._path(manifest, f.name), f.checksum) for f in files
            )
            self._sound[index] = sound
        return self._sound[index]

    def _keys(self, index: int) -> Hashes:
        manifest, part = self._parts[index]
        path = self._path(manifest, keys_file(part.split))
        if path.stat().st_size != 16 * part.rows:
            return np.zeros((part.rows, 2), np.uint64)
        return np.memmap(path, "<u8", "r").reshape(-1, 2)

    def _path(self, manifest: Manifest, name: str) -> Path:
        return self._folders[manifest.fingerprint] / name

    @cached_property
    def _index(self) -> SortedIndex:
        def entries() -> Iterator[tuple[NDArray[np.uint64], Numbers]]:
            for index, start in enumerate(self._starts[:-1]):
                keys = np.ascontiguousarray(self._keys(index)[:, 0])
                yield keys, np.arange(len(keys)) + start

        names = [[manifest.fingerprint, part.split] for manifest, part in self._parts]
        return load_index(self._store, self._cache / f"keys-{digest(names)}.npy", entries)
