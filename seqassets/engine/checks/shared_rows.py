"""Finding the held-out rows that another split has too, from a 64-bit hash of each row."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import combinations
from pathlib import PurePath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from seqassets.columns.ranges import Numbers, grouped
from seqassets.columns.row_hashes import row_hashes
from seqassets.columns.splits import is_held_out, split_precedence
from seqassets.columns.values import is_empty
from seqassets.engine.checks.content_columns import guessed_columns, known_columns
from seqassets.engine.exchange.calls import STAGE
from seqassets.engine.exchange.for_checks import check_rounds, in_runs, work_of
from seqassets.engine.exchange.rounds import Run
from seqassets.stage_api.exchange import Function
from seqassets.stage_api.stage import Stage
from seqassets.store.cache import read_cached_table, write_cached_table
from seqassets.store.hashing import digest
from seqassets.store.layout import Store
from seqassets.store.records import Span, Version
from seqassets.store.shards.parts import PartFile, part_files
from seqassets.store.shards.rows import Rows

Hashes = NDArray[np.uint64]
"""One for each row. It is 0 for a row with nothing in the compared columns."""

_LEAKS = pa.schema(dict.fromkeys(("pair", "row", "other_row"), pa.int64()))


@dataclass(frozen=True)
class Leak:
    """Rows of a held-out split, each with the first row of the `other` split that equals it."""

    split: str
    rows: Numbers
    other: str
    other_rows: Numbers


class Comparison:
    """The hashes of a version's rows, compared on the exchange."""

    def __init__(
        self,
        store: Store,
        version: Version,
        run: Run | None,
        keys: Function,
        stage: Stage | None = None,
    ) -> None:
        self._rows = version.split_rows
        self._splits = split_precedence(split for split, rows in self._rows.items() if rows)
        self._starts = np.cumsum([0, *map(self._rows.__getitem__, self._splits)])
        parts = [part for split in self._splits for part in split_parts(store, version, split)]
        work = sum(work_of(len(rows), rows.size) for rows in parts)
        # What makes a group depends on the stage's settings.
        name = version.recipe.identity if stage else "leakage"
        self._keys = check_rounds(store, name, run, work, stage).start(keys, parts)
        self._pairs = [
            [own, other]
            for own, other in sorted(combinations(range(len(self._splits)), 2), key=max)
            if is_held_out(self._splits[own])
        ]

    @staticmethod
    def of_columns(
        store: Store, version: Version, run: Run | None, columns: Sequence[str]
    ) -> "Comparison":
        return Comparison(store, version, run, partial(_column_keys, columns=sorted(columns)))

    @staticmethod
    def of_groups(store: Store, version: Version, run: Run | None, stage: Stage) -> "Comparison":
        return Comparison(store, version, run, partial(_group_keys, stage=STAGE), stage)

    def distinct(self, split: str) -> int:
        """How many values the split has. All of its blank rows count as one."""
        counts = self._counts.filter(pc.equal(self._counts["split"], self._splits.index(split)))
        distinct, filled = (pc.sum(counts[name]).as_py() for name in ("distinct", "filled"))
        return int(distinct + (filled < self._rows[split]))

    def content(self) -> str:
        """A hash of each split's compared values, in their order."""
        sums = self._keys.decide(_sum_of_hashes).collect()["sum"].to_numpy()
        return digest([self._splits, self._starts, sums.sum()])

    def leaks(self) -> Iterator[Leak]:
        """Compare each held-out split with those that follow it in precedence."""
        if not pc.sum(self._counts["leaks"]).as_py():
            return
        find = partial(_leaks, starts=self._starts, pairs=self._pairs)
        found = self._keys.decide(find).collect().sort_by("row")
        pairs, rows, other_rows = (column.to_numpy() for column in found.columns)
        for pair, places in grouped(pairs):
            split, other = (self._splits[number] for number in self._pairs[pair])
            yield Leak(split, rows[places], other, other_rows[places])

    @cached_property
    def _counts(self) -> pa.Table:
        count = partial(_count, starts=self._starts, pairs=self._pairs)
        return self._keys.decide(count).collect()


def hashes_at(store: Store, version: Version, column: str, positions: Numbers) -> Hashes:
    """The hash of one column of these rows, which count through the version's splits."""
    files = [file for split in version.splits for file in split_files(store, version, split)]
    batches = as_rows(version, files).select([column]).take(positions)
    return np.concatenate([_batch_hashes(rows, [column]) for rows in batches])


