"""Finding the held-out rows that another split has too, from a 64-bit hash of each row."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from seqassets.columns.ranges import Numbers
from seqassets.columns.row_hashes import row_hashes
from seqassets.columns.splits import is_held_out, split_precedence
from seqassets.columns.values import is_empty
from seqassets.engine.checks.content_columns import guessed_columns, known_columns
from seqassets.stage_api.stage import Stage
from seqassets.store.cache import read_cached_table, write_cached_table
from seqassets.store.hashing import digest
from seqassets.store.layout import Store
from seqassets.store.records import Version
from seqassets.store.shards.rows import PartFile, part_files

Hashes = NDArray[np.uint64]
"""One for each row. It is 0 for a row with nothing in the compared columns."""

# Hashing a smaller part again is quicker than keeping its hashes, if it is in the page cache.
_WORTH_KEEPING_BYTES = 4 << 20


@dataclass(frozen=True)
class Leak:
    """Rows of a held-out split, each with the first row of the `other` split that equals it."""

    split: str
    rows: Numbers
    other: str
    other_rows: Numbers


def find_leaks(version: Version, hashes_of: Callable[[str], Hashes]) -> Iterator[Leak]:
    """Compare each held-out split with the others. `hashes_of` gives the hashes of a split."""
    held_out: dict[str, Hashes] = {}
    for other in split_precedence(split for split, rows in version.split_rows.items() if rows):
        hashes = hashes_of(other)
        in_order = np.sort(hashes)
        for split, own in held_out.items():
            places = in_order.searchsorted(own).clip(max=len(in_order) - 1)
            rows = np.flatnonzero((in_order[places] == own) & (own != 0))
            if len(rows):
                first_rows = np.argsort(hashes, kind="stable")[places[rows]]
                yield Leak(split, rows, other, first_rows)
        if is_held_out(other):
            held_out[other] = hashes


def column_hashes(store: Store, version: Version, columns: Sequence[str], split: str) -> Hashes:
    """The hash of these columns for each row of a split."""
    return _joined([_hashes(store, file, columns) for file in split_files(store, version, split)])


def group_hashes(store: Store, version: Version, stage: Stage, split: str) -> Hashes:
    """The hash of `stage.groups` for each row of a split."""

    def of_batch(rows: pa.RecordBatch) -> Hashes:
        groups = stage.groups(rows)
        if groups is None:
            return np.zeros(len(rows), np.uint64)
        return _batch_hashes(groups, groups.schema.names)

    # What makes a group depends on the stage's settings.
    name = f"groups-{version.recipe.identity}"
    return _joined([_cached(store, f, name, of_batch) for f in split_files(store, version, split)])


def cache_row_hashes(store: Store, file: PartFile) -> None:
    """Keep the hashes that the check will most likely need of a part, so it need not read it."""
    schema = file.schema()
    _hashes(store, file, known_columns(schema) or guessed_columns(schema, [file]), keep=True)


def split_files(store: Store, version: Version, split: str) -> Iterator[PartFile]:
    for shard in version.shards:
        yield from (file for file in part_files(store, shard) if file.part.split == split)


def _joined(pieces: list[Hashes]) -> Hashes:
    return np.concatenate([np.empty(0, np.uint64), *pieces])


def _batch_hashes(rows: pa.RecordBatch, columns: Sequence[str]) -> Hashes:
    is_blank = reduce(pc.and_, (is_empty(rows[name]) for name in columns))
    return np.where(is_blank.to_numpy(False), np.uint64(0), row_hashes(rows, columns)[:, 0])


def _hashes(store: Store, file: PartFile, columns: Sequence[str], *, keep: bool = False) -> Hashes:
    name = digest(sorted(columns))[:16]
    return _cached(store, file, name, lambda rows: _batch_hashes(rows, columns), keep=keep)


def _cached(
    store: Store,
    file: PartFile,
    name: str,
    of_batch: Callable[[pa.RecordBatch], Hashes],
    *,
    keep: bool = False,
) -> Hashes:
    path = store.part_cache(file.part.content) / f"leakage-{name}.arrow"
    if (table := read_cached_table(store, path)) is not None:
        return np.array(table["hash"])
    hashes = _joined([of_batch(rows) for rows in file.batches()])
    if keep or file.part.size >= _WORTH_KEEPING_BYTES:
        batch = pa.record_batch({"hash": hashes})
        with suppress(OSError):
            write_cached_table(store, path, batch.schema, [batch])
    return hashes
