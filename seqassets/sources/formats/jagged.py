"""MIDI-GPT's Jagged corpora. One row is one piece, decompressed and not yet parsed."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from seqassets.midi.columns import JAGGED_MUSIC
from seqassets.midi.jagged import read_jagged
from seqassets.sources.chunk import Chunk, Skipped
from seqassets.sources.files.opening import open_file
from seqassets.sources.formats.binary_rows import BinaryRow, in_chunks
from seqassets.sources.request import Request

_SCHEMA = pa.schema([("split", pa.string()), JAGGED_MUSIC])


def read(request: Request) -> Iterator[Chunk]:
    with open_file(request.file) as handle:
        size = handle.seek(0, 2)
    done = 0

    def records() -> Iterator[BinaryRow | Skipped]:
        nonlocal done
        for record in read_jagged(request.file.path):
            done += record.stored_size
            if record.problem:
                yield Skipped(record.number, "malformed", f"this record is {record.problem}")
            else:
                yield BinaryRow(record.number, record.split, record.content)

    yield from in_chunks(records(), _SCHEMA, lambda: min(done, size))
    if done < size:
        name = request.file.name
        warning = (
            f"{size - done:,} bytes of {name} are not listed in its header, and were not read. "
            f"If there is a later {name}.header, copy both files again."
        )
        yield Chunk(
            pa.RecordBatch.from_pylist([], _SCHEMA), np.empty(0, np.int64), [], [warning], size
        )
