"""The rows of an asset that a stage looks things up in."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from seqassets.columns.batches import BATCH_ROWS
from seqassets.columns.gather import Gatherer
from seqassets.columns.keys import are_comparable, as_keys, same_keys
from seqassets.columns.numbering import numbering_clash
from seqassets.columns.ranges import Numbers
from seqassets.columns.tokens import is_padded
from seqassets.errors import SeqassetsError, suggest
from seqassets.stage_api.sql import evaluate_sql
from seqassets.store.hashing import digest
from seqassets.store.layout import Store
from seqassets.store.lineage.lineage import Lineage
from seqassets.store.records import Span
from seqassets.store.shards.rows import AssetFiles, Rows
from seqassets.store.shards.sorted_index import SortedIndex, load_index
from seqassets.store.versions import Versions

_CHECKED_AT_ONCE = 1 << 14


class OtherRows(Rows):
    """What an `Other` setting holds in a running stage: that asset's splits, end to end."""

    def __init__(self, store: Store, files: AssetFiles) -> None:
        self.asset, self.splits = files.asset, list(files.splits)
        self._store, self._version, self._asset_files = store, str(files.version), files
        whole = partial(Span, asset=files.asset, first=0, stop=len(files.shards), is_lookup=True)
        parts = (Rows(span := whole(split=name), files.of_span(span)) for name in files.splits)
        self._by_split = [rows for rows in parts if len(rows)]
        self._starts = np.cumsum([0, *map(len, self._by_split)])
        super().__init__(
            self._by_split[0]._span, [f for rows in self._by_split for f in rows._files]
        )
        self._indexes: dict[str, SortedIndex] = {}
        self._gatherers: dict[tuple[str, ...], Gatherer] = {}

    def parts(self) -> list[Rows]:
        """Its parts in order, for `input.exchange`. A position in that is a row's number here."""
        spans = (
            Span(asset=self.asset, split=split, first=number, stop=number + 1, is_lookup=True)
            for split in self.splits
            for number in range(len(self._asset_files.shards))
        )
        return [Rows(span, files) for span in spans if (files := self._asset_files.of_span(span))]

    def check_keys(self, schema: pa.Schema, columns: Mapping[str, str], setting: str) -> None:
        """Refuse keys that could not match. `columns` maps those of `schema` to this asset's."""
        for own, other in columns.items():
            if other not in self.schema.names:
                cause = f'{self.asset} has no column "{other}". {suggest(other, self.schema.names)}'
                raise SeqassetsError(cause, setting=setting)
            if not are_comparable(a := schema.field(own).type, b := self.schema.field(other).type):
                raise SeqassetsError(
                    f'"{own}" holds {a}, and "{other}" of {self.asset} holds {b}, so they cannot '
                    "match. Give both one type, with types: in a source or with a derive stage."
                )
            keys = [("the input", schema.field(own)), (self.asset, self.schema.field(other))]
            if clash := numbering_clash([(n, pa.schema([f.with_name(own)])) for n, f in keys]):
                raise SeqassetsError(f"{clash} Match by the text, or use one tokenizer for both.")

    def check_splits(self, names: Sequence[str], setting: str) -> None:
        """Refuse a setting that names a split which this asset lacks."""
        for name in names:
            if name not in self.splits:
                problem = f'{self.asset} has no split "{name}". {suggest(name, self.splits)}'
                raise SeqassetsError(problem, setting=setting)

    def numbers_in(self, splits: Sequence[str] | None) -> Numbers:
        """The numbers of the rows of these splits, or of all."""
        is_wanted = [splits is None or rows.split in splits for rows in self._by_split]
        return np.flatnonzero(np.repeat(is_wanted, np.diff(self._starts)))

    def find(
        self, rows: pa.RecordBatch, columns: Mapping[str, str], splits: Sequence[str] | None = None
    ) -> Numbers:
        """For each of `rows`, the number of the first row here with the same key, or -1.

        `columns` maps the key's columns in `rows` to this asset's. An empty key matches nothing.
        """
        theirs, found = list(columns.values()), np.full(len(rows), -1, np.int64)
        index = self._index(theirs, splits)
        keys, filled = as_keys(rows, list(columns))
        if not filled.any():
            return found
        hashes = _hashes(keys)
        waiting = np.flatnonzero(filled)
        places = index.search(hashes[waiting])
        while True:
            hit = np.flatnonzero(places < len(index.keys))
            hit = hit[index.keys[places[hit]] == hashes[waiting[hit]]]
            if not len(hit):
                return found
            waiting, places = waiting[hit], places[hit]
            candidates = index.rows[places].astype(np.int64)
            # Different keys can share a hash, so compare their values too.
            same = same_keys(keys.take(waiting), self._keys(candidates, theirs))
            found[waiting[same]] = candidates[same]
            waiting, places = waiting[~same], places[~same] + 1

    def find_repeat(self, columns: Sequence[str]) -> tuple[int, int] | None:
        """The numbers of two rows that have the same key, if any do."""
        index = self._index(columns, None)
        hashes, numbers = index.keys, index.rows
        for start in range(0, len(hashes), _CHECKED_AT_ONCE):
            places = np.arange(start, min(start + _CHECKED_AT_ONCE, len(hashes)))
            # Another key with the same hash may stand between the two.
            for gap in count(1):
                places = places[places + gap < len(hashes)]
                if not len(places := places[hashes[places] == hashes[places + gap]]):
                    break
                first, second = (numbers[at].astype(np.int64) for at in (places, places + gap))
                same = same_keys(self._keys(first, columns), self._keys(second, columns))
                if same.any():
                    return int(first[same][0]), int(second[same][0])
        return None

    def values(self, numbers: Numbers, columns: Sequence[str]) -> pa.RecordBatch:
        """These columns of the rows with these numbers. A number of -1 gives nulls."""
        if (key := tuple(columns)) not in self._gatherers:
            self._gatherers[key] = Gatherer(self.table.select(key), BATCH_ROWS)
        missing = numbers < 0
        taken = list(self._gatherers[key].take(np.maximum(numbers, 0)))
        if not taken:
            return pa.RecordBatch.from_pylist([], self.table.select(key).schema)
        rows = taken[0] if len(taken) == 1 else pa.concat_batches(taken)
        return rows.take(pa.array(np.arange(len(rows)), mask=missing)) if missing.any() else rows

    def row_names(self, numbers: Numbers) -> pa.Array:
        """As in `bench/raw test row 12`."""
        which = np.searchsorted(self._starts, numbers, "right") - 1
        splits = pa.array([f"{self.asset} {rows.split} row " for rows in self._by_split])
        rows = pa.array(numbers - self._starts[which]).cast(pa.string())
        return pc.binary_join_element_wise(splits.take(which), rows, "")

    def location(self, number: int) -> str:
        """The source file and line of a row."""
        version = Versions(self._store, self.asset).require(self._version)
        return Lineage(self._store, version).location(number) or f"row {number:,}"

    def _keys(self, numbers: Numbers, columns: Sequence[str]) -> pa.RecordBatch:
        masks = ["attention_mask" for name in columns if is_padded(self.schema, name)]
        return as_keys(self.values(numbers, list(dict.fromkeys([*columns, *masks]))), columns)[0]

    def _index(self, columns: Sequence[str], splits: Sequence[str] | None) -> SortedIndex:
        import duckdb

        def entries() -> Iterator[tuple[NDArray[np.uint64], Numbers]]:
            for rows, start in zip(self._by_split, self._starts, strict=False):
                for batch in rows.batches() if splits is None or rows.split in splits else ():
                    keys, filled = as_keys(batch, columns)
                    yield _hashes(keys)[filled], start + np.flatnonzero(filled)
                    start += len(batch)

        # DuckDB's hash may change between its releases.
        name = digest([columns, splits, duckdb.__version__])
        if name not in self._indexes:
            path = self._store.version_cache(self.asset, self._version) / f"index-{name}.npy"
            self._indexes[name] = load_index(self._store, path, entries)
        return self._indexes[name]


def _hashes(keys: pa.RecordBatch) -> NDArray[np.uint64]:
    return np.asarray(evaluate_sql(keys, f"hash({', '.join(keys.schema.names)})", "by"))
