"""Gathering the rows that pairs connect, so that each such group can be decided on its own."""

import numpy as np
import pyarrow as pa

from seqassets.stage_api import Exchange
from seqassets.stage_api.columns import Numbers

JUDGED_ROWS = 20_000
"""The rows in a bucket of groups. Judging a row takes far longer than its few bytes suggest."""


def components(pairs: Exchange) -> Exchange:
    """From pairs of a `position` and an `other`: each of their rows, with a `key` for its group.

    Workers first cut their own pairs down to one a row, and one worker then joins what is left.
    """
    return pairs.decide(_fewest_pairs).decide(_members)


def by_group(pairs: Exchange, groups: Exchange) -> Exchange:
    """The pairs, each with the `key` that its rows have among their `components`."""
    return pairs.decide(_with_group, groups.decide(_by_position))


def _by_position(groups: pa.Table) -> pa.Table:
    return groups.rename_columns({"key": "group"})


def _with_group(pairs: pa.Table, groups: pa.Table) -> pa.Table:
    places = groups["position"].to_numpy().searchsorted(pairs["position"].to_numpy())
    return pairs.append_column("key", groups["group"].take(places))


def _fewest_pairs(pairs: pa.Table) -> pa.Table:
    later, other = pairs["position"].to_numpy(), pairs["other"].to_numpy()
    # A pair is often proposed many times running, which this removes without a sort.
    is_new = (np.diff(later, prepend=-1) | np.diff(other, prepend=-1)) != 0
    rows, firsts = connected(later[is_new], other[is_new])
    is_later = rows != firsts
    return pa.table({"row": rows[is_later], "other": firsts[is_later]})


def _members(pairs: pa.Table) -> pa.Table:
    rows, firsts = connected(pairs["row"].to_numpy(), pairs["other"].to_numpy())
    return pa.table({"key": firsts.astype(np.uint64), "position": rows})


def connected(left: Numbers, right: Numbers) -> tuple[Numbers, Numbers]:
    """The rows of these pairs, in order, and for each the first row that it is connected to."""
    rows, ends = np.unique(np.concatenate([left, right]), return_inverse=True)
    ends, parents = ends.reshape(2, len(left)), np.arange(len(rows))
    while (ends := ends[:, ends[0] != ends[1]]).size:
        np.minimum.at(parents, ends.max(axis=0), ends.min(axis=0))
        while not np.array_equal(higher := parents[parents], parents):
            parents = higher
        ends = parents[ends]
    return rows, rows[parents]
