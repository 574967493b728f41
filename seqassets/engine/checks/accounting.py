"""Accounting for a stage's input rows: each is used, set aside, or left on purpose."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, pairwise

import numpy as np

from seqassets.errors import SeqassetsError
from seqassets.graph.nodes import StageNode
from seqassets.store.layout import Store
from seqassets.store.lineage.ledger import ledger_file, read_ledger
from seqassets.store.lineage.lineage import Lineage
from seqassets.store.lineage.positions import InputPositions
from seqassets.store.records import Span, Version, add_up
from seqassets.wording import tally


class NoRowsKept(SeqassetsError):
    """A stage set aside or left every row."""


def require_rows(
    store: Store, node: StageNode, version: Version, inputs: Sequence[Version]
) -> None:
    """Refuse a version with no rows, or one that lacks a record which the stage cannot spare."""
    for input in inputs if node.stage.needs_every_record() else ():
        _require_every_record(node, Lineage(store, input))
    if node.stage.holds_rows and not version.rows:
        why = f"Set aside: {tally(version.set_aside)}. " if version.set_aside else ""
        raise NoRowsKept(
            f"{node.asset} keeps none of the {version.input_rows:,} rows of "
            f"{' and '.join(version.taken)}. {why}Check the settings in {node.place}."
        )


def empty_new_splits(node: StageNode, version: Version) -> list[str]:
    """The splits that a sampling stage is set to make, and that got no rows."""
    stage = node.stage
    # No split has an empty name, so the names that remain come from the stage's settings.
    made = stage.output_splits([""]) if stage.samples else []
    return [split for split in made if version.split_rows.get(split) == 0]


def empty_splits_warning(
    node: StageNode, version: Version, inputs: Sequence[Version]
) -> str | None:
    """Say which splits lost all their rows. The accounting check refuses `empty_new_splits`."""
    before = add_up([input.split_rows for input in inputs])
    refused = empty_new_splits(node, version)
    empty = [
        split
        for split, rows in version.split_rows.items()
        if not rows and before.get(split, 1) and split not in refused
    ]
    if not empty:
        return None
    return (
        f"{node.asset} has no rows in the split {', '.join(empty)}. Change the settings in "
        f"{node.place} so that each split gets some, or leave it out."
    )


def with_unselected(store: Store, version: Version, inputs: Sequence[Version]) -> Version:
    """The version, with its counts of the input rows that it neither used nor set aside."""
    counts = _count_accounted(store, version, inputs)
    taken = {
        asset: own.model_copy(update={"unselected": own.rows - count})
        for (asset, own), count in zip(version.taken.items(), counts, strict=True)
    }
    return version.model_copy(
        update={"taken": taken, "unselected": version.input_rows - sum(counts)}
    )


def _count_accounted(store: Store, version: Version, inputs: Sequence[Version]) -> list[int]:
    """For each input, how many distinct rows were used or set aside."""
    own = [[span for span in shard.inputs if not span.is_lookup] for shard in version.shards]
    if len(inputs) == 1 and not _overlap(list(chain.from_iterable(own))):
        manifests = [shard.manifest for shard in version.shards]
        return [sum(manifest.used + sum(manifest.set_aside.values()) for manifest in manifests)]
    positions, seen = InputPositions(inputs), [np.zeros(input.rows, np.bool_) for input in inputs]
    for shard, spans in zip(version.shards, own, strict=True):
        located = list(map(positions.of_span, spans))
        if version.arrow_schema is None:
            for number, rows in located:
                seen[number][rows] = True
        elif spans:
            ledger = ledger_file(store, shard.manifest)
            origins = read_ledger(ledger, ["origin"])["origin"].to_numpy()
            origins = origins[origins < sum(rows.stop - rows.start for _, rows in located)]
            which, at = positions.of_origins(spans, origins)
            for number, flags in enumerate(seen):
                flags[at[which == number]] = True
    return [int(np.count_nonzero(flags)) for flags in seen]


def _require_every_record(node: StageNode, lineage: Lineage) -> None:
    for parent in lineage.parents[: len(lineage.version.tallies)]:
        _require_every_record(node, parent)
    for number, reading in enumerate(lineage.version.readings):
        if reading.set_aside:
            first = next(filter(len, lineage.lines_set_aside(number))).slice(0, 1).to_pylist()[0]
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
