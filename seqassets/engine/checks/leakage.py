"""Finding what two splits have in common, from a 64-bit hash of each row."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.columns.kinds import FROM_ASSET
from seqassets.columns.row_hashes import row_hashes
from seqassets.store.layout import Store
from seqassets.store.records import Version
from seqassets.store.shards.arrow_files import map_arrow, write_arrow
from seqassets.store.shards.rows import PartFile, part_files

Keys = Callable[[pa.RecordBatch], pa.RecordBatch | None]
"""Gives the values that are compared, one row for each row; or None, if it has none."""

# Hashing a smaller part again is quicker than keeping its hashes, if it is in the page cache.
_WORTH_KEEPING_BYTES = 4 << 20


def find_leak(store: Store, version: Version, keys: Keys, kind: str) -> str | None:
    """Say which rows of one split have the same keys as a row of another, if any do."""
    rows = {split: count for split, count in version.split_rows.items() if count}
    if len(rows) < 2:
        return None
    files = [file for shard in version.shards for file in part_files(store, shard)]
    # What makes a group depends on the stage's settings.
    name = kind if kind == "rows" else f"{kind}-{version.recipe.identity}"
    smaller: dict[str, NDArray[np.uint64]] = {}
    for split in sorted(rows, key=rows.__getitem__):
        parts = (_hashes(store, file, keys, name) for file in files if file.part.split == split)
        hashes = np.concatenate(list(parts))
        in_order = np.sort(hashes)
        for other, theirs in smaller.items() if len(hashes) else ():
            places = np.searchsorted(in_order, theirs).clip(max=len(in_order) - 1)
            if len(shared := np.flatnonzero(in_order[places] == theirs)):
                what = "also occur in" if kind == "rows" else "share their group with a row of"
                twin = np.flatnonzero(hashes == theirs[shared[0]])[0]
                return (
                    f"{len(shared):,} of the {rows[other]:,} rows of {other} {what} {split}. "
                    f"The first is row {shared[0]}, and there row {twin}."
                )
        smaller[split] = hashes
    return None


def whole_rows(rows: pa.RecordBatch) -> pa.RecordBatch:
    """A row is the same row whichever input it came from."""
    return rows.select([name for name in rows.schema.names if name != FROM_ASSET] or [FROM_ASSET])


def cache_row_hashes(store: Store, file: PartFile) -> None:
    """Keep what `find_leak` will need of a part's whole rows, so that it need not read them."""
    _hashes(store, file, whole_rows, "rows", keep=True)


def _hashes(
    store: Store, file: PartFile, keys: Keys, name: str, *, keep: bool = False
) -> NDArray[np.uint64]:
    path = store.part_cache(file.part.content) / f"hashes-{name}.arrow"
    if path.exists():
        return np.asarray(map_arrow(path)["hash"])
    batches = map(keys, file.batches())
    found = [row_hashes(b, b.schema.names)[:, 0] for b in batches if b is not None]
    hashes = np.concatenate([np.empty(0, np.uint64), *found])
    if keep or file.part.size >= _WORTH_KEEPING_BYTES:
        batch = pa.record_batch({"hash": hashes})
        with suppress(OSError), store.scratch() as folder:
            write_arrow(path, batch.schema, [batch], folder)
    return hashes
