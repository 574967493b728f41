"""Checking a stored file against its checksum before it is used, once and not at each read.

A passed check holds while the file's size and times stay the same, and only for those who opened
the store before it was made. So a build and its workers share their checks, and the next build
makes its own, which finds damage that changed no time.
"""

import errno
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import xxhash

from seqassets.errors import SeqassetsError
from seqassets.store.hashing import read_blocks
from seqassets.store.layout import MANIFEST, REPAIR, Store, read_record
from seqassets.store.records import Manifest

# Each process hashes a smaller file for itself, which is quicker than leaving a note.
_WORTH_SHARING_BYTES = 1 << 20

# By inode: the state in which this process last found the file sound, and when.
_PASSED: dict[int, tuple[str, int]] = {}


class DamagedFile(SeqassetsError):
    """A stored file is missing, or does not have its checksum."""


def check_file(store: Store, path: Path, expected: str) -> Path:
    """Give the path back if the file has the checksum `expected`, or else raise `DamagedFile`."""
    if is_sound(store, path, expected):
        return path
    # A repair may have rebuilt the shard since the caller's record of it was written. The same
    # rows can then lie in other bytes, which the shard's own manifest describes.
    manifest = read_record(Manifest, path.with_name(MANIFEST))
    rebuilt = (
        [file.checksum for file in manifest.files if file.name == path.name] if manifest else []
    )
    if rebuilt and rebuilt != [expected] and is_sound(store, path, rebuilt[0]):
        return path
    problem = "is damaged: it fails its checksum" if path.exists() else "is missing"
    raise DamagedFile(f"{path} {problem}. {REPAIR}")


def is_sound(store: Store, path: Path, expected: str, size: int | None = None) -> bool:
    """Whether the file, or its first `size` bytes, has this checksum."""
    try:
        if _passed_at(store, path.stat(), expected):
            return True
        with _one_process_at_a_time(path):
            is_checked = bool(_passed_at(store, path.stat(), expected))
            return is_checked or hash_and_remember(store, path, size) == expected
    except OSError as error:
        # Any other error, such as a lost mount, says nothing of the file.
        if error.errno not in (errno.ENOENT, errno.EIO):
            raise
        return False


def hash_and_remember(store: Store, path: Path, size: int | None = None) -> str:
    """The file's checksum. A check against that checksum then passes without reading the file."""
    status, hasher = path.stat(), xxhash.xxh3_128()
    for block in read_blocks(path, size):
        hasher.update(block)
    remember_sound(store, status, hasher.hexdigest())
    return hasher.hexdigest()


def remember_sound(store: Store, status: os.stat_result, checksum: str) -> None:
    """Record that a file in this state has just been found to have this checksum."""
    # A worker's clock may be behind that of the machine that opened the store.
    _remember(store, status, checksum, max(time.time_ns(), store.opened_at))


def has_passed(store: Store, status: os.stat_result, expected: str) -> bool:
    """Whether a check of the whole file still holds."""
    return bool(_passed_at(store, status, expected))


@contextmanager
def keeping_check(
    store: Store, path: Path, expected: str, moves_to: Path | None = None
) -> Iterator[None]:
    """Let a passed check outlast a step that changes the file's times, and no checked byte."""
    passed_at = _passed_at(store, path.stat(), expected)
    yield
    if passed_at:
        _remember(store, (moves_to or path).stat(), expected, passed_at)


def _state(status: os.stat_result, checksum: str) -> str:
    return f"{checksum} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _passed_at(store: Store, status: os.stat_result, expected: str) -> int | None:
    """When any process found the file sound, if that check still holds."""
    state = _state(status, expected)
    seen, when = _PASSED.get(status.st_ino, ("", 0))
    if (seen != state or when < store.opened_at) and status.st_size >= _WORTH_SHARING_BYTES:
        with suppress(OSError, ValueError):
            note = (store.local_cache("checked") / f"{expected}.{status.st_ino}").read_text()
            seen, _, digits = note.rpartition(" ")
            _PASSED[status.st_ino] = seen, (when := int(digits))
    return when if seen == state and when >= store.opened_at else None


def _remember(store: Store, status: os.stat_result, checksum: str, when: int) -> None:
    state = _state(status, checksum)
    _PASSED[status.st_ino] = state, when
    if status.st_size >= _WORTH_SHARING_BYTES:
        _write_note(store, f"{checksum}.{status.st_ino}", f"{state} {when}".encode())


def _write_note(store: Store, name: str, content: bytes) -> None:
    """A note that is lost or torn only costs another check, so the store may be read-only."""
    with suppress(OSError):
        store.local_cache("checked").mkdir(parents=True, exist_ok=True)
        (store.local_cache("checked") / name).write_bytes(content)


@contextmanager
def _one_process_at_a_time(path: Path) -> Iterator[None]:
    """Workers that need the same file wait for the first one's note, where locks are supported."""
    with path.open("rb") as file:
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            # Closing the file would leave it locked if another thread had forked meanwhile.
            with suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_UN)
