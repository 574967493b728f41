"""Objects: the immutable files that hold all of a store's data, each named by its checksum."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from seqassets.store.hashing import checksum
from seqassets.store.integrity import DamagedFile, check_file, keeping_check, remember_sound
from seqassets.store.layout import REPAIR, Store
from seqassets.store.records import StoredFile
from seqassets.store.storage.base import DamagedObject, Ranges


@contextmanager
def local_file(store: Store, file: StoredFile, ranges: Ranges | None = None) -> Iterator[Path]:
    """A file to open inside the block, which has these ranges of the object. It is not checked."""
    with ExitStack() as stack:
        try:
            path = stack.enter_context(store.storage.local_file(file.key, ranges))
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
        yield check_file(store, path, file.checksum)


def read_object(store: Store, file: StoredFile) -> bytes:
    with checked_file(store, file) as path:
        return path.read_bytes()


def is_whole(store: Store, file: StoredFile) -> bool:
    with suppress(DamagedFile), checked_file(store, file):
        return True
    return False


def describe_file(path: Path, name: str) -> StoredFile:
    return StoredFile(name=name, size=path.stat().st_size, checksum=checksum(path))


def put_object(store: Store, draft: Path, file: StoredFile, cuts: Iterable[int] = ()) -> None:
    """Move a finished file into the store, unless it has that object already, undamaged."""
    if is_whole(store, file):
        return
    # Public folders hold hard links to it, and an edit there would damage the object.
    draft.chmod(draft.stat().st_mode & ~0o222)
    with ExitStack() as stack:
        if not store.url:
            remember_sound(store, draft.stat(), file.checksum)
            final = store.private / file.key
            stack.enter_context(keeping_check(store, draft, file.checksum, moves_to=final))
        store.storage.put_file(file.key, draft, cuts)