def cache_row_hashes(store: Store, file: PartFile) -> None:
    """Keep the hashes that the check will most likely need of a part, so it need not read it."""
    schema = file.schema()
    columns = sorted(known_columns(schema) or guessed_columns(schema, [file]))
    hashes = [pa.record_batch({"hash": _batch_hashes(rows, columns)}) for rows in file.batches()]
    with suppress(OSError):
        write_cached_table(store, _hashes_path(store, file, columns), hashes[0].schema, hashes)


def split_files(store: Store, version: Version, split: str) -> Iterator[PartFile]:
    for shard in version.shards:
        yield from (file for file in part_files(store, shard) if file.part.split == split)


def split_parts(store: Store, version: Version, split: str) -> list[Rows]:
    runs = in_runs(split_files(store, version, split), _work_of_file)
    return [as_rows(version, files) for files in runs]


def as_rows(version: Version, files: Sequence[PartFile]) -> Rows:
    return Rows(Span(asset=version.asset, split=files[0].part.split, first=0, stop=0), files)


def _work_of_file(file: PartFile) -> int:
    return work_of(file.part.rows, file.part.size)


def _hashes_path(store: Store, file: PartFile, columns: list[str]) -> PurePath:
    return store.part_cache(file.part.content) / f"leakage-{digest(columns)[:16]}.arrow"


def _batch_hashes(rows: pa.RecordBatch, columns: Sequence[str]) -> Hashes:
    is_blank = reduce(pc.and_, (is_empty(rows[name]) for name in columns))
    return np.where(is_blank.to_numpy(False), np.uint64(0), row_hashes(rows, columns)[:, 0])


# Workers run the functions below.


def _column_keys(part: Rows, columns: list[str]) -> pa.Table:
    hashes = []
    for file in part._files:
        store = file.store
        if store and (kept := read_cached_table(store, _hashes_path(store, file, columns))):
            hashes.append(np.array(kept["hash"]))
        else:
            batches = Rows(part._span, [file]).select([*columns, "attention_mask"]).batches()
            hashes += [_batch_hashes(rows, columns) for rows in batches]
    return _keys(hashes)


def _group_keys(part: Rows, stage: Stage) -> pa.Table:
    hashes = []
    for rows in part.batches():
        groups = stage.groups(rows)
        none = np.zeros(len(rows), np.uint64)
        hashes.append(none if groups is None else _batch_hashes(groups, groups.schema.names))
    return _keys(hashes)


def _keys(pieces: list[Hashes]) -> pa.Table:
    filled = np.flatnonzero(hashes := np.concatenate(pieces))
    return pa.table({"key": hashes[filled], "position": filled})


def _sum_of_hashes(bucket: pa.Table) -> pa.Table:
    rows = pa.record_batch({name: bucket[name].to_numpy() for name in ("key", "position")})
    return pa.table({"sum": row_hashes(rows, rows.schema.names)[:, 0].sum(keepdims=True)})


def _count(bucket: pa.Table, starts: Numbers, pairs: list[list[int]]) -> pa.Table:
    """For each split, its rows in the bucket, its distinct hashes, and its leaks."""
    keys, count = bucket["key"].to_numpy(), len(starts) - 1
    splits = starts.searchsorted(bucket["position"].to_numpy(), "right") - 1
    repeats = splits[1:][(keys[1:] == keys[:-1]) & (splits[1:] == splits[:-1])]
    leaking = np.array(pairs, np.int64).reshape(-1, 2)[_leaks(bucket, starts, pairs)["pair"], 0]
    filled = np.bincount(splits, minlength=count)
    return pa.table(
        {
            "split": np.arange(count),
            "filled": filled,
            "distinct": filled - np.bincount(repeats, minlength=count),
            "leaks": np.bincount(leaking, minlength=count),
        }
    )


def _leaks(bucket: pa.Table, starts: Numbers, pairs: list[list[int]]) -> pa.Table:
    """Each row of a pair's first split that its second has too, and the first such row there."""
    keys, is_tied = bucket["key"].to_numpy(), np.zeros(len(bucket), np.bool_)
    is_tied[1:] = keys[1:] == keys[:-1]
    is_tied[:-1] |= is_tied[1:]
    keys, positions = keys[is_tied], bucket["position"].to_numpy()[is_tied]
    by_split = dict(grouped(starts.searchsorted(positions, "right") - 1))
    found = []
    for pair, (split, other) in enumerate(pairs):
        if split in by_split and other in by_split:
            own, theirs = by_split[split], by_split[other]
            nearest = theirs.take(keys[theirs].searchsorted(keys[own]), mode="clip")
            is_same = keys[nearest] == keys[own]
            rows = positions[own[is_same]] - starts[split]
            other_rows = positions[nearest[is_same]] - starts[other]
            found.append(pa.record_batch([np.full(len(rows), pair), rows, other_rows], _LEAKS))
    return pa.Table.from_batches(found, _LEAKS)
