"""Passing chunks from a worker through a file, which is several times as quick as a pipe."""

import pickle
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa

from seqassets.sources.chunk import Chunk

_ALIGNMENT = 64

SavedChunk = tuple[bytes, list[tuple[int, int]]]
"""A chunk pickled without its buffers, and where in the file each of those starts and stops."""


def save_chunks(chunks: Iterable[Chunk], path: Path) -> list[SavedChunk]:
    saved = []
    with path.open("wb") as file:
        for chunk in chunks:
            buffers: list[pickle.PickleBuffer] = []
            pickled, places = pickle.dumps(chunk, 5, buffer_callback=buffers.append), []
            for buffer in buffers:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                places.append((start := file.tell(), start + file.write(buffer.raw())))
            saved.append((pickled, places))
    return saved


def load_chunks(saved: Iterable[SavedChunk], path: Path) -> Iterator[Chunk]:
    """The file is deleted, most often before the system has written it to the disk."""
    with pa.memory_map(str(path)) as file:
        content = file.read_buffer()
    path.unlink()
    for pickled, places in saved:
        yield pickle.loads(pickled, buffers=[content[start:stop] for start, stop in places])
