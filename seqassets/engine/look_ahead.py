"""Letting a stage refuse its settings before the stages that lead to it have done their work."""

from collections.abc import Iterable

import numpy as np

from seqassets.engine.error_context import error_context
from seqassets.engine.planning.planner import Planner
from seqassets.errors import SeqassetsError
from seqassets.graph.nodes import StageNode
from seqassets.stage_api.ahead import Ahead
from seqassets.stage_api.hooks import overrides
from seqassets.stage_api.output import BadRow
from seqassets.stage_api.task import Input
from seqassets.store.layout import Store
from seqassets.store.lineage.lineage import Lineage
from seqassets.store.records import Version
from seqassets.store.shards.rows import AssetFiles


def routes_ahead(planner: Planner, assets: Iterable[str]) -> list[list[StageNode]]:
    """For each of these assets that checks ahead, the unbuilt stages that end in it, in order."""
    graph, routes = planner.graph, []
    for node in graph.stages(assets):
        if overrides(type(node.stage), "check_ahead"):
            route = [node]
            while isinstance(earlier := graph.nodes[route[0].row_input], StageNode):
                if planner.has_version(earlier.asset):
                    break
                route.insert(0, earlier)
            routes.append(route)
    return routes


def check_ahead(
    store: Store, start: Version, route: list[StageNode], whole: Version | None = None
) -> None:
    """`start` is a version of the asset whose rows the route's first stage takes.

    If it has only a source's first rows, `whole` is what all of the source would give.
    """
    input = Input(AssetFiles.of_version(store, start), lambda part: None, None)
    if not (rows := [rows for rows in map(input.split, input.splits) if len(rows)]):
        return
    *between, node = route
    with error_context(node.asset, node.place):
        try:
            stages = [(each.use, each.stage) for each in between]
            node.stage.check_ahead(Ahead(rows, stages, (whole or start).row_schema))
        except BadRow as bad:
            problem, origin = bad.args
            # A lineage counts through the splits in this order too.
            found = Lineage(store, start).sources(np.array([origin]), first_only=True).to_pylist()
            place = "".join(f"{each['file']}, line {each['line']}: " for each in found[:1])
            raise SeqassetsError(place + problem) from bad
