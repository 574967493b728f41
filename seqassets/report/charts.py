"""What a sample of an asset's rows looks like, a chart for each column that varies."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from seqassets.catalog.samples import (
    is_vector,
    list_lengths,
    projection_of,
    sample_of,
    splits_of_sample,
    whole_number_edges,
)
from seqassets.columns.cells import GENE_COUNTS, GENE_LIST, SYMBOL_LIST
from seqassets.columns.music import INDEX_COLUMNS
from seqassets.columns.tokens import is_list, is_text
from seqassets.graph.concealing import Concealer
from seqassets.store.snapshot import Snapshot
from seqassets.wording import abridged

_CHARTS = 8
_BARS = 36
_POINTS = 1200
_KINDS = 6
_COLOURINGS, _COLOURS, _SHADES = 24, 7, 5
_LABEL_NAME = re.compile("cluster|topic|label|class|group|type", re.I)
# These repeat what another column shows, or mean nothing as amounts.
_UNCHARTED = {
    *("attention_mask", "labels", "notes_hash"),
    *(GENE_COUNTS, GENE_LIST, SYMBOL_LIST, *INDEX_COLUMNS),
}


@dataclass(frozen=True)
class Chart:
    """`kind` names the macro that draws it."""

    kind: ClassVar[str]
    column: str
    measure: str
    rows: int


@dataclass(frozen=True)
class Histogram(Chart):
    kind = "histogram"
    bars: list[tuple[str, int]]
    """Each one's range, and its number of rows."""
    low: str
    median: str
    high: str
    limit: tuple[str, float] | None = None
    """A threshold, and its place from 0 to 1 across the chart."""


class Colouring(NamedTuple):
    """One way to colour the points of a `Scatter`."""

    column: str
    styles: list[str]
    """Each point's."""
    legend: dict[str, str]
    """What each style stands for."""


@dataclass(frozen=True)
class Tally(Chart):
    kind = "tally"
    bars: list[tuple[str, int]]


@dataclass(frozen=True)
class Scatter(Chart):
    kind = "scatter"
    points: list[list[float]]
    """From 0 to 1 on both axes."""
    colourings: list[Colouring]


def charts_of(snapshot: Snapshot, conceal: Concealer | None = None) -> list[Chart]:
    rows, conceal = sample_of(snapshot), conceal or Concealer()
    # Tokens and vectors come first, as a wide table has more columns than there are charts.
    fields = sorted(rows.schema, key=lambda field: not is_list(field.type))
    if "split" not in rows.schema.names:
        rows = rows.append_column("split", splits_of_sample(snapshot))
    names = (field.name for field in fields if field.name not in _UNCHARTED)
    return list(islice(filter(None, (chart_of(rows, name, conceal) for name in names)), _CHARTS))


