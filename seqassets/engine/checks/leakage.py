"""The leakage check: whether held-out rows are in another split too, and who put them there.

A leak that a stage made can be mended in the project file, so by default it blocks publishing.
One that came with the data is reported. `shared_rows` finds the rows, and lineage tells the cause.
"""

import json
import re
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import yaml

from seqassets.columns.kinds import TEXT, Holds
from seqassets.columns.ranges import Numbers, grouped
from seqassets.columns.splits import is_held_out
from seqassets.columns.tokens import is_text
from seqassets.engine.checks.content_columns import guessed_columns, known_columns
from seqassets.engine.checks.finding import Finding, skipped
from seqassets.engine.checks.shared_rows import (
    Comparison,
    Leak,
    hashes_at,
    split_files,
)
from seqassets.engine.checks.similar_rows import SimilarRows, measuring_stages
from seqassets.engine.exchange.rounds import Run
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.nodes import SourceNode, StageNode
from seqassets.stage_api.check_settings import Action
from seqassets.stage_api.dropping import DroppingStage
from seqassets.stage_api.hooks import overrides
from seqassets.stage_api.measuring import Similarity
from seqassets.stage_api.setting_types import names_in, setting_notes
from seqassets.stage_api.stage import Stage
from seqassets.store.hashing import digest
from seqassets.store.lineage.lineage import Lineage
from seqassets.store.records import Version
from seqassets.store.shards.parts import part_files

# A source's own splits usually share a few rows that differ only in case or spacing, and a
# tokenizer makes those equal. Above this share of a split, a stage has erased real differences.
_NEAR_COPY_SHARE = 0.01
# Columns tell the rows of a split apart if they have this many distinct values for each row.
_DISTINCT_SHARE = 0.75
_TEXT_FILE = re.compile(r"\.txt(\.\w+)?$", re.IGNORECASE)
_UNTRACED = -1


def default_leakage_action(graph: AssetGraph, asset: str) -> Action:
    """What a leak that a stage made does to an asset whose `checks:` does not say."""
    if not isinstance(graph.nodes[asset], StageNode) or _is_cleaned_later(graph, asset):
        return "warn"
    # A leak that the user accepted at one stage is accepted at the later ones too.
    accepting = [
        node.asset
        for node in graph.stages(graph.with_ancestors(asset))
        if node.stage.checks.leakage in ("warn", "skip")
        and graph.may_have_several_splits(node.asset)
    ]
    accepted = {node.asset for earlier in accepting for node in _later_stages(graph, earlier)}
    return "warn" if asset in accepted else "block"


