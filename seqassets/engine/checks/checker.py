"""The checks on a whole version. One that blocks and fails keeps it from being published."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from seqassets.columns.tokens import IGNORED_LABEL, TokenInfo, is_list, is_padded, real_tokens
from seqassets.engine.checks.accounting import empty_new_splits
from seqassets.engine.checks.finding import Finding, skipped
from seqassets.engine.checks.leakage import LeakageCheck, default_leakage_action
from seqassets.engine.exchange.rounds import Run
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.nodes import Node, StageNode
from seqassets.stage_api.check_settings import MIN_COSINE, Action, CheckSettings
from seqassets.store.cache import cached_record, read_cached_record
from seqassets.store.records import Version
from seqassets.store.shards.parts import part_files
from seqassets.store.versions import Versions

DESCRIPTIONS = {
    "accounting": "Every input row was used, set aside with a reason, or left by a sampling stage.",
    "leakage": "What a model sees of a held-out row, and its group, is in no other split.",
    "vocabulary": "Every token id is within its vocabulary.",
    "embeddings": "Every vector is finite, and samples agree with the plain float32 model.",
    "truncation": "No more than max_truncated of the input rows were cut short.",
}
NOT_RECORDED = "Its result is not on record. The next build runs it."
# Raise it when a check changes, so that the findings that older releases cached are not used.
_FINDINGS_VERSION = 4


@dataclass(frozen=True)
class CheckResult:
    """How a version did in one check, and whether a failure keeps it from being published."""

    name: str
    passed: bool
    blocking: bool
    message: str
    skipped: bool = False
    """True if the check had nothing to look at. `passed` is then true too, as nothing failed."""

    @property
    def blocks_publishing(self) -> bool:
        return self.blocking and not self.passed

    @property
    def outcome(self) -> str:
        """The word to show for it: `passed`, `failed` or `skipped`."""
        return "skipped" if self.skipped else "passed" if self.passed else "failed"


def checks_of(graph: AssetGraph, asset: str, *, has_splits: bool = False) -> dict[str, Action]:
    """The checks that apply to an asset, each with what its failure does."""
    settings, names = CheckSettings(), []
    if isinstance(node := graph.nodes[asset], StageNode):
        settings, names = node.stage.checks, ["accounting", *node.stage.value_checks]
    if has_splits or graph.may_have_several_splits(asset):
        names.append("leakage")
    actions: dict[str, Action] = {
        name: getattr(settings, name, "block") or default_leakage_action(graph, asset)
        for name in names
    }
    return {name: action for name, action in actions.items() if action != "skip"}


def was_made_by(version: Version, node: Node) -> bool:
    """False if another kind of stage has since taken the asset's name."""
    return not isinstance(node, StageNode) or node.use == version.recipe.use


def recorded_checks(graph: AssetGraph, version: Version) -> list[CheckResult]:
    """What is known of a version's checks without reading its rows."""
    node = graph.nodes.get(version.asset)
    # The checks of a stage that has since taken this name say nothing about the old rows.
    if node is None or not was_made_by(version, node):
        return []
    return Checker(graph, version, reads_rows=False).run()


