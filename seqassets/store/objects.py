"""Objects: the immutable files that hold all of a store's data, each named by its checksum."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pyarrow as pa
import xxhash

from seqassets.store.hashing import checksum
from seqassets.store.integrity import (
    DamagedFile,
    check_file,
    is_sound,
    keeping_check,
    remember_sound,
)
from seqassets.store.layout import REPAIR, Store
from seqassets.store.records import StoredFile
from seqassets.store.storage.base import DamagedObject, Ranges

# Up to this size, one request for all of an object is quicker than several for parts of it.
_SMALL_BYTES = 1 << 16


@contextmanager
def local_file(store: Store, file: StoredFile, ranges: Ranges | None = None) -> Iterator[Path]:
    """A file to open inside the block, which has these ranges of the object. It is not checked."""
    wanted = ranges if file.size > _SMALL_BYTES else None
    with ExitStack() as stack:
        try:
            path = stack.enter_context(store.storage.local_file(file.key, wanted))
        except FileNotFoundError as error:
            raise DamagedFile(f"{store.storage.name(file.key)} is missing. {REPAIR}") from error
        except DamagedObject as error:
            raise damaged(store, file) from error
        yield path


def damaged(store: Store, file: StoredFile) -> DamagedFile:
    name = store.storage.name(file.key)
    return DamagedFile(f"{name} is damaged: it fails its checksum. {REPAIR}")


@contextmanager
def checked_file(store: Store, file: StoredFile) -> Iterator[Path]:
    """A file to open inside the block. Raises `DamagedFile` unless it has the object's checksum."""
    with local_file(store, file) as path:
        # A bucket's storage has just checked each frame.
        yield path if store.url else check_file(store, path, file.checksum)


def read_object(store: Store, file: StoredFile) -> bytes:
    with checked_file(store, file) as path:
        return path.read_bytes()


def map_object(store: Store, file: StoredFile) -> pa.Buffer:
    with checked_file(store, file) as path, pa.memory_map(str(path)) as source:
        return source.read_buffer()


def lasting_file(store: Store, file: StoredFile) -> Path:
    """A path that stays valid, for a library that opens files by name. It is not checked.

    An object of a bucket is then kept on this machine, beside the bounded cache, until `gc`.
    """
    path = store.private / file.key
    if store.url and not is_sound(store.local, path, file.checksum):
        with store.scratch() as folder:
            store.local.storage.put_file(file.key, link_or_copy(store, file, folder / "object"))
    return path


def link_or_copy(store: Store, file: StoredFile, target: Path) -> Path:
    """Give `target` the object's bytes, checked. It must not be written to."""
    with checked_file(store, file) as path:
        try:
            target.hardlink_to(path)
        except OSError:
            shutil.copyfile(path, target)
    return target


def is_whole(store: Store, file: StoredFile) -> bool:
    """Whether the store itself has the object, undamaged. A local copy may outlast it."""
    if not store.url:
        with suppress(DamagedFile), checked_file(store, file):
            return True
    else:
        with suppress(FileNotFoundError, DamagedObject):
            return stored_checksum(store, file.key) == file.checksum
    return False


def stored_checksum(store: Store, key: str) -> str:
    hasher = xxhash.xxh3_128()
    for block in store.storage.blocks(key):
        hasher.update(block)
    return hasher.hexdigest()


def describe_file(path: Path, name: str) -> StoredFile:
    return StoredFile(name=name, size=path.stat().st_size, checksum=checksum(path))


def put_object(store: Store, draft: Path, file: StoredFile, cuts: Iterable[int] = ()) -> None:
    """Move a finished file into the store. It takes the place of a damaged one."""
    if store.url:
        # Asking first would cost a request for each object, and few are there already.
        store.storage.put_file(file.key, draft, cuts)
    elif not is_whole(store, file):
        # Public folders hold hard links to it, and an edit there would damage the object.
        draft.chmod(draft.stat().st_mode & ~0o222)
        remember_sound(store, draft.stat(), file.checksum)
        with keeping_check(store, draft, file.checksum, moves_to=store.private / file.key):
            store.storage.put_file(file.key, draft, cuts)
