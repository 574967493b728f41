"""Which rows `near_dedupe` drops, by any measure: those that are like an earlier, kept row."""

import numpy as np

from seqassets.stages.curation.measure import Flags, Pairs, Scores

_BLOCK_ROWS = 2048


def kept_matches(scores: Scores, may_go: Flags) -> Pairs:
    """Each row that goes, with the most similar kept row among its pairs."""
    pairs = scores.pairs.at(may_go[scores.pairs.rows])
    pairs = pairs.at(np.argsort(pairs.rows))
    is_kept, found = np.ones(len(may_go), np.bool_), []
    for start in range(0, len(may_go), _BLOCK_ROWS):
        block = slice(start, min(start + _BLOCK_ROWS, len(may_go)))
        own = pairs.at(slice(*pairs.rows.searchsorted([block.start, block.stop])))
        is_scored = ~np.isnan(own.similarities)
        listed, rescored, unscored = own.at(is_scored), [], np.unique(own.rows[~is_scored])
        _settle(is_kept, block, listed)
        # A row that has more pairs than are listed stays only after a look at all of them.
        while len(asked := unscored[is_kept[unscored]]):
            assert scores.rescore
            unscored, is_kept[block] = np.setdiff1d(unscored, asked), True
            rescored.append(scores.rescore(asked, np.flatnonzero(is_kept[: block.stop])))
            _settle(is_kept, block, Pairs.joined([listed, *rescored]))
        # Which rows were rescored depends on the blocks, so a listed match comes first.
        matches, late = _best(listed, is_kept), _best(Pairs.joined(rescored), is_kept)
        found += [matches, late.at(~np.isin(late.rows, matches.rows))]
    return Pairs.joined(found)


def _settle(is_kept: Flags, block: slice, pairs: Pairs) -> None:
    """Each pass gets at least one more row right, since a row depends only on earlier ones."""
    while True:
        stays = np.ones(block.stop - block.start, np.bool_)
        stays[pairs.rows[is_kept[pairs.others]] - block.start] = False
        if np.array_equal(stays, is_kept[block]):
            return
        is_kept[block] = stays


def _best(pairs: Pairs, is_kept: Flags) -> Pairs:
    pairs = pairs.at(is_kept[pairs.others])
    pairs = pairs.at(np.lexsort([pairs.others, -pairs.similarities, pairs.rows]))
    return pairs.at(np.diff(pairs.rows, prepend=-1) != 0)
