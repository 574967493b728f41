"""The largest clusters of an asset, each with its size and its most typical rows."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from seqassets.catalog.picked_rows import batches_at
from seqassets.graph.concealing import Concealer
from seqassets.report.cells import RowSummary, summaries_of
from seqassets.store.lineage.lineage import Lineage
from seqassets.store.records import Version

_CLUSTERS, _TYPICAL = 50, 3
_RUNS, _RUN_ROWS = 16, 16_000


class Cluster(NamedTuple):
    name: str
    size: int
    typical: list[RowSummary]


class Clusters(NamedTuple):
    column: str
    distance: str | None
    """The column by which typical rows are the nearest. Without it, they are the first."""
    rows: int
    """How many rows were counted."""
    found: int
    largest: list[Cluster]


def clusters_of(lineage: Lineage, conceal: Concealer) -> list[Clusters]:
    """Only the asset that makes a column of clusters shows them, and not those that carry it."""
    own = _cluster_columns(lineage.version)
    if lineage.parents:
        settings, carried = lineage.version.settings, _cluster_columns(lineage.parents[0].version)
        made = settings.get("output") or ("cluster" if settings.get("action") == "mark" else None)
        own = {name: d for name, d in own.items() if name not in carried or name == made}
    return [_clusters(lineage, name, distance, conceal) for name, distance in own.items()]


def _cluster_columns(version: Version) -> dict[str, str | None]:
    """`cluster` with any `distance`, and each such pair as `topic` and `topic_distance`."""
    schema, found = version.row_schema or pa.schema([]), {}
    floats = {field.name for field in schema if pa.types.is_floating(field.type)}
    for name in (field.name for field in schema if pa.types.is_integer(field.type)):
        distance = "distance" if name == "cluster" else f"{name}_distance"
        if name == "cluster" or distance in floats:
            found[name] = distance if distance in floats else None
    return found


def _clusters(lineage: Lineage, column: str, distance: str | None, conceal: Concealer) -> Clusters:
    total = lineage.version.rows
    starts = np.arange(_RUNS + 1) * total // _RUNS
    runs = zip(starts[:-1], np.minimum(starts[1:], starts[:-1] + _RUN_ROWS), strict=True)
    positions = np.concatenate([np.arange(*run) for run in runs])
    rows = pa.Table.from_batches(batches_at(lineage, positions, [column, distance or column]))
    is_known = np.asarray(rows[column].is_valid())
    rows, positions = rows.filter(is_known), positions[is_known]
    labels = rows[column].to_numpy()
    order = np.lexsort((rows[distance].to_numpy() if distance else positions, labels))
    names, firsts, sizes = np.unique(labels[order], return_index=True, return_counts=True)
    largest = np.argsort(-sizes, kind="stable")[:_CLUSTERS]
    # Most clusters of near-duplicates are single rows, which show nothing.
    largest = largest if distance else largest[sizes[largest] > 1]
    typical = [positions[order[firsts[n] :][: min(sizes[n], _TYPICAL)]].tolist() for n in largest]
    shown = summaries_of(lineage, [at for own in typical for at in own], conceal)
    found = [
        Cluster(str(names[number]), int(sizes[number]), [shown[at] for at in own])
        for number, own in zip(largest, typical, strict=True)
    ]
    return Clusters(column, distance, len(is_known), len(names), found)
