"""Megatron's indexed dataset: the ids end to end in `.bin`, and where each row lies in `.idx`."""

import struct
from collections.abc import Iterable

import numpy as np

from seqassets.columns.tokens import TokenInfo, real_tokens
from seqassets.stage_api import Batch, Output, Rows

_MAGIC = b"MMIDIDX\0\0"
_FORMAT_VERSION = 1
_TYPE_CODES = {"<u2": 8, "<i4": 4}


def write_megatron(rows: Rows, batches: Iterable[Batch], out: Output) -> None:
    limit = TokenInfo.of(rows.table.schema.field("input_ids")).vocab_size or 2**31
    kind, pieces = "<u2" if limit <= 2**16 else "<i4", []
    with out.file(f"{rows.split}.bin").open("wb") as file:
        for _, batch, origins in batches:
            ids, offsets = real_tokens(batch)
            if len(ids) and not 0 <= int(ids.min()) <= int(ids.max()) < limit:
                place = np.flatnonzero((ids < 0) | (ids >= limit))[0]
                out.refuse(
                    origins[np.searchsorted(offsets, place, "right") - 1],
                    f"The id {ids[place]} is not from 0 to {limit - 1:,}. Correct the source.",
                )
            file.write(ids.astype(kind).data)
            pieces.append(np.diff(offsets).astype("<i4"))
    lengths = np.concatenate(pieces)
    starts = (np.cumsum(lengths, dtype="<i8") - lengths) * np.dtype(kind).itemsize
    count = len(lengths)
    with out.file(f"{rows.split}.idx").open("wb") as file:
        file.write(
            _MAGIC + struct.pack("<QBQQ", _FORMAT_VERSION, _TYPE_CODES[kind], count, count + 1)
        )
        # Each row is a document of one sequence.
        for array in (lengths, starts, np.arange(count + 1, dtype="<i8")):
            file.write(array.data)
    out.count("tokens", lengths.sum())
