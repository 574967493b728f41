"""The rows that a stage set aside: which they are, and how they stand to the stage's limits."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import ValidationError

from seqassets.catalog.matches import KINDS, Match, matches_among
from seqassets.catalog.picked_rows import batches_at
from seqassets.catalog.reject_examples import reject_examples
from seqassets.columns.ranges import grouped
from seqassets.errors import UsageError
from seqassets.graph.concealing import Concealer
from seqassets.graph.nodes import Node, StageNode
from seqassets.report.cells import Cell, RowSummary, summaries_of
from seqassets.report.charts import Histogram, histogram_of, number_text
from seqassets.stage_api import Limit
from seqassets.store.lineage.lineage import Lineage

_FIRST = 20
_NEAREST, _FURTHER = 6, 4
_PAIRS = 10
# These bound what is read of a large asset.
_LEDGERS, _LEDGER_ENTRIES = 64, 1_000_000
_ENTRIES_A_REASON = 4000
_MEASURED_BYTES = 64 << 20

Entry = dict[str, Any]
"""Of a ledger. It has the row's `parent`, its `input` there, and the `value` that it was given."""


class Reject(NamedTuple):
    row: RowSummary
    value: str
    """Its figure, or else what the stage said of it."""


class Pair(NamedTuple):
    match: Match
    cells: list[Cell | None]
    """Each side's content in its own kind."""


@dataclass
class Group:
    """Those rows of one reason that went by one limit, or by none."""

    limit: Limit | None
    chart: Histogram | None = None
    entries: list[Entry] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)
    is_by_figure: bool = False
    """Whether its examples start at the limit, and not at the first row."""


def limits_of(node: Node, lineage: Lineage) -> Sequence[Limit]:
    """Those that the published rows were built with, which the project file may have changed."""
    version = lineage.version
    if not (isinstance(node, StageNode) and node.use == version.recipe.use and version.set_aside):
        return []
    stage, now = node.stage, node.public_settings
    if now != version.settings:
        unrecorded = {k: getattr(stage, k) for k in stage.model_fields_set if k not in now}
        try:
            stage = type(stage).model_validate(unrecorded | version.settings)
        except ValidationError:
            return []
    limits = stage.reject_limits(lineage.parents[0].version.row_schema or pa.schema([]))
    if version.has_defaults or node.code == version.recipe.code:
        return limits
    # An old version did not record its defaults, and the stage may have others today.
    return [limit for limit in limits if _is_recorded(limit.setting, version.settings)]


def _is_recorded(setting: str, settings: dict[str, Any]) -> bool:
    name, _, inner = setting.partition(".")
    return name in settings and (not inner or _is_recorded(inner, settings[name]))


def rejects_of(
    lineage: Lineage, limits: Sequence[Limit], conceal: Concealer
) -> dict[str, list[Group]]:
    """By reason."""
    if not lineage.parents:
        return _of_source(lineage, conceal)
    found = {
        reason: _groups(lineage, entries, [each for each in limits if each.reason == reason])
        for reason, entries in _sampled_entries(lineage).items()
    }
    column, rows = lineage.version.settings.get("column"), {}
    for reason in KINDS.keys() & found.keys():
        for group in found[reason]:
            matches = matches_among(lineage, reason, group.entries[:_PAIRS], conceal)
            group.pairs = _pairs(matches, conceal, column)
    listed = [group for groups in found.values() for group in groups if not group.pairs]
    for number, parent in enumerate(lineage.parents):
        inputs = [e["input"] for group in listed for e in group.entries if e["parent"] == number]
        rows[number] = summaries_of(parent, inputs, conceal, column)
    for group in listed:
        for entry in group.entries:
            row = rows[entry["parent"]][entry["input"]]
            value = _concealed(entry["value"], conceal)
            if "figure" in entry:
                value = number_text(entry["figure"])
            group.rejects.append(Reject(row, row.beyond_its_text(value)))
    return found


def _concealed(value: str | None, conceal: Concealer) -> str:
    return str(conceal.of_previews(pa.array([value or ""]))[0].as_py())


def _of_source(lineage: Lineage, conceal: Concealer) -> dict[str, list[Group]]:
    """A record that gave no row has only its place, and what was wrong with it."""
    found = {}
    for reason, examples in reject_examples(lineage.store, lineage.version, _FIRST).items():
        rejects = [
            Reject(RowSummary((str(file), line or 0), {}, None), _concealed(value, conceal))
            for file, line, value in examples
        ]
        found[reason] = [Group(None, rejects=rejects)]
    return found


