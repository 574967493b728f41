"""The measure `identity`: the share of equal residues where MMseqs2 aligns two proteins.

Each bucket of sequences is searched against all of them, so no result depends on the buckets.
Of equal sequences in one split, only the first is searched, or searched for.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.stage_api import Compared, Exchange, Holds, Rows, SeqassetsError
from seqassets.stage_api.columns import (
    Numbers,
    is_text,
    joined_ranges,
    plain_residues,
    previews,
    row_hashes,
)
from seqassets.stages.curation import mmseqs
from seqassets.stages.curation.components import connected
from seqassets.stages.curation.measure import (
    Measure,
    Members,
    Pairs,
    Proposal,
    Scores,
    split_starts,
)

# Each search first indexes the targets, which so many queries are worth.
_QUERIES = 2000
# An E-value shrinks with the data that is searched. So that a search of one split, at MMseqs2's
# usual bound, finds nothing new, the search of all rows allows a hundred times that.
_USUAL_E_VALUE, _E_VALUE_OF_ALL = 0.001, 0.1
# MMseqs2's highest sensitivity takes three times as long as its usual one, and matters only for
# distant relatives.
_DISTANT, _HIGHEST_SENSITIVITY, _USUAL_SENSITIVITY = 0.6, 7.5, 5.7
_MOST_BASES = 0.95


@dataclass(frozen=True)
class Identity(Measure):
    name: ClassVar[str] = "identity"
    holds: ClassVar[Holds] = Holds("protein sequences", is_text)
    default_threshold: ClassVar[float] = 0.3
    unfit_reason: ClassVar[str] = "not_a_protein"

    coverage: float

    @property
    def description(self) -> str:
        return f"sequence identity, where MMseqs2 aligns {self.coverage:.0%} of both proteins"

    def propose(self, compared: Compared) -> Proposal:
        find = partial(_pairs, measure=self, splits=compared.splits)
        unfit = compared.exchange(partial(_problems, column=self.column))
        return Proposal(self._entries(compared).decide(find, bucket_rows=_QUERIES), unfit=unfit)

    def score(self, members: Members) -> Scores:
        """A copy, which was not searched, is like all that its original is like."""
        is_copy = np.isnan(members.proposed.similarities)
        copies, found = members.proposed.at(is_copy), members.proposed.at(~is_copy)
        pairs = [found, copies._replace(similarities=np.ones(len(copies.rows)))]
        if self.action == "drop":
            pairs.append(_handed_on(found, copies.others, copies.rows))
        return Scores(Pairs.joined(pairs))

    def nearest(self, compared: Compared, first: int) -> Exchange:
        find = partial(_nearest, measure=self, splits=compared.splits, first=first)
        return self._entries(compared).decide(find, bucket_rows=_QUERIES)

    def search(self, queries: pa.Table, splits: list[Rows], e_value: float, least: float) -> Pairs:
        """The hits, of at least this identity, that some entries have in these splits."""
        sensitivity = _HIGHEST_SENSITIVITY if self.threshold < _DISTANT else _USUAL_SENSITIVITY
        options = {"-c": self.coverage, "-e": e_value, "-s": sensitivity, "--min-seq-id": least}
        hits = mmseqs.search(_numbered(queries), self._originals(splits), options)
        # It cuts an identity off at three decimals, which can take one below the bound that it met.
        return hits._replace(similarities=hits.similarities.clip(min=least))

    def _entries(self, compared: Compared) -> Exchange:
        return compared.exchange(partial(_entries, column=self.column))

    def _originals(self, splits: list[Rows]) -> Iterator[tuple[int, str]]:
        """The first of equal sequences in each split, with its position."""
        start = letters = bases = 0
        for rows in splits:
            seen: set[int] = set()
            for batch in rows.select([self.column]).batches():
                entries = _entries_of(batch[self.column], start)
                sequences, start = entries["sequence"], start + len(batch)
                letters += pc.sum(pc.binary_length(sequences)).as_py() or 0
                bases += pc.sum(pc.count_substring_regex(sequences, "[ACGTUN]")).as_py() or 0
                for key, entry in zip(entries["key"].to_pylist(), _numbered(entries), strict=True):
                    if key not in seen:
                        seen.add(key)
                        yield entry
        if bases > _MOST_BASES * letters:
            raise SeqassetsError(
                f'The column "{self.column}" holds DNA or RNA, and identity compares proteins. '
                "Translate the sequences, or set this on the stage:\n  measure: words"
            )


def _residues(values: pa.Array) -> pa.Array:
    """Without spaces, stops and the gaps of an alignment."""
    return pc.replace_substring_regex(plain_residues(values.cast(pa.string())), r"[\s*.-]+", "")


def _entries_of(values: pa.Array, start: int) -> pa.Table:
    """The rows that hold a protein, with a `key` that equal ones share."""
    rows = pa.record_batch({"sequence": (sequences := _residues(values))})
    keys, positions = row_hashes(rows, ["sequence"])[:, 0], np.arange(len(rows)) + start
    entries = pa.table({"key": keys, "position": positions, "sequence": sequences})
    return entries.filter(pc.ascii_is_alpha(sequences))


def _entries(part: Rows, column: str) -> pa.Table:
    tables, start = [], 0
    for rows in part.select([column]).batches():
        tables.append(_entries_of(rows[column], start))
        start += len(rows)
    return pa.concat_tables(tables)


def _problems(part: Rows, column: str) -> pa.Table:
    values = part.select([column]).table[column].combine_chunks()
    places = pc.indices_nonzero(pc.match_substring_regex(_residues(values), "[^A-Z]"))
    return pa.table({"position": places.cast(pa.int64()), "problem": previews(values.take(places))})


def _numbered(entries: pa.Table) -> Iterator[tuple[int, str]]:
    return zip(entries["position"].to_pylist(), entries["sequence"].to_pylist(), strict=True)


def _equal_rows(bucket: pa.Table, splits: list[Rows]) -> tuple[Numbers, Numbers, Numbers]:
    """Each entry's position, that of its original in its split, and that of the first in any."""
    keys, positions = bucket["key"].to_numpy(), bucket["position"].to_numpy()
    firsts, split = keys.searchsorted(keys), split_starts(splits).searchsorted(positions, "right")
    runs = firsts * (len(splits) + 1) + split
    return positions, positions[runs.searchsorted(runs)], positions[firsts]


