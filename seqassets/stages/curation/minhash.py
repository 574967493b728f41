"""How `near_dedupe` finds its pairs: MinHash bands propose them, and exact Jaccard decides.

The native side is `native/text/signatures.h` and `near_duplicates.h`.
"""

from collections.abc import Sequence
from functools import cache
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets import _text
from seqassets.stage_api import Rows
from seqassets.stage_api.columns import is_padded
from seqassets.stages.curation.native_columns import (
    Chunk,
    chunk_of,
    from_bytes,
    native_column,
    text_chunk,
)


@cache
def band_size(threshold: float, recall: float = 0.99) -> int:
    """How many MinHashes make a band: as many as can, since long bands propose fewer pairs.

    `recall` is the share of the pairs just at the threshold that must be proposed.
    """
    sizes = range(1, _text.MIN_HASHES + 1)
    return max(n for n in sizes if 1 - (1 - threshold**n) ** (_text.MIN_HASHES // n) >= recall)


def signatures(rows: pa.RecordBatch, column: str, ngram: int, size: int) -> pa.RecordBatch:
    """Each row's `sketch`, and its bands of `size` hashes as `band0`, `band1` and so on."""
    bands, sketches, offsets = _text.sign(native_column([rows], column), ngram, size)
    columns = {f"band{n}": band for n, band in enumerate(bands.reshape(-1, len(rows)))}
    return pa.record_batch({"sketch": from_bytes(pa.large_binary(), sketches, offsets), **columns})


def open_finder(
    parts: Sequence[Rows],
    column: str,
    signed: pa.Table,
    ngram: int,
    threshold: float,
    spill: IO[bytes],
) -> _text.NearDuplicateFinder:
    """A finder that goes through the rows of `parts`, end to end. `spill` must stay open for it.

    The rows and their signatures stay mapped, and only one band at a time is in memory.
    """
    for name in signed.column_names:
        if name.startswith("band"):
            spill.write(_text.link_band(signed[name].to_numpy()).data)
    links = _mapped(spill).view(np.uint64)
    sketches = _text.Column([text_chunk(chunk) for chunk in signed["sketch"].chunks])
    rows = _text.Column(_mapped_chunks(parts, column, spill))
    return _text.NearDuplicateFinder(rows, sketches, links, ngram, threshold)


def _mapped_chunks(parts: Sequence[Rows], column: str, spill: IO[bytes]) -> list[Chunk]:
    batches = (batch for part in parts for batch in part.batches())
    if not is_padded(parts[0].table.schema, column):
        return [chunk_of(batch, column) for batch in batches]
    # Ids less their padding are a copy, which must not stay in memory.
    written = []
    for chunk in (chunk_of(batch, column) for batch in batches):
        place = slice(spill.tell(), spill.tell() + chunk.items.nbytes)
        spill.write(chunk.items.data)
        written.append((place, chunk.items.dtype, chunk.starts, chunk.stops))
    file = _mapped(spill)
    return [
        Chunk(file[place].view(kind), starts, stops, is_text=False)
        for place, kind, starts, stops in written
    ]


def _mapped(file: IO[bytes]) -> NDArray[Any]:
    file.flush()
    return np.memmap(file, np.uint8, "r+")