class Checker:
    """Checks one version. A finding that takes reading its rows is cached beside the version."""

    def __init__(
        self,
        graph: AssetGraph,
        version: Version,
        *,
        reads_rows: bool = True,
        run: Run | None = None,
    ) -> None:
        """Without `reads_rows`, only cached findings are used, and others are `NOT_RECORDED`.

        With `run`, workers compare the rows of a large version.
        """
        self._reads_rows, self._run = reads_rows, run
        self._graph, self._store, self._version = graph, graph.store, version

    def run(self) -> list[CheckResult]:
        finders: dict[str, Callable[[], Finding]] = {
            "accounting": self._accounting,
            "truncation": self._truncation,
            "leakage": self._leakage,
            "vocabulary": self._vocabulary,
            "embeddings": self._embeddings,
        }
        results, asset, has_splits = [], self._version.asset, len(self._version.splits) > 1
        for name, action in checks_of(self._graph, asset, has_splits=has_splits).items():
            found = finders[name]()
            blocking, message = action == "block" and found.may_block, found.message
            if name == "leakage" and blocking and not self._node.stage.checks.leakage:
                # Unless `checks:` says block, only a leak that a stage made does.
                blocking = not found.came_with_data
                if blocking and not found.passed and message != NOT_RECORDED:
                    place = self._node.place
                    message += f" To accept it, set checks: {{leakage: warn}} in {place}."
            results.append(CheckResult(name, found.passed, blocking, message, found.skipped))
        return results

    @property
    def _node(self) -> StageNode:
        return self._graph.stage_node(self._version.asset)

    def _cached(self, name: str, find: Callable[[], Finding]) -> Finding:
        folder = self._store.version_cache(self._version.asset, self._version.id)
        path = folder / f"check-{_FINDINGS_VERSION}-{name}.json"
        if not self._reads_rows:
            found = read_cached_record(self._store, Finding, path)
            return found or Finding(passed=False, message=NOT_RECORDED)
        return cached_record(self._store, Finding, path, find)

    def _accounting(self) -> Finding:
        version, stage = self._version, self._node.stage
        if not stage.holds_rows:
            return skipped("it writes files, so its rows cannot be counted.")
        if empty := empty_new_splits(self._node, version):
            return Finding(
                passed=False,
                message=f"It gives no rows to the split {', '.join(empty)}. In {self._node.place}, "
                "make that split larger or leave it out. With few rows or groups, a split stage "
                "needs method: balanced.",
            )
        for input, own in version.tallies.items():
            total, left, planned = own.rows, own.unselected, own.planned
            if planned not in (None, left):
                return Finding(
                    passed=False,
                    message=f"It planned to leave {planned:,} of the {total:,} rows of {input}, "
                    f"and left {left:,}. Correct the stage, which must use or set aside the rest.",
                )
            if left and planned is None and not stage.samples:
                return Finding(
                    passed=False,
                    message=f"It lost {left:,} of the {total:,} rows of {input}: they were "
                    "neither used nor set aside. Pass the rows that the stage drops to "
                    "out.set_aside, or declare samples = True if it is meant to select.",
                )
        total, left, aside = version.input_rows, version.unselected, sum(version.set_aside.values())
        fates = f"{total - aside - left:,} used, {aside:,} set aside, {left:,} unselected"
        return Finding(passed=True, message=f"Of {total:,} input rows: {fates}.")

    def _truncation(self) -> Finding:
        if "truncated" not in self._version.counts:
            return skipped("with these settings, the stage counts no rows as cut short.")
        cut, total = self._version.counts["truncated"], self._version.input_rows
        limit = self._node.stage.checks.max_truncated
        message = f"{cut:,} of {total:,} input rows ({cut / total:.1%}) were cut short."
        if cut <= limit * total:
            return Finding(passed=True, message=message)
        remedy = f"Allow longer rows in {self._node.place}, or raise checks.max_truncated there."
        return Finding(passed=False, message=f"{message} {remedy}")

    def _leakage(self) -> Finding:
        check = LeakageCheck(self._graph, self._version, self._run)
        return check.reason_to_skip() or self._cached(check.cache_name, check.run)

    def _vocabulary(self) -> Finding:
        fields = self._version.row_schema or []
        sizes = {f.name: size for f in fields if (size := TokenInfo.of(f).vocab_size)}
        if not sizes and "input_ids" not in (field.name for field in fields):
            return self._absent("input_ids", "vocabulary")
        if not sizes:
            return skipped("no column of ids says how large its vocabulary is.")
        return self._cached("vocabulary", lambda: self._ids_within(sizes))

    def _ids_within(self, sizes: dict[str, int]) -> Finding:
        for shard, batch in self._new_batches():
            for name, size in sizes.items():
                if (stray := _out_of_range_id(batch, name, size)) is not None:
                    return Finding(
                        passed=False,
                        message=f'Shard {shard} has the id {stray:,} in "{name}", whose vocabulary '
                        f"ends at {size - 1:,}. Check the ids that {self._node.place} is given.",
                    )
        listed = ", ".join(f'"{name}" is below {size:,}' for name, size in sizes.items())
        return Finding(passed=True, message=f"Every id in {listed}.")

    def _embeddings(self) -> Finding:
        column = getattr(self._node.stage, "output", "embedding")
        if column not in (field.name for field in self._version.row_schema or []):
            return self._absent(column, "embeddings")
        return self._cached("embeddings", lambda: self._sound_vectors(column))

    def _absent(self, column: str, check: str) -> Finding:
        if column in self._node.stage.drop:
            return skipped(f'drop: takes "{column}" away, so none is left.')
        return Finding(
            passed=False,
            message=f'It has no column "{column}" to check. Have the stage write one, or take '
            f"{check} out of its value_checks.",
        )

    def _sound_vectors(self, column: str) -> Finding:
        for shard, batch in self._new_batches():
            if not np.isfinite(_items(batch[column])).all():
                message = f'Shard {shard} has a value in "{column}" that is not finite.'
                return Finding(passed=False, message=f"{message} Check {self._node.place}.")
        measures = [shard.manifest.measures for shard in self._version.shards]
        cosines = [found["worst_cosine"] for found in measures if "worst_cosine" in found]
        finite = f'All values in "{column}" are finite'
        if not cosines:
            return Finding(passed=True, message=f"{finite}. No sample was compared with a model's.")
        message = f"{finite}, and the worst cosine of the samples is {min(cosines):.7f}."
        return Finding(passed=min(cosines) >= MIN_COSINE, message=message)

    def _has_same_recipe(self, other: Version) -> bool:
        own = self._version
        return other.id != own.id and other.recipe.identity == own.recipe.identity

    def _new_batches(self) -> Iterator[tuple[int, pa.RecordBatch]]:
        """The rows that the published version lacks. Its own rows have passed already."""
        current = Versions(self._store, self._version.asset).current()
        shards = current.shards if current and self._has_same_recipe(current) else []
        passed = {part.content for shard in shards for part in shard.manifest.parts}
        for number, shard in enumerate(self._version.shards):
            for file in part_files(self._store, shard):
                if file.part.content not in passed:
                    yield from ((number, batch) for batch in file.table().to_batches())


def _items(values: pa.Array) -> Any:
    while is_list(values.type):
        values = values.flatten()
    return values.to_numpy(zero_copy_only=False)


def _out_of_range_id(batch: pa.RecordBatch, column: str, vocab_size: int) -> int | None:
    ids = _items(batch[column])
    if _out_of_range(ids, vocab_size) is not None and is_padded(batch.schema, column):
        ids, _ = real_tokens(batch)
    return _out_of_range(ids, vocab_size)


def _out_of_range(ids: Any, vocab_size: int) -> int | None:
    if len(ids) and ids.max() >= vocab_size:
        return int(ids.max())
    negative = ids[(ids < 0) & (ids != IGNORED_LABEL)] if len(ids) and ids.min() < 0 else []
    return int(negative[0]) if len(negative) else None
