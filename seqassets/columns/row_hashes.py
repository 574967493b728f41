"""A 128-bit hash of each value of a column. Splits rest on these, so they must never change."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from seqassets import _rows
from seqassets.columns.tokens import is_padded, real_tokens, unflatten
from seqassets.columns.values import in_plain_layout

Hashes = NDArray[np.uint64]
"""Two numbers a row."""


def row_hashes(batch: pa.RecordBatch, columns: Sequence[str], seed: int = 0) -> Hashes:
    """Equal for rows with equal values in these columns. Padding under a mask does not count."""
    arrays = [
        unflatten(*real_tokens(batch)) if is_padded(batch.schema, name) else batch[name]
        for name in sorted(columns)
    ]
    return _of_values(arrays[0], seed) if len(arrays) == 1 else _of_tuples(arrays, seed)


def _of_values(array: pa.Array, seed: int) -> Hashes:
    array = in_plain_layout(array)
    if array.null_count or not len(array):
        hashes = np.zeros((len(array), 2), np.uint64)
        if array.null_count < len(array):
            hashes[array.is_valid().to_numpy(False)] = _of_values(array.drop_null(), seed)
        return hashes
    kind = array.type
    if pa.types.is_struct(kind):
        return _of_tuples(array.flatten() or [pa.nulls(len(array))], seed)
    if pa.types.is_nested(kind):
        return _of_lists(array, seed)
    if pa.types.is_primitive(kind) or isinstance(kind, pa.FixedSizeBinaryType):
        return _of_pieces(_bytes_of(array), np.full(len(array), kind.byte_width), seed)
    array = array.cast(pa.large_binary())
    start = np.frombuffer(array.buffers()[1], np.int64, 1, array.offset * 8)[0]
    data = memoryview(array.buffers()[2] or b"")[start:]
    return _of_pieces(data, pc.binary_length(array).to_numpy(), seed)


def _of_tuples(arrays: Sequence[pa.Array], seed: int) -> Hashes:
    parts = np.hstack([_of_values(array, seed) for array in arrays])
    return _of_pieces(parts, np.full(len(parts), 16 * len(arrays)), seed)


def _of_lists(lists: pa.Array, seed: int) -> Hashes:
    items, lengths = in_plain_layout(lists.flatten()), lists.value_lengths().to_numpy()
    if not (pa.types.is_integer(items.type) or pa.types.is_floating(items.type)):
        return _of_pieces(_of_values(items, seed), lengths * np.int64(16), seed)
    filled = items.fill_null(0) if items.null_count else items
    hashes = _of_pieces(_bytes_of(filled), lengths * np.int64(items.type.byte_width), seed)
    if items.null_count:
        gaps = items.is_null().to_numpy(False)
        rows = np.unique(np.repeat(np.arange(len(lists)), lengths)[gaps])
        hashes[rows] ^= _of_pieces(gaps, lengths, seed + 1)[rows]
    return hashes


def _bytes_of(array: pa.Array) -> Any:
    width = array.type.byte_width
    return array.buffers()[1].slice(array.offset * width, len(array) * width) if array else b""


def _of_pieces(data: Any, sizes: NDArray[np.integer], seed: int) -> Hashes:
    """XXH3's digest of each piece. Native code does the short ones, with no call for each."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    # As in the xxhash package, only the seed's lowest 64 bits count.
    hashes = _rows.short_hashes(data := np.frombuffer(data, np.uint8), offsets, seed % (1 << 64))
    if len(long := np.flatnonzero(sizes > _rows.LONGEST_HASHED)):
        places = map(slice, offsets[long].tolist(), offsets[long + 1].tolist())
        pieces = map(data.data.__getitem__, places)
        digests = b"".join(map(xxh3_128_digest, pieces, repeat(seed)))
        hashes[long] = np.frombuffer(digests, "<u8").reshape(-1, 2)
    return hashes
