"""The measure `words`: MinHash bands propose pairs, and exact Jaccard similarity decides.

The native side is `native/text/signatures.h` and `near_duplicates.h`.
"""

from dataclasses import dataclass
from functools import cache, partial
from tempfile import TemporaryFile
from typing import IO, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from seqassets import _text
from seqassets.stage_api import Compared, Exchange, Holds, Rows, SeqassetsError
from seqassets.stage_api.columns import Numbers, is_text
from seqassets.stages.curation.components import JUDGED_ROWS, components
from seqassets.stages.curation.measure import Measure, Members, Pairs, Proposal, Scores, take
from seqassets.stages.curation.native_columns import (
    TEXT_OR_IDS,
    Chunk,
    chunk_of,
    mapped_column,
    native_column,
    read_columns,
)

# The share of the pairs just at the threshold that bands must propose. A pair that `mark` misses
# can end up on two sides of a split, so it takes the slower search.
_RECALL = {"drop": 0.99, "mark": 0.999}
# A file of molecules has some rows that are none.
_ONE_WORD_SHARE = 0.95
_SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class Shingles(Measure):
    """The Jaccard similarity of rows' sets of shingles, which are runs of the items of `chunk`."""

    default_threshold: ClassVar[float] = 0.8
    scores_at_once: ClassVar[bool] = False

    ngram: int

    def chunk(self, rows: pa.RecordBatch) -> Chunk:
        raise NotImplementedError

    def propose(self, compared: Compared) -> Proposal:
        keys = compared.exchange(partial(_band_keys, measure=self))
        return Proposal(keys.decide(_pairs_with_first, with_first=True))

    def score(self, members: Members) -> Scores:
        """A crowd has too many pairs to list, so the search passes over rows that need no more."""
        search = (*self.search(members.splits, members.positions, members.room), self.threshold)
        if self.action == "mark":
            like, is_partial = _text.cluster_firsts(*search)
            pairs = Pairs.unscored(np.arange(len(like)), like)
        else:
            like, similarities, is_partial = _text.kept_matches(*search, members.may_go)
            pairs = Pairs(np.arange(len(like)), like, similarities)
        return Scores(pairs.at(pairs.rows != like), is_partial > 0)

    def nearest(self, compared: Compared, first: int) -> Exchange:
        find = partial(_nearest, measure=self, splits=compared.splits, first=first)
        groups = components(Shingles.propose(self, compared).pairs)
        return groups.decide(find, bucket_rows=JUDGED_ROWS)

    def search(
        self, splits: list[Rows], positions: Numbers, room: IO[bytes]
    ) -> tuple[_text.Column, int, int]:
        """The first arguments of the native searches."""
        chunks = map(self.chunk, take(splits, positions, self.columns))
        return mapped_column(chunks, room), self.shingle_items, self.band_size

    @property
    def shingle_items(self) -> int:
        return self.ngram

    @property
    def band_size(self) -> int:
        return band_size(self.threshold, _RECALL[self.action])


@dataclass(frozen=True)
class Words(Shingles):
    name: ClassVar[str] = "words"
    holds: ClassVar[Holds] = TEXT_OR_IDS

    @property
    def columns(self) -> list[str]:
        return read_columns(self.column)

    @property
    def description(self) -> str:
        return f"the Jaccard similarity of runs of {self.ngram} words, in pairs that MinHash finds"

    def chunk(self, rows: pa.RecordBatch) -> Chunk:
        return chunk_of(rows, self.column)

    def propose(self, compared: Compared) -> Proposal:
        count = partial(_count_single_words, column=self.column)
        # The first rows clear most columns. Only if they do not are all rows read.
        sample = compared.start(partial(count, limit=_SAMPLE_ROWS), compared.parts[:1])
        if _are_single_words(sample) and _are_single_words(compared.exchange(count)):
            raise SeqassetsError(
                f'Each row of "{self.column}" is one word, so measure: words would find only exact '
                "copies. Set measure: tanimoto for SMILES, or measure: identity for proteins. "
                f"For exact copies, write {{use: dedupe, column: {self.column}}}.",
                setting="measure",
            )
        return super().propose(compared)


@cache
def band_size(threshold: float, recall: float = 0.99) -> int:
    """How many MinHashes make a band: as many as can, since long bands propose fewer pairs."""
    sizes = range(1, _text.MIN_HASHES + 1)
    return max(n for n in sizes if 1 - (1 - threshold**n) ** (_text.MIN_HASHES // n) >= recall)


def bands(rows: pa.RecordBatch, measure: Shingles) -> NDArray[np.uint64]:
    """For each band, its value in every row. That is 0 in a row with no word."""
    column = _text.Column([measure.chunk(rows)])
    return _text.bands(column, measure.shingle_items, measure.band_size).reshape(-1, len(rows))


def _band_keys(part: Rows, measure: Shingles) -> pa.Table:
    batches = part.select(measure.columns).batches()
    values = np.concatenate([bands(rows, measure) for rows in batches], axis=1)
    positions = np.flatnonzero(values[0])
    keys = values.take(positions, axis=1)
    return pa.table({"key": keys.ravel(), "position": np.tile(positions, len(keys))})


def _pairs_with_first(bucket: pa.Table) -> pa.Table:
    """Each row is paired only with the first of its band, so a crowded one costs a pair a row."""
    keys, positions = bucket["key"].to_numpy(), bucket["position"].to_numpy()
    later = np.flatnonzero(keys[1:] == keys[:-1]) + 1
    first = keys.searchsorted(keys[later])
    return pa.table({"position": positions[later], "other": positions[first]})


def _nearest(groups: pa.Table, measure: Shingles, splits: list[Rows], first: int) -> pa.Table:
    firsts, positions = groups["key"].to_numpy(), groups["position"].to_numpy()
    is_mixed = (firsts < first) & np.isin(firsts, firsts[positions >= first])
    if not len(positions := np.sort(positions[is_mixed])):
        return Pairs.joined([]).table()
    with TemporaryFile() as room:
        search = measure.search(splits, positions, room)
        like, similarities = _text.nearest_matches(*search, positions >= first)
    return Pairs(positions, positions[like], similarities).at(similarities > 0).table()


def _count_single_words(part: Rows, column: str, limit: int | None = None) -> pa.Table:
    single = filled = 0
    for rows in part.select([column]).batches():
        if is_text(rows[column].type):
            texts = native_column([rows[:limit]], column)
            # Only a row of one word has the same shingles whatever their length.
            words, runs = (_text.bands(texts, ngram, _text.MIN_HASHES) for ngram in (1, 2))
            single += int(np.count_nonzero((words == runs) & (words != 0)))
            filled += int(np.count_nonzero(words))
        if limit:
            break
    return pa.table({"single": [single], "filled": [filled]})


def _are_single_words(counts: Exchange) -> bool:
    table = counts.collect()
    single, filled = (pc.sum(table[name]).as_py() for name in ("single", "filled"))
    return bool(filled and single >= _ONE_WORD_SHARE * filled)