class LeakageCheck:
    """Compares the splits of one version by the columns that a model will see."""

    def __init__(self, graph: AssetGraph, version: Version, run: Run | None = None) -> None:
        self._graph, self._store, self._version, self._run = graph, graph.store, version, run
        self._comparisons: dict[tuple[str, ...], Comparison] = {}
        self._node = graph.nodes[version.asset]

    def reason_to_skip(self) -> Finding | None:
        filled = [split for split, rows in self._version.split_rows.items() if rows]
        if len(filled) < 2:
            return skipped("only one split has rows.")
        return None if any(map(is_held_out, filled)) else skipped("no split is held out.")

    @property
    def cache_name(self) -> str:
        """The finding depends on other stages too, which the version's id does not cover."""
        return f"leakage-{digest([self._text_columns, self._is_joined, self._measures])[:16]}"

    def run(self) -> Finding:
        found = [self._equal_rows(), *(self._similar_rows(*each) for each in self._measures)]
        failed = [each for each in found if not each.passed]
        return Finding(
            passed=not failed,
            message=" ".join(each.message for each in sorted(found, key=lambda each: each.passed)),
            came_with_data=bool(failed) and all(each.came_with_data for each in failed),
            may_block=not failed or any(each.may_block for each in failed),
        )

    @cached_property
    def _measures(self) -> list[tuple[Similarity, str, str | None]]:
        """How earlier stages compare rows, each with its asset and the column of its clusters."""
        schema, stages = self._version.row_schema, measuring_stages(self._graph, self._node.asset)
        found = [
            (own.similarity(schema), name, own.cluster_column()) for name, own in stages.items()
        ]
        return [(measure, asset, clusters) for measure, asset, clusters in found if measure]

    @cached_property
    def _column_names(self) -> list[str]:
        return [field.name for field in self._version.row_schema or []]

    def _similar_rows(self, measure: Similarity, asset: str, clusters: str | None) -> Finding:
        version = self._version
        columns = [name for name in measure.columns if name in self._column_names]
        content = self._comparison(version, columns).content()
        similar = SimilarRows(self._store, version, self._run, measure, content)
        compared = f"It compared {json.dumps(columns[0])} by {measure.description}."
        if not (leaks := list(similar.leaks())):
            message = f"{compared} {similar.highest()} The threshold is {measure.threshold}."
            return Finding(passed=True, message=message)
        marked = [self._clustered(leak, asset, clusters) for leak in leaks] if clusters else []
        parted = next((n for n, (_, was_together) in enumerate(marked) if was_together), None)
        leak = leaks[parted or 0]
        message = (
            f"{len(leak.rows):,} of the {version.split_rows[leak.split]:,} rows of {leak.split} "
            f"are at least {measure.threshold} similar to a row of {leak.other}. {compared} "
            f"{similar.highest()}"
        )
        if parted is not None:
            message += f" A stage parted a cluster. Make the splits with group_by: {clusters}."
        # No setting would mend a pair that the stage's own search missed, so that never blocks.
        may_block = similar.is_exact or any(is_shared for is_shared, _ in marked)
        return Finding(
            passed=False, message=message, came_with_data=parted is None, may_block=may_block
        )

    def _clustered(self, leak: Leak, asset: str, column: str) -> tuple[bool, bool]:
        """Whether any of its pairs has one cluster in that earlier asset, and also one split.

        Only a later stage can have parted such a pair, and only that one can group by cluster.
        """
        lineage = Lineage(self._store, self._version)
        marked = [each for each in lineage.ancestry() if each.version.asset == asset][:1]
        if not marked or column not in (field.name for field in marked[0].version.row_schema or []):
            return False, False
        (own_source, own), (other_source, other) = _trace_both(lineage, leak, marked)
        if not (is_traced := (own_source != _UNTRACED) & (other_source != _UNTRACED)).any():
            return False, False
        sides, version = (own[is_traced], other[is_traced]), marked[0].version
        is_shared = np.equal(*(hashes_at(self._store, version, column, rows) for rows in sides))
        splits, other_splits = (np.asarray(marked[0].positions.as_rows(rows)[0]) for rows in sides)
        return bool(is_shared.any()), bool((is_shared & (splits == other_splits)).any())

    def _equal_rows(self) -> Finding:
        columns = self._content_of(self._version)
        leaks = self._comparison(self._version, columns).leaks()
        compared = f"the column{'s' * (len(columns) > 1)} {', '.join(map(json.dumps, columns))}"
        how = "It looked for equal values."
        found = [(leak, False) for leak in leaks]
        if isinstance(self._node, StageNode) and self._has_groups(self._node.stage):
            groups = Comparison.of_groups(self._store, self._version, self._run, self._node.stage)
            found += [(leak, True) for leak in groups.leaks()]
        if not found:
            message = f"No held-out row is in another split too, by {compared}. {how}"
            return Finding(passed=True, message=message)
        made = next((each for each in found if self._is_made_by_a_stage(*each)), None)
        leak, is_by_group = made or found[0]
        what = "share their group with a row of" if is_by_group else "also occur in"
        message = (
            f"{len(leak.rows):,} of the {self._version.split_rows[leak.split]:,} rows of "
            f"{leak.split} {what} {leak.other}. The first is row {leak.rows[0]}, and there row "
            f"{leak.other_rows[0]}. "
        )
        message += f"It compared {'groups, and ' * is_by_group}{compared}. {how} "
        message += "A stage of this project caused that." if made else "That came with the data."
        if not is_by_group:
            named = _as_yaml(columns)
            message += (
                " To keep only the held-out copies, add the next stage "
                f"unique: {{use: dedupe, column: {named}}}."
            )
        return Finding(passed=False, message=message, came_with_data=not made)

    def _has_groups(self, stage: Stage) -> bool:
        """Most stages that can name groups do so only under some settings."""
        if not overrides(type(stage), "groups"):
            return False
        files = (file for shard in self._version.shards for file in part_files(self._store, shard))
        return stage.groups(next(next(files).batches(1))) is not None

    def _comparison(self, version: Version, columns: list[str]) -> Comparison:
        if (key := (version.asset, *columns)) not in self._comparisons:
            self._comparisons[key] = Comparison.of_columns(self._store, version, self._run, columns)
        return self._comparisons[key]

    def _content_of(self, version: Version) -> list[str]:
        """The columns to compare in this version, or in a source of it."""
        largest = max(version.splits, key=version.split_rows.__getitem__)

        def tell_rows_apart(columns: list[str]) -> bool:
            distinct = self._comparison(version, columns).distinct(largest)
            return distinct >= _DISTINCT_SHARE * version.split_rows[largest]

        schema, files = version.row_schema, split_files(self._store, version, largest)
        tokenized, read = self._text_columns
        known = known_columns(schema, tokenized)
        return known or guessed_columns(schema, files, read, tell_rows_apart, self._file_columns)

    @cached_property
    def _file_columns(self) -> set[str]:
        """Those in which a source names each row's file."""
        nodes = map(self._graph.nodes.__getitem__, self._graph.with_ancestors(self._node.asset))
        sources = (node.source for node in nodes if isinstance(node, SourceNode))
        names = (entry.settings.file_column for source in sources for entry in source.entries())
        return set(filter(None, names))

    @cached_property
    def _text_columns(self) -> tuple[list[str], list[str]]:
        """What the stages before and after read as text: to make ids of it, and for other ends."""
        graph, asset = self._graph, self._version.asset
        tokenized: set[str] = set()
        read: set[str] = set()
        for node in [*graph.stages(graph.with_ancestors(asset)), *_later_stages(graph, asset)]:
            for setting, holds in setting_notes(node.stage, Holds):
                if holds == TEXT:
                    names = names_in(getattr(node.stage, setting))
                    (tokenized if _leads_to_ids(graph, node) else read).update(names)
        return sorted(tokenized), sorted(read)

    @cached_property
    def _is_joined(self) -> bool:
        """Whether this stage or a later one lays the rows end to end."""
        asset = self._version.asset
        nodes = [*self._graph.stages([asset]), *_later_stages(self._graph, asset)]
        return any(node.stage.joins_rows() for node in nodes)

    def _is_made_by_a_stage(self, leak: Leak, is_by_group: bool) -> bool:
        lineage = Lineage(self._store, self._version)
        if not lineage.parents:
            return False
        sources = [each for each in lineage.ancestry() if not each.parents]
        (own_source, own), (other_source, other) = _trace_both(lineage, leak, sources)
        is_traced = (own_source != _UNTRACED) & (other_source != _UNTRACED)
        for number, source in enumerate(sources):
            # Any long text repeats some lines, and a model sees them only within their context.
            if self._is_joined and _is_running_text(source.version):
                is_traced &= own_source != number
        if (own_source != other_source)[is_traced].any():
            return True
        for number, pairs in grouped(own_source[is_traced]):
            source, here, there = sources[number], own[is_traced][pairs], other[is_traced][pairs]
            splits, other_splits = (source.positions.as_rows(each)[0] for each in (here, there))
            if (np.asarray(splits) == np.asarray(other_splits)).any():
                return True
            allowed = _NEAR_COPY_SHARE * self._version.split_rows[leak.split]
            are_many = len(here) > allowed and not is_by_group
            if are_many and self._count_different(source.version, here, there) > allowed:
                return True
        return False

    def _count_different(self, source: Version, here: Numbers, there: Numbers) -> int:
        """How many of these pairs of a source's rows differ in every column of their text."""
        schema = source.row_schema
        assert schema is not None
        columns = self._content_of(source)
        differences = []
        for name in (name for name in columns if is_text(schema.field(name).type)):
            own, other = (hashes_at(self._store, source, name, rows) for rows in (here, there))
            differences.append(own != other)
        return int(np.all(differences, axis=0).sum()) if differences else 0


