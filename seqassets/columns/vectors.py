"""Columns that hold one vector a row, as NumPy matrices."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from seqassets.columns.kinds import Holds
from seqassets.columns.tokens import is_list
from seqassets.errors import SeqassetsError


def holds_vectors(kind: pa.DataType) -> bool:
    """Whether the type is a list of floats."""
    return is_list(kind) and pa.types.is_floating(kind.value_type)


VECTORS = Holds("vectors", holds_vectors)


def matrix_of(lists: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    """Lists of one length as the rows of a matrix, which is a view where that is possible.

    A null or empty list becomes zeros, and a null among floats becomes NaN.
    """
    if isinstance(lists, pa.ChunkedArray):
        lists = lists.chunk(0) if lists.num_chunks == 1 else lists.combine_chunks()
    items: NDArray[Any] = lists.flatten().to_numpy(zero_copy_only=False)
    is_fixed = pa.types.is_fixed_size_list(lists.type)
    if is_fixed and not lists.null_count:
        return items.reshape(len(lists), lists.type.list_size)
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    width = lists.type.list_size if is_fixed else int(lengths.max(initial=0))
    is_filled = lengths > 0
    if (shortest := lengths[is_filled].min(initial=width)) != width:
        raise SeqassetsError(
            f"One vector has {shortest:,} numbers and another {width:,}, so they cannot be "
            "compared. Keep those of one length with a filter."
        )
    if is_filled.all():
        return items.reshape(len(lists), width)
    matrix = np.zeros((len(lists), width), items.dtype)
    matrix[is_filled] = items.reshape(is_filled.sum(), width)
    return matrix


def unit_vectors(vectors: pa.Array | pa.ChunkedArray | NDArray[Any]) -> NDArray[np.float32]:
    """Each vector at length 1. One that is null, zero or not finite has no direction: all zeros."""
    matrix = vectors if isinstance(vectors, np.ndarray) else matrix_of(vectors)
    # In float64, the squares of any float32 neither overflow nor vanish.
    lengths = np.sqrt(np.einsum("ij,ij->i", matrix, matrix, dtype=np.float64))[:, None]
    has_direction = np.isfinite(lengths) & (lengths > 0)
    units = np.zeros(matrix.shape, np.float32)
    np.divide(matrix, lengths, out=units, where=has_direction)
    return units
