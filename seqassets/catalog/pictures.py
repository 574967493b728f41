"""A picture of an asset, drawn from a sample of its rows."""

import io
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.columns.music import first_row_notes
from seqassets.columns.tokens import holds_ids, is_padded, real_tokens
from seqassets.store.snapshot import Snapshot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SAMPLE_FILES = 16
_RUNS_A_FILE = 5
_SAMPLE_ROWS = 4000
_SAMPLE_BYTES = 16 << 20
_INK = "#4f43dd"


class Picture(NamedTuple):
    title: str
    png: bytes


def picture_of(snapshot: Snapshot) -> Picture | None:
    """None where a picture would not help."""
    if snapshot.schema is None or not snapshot.files:
        return None
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.6, 2.6), layout="constrained")
    axes, sample = figure.subplots(), _sample(snapshot)
    axes.spines[["top", "right"]].set_visible(False)
    for draw in (_projection, _piano_roll, _length_histogram):
        if title := draw(axes, sample):
            png = io.BytesIO()
            figure.savefig(png, format="png", dpi=100)
            return Picture(title, png.getvalue())
    return None


def _sample(snapshot: Snapshot) -> pa.RecordBatch:
    """Runs of rows spread evenly over the asset, starting with its first."""
    chosen = np.linspace(0, len(snapshot.files) - 1, min(len(snapshot.files), _SAMPLE_FILES))
    files = [snapshot.files[int(n)] for n in chosen]
    row_bytes = max(file.part.size // file.part.rows + 1 for file in files)
    most = max(min(_SAMPLE_ROWS, _SAMPLE_BYTES // row_bytes) // len(files), 1)
    rows = []
    for table in (file.table() for file in files):
        # Single rows from all over a file would have the system read all of it from the disk.
        count = min(_RUNS_A_FILE, most, len(table))
        starts = [len(table) * n // count for n in range(count + 1)]
        rows += [table.slice(a, min(b - a, most // count)) for a, b in pairwise(starts)]
    return pa.concat_batches(pa.concat_tables(rows).to_batches())


def _projection(axes: "Axes", rows: pa.RecordBatch) -> str | None:
    def is_vector(kind: pa.DataType) -> bool:
        is_sized = pa.types.is_fixed_size_list(kind) and kind.list_size > 1
        return bool(is_sized and pa.types.is_floating(kind.value_type))

    if not (names := [field.name for field in rows.schema if is_vector(field.type)]):
        return None
    column = rows[names[-1]]
    vectors = column.flatten().to_numpy(zero_copy_only=False).reshape(-1, column.type.list_size)
    vectors = vectors[np.isfinite(vectors).all(axis=1)].astype(np.float64)
    if len(vectors) < 3:
        return None
    vectors -= vectors.mean(axis=0)
    # A few rounds of subspace iteration find two components at a fraction of an SVD's cost.
    basis = np.random.default_rng(0).standard_normal((vectors.shape[1], 6))
    for _ in range(6):
        basis, _ = np.linalg.qr(vectors.T @ (vectors @ basis))
    scores, spread, _ = np.linalg.svd(vectors @ basis, full_matrices=False)
    shares = spread**2 / max((vectors**2).sum(), np.finfo(float).tiny)
    x, y = (scores * spread).T[:2]
    axes.scatter(x, y, s=5, alpha=0.5, color=_INK, linewidths=0)
    axes.set(xticks=[], yticks=[], title=f"{names[-1]}, {len(vectors):,} rows")
    axes.set(xlabel=f"First component, {shares[0]:.0%}", ylabel=f"Second, {shares[1]:.0%}")
    return "projection"


def _piano_roll(axes: "Axes", rows: pa.RecordBatch) -> str | None:
    if not (notes := first_row_notes(rows)):
        return None
    colours = [f"C{track % 10}" for track in notes.track]
    axes.hlines(notes.pitch, notes.start, notes.end, colours, linewidth=2)
    axes.set(xlabel="Quarter notes", ylabel="Pitch", title="The first row, a colour a track")
    return "piano roll"


def _length_histogram(axes: "Axes", rows: pa.RecordBatch) -> str | None:
    if "input_ids" not in rows.schema.names or not holds_ids(rows["input_ids"].type):
        return None
    if is_padded(rows.schema, "input_ids"):
        lengths = np.diff(real_tokens(rows)[1])
    else:
        lengths = pc.list_value_length(rows["input_ids"]).fill_null(0).to_numpy()
    # Each bar covers as many whole lengths, or the picture would show a comb.
    width = (int(np.ptp(lengths)) + 50) // 50
    edges = np.arange(lengths.min(), lengths.max() + width + 1, width) - 0.5
    axes.hist(lengths, edges.tolist(), color=_INK)
    axes.locator_params(integer=True, min_n_ticks=1)
    axes.set(xlabel="Tokens", ylabel="Rows", title=f"Lengths of {len(lengths):,} rows")
    return "lengths"