def _trace_both(
    lineage: Lineage, leak: Leak, sources: list[Lineage]
) -> Iterator[tuple[Numbers, Numbers]]:
    for split, rows in ((leak.split, leak.rows), (leak.other, leak.other_rows)):
        yield _trace(lineage, lineage.positions.of_rows(split, rows), sources)


def _trace(
    lineage: Lineage, positions: Numbers, sources: list[Lineage], *, before_split: bool = False
) -> tuple[Numbers, Numbers]:
    """For each row, which of `sources` its first record is in, and that record's position there.

    A row that was cut out of a longer one after the splits were made is `_UNTRACED`. Two different
    documents may well share a sentence, and no stage is to blame for that.
    """
    version, which = lineage.version, np.full(len(positions), _UNTRACED)
    if lineage.key in (keys := [each.key for each in sources]):
        return np.full_like(which, keys.index(lineage.key)), positions
    if not lineage.parents:
        return which, positions
    found = np.zeros_like(positions)
    if len(version.tallies) == 1 and not before_split:
        before_split = not set(version.splits) <= set(lineage.parents[0].version.splits)
        used = sum(shard.manifest.used for shard in version.shards)
        if version.rows > used and not before_split:
            return which, found
    links = lineage.step_back(positions)
    own = np.flatnonzero(links.parent < len(version.tallies))
    first = own[np.unique(links.asked[own], return_index=True)[1]]
    for parent, places in grouped(links.parent[first]):
        asked, earlier = links.asked[first[places]], links.position[first[places]]
        traced = _trace(lineage.parents[parent], earlier, sources, before_split=before_split)
        which[asked], found[asked] = traced
    return which, found


