"""What a card says of the rows themselves: their tokens, their inputs' shares, and one of them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.catalog.describe import readable_row, rows_from
from seqassets.catalog.shares import Shares, shares_of
from seqassets.columns.tokens import TokenInfo, holds_ids, is_text
from seqassets.columns.values import real_lengths
from seqassets.push.provenance import Step, publishable
from seqassets.stage_api.columns import FROM_ASSET
from seqassets.store.cache import cached_record
from seqassets.store.layout import Store
from seqassets.store.records import Record, Version
from seqassets.store.snapshot import Snapshot

# The exports that hold their input's rows under the names of its columns.
_ROW_FORMATS = ("parquet", "jsonl", "csv")


class RowCounts(Record):
    tokens: dict[str, dict[str, int]]
    """By column of ids and then by split, without padding."""
    by_input: dict[str, dict[str, int]]
    """By split, the counters that `shares_of` reads."""


@dataclass(frozen=True)
class Summary:
    """It is empty for an asset of files that is no export of rows."""

    tokens: dict[str, dict[str, int]] = field(default_factory=dict)
    shares: dict[str, Shares] = field(default_factory=dict)
    """By split."""
    sample: dict[str, Any] = field(default_factory=dict)
    withheld: list[str] = field(default_factory=list)
    """The columns that the sample lacks, because they may hold what a `mask` replaced."""


def summary_of(store: Store, steps: Sequence[Step]) -> Summary:
    """Of the last step's rows. Those of an export are its input's, in the columns that it has."""
    versions = {(step.version.asset, step.version.id): step.version for step in steps}
    version, chosen, has_sample = steps[-1].version, None, True
    if version.recipe.use == "export" and version.input:
        format, chosen = version.settings["format"], version.settings.get("columns")
        chosen = {"megatron": ["input_ids"], "references": []}.get(format, chosen)
        has_sample = format in _ROW_FORMATS
        version = versions[version.input, version.input_versions[version.input]]
    if not (schema := version.row_schema):
        return Summary()
    names = [name for name in schema.names if chosen is None or name in chosen]
    snapshot = Snapshot.of_version(store, version)
    key = store.version_cache(version.asset, version.id) / "row-counts.json"
    counts = cached_record(store, RowCounts, key, partial(_count, snapshot, schema))
    sample = _first_row(snapshot, version, names) if has_sample else {}
    shown = _fit_to_show(version, versions, list(sample))
    return Summary(
        {name: own for name, own in counts.tokens.items() if name in names},
        {split: shares_of(own) for split, own in counts.by_input.items()},
        publishable({name: sample[name] for name in shown}),
        [name for name in sample if name not in shown],
    )


def _count(snapshot: Snapshot, schema: pa.Schema) -> RowCounts:
    # Labels and masks run along the ids, and are no tokens of their own.
    ids = [
        f.name
        for f in schema
        if holds_ids(f.type)
        and (f.name == "input_ids" or (f.name.endswith("_ids") and TokenInfo.of(f).known()))
    ]
    is_merged = FROM_ASSET in schema.names and is_text(schema.field(FROM_ASSET).type)
    wanted = {*ids, *(["attention_mask"] * bool(ids)), *([FROM_ASSET] * is_merged)}
    read = [name for name in schema.names if name in wanted]
    tokens: dict[str, Counter[str]] = {name: Counter() for name in ids}
    by_input: dict[str, Counter[str]] = defaultdict(Counter)
    for file in snapshot.files if read else ():
        for batch in file.batches(columns=read):
            lengths = {name: real_lengths(batch, name).fill_null(0) for name in ids}
            for name, own in lengths.items():
                tokens[name][file.part.split] += pc.sum(own).as_py() or 0
            if is_merged:
                sizes = lengths.get("input_ids", np.zeros(len(batch), np.int64))
                inputs = pa.table({"asset": batch[FROM_ASSET], "n": sizes}).drop_null()
                totals = inputs.group_by("asset").aggregate([("n", "count"), ("n", "sum")])
                for each in totals.sort_by("asset").to_pylist():
                    by_input[file.part.split][f"rows_from_{each['asset']}"] += each["n_count"]
                    by_input[file.part.split][f"tokens_from_{each['asset']}"] += each["n_sum"]
    return RowCounts.model_validate({"tokens": tokens, "by_input": by_input})


def _first_row(snapshot: Snapshot, version: Version, names: Sequence[str]) -> dict[str, Any]:
    """A training row if there is one, since cards are crawled and a test row would then leak."""
    _, rows = rows_from(snapshot, "train" if version.split_rows.get("train") else None, 0, 1)
    values = readable_row(rows) if len(rows) else {}
    return {name: values[name] for name in names if name in values}


def _fit_to_show(
    version: Version, versions: dict[tuple[str, str], Version], names: list[str]
) -> list[str]:
    """After a `mask`, only the columns that went through all of its rules, and ids made of them.

    Any other column may hold the very text that was replaced, as a page's address or its HTML may.
    """

    def inputs_of(key: tuple[str, str]) -> list[tuple[str, str]]:
        return [(asset, versions[key].input_versions[asset]) for asset in versions[key].tallies]

    @cache
    def sources_of(key: tuple[str, str]) -> frozenset[str]:
        return frozenset().union(*map(sources_of, inputs_of(key))) or frozenset([key[0]])

    masks = {key: _mask_rules(each) for key, each in versions.items() if each.recipe.use == "mask"}
    masked_sources = frozenset().union(*map(sources_of, masks))

    @cache
    def rules_passed(key: tuple[str, str], column: str) -> frozenset[str]:
        use, settings = versions[key].recipe.use, versions[key].settings
        if use == "derive" and column in settings["columns"]:
            return frozenset()
        if use == "tokenize" and column == "input_ids":
            column = str(settings.get("column"))
        # A mix may also have rows of sources that no mask has to do with.
        inputs = [each for each in inputs_of(key) if sources_of(each) & masked_sources]
        earlier = [rules_passed(each, column) for each in inputs] or [frozenset()]
        own = masks[key] if key in masks and settings["column"] == column else frozenset()
        return own | frozenset.intersection(*earlier)

    every_rule = frozenset().union(*masks.values())
    return [name for name in names if every_rule <= rules_passed((version.asset, version.id), name)]


def _mask_rules(mask: Version) -> frozenset[str]:
    patterns = mask.settings.get("patterns", {}).items()
    return frozenset([*mask.settings["kinds"], *map(str, patterns)])