def _sampled_entries(lineage: Lineage) -> dict[str, pa.Table]:
    """By reason, all entries of a small asset. Of a large one, some from ledgers all over it."""
    version, holders = lineage.version, defaultdict(list)
    for number, shard in enumerate(version.shards):
        for reason in shard.manifest.set_aside:
            holders[reason].append(number)
    entries_a_shard = max(version.input_rows, version.rows) // len(version.shards) + 1
    most = min(max(_LEDGER_ENTRIES // entries_a_shard, 2), _LEDGERS)
    chosen = set(_spread(sorted(set().union(*holders.values())), most))
    for numbers in holders.values():
        if chosen.isdisjoint(numbers):
            chosen.add(numbers[0])
    counts = {
        r: sum(version.shards[n].manifest.set_aside.get(r, 0) for n in chosen) for r in holders
    }
    found = defaultdict(list)
    for number in sorted(chosen):
        ledger = lineage.ledger(number).select(["parent", "input", "reason", "value"])
        ledger = ledger.filter(ledger["reason"].is_valid()).sort_by("input")
        for reason in version.shards[number].manifest.set_aside:
            own = ledger.filter(pc.equal(ledger["reason"], reason))
            share = -(-_ENTRIES_A_REASON * len(own) // counts[reason])
            found[reason].append(own.take(_spread(range(len(own)), share)))
    return {reason: pa.concat_tables(tables) for reason, tables in found.items()}


def _spread(items: Sequence[int], count: int) -> list[int]:
    """Up to `count` of them, evenly from the first to the last."""
    places = np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(np.int64)
    return [items[place] for place in places]


def _groups(lineage: Lineage, entries: pa.Table, limits: Sequence[Limit]) -> list[Group]:
    entries = (
        _few_enough_to_read(lineage, entries)
        if any(callable(x.figure) for x in limits)
        else entries
    )
    groups, is_explained = [], np.zeros(len(entries), np.bool_)
    for limit in limits:
        figures = _figures(lineage, entries, limit)
        known = np.flatnonzero(np.isfinite(figures))
        if not len(known):
            continue
        is_explained[known] = True
        order = known[np.argsort(figures[known] * (-1 if limit.is_minimum else 1), kind="stable")]
        order = order.tolist()
        shown = [*order[:_NEAREST], *_spread(order[_NEAREST:], _FURTHER)]
        examples = entries.take(shown).append_column("figure", [figures[shown]]).to_pylist()
        chart = histogram_of(limit.setting, limit.measures, figures[known], limit.value)
        groups.append(Group(limit, chart, examples, is_by_figure=True))
    if others := entries.filter(~is_explained).slice(0, _FIRST).to_pylist():
        without_figures = next((limit for limit in limits if limit.figure is None), None)
        groups.append(Group(without_figures, entries=others))
    return groups


def _few_enough_to_read(lineage: Lineage, entries: pa.Table) -> pa.Table:
    source = lineage.parents[0].version
    most = max(_MEASURED_BYTES * source.rows // max(source.size, 1), _FIRST)
    return entries.take(_spread(range(len(entries)), most))


def _figures(lineage: Lineage, entries: pa.Table, limit: Limit) -> NDArray[np.float64]:
    """NaN for a row that did not go by this limit."""
    figures = np.full(len(entries), np.nan)
    if isinstance(limit.figure, str):
        whole = f"(?s)^.*?(?:{limit.figure}).*"
        values = pc.if_else(
            pc.match_substring_regex(entries["value"], whole), entries["value"], None
        )
        numbers = pc.replace_substring(pc.replace_substring_regex(values, whole, r"\1"), ",", "")
        figures[:] = [_as_number(text) for text in numbers.to_pylist()]
    elif limit.figure:
        inputs = entries["input"].to_numpy()
        for number, here in grouped(entries["parent"].to_numpy()):
            positions, which = np.unique(inputs[here], return_inverse=True)
            batches = batches_at(lineage.parents[number], positions, limit.columns)
            # One part of a condition may fail on the rows that another part had ruled out.
            with suppress(UsageError):
                measured = [np.asarray(limit.figure(batch), np.float64) for batch in batches]
                figures[here] = np.concatenate(measured)[which]
    return figures


def _as_number(text: str | None) -> float:
    try:
        return float(text or "nan")
    except ValueError:
        return np.nan


def _pairs(matches: Sequence[Match], conceal: Concealer, column: Any) -> list[Pair]:
    sides = [side for match in matches for side in (match.row, match.other)]
    rows = {}
    for key, lineage in {side.lineage.key: side.lineage for side in sides}.items():
        positions = [side.position for side in sides if side.lineage.key == key]
        rows[key] = summaries_of(lineage, positions, conceal, column)

    return [
        Pair(match, [rows[side.lineage.key][side.position].content for side in match[1:]])
        for match in matches
    ]
