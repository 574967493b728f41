"""Accounting for a stage's input rows: each is used, set aside, or left on purpose."""

from collections import defaultdict
from itertools import pairwise

import numpy as np
import pyarrow as pa

from seqassets.errors import SeqassetsError
from seqassets.graph.nodes import StageNode
from seqassets.store.layout import Store
from seqassets.store.lineage.ledger import LEDGER, read_ledger
from seqassets.store.lineage.lineage import Lineage
from seqassets.store.lineage.positions import Positions
from seqassets.store.records import Span, Version
from seqassets.wording import tally


def require_rows(store: Store, node: StageNode, version: Version, source: Version) -> None:
    """Refuse a version with no rows, or one that lacks a record which the stage cannot spare."""
    if node.stage.needs_every_record():
        _require_every_record(node, Lineage(store, source))
    if node.stage.holds_rows and not version.rows:
        why = f"Set aside: {tally(version.set_aside)}. " if version.set_aside else ""
        raise SeqassetsError(
            f"{node.asset} keeps none of the {source.rows:,} rows of {source.asset}. "
            f"{why}Check the settings in {node.place}."
        )


def empty_splits_warning(node: StageNode, version: Version, source: Version) -> str | None:
    """Say which splits the stage made, or was given with rows, and left with none."""
    before = source.split_rows
    if not (
        empty := [s for s, rows in version.split_rows.items() if not rows and before.get(s, 1)]
    ):
        return None
    return (
        f"{node.asset} has no rows in the split {', '.join(empty)}. Change the settings in "
        f"{node.place} so that each split gets some, or leave it out."
    )


def count_unselected(store: Store, version: Version, source: Version) -> int:
    """How many rows of `source` the version neither used nor set aside."""
    if not _overlap([span for shard in version.shards for span in shard.inputs]):
        manifests = [shard.manifest for shard in version.shards]
        return source.rows - sum(m.used + sum(m.set_aside.values()) for m in manifests)
    positions = Positions(source)
    seen = np.zeros(source.rows, np.bool_)
    for shard in version.shards:
        if version.arrow_schema is None:
            for span in shard.inputs:
                seen[positions.of_span(span)] = True
        elif shard.inputs:
            ledger = store.shard_folder(shard.manifest.fingerprint) / LEDGER
            origins: pa.ChunkedArray = read_ledger(ledger, ["origin"])["origin"]
            seen[positions.of_origins(shard.inputs, origins.to_numpy())] = True
    return source.rows - int(np.count_nonzero(seen))


def _require_every_record(node: StageNode, lineage: Lineage) -> None:
    while lineage.parent:
        lineage = lineage.parent
    for number, reading in enumerate(lineage.version.readings):
        if reading.set_aside:
            lines = lineage.lines(number)
            first = lines.filter(lines["reason"].is_valid()).slice(0, 1).to_pylist()[0]
            raise SeqassetsError(
                f"{first['file']}, line {first['line']}: this record gave no row "
                f"({first['reason']}: {first['value']}). {node.asset} needs every record, since "
                "leaving one out would change the number of every later row. Correct it."
            )


def _overlap(spans: list[Span]) -> bool:
    by_split = defaultdict(list)
    for span in spans:
        by_split[span.split].append((span.first, span.stop))
    return any(a[1] > b[0] for found in by_split.values() for a, b in pairwise(sorted(found)))
