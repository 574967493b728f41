"""Dividing the due shards into runs. As in Dagster, a run has one range for all its assets."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from seqassets.graph.asset_graph import AssetGraph
from seqassets.wording import consecutive_ranges

# Recording about this many shards takes as long as starting one more run.
_WORTH_A_RUN = 130
# A run also goes over all of an asset's shards, at about this share of the cost of recording one.
_SHARE_FOR_PLANNING = 1 / 8


class Run(NamedTuple):
    """Some assets, each to be built over the same range of shards."""

    shards: range
    """Empty if none of the assets is partitioned."""
    assets: list[str]


def plan_runs(
    graph: AssetGraph, due: Mapping[str, set[int]], *, only_due: bool, one_asset_each: bool
) -> list[Run]:
    """Runs that cover the due shards of these assets, which are in the order of the graph.

    Unless `only_due`, a range may take in other shards. With `one_asset_each`, an asset has runs
    of its own, so that no range takes in a shard that has failed.
    """
    sharded = {asset: due[asset] for asset in due if graph.nodes[asset].is_partitioned}
    if one_asset_each:
        own = {asset: consecutive_ranges(sharded.get(asset, ())) or [range(0)] for asset in due}
        return [Run(shards, [asset]) for asset in due for shards in own[asset]]
    numbers: set[int] = set().union(*sharded.values())
    ranges = consecutive_ranges(numbers) if only_due else ranges_to_run(numbers, len(due))
    ranges = ranges or [range(0)]

    def takes_part(asset: str, shards: range) -> bool:
        # An unpartitioned asset joins the last run, when all else is done.
        return not sharded[asset].isdisjoint(shards) if asset in sharded else shards is ranges[-1]

    return [Run(shards, [a for a in due if takes_part(a, shards)]) for shards in ranges]


def ranges_to_run(shards: Collection[int], asset_count: int) -> list[range]:
    """Shards that lie far apart get a range each. There are few, however many shards are due."""
    gap = _WORTH_A_RUN // asset_count + int(max(shards, default=0) * _SHARE_FOR_PLANNING)
    return consecutive_ranges(shards, gap=gap)