def chart_of(rows: pa.RecordBatch, name: str, conceal: Concealer | None = None) -> Chart | None:
    """Only with `conceal` is it a chart for the report's page, whose points can be coloured."""
    values = rows[name]
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    kind, values = values.type, values.drop_null()
    if is_vector(kind):
        return _scatter(rows, name, conceal)
    if is_list(kind):
        measure = "tokens a row" if name == "input_ids" else "items a row"
        return histogram_of(name, measure, list_lengths(rows, name))
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return histogram_of(name, "values", np.asarray(values))
    if is_text(kind) or pa.types.is_boolean(kind):
        counts = Counter(values.to_pylist())
        # Values that repeat this much are labels, whose lengths say nothing.
        if len(counts) <= max(len(values) // 20, 2):
            bars = [(_label(value, conceal), n) for value, n in counts.most_common(_KINDS)]
            measure = "values" if len(counts) <= _KINDS else f"commonest of {len(counts):,} values"
            return Tally(name, measure, len(values), bars) if len(counts) > 1 else None
        return histogram_of(name, "characters", np.asarray(pc.utf8_length(values)))
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        return histogram_of(name, "bytes", np.asarray(pc.binary_length(values)))
    return None


def _label(value: Any, conceal: Concealer | None) -> str:
    return abridged(conceal(value) if conceal and isinstance(value, str) else value, 60)


def histogram_of(
    name: str, measure: str, numbers: NDArray[Any], limit: float | None = None
) -> Histogram | None:
    """The chart reaches as far as a `limit`. None if it would show just one value."""
    is_whole = numbers.dtype.kind in "iu"
    numbers = numbers[np.isfinite(numbers)].astype(np.float64)
    span, limit = numbers, limit if limit is not None and np.isfinite(limit) else None
    if limit is not None:
        span = np.append(numbers, limit)
        is_whole = bool((span % 1 == 0).all() and np.ptp(span) > 1)
    if not len(numbers) or (low := span.min()) == (high := span.max()):
        return None
    # Beyond this a float cannot hold the half that an edge between whole numbers needs.
    if is_whole and max(-low, high) < 2**51:
        edges = whole_number_edges(span, _BARS)
        ranges = [(a + 0.5, b - 0.5) for a, b in pairwise(edges)]
    else:
        shares = np.linspace(0, 1, _BARS + 1)
        edges = np.sort(low * (1 - shares) + high * shares)
        ranges = list(pairwise(edges))
    # Numbers that lie close together, such as times, need more digits to be told apart.
    closeness = max(-low, high) / max(high / 2 - low / 2, np.finfo(float).tiny) / 2
    number = partial(number_text, digits=4 + int(np.log10(max(closeness, 1))))
    labels = (number(a) if a == b else f"{number(a)} to {number(b)}" for a, b in ranges)
    bars = list(zip(labels, np.histogram(numbers, edges)[0].tolist(), strict=True))
    median = np.median(numbers / 2) * 2
    mark = None if limit is None else (number(limit), float((limit - edges[0]) / np.ptp(edges)))
    return Histogram(
        name, measure, len(numbers), bars, number(low), number(median), number(high), mark
    )


def number_text(value: float, digits: int = 6) -> str:
    # The median of whole numbers may end in a half.
    if abs(value) < 2**51 and value % 0.5 == 0:
        return f"{value:,.1f}".removesuffix(".0")
    return f"{value:,.{digits}g}"


def _scatter(rows: pa.RecordBatch, name: str, conceal: Concealer | None) -> Scatter | None:
    if not (found := projection_of(rows[name])):
        return None
    step = -(-len(found.x) // _POINTS)
    points, drawn = np.stack([found.x, found.y], axis=1)[::step], found.rows[::step]
    points = (points - points.min(axis=0)) / np.ptp(points, axis=0).clip(np.finfo(float).tiny)
    measure = f"PCA, {found.shares.sum():.0%} of variance"
    # A cluster is what a reader most likely wants to see.
    fields = sorted(rows.schema, key=lambda field: field.name != "cluster") if conceal else []
    names = (field.name for field in fields if not pa.types.is_nested(field.type))
    colourings = filter(None, (_colouring(own, rows[own].take(drawn), conceal) for own in names))
    return Scatter(
        name, measure, len(points), points.tolist(), list(islice(colourings, _COLOURINGS))
    )


def _colouring(name: str, values: pa.Array, conceal: Concealer | None) -> Colouring | None:
    """Labels get a colour each, and amounts a shade for each fifth. None if neither would help."""
    values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
    is_whole = pa.types.is_integer(values.type)
    is_number = is_whole or pa.types.is_floating(values.type)
    if not (is_number or is_text(values.type) or pa.types.is_boolean(values.type)):
        return None
    items = values.to_pylist()
    counts = Counter(item for item in items if item is not None and item == item)
    is_label = not is_number or (is_whole and _LABEL_NAME.search(name))
    if len(counts) < 2 or (not is_number and max(counts.values()) < 2):
        return None
    if is_label or len(counts) <= _COLOURS:
        styles = {value: f"c{n}" for n, (value, _) in enumerate(counts.most_common(_COLOURS))}
        legend = {style: _label(value, conceal) for value, style in styles.items()}
    else:
        known = np.repeat(np.array(list(counts), np.float64), list(counts.values()))
        edges = np.unique(np.quantile(known, np.arange(1, _SHADES) / _SHADES, method="lower"))
        styles = {value: f"s{edges.searchsorted(value)}" for value in sorted(counts)}
        legend = {}
        for style in dict.fromkeys(styles.values()):
            own = [value for value in styles if styles[value] == style]
            legend[style] = " to ".join(dict.fromkeys(number_text(own[n], 3) for n in (0, -1)))
    found = [styles.get(item, "left") for item in items]
    return Colouring(name, found, legend | ({"left": "others"} if "left" in found else {}))