def _is_running_text(source: Version) -> bool:
    """Whether its rows are lines or paragraphs of plain text files."""
    files = [name for reading in source.readings for name in reading.files]
    is_plain = source.settings.get("format") == "text" or all(map(_TEXT_FILE.search, files))
    return is_plain and source.rows > len(files)


def _readers(graph: AssetGraph, asset: str) -> list[StageNode]:
    return [node for node in graph.stages(graph.nodes) if asset in node.row_inputs.values()]


def _later_stages(graph: AssetGraph, asset: str) -> Iterator[StageNode]:
    """The stages that an asset's rows go on to, directly or not."""
    reached = {asset}
    for node in graph.stages(graph.nodes):
        if not reached.isdisjoint(node.row_inputs.values()):
            reached.add(node.asset)
            yield node


def _leads_to_ids(graph: AssetGraph, node: StageNode) -> bool:
    """Whether it makes token ids of its text, or words for a later stage to make them of."""
    stages = [each.stage for each in [node, *_readers(graph, node.asset)]]
    makes_ids = any("vocabulary" in stage.value_checks for stage in stages)
    return makes_ids and not isinstance(node.stage, DroppingStage)


def _is_cleaned_later(graph: AssetGraph, asset: str) -> bool:
    """Whether all its rows go on to a stage that may drop the leak. Its check then decides."""
    readers = _readers(graph, asset)
    return bool(readers) and all(
        isinstance(node.stage, DroppingStage) or _is_cleaned_later(graph, node.asset)
        for node in readers
    )


def _as_yaml(columns: list[str]) -> str:
    # YAML would read a bare `no` or `null` as something other than a name.
    names = [
        name if name.isidentifier() and yaml.safe_load(name) == name else json.dumps(name)
        for name in columns
    ]
    return names[0] if len(names) == 1 else f"[{', '.join(names)}]"
