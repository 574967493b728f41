"""Accounting for a stage's input rows: each is used, set aside, or left on purpose."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.columns.ranges import Numbers
from seqassets.engine.exchange.for_checks import check_rounds, in_runs
from seqassets.engine.exchange.rounds import Run
from seqassets.errors import SeqassetsError
from seqassets.graph.nodes import StageNode
from seqassets.store.hashing import digest
from seqassets.store.layout import Store
from seqassets.store.lineage.ledger import ledger_file, read_ledger
from seqassets.store.lineage.lineage import Lineage
from seqassets.store.lineage.positions import InputPositions
from seqassets.store.records import Manifest, Span, Version, add_up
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


def with_unselected(
    store: Store, version: Version, inputs: Sequence[Version], run: Run | None
) -> Version:
    """The version, with its counts of the input rows that it neither used nor set aside."""
    counts = _count_accounted(store, version, inputs, run)
    taken = {
        asset: own.model_copy(update={"unselected": own.rows - count})
        for (asset, own), count in zip(version.taken.items(), counts, strict=True)
    }
    return version.model_copy(
        update={"taken": taken, "unselected": version.input_rows - sum(counts)}
    )


def _count_accounted(
    store: Store, version: Version, inputs: Sequence[Version], run: Run | None
) -> list[int]:
    """For each input, how many distinct rows were used or set aside."""
    own = [[span for span in shard.inputs if not span.is_lookup] for shard in version.shards]
    if len(inputs) == 1 and not _overlap(list(chain.from_iterable(own))):
        manifests = [shard.manifest for shard in version.shards]
        return [sum(manifest.used + sum(manifest.set_aside.values()) for manifest in manifests)]
    positions = InputPositions(inputs)
    starts = np.cumsum([0, *(input.rows for input in inputs)])
    ledgers = [
        _Ledger(shard.manifest, [_range(starts, *positions.of_span(span)) for span in spans])
        for shard, spans in zip(version.shards, own, strict=True)
        if spans
    ]
    if version.arrow_schema is None or not ledgers:
        return _count_covered([each for ledger in ledgers for each in ledger.ranges], starts)
    runs = [_LedgerRun(store, each) for each in in_runs(ledgers, _Ledger.entries)]
    rounds = check_rounds(store, "accounting", run, sum(map(_Ledger.entries, ledgers)))
    keys = rounds.start(_accounted_rows, runs)
    counts = keys.decide(partial(_count_distinct, starts=starts)).collect()["rows"].to_numpy()
    return list(counts.reshape(-1, len(inputs)).sum(axis=0).tolist())


class _Ledger(NamedTuple):
    """A shard, and the ranges of rows that its origins count through, over all the inputs."""

    manifest: Manifest
    ranges: list[tuple[int, int]]

    def entries(self) -> int:
        return 1 + self.manifest.used + sum(self.manifest.set_aside.values())


@dataclass(frozen=True)
class _LedgerRun:
    """Some shards' ledgers, in the place of a part of an exchange."""

    store: Store
    ledgers: list[_Ledger]
    split = ""

    def __len__(self) -> int:
        return sum(map(_Ledger.entries, self.ledgers))

    @cached_property
    def content(self) -> str:
        return digest([[each.manifest.fingerprint, each.ranges] for each in self.ledgers])


def _range(starts: Numbers, input: int, rows: slice) -> tuple[int, int]:
    return int(starts[input] + rows.start), int(starts[input] + rows.stop)


def _count_covered(ranges: list[tuple[int, int]], starts: Numbers) -> list[int]:
    """A stage that writes only files has used all the rows that its tasks were given."""
    counts, reached = [0] * (len(starts) - 1), 0
    for start, stop in sorted(ranges):
        if stop > max(start, reached):
            counts[starts.searchsorted(start, "right") - 1] += stop - max(start, reached)
            reached = stop
    return counts


def _accounted_rows(run: _LedgerRun) -> pa.Table:
    found = []
    for manifest, ranges in run.ledgers:
        starts, stops = np.array(ranges).T
        ends = np.cumsum(stops - starts)
        origins = read_ledger(ledger_file(run.store, manifest), ["origin"])["origin"].to_numpy()
        # Origins beyond the task's own rows are those of its lookups.
        origins = origins[origins < ends[-1]]
        found.append(origins + (stops - ends)[ends.searchsorted(origins, "right")])
    return pa.table({"key": _distinct(np.sort(np.concatenate(found).view(np.uint64)))})


def _count_distinct(bucket: pa.Table, starts: Numbers) -> pa.Table:
    keys = _distinct(bucket["key"].to_numpy())
    return pa.table({"rows": np.diff(keys.searchsorted(starts.astype(np.uint64)))})


def _distinct(keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Of keys that are sorted."""
    return np.concatenate([keys[:1], keys[1:][keys[1:] != keys[:-1]]])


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
