"""MIDI-GPT's Jagged corpora. One row is one piece, decompressed and not yet parsed."""

from collections.abc import Iterator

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
    done = number = 0

    def records() -> Iterator[BinaryRow | Skipped]:
        nonlocal done, number
        for record in read_jagged(request.file.path):
            done, number = done + record.stored_size, record.number
            if record.problem:
                yield Skipped(number, "malformed", f"this record is {record.problem}")
            else:
                yield BinaryRow(number, record.split, record.content)
        if done < size:
            cause = f"{size - done:,} bytes are not listed in the header. Copy both files again"
            yield Skipped(number + 1, "malformed", cause)

    yield from in_chunks(records(), _SCHEMA, lambda: min(done, size))
