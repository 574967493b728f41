"""Cached files. Each ends with the checksum of all before it. A damaged one counts as absent."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa

from seqassets.store.integrity import hash_and_remember, is_sound, keeping_check
from seqassets.store.layout import Store
from seqassets.store.shards.arrow_files import map_arrow

_SEAL_BYTES = 32


def is_cached(store: Store, path: Path) -> bool:
    """Whether the file is there, and is as it was written."""
    with suppress(OSError, ValueError), path.open("rb") as file:
        size = file.seek(-_SEAL_BYTES, os.SEEK_END)
        return is_sound(store, path, file.read().decode("ascii"), size)
    return False


@contextmanager
def caching(store: Store, path: Path) -> Iterator[Path]:
    """Gives a draft to write. If the block ends well, the draft is sealed and moved to `path`.

    It is not synced, since a file that a crash cuts short fails its checksum.
    """
    with store.scratch() as folder:
        yield (draft := folder / path.name)
        seal = hash_and_remember(store, draft, draft.stat().st_size)
        path.parent.mkdir(parents=True, exist_ok=True)
        with keeping_check(store, draft, seal, moves_to=path):
            with draft.open("ab") as file:
                file.write(seal.encode("ascii"))
            draft.replace(path)


def read_cached_bytes(store: Store, path: Path) -> bytes | None:
    return path.read_bytes()[:-_SEAL_BYTES] if is_cached(store, path) else None


def read_cached_table(store: Store, path: Path) -> pa.Table | None:
    """The table, mapped from disk."""
    return map_arrow(path) if is_cached(store, path) else None


def write_cached_table(
    store: Store, path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> None:
    with (
        caching(store, path) as draft,
        pa.OSFile(str(draft), "wb") as file,
        pa.ipc.new_stream(file, schema) as stream,
    ):
        for batch in batches:
            stream.write_batch(batch)
