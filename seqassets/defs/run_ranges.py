"""Dividing the due shards into Dagster runs, each with one range of shards for all its assets.

This imports no Dagster, so that a build with nothing due need not.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from seqassets.engine.build import Build
from seqassets.engine.planning.due_shards import due_shards
from seqassets.errors import SeqassetsError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.nodes import Pipeline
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


def runs_to_start(build: Build, assets: Sequence[str]) -> Iterator[Run]:
    """Runs that build the due shards of these assets. Carry out each before asking for the next."""
    for pipeline, own in build.graph.by_pipeline(assets):
        yield from _runs_of_pipeline(build, pipeline, own)
        # A renamed source, say, gives new versions of the same shards. That needs no run.
        for asset in own:
            build.try_step(asset)


def _runs_of_pipeline(build: Build, pipeline: Pipeline, assets: list[str]) -> Iterator[Run]:
    graph, first = build.graph, build.states[assets[0]]
    just_read = {}
    if assets[0] in pipeline.deciding_assets:
        # This reads the source, or sums up a stage's inputs, to learn the number of shards.
        build.try_step(assets[0], ())
        # Shards that were just read are part of the first run, so that it records them.
        if numbers := set(filter(first.may_build, first.built)):
            just_read = {assets[0]: numbers}
    due, previous = just_read | _due(build, assets), None
    # A stage that needs its whole input may have to wait for a second round.
    while due and due != previous:
        states = [build.states[asset] for asset in assets]
        only_due = any(state.allowed is not None for state in states)
        any_failed = any(state.failed for state in states)
        for run in _ranged_runs(graph, due, only_due=only_due, one_asset_each=any_failed):
            if all(map(build.may_go_on, run.assets)):
                yield run
        due, previous = _due(build, assets), due


def _due(build: Build, assets: list[str]) -> dict[str, set[int]]:
    assets = list(filter(build.may_go_on, assets))
    # If an asset cannot be planned, its step meets the same error, and keeps it.
    with suppress(SeqassetsError):
        for asset in assets:
            build.leave_out_exhausted(asset)
        return due_shards(build.planner, assets, lambda a, n: build.states[a].may_build(n))
    return {}


def _ranged_runs(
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
