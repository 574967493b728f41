"""Keeping what a stage such as `mask` hides out of the report, also in the assets before it."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from seqassets.columns.values import PREVIEW_CHARACTERS
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.nodes import Node, StageNode
from seqassets.stage_api.hooks import overrides


@dataclass(frozen=True)
class Concealer:
    """Gives a text as these stages would leave it. Use it before a text is cut or divided."""

    nodes: Sequence[StageNode] = ()

    def __call__(self, text: str) -> str:
        return self.all(pa.array([text]))[0].as_py() if self.nodes else text

    def all(self, texts: pa.Array) -> pa.Array:
        for node in self.nodes:
            texts = node.stage.concealed(texts)
        return texts

    def of_previews(self, values: pa.Array) -> pa.Array:
        """For a ledger's values. One that was cut loses its last word, which may be half of one."""
        if not self.nodes:
            return values
        is_cut = pc.greater_equal(pc.utf8_length(values), PREVIEW_CHARACTERS)
        return self.all(pc.if_else(is_cut, pc.replace_substring_regex(values, r"\S+$", ""), values))


def conceals(node: Node) -> bool:
    return isinstance(node, StageNode) and overrides(type(node.stage), "concealed")


def concealer_of(graph: AssetGraph, *assets: str) -> Concealer:
    """For rows of these assets: each concealing stage of the same sources that they have not met.

    The rows after such a stage are shown as they are, so that a reader sees what it missed.
    """
    hiding = [node for node in graph.stages(graph.nodes) if conceals(node)]
    found = {}
    for asset in assets:
        # An asset that has left the project file may hold anything.
        own = set(graph.with_ancestors(asset)) if asset in graph.nodes else None
        for node in hiding:
            if own is None or (node.asset not in own and own & {*graph.with_ancestors(node.asset)}):
                found[node.asset] = node
    return Concealer(list(found.values()))
