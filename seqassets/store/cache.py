"""Results in the store that can be worked out again. A damaged one counts as absent.

A cached file ends with the checksum of all before it. Every machine that has the store sees it.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path, PurePath
from typing import TypeVar

import pyarrow as pa
from pydantic import BaseModel
from xxhash import xxh3_128_hexdigest

from seqassets.store.hashing import checksum
from seqassets.store.integrity import hash_and_remember, is_sound, keeping_check
from seqassets.store.layout import DamagedRecord, Store
from seqassets.store.shards.arrow_files import map_arrow
from seqassets.store.storage.base import DamagedObject, Ranges

R = TypeVar("R", bound=BaseModel)

_SEAL_BYTES = 32


@contextmanager
def cached_file(store: Store, key: PurePath, ranges: Ranges | None = None) -> Iterator[Path | None]:
    """A local file to open inside the block, which holds these ranges as they were written."""
    with ExitStack() as stack:
        try:
            path = stack.enter_context(store.storage.local_file(str(key), ranges))
        except (FileNotFoundError, NotADirectoryError):
            path = None
        except DamagedObject:
            path = None
            # While it is there, `is_cached` would keep it from being made again.
            with suppress(OSError):
                store.storage.delete([str(key)])
        # A bucket's storage checks what it fetches, and the rest of the file may not be here.
        yield path if path and (store.url or _has_its_seal(store, path)) else None


def _has_its_seal(store: Store, path: Path) -> bool:
    with suppress(OSError, ValueError), path.open("rb") as file:
        size = file.seek(-_SEAL_BYTES, os.SEEK_END)
        return is_sound(store, path, file.read().decode("ascii"), size)
    return False


def is_sealed(content: bytes) -> bool:
    """Whether these are all the bytes of a cached file, as they were written."""
    return xxh3_128_hexdigest(content[:-_SEAL_BYTES]).encode() == content[-_SEAL_BYTES:]


def is_cached(store: Store, key: PurePath) -> bool:
    """Whether the file is there. A folder's is checked now, and a bucket's when it is fetched."""
    if store.url:
        return store.storage.stat(str(key)) is not None
    with cached_file(store, key) as path:
        return path is not None


def are_cached(store: Store, keys: Iterable[PurePath]) -> Sequence[bool]:
    return store.storage.each(partial(is_cached, store), keys)


@contextmanager
def caching(store: Store, key: PurePath, cuts: Iterable[int] = ()) -> Iterator[Path]:
    """Gives a draft to write. If the block ends well, the draft is sealed and put at `key`.

    `cuts` are the offsets at which ranged reads will start and stop. They are read at the end, so
    the block can add to them. The file is not synced, since one cut short fails its checksum.
    """
    with store.scratch() as folder:
        yield (draft := folder / key.name)
        seal = checksum(draft) if store.url else hash_and_remember(store, draft)
        with ExitStack() as stack:
            if not store.url:
                final = store.private / key
                stack.enter_context(keeping_check(store, draft, seal, moves_to=final))
            with draft.open("ab") as file:
                file.write(seal.encode("ascii"))
            store.storage.put_file(str(key), draft, cuts, durable=False)


def read_cached_bytes(store: Store, key: PurePath) -> bytes | None:
    with cached_file(store, key) as path:
        return path.read_bytes()[:-_SEAL_BYTES] if path else None


def read_cached_table(store: Store, key: PurePath) -> pa.Table | None:
    """The table, mapped from disk."""
    with cached_file(store, key) as path:
        return map_arrow(path) if path else None


def read_cached_range(store: Store, key: PurePath, start: int, stop: int) -> pa.Buffer | None:
    """Some of the file's bytes. From a bucket, little else is fetched."""
    with cached_file(store, key, [(start, stop)]) as path:
        if not path:
            return None
        with pa.OSFile(str(path)) as file:
            file.seek(start)
            return file.read_buffer(stop - start)


def write_cached_table(
    store: Store, key: PurePath, schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> None:
    with (
        caching(store, key) as draft,
        pa.OSFile(str(draft), "wb") as file,
        pa.ipc.new_stream(file, schema) as stream,
    ):
        for batch in batches:
            stream.write_batch(batch)


def read_cached_record(store: Store, model: type[R], key: PurePath) -> R | None:
    with suppress(DamagedRecord):
        return store.read(model, str(key))
    return None


def cached_record(store: Store, model: type[R], key: PurePath, make: Callable[[], R]) -> R:
    """A record in the cache. One that is missing or damaged is made again."""
    if known := read_cached_record(store, model, key):
        return known
    record = make()
    with suppress(OSError):  # A store may be read-only.
        store.write(str(key), record)
    return record
