"""What a sample of an asset's rows looks like, a chart for each column that varies."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from seqassets.catalog.samples import (
    is_vector,
    list_lengths,
    projection_of,
    sample_of,
    whole_number_edges,
)
from seqassets.columns.cells import GENE_COUNTS, GENE_LIST, SYMBOL_LIST
from seqassets.columns.music import INDEX_COLUMNS
from seqassets.columns.tokens import is_list, is_text
from seqassets.store.snapshot import Snapshot
from seqassets.wording import abridged

_CHARTS = 8
_BARS = 36
_POINTS = 1200
_KINDS = 6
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


@dataclass(frozen=True)
class Tally(Chart):
    kind = "tally"
    bars: list[tuple[str, int]]


@dataclass(frozen=True)
class Scatter(Chart):
    kind = "scatter"
    points: list[list[float]]
    """From 0 to 1 on both axes."""


def charts_of(snapshot: Snapshot) -> list[Chart]:
    rows = sample_of(snapshot)
    # Tokens and vectors come first, as a wide table has more columns than there are charts.
    fields = sorted(rows.schema, key=lambda field: not is_list(field.type))
    charts = (chart_of(rows, field.name) for field in fields if field.name not in _UNCHARTED)
    return list(islice(filter(None, charts), _CHARTS))


def chart_of(rows: pa.RecordBatch, name: str) -> Chart | None:
    values = rows[name]
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    kind, values = values.type, values.drop_null()
    if is_vector(kind):
        return _scatter(name, values)
    if is_list(kind):
        measure = "tokens a row" if name == "input_ids" else "items a row"
        return _histogram(name, measure, list_lengths(rows, name))
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return _histogram(name, "values", np.asarray(values))
    if is_text(kind) or pa.types.is_boolean(kind):
        counts = Counter(values.to_pylist())
        # Values that repeat this much are labels, whose lengths say nothing.
        if len(counts) <= max(len(values) // 20, 2):
            bars = [(abridged(value, 60), n) for value, n in counts.most_common(_KINDS)]
            measure = "values" if len(counts) <= _KINDS else f"commonest of {len(counts):,} values"
            return Tally(name, measure, len(values), bars) if len(counts) > 1 else None
        return _histogram(name, "characters", np.asarray(pc.utf8_length(values)))
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        return _histogram(name, "bytes", np.asarray(pc.binary_length(values)))
    return None


def _histogram(name: str, measure: str, numbers: NDArray[Any]) -> Histogram | None:
    is_whole = numbers.dtype.kind in "iu"
    numbers = numbers[np.isfinite(numbers)].astype(np.float64)
    if not len(numbers) or (low := numbers.min()) == (high := numbers.max()):
        return None
    # Beyond this a float cannot hold the half that an edge between whole numbers needs.
    if is_whole and max(-low, high) < 2**51:
        edges = whole_number_edges(numbers, _BARS)
        ranges = [(a + 0.5, b - 0.5) for a, b in pairwise(edges)]
    else:
        shares = np.linspace(0, 1, _BARS + 1)
        edges = np.sort(low * (1 - shares) + high * shares)
        ranges = list(pairwise(edges))
    # Numbers that lie close together, such as times, need more digits to be told apart.
    closeness = max(-low, high) / max(high / 2 - low / 2, np.finfo(float).tiny) / 2
    number = partial(_number, digits=4 + int(np.log10(max(closeness, 1))))
    labels = (number(a) if a == b else f"{number(a)} to {number(b)}" for a, b in ranges)
    bars = list(zip(labels, np.histogram(numbers, edges)[0].tolist(), strict=True))
    median = np.median(numbers / 2) * 2
    return Histogram(name, measure, len(numbers), bars, *map(number, (low, median, high)))


def _number(value: float, digits: int) -> str:
    # The median of whole numbers may end in a half.
    if abs(value) < 2**51 and value % 0.5 == 0:
        return f"{value:,.1f}".removesuffix(".0")
    return f"{value:,.{digits}g}"


def _scatter(name: str, vectors: pa.Array) -> Scatter | None:
    if not (found := projection_of(vectors)):
        return None
    points = np.stack([found.x, found.y], axis=1)[:: -(-len(found.x) // _POINTS)]
    points = (points - points.min(axis=0)) / np.ptp(points, axis=0).clip(np.finfo(float).tiny)
    measure = f"PCA, {found.shares.sum():.0%} of variance"
    return Scatter(name, measure, len(points), points.tolist())
