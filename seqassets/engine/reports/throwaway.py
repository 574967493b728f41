"""A build that `plan` makes to learn something, and that leaves no asset behind."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from seqassets.engine.build import Build
from seqassets.engine.progress import Reporter
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.operation import Compute
from seqassets.store.layout import Store


@contextmanager
def throwaway_build(graph: AssetGraph) -> Iterator[Build]:
    """Its store is thrown away. Answers are paid for, so they go to the project's own."""
    with tempfile.TemporaryDirectory() as folder:
        graph = replace(graph, store=Store(Path(folder).resolve(), answers_in=graph.store))
        with Build(graph, Reporter(lambda line: None), compute=Compute(workers=1)) as build:
            yield build