def _exact(positions: Numbers, firsts: Numbers) -> Pairs:
    """MMseqs2 finds no short or repetitive sequence, not even as a copy."""
    return Pairs(positions, firsts, np.ones(len(positions)))


def _pairs(bucket: pa.Table, measure: Identity, splits: list[Rows]) -> pa.Table:
    """The pairs of copies with their originals are left unscored, so that `score` knows them."""
    positions, originals, firsts = _equal_rows(bucket, splits)
    is_original = positions == originals
    hits = measure.search(bucket.filter(is_original), splits, _E_VALUE_OF_ALL, measure.threshold)
    # An alignment may be found from one side only, so it counts from either.
    later, earlier = np.maximum(hits.rows, hits.others), np.minimum(hits.rows, hits.others)
    found = Pairs(later, earlier, hits.similarities)
    if measure.action == "mark":
        found = Pairs.unscored(*connected(later, earlier))
    copies = Pairs.unscored(positions, originals)
    pairs = Pairs.joined([found, copies, _exact(positions, firsts).at(is_original)])
    return pairs.at(pairs.rows != pairs.others).table()


def _nearest(bucket: pa.Table, measure: Identity, splits: list[Rows], first: int) -> pa.Table:
    positions, originals, firsts = _equal_rows(bucket, splits)
    queries = bucket.filter((positions == originals) & (positions >= first))
    earlier = splits[: split_starts(splits).searchsorted(first)]
    hits = measure.search(queries, earlier, _USUAL_E_VALUE, 0)
    hits = hits.at(np.lexsort([hits.others, -hits.similarities, hits.rows]))
    best = hits.at(np.diff(hits.rows, prepend=-1) != 0)
    exact = _exact(positions, firsts).at((positions >= first) & (firsts < first))
    return Pairs.joined([_handed_on(best, originals, positions), exact]).table()


def _handed_on(pairs: Pairs, givers: Numbers, takers: Numbers) -> Pairs:
    """For each of `takers`, the pairs of the row at its place in `givers`."""
    pairs = pairs.at(np.argsort(pairs.rows, kind="stable"))
    starts = pairs.rows.searchsorted(givers)
    counts = pairs.rows.searchsorted(givers, "right") - starts
    return pairs.at(joined_ranges(starts, counts))._replace(rows=takers.repeat(counts))
