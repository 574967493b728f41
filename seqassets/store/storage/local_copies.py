"""The bounded folder in which a machine keeps what it has fetched from buckets."""

import fcntl
import os
import shutil
import threading
import time
import uuid
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from pydantic import ByteSize, TypeAdapter, ValidationError

from seqassets.errors import UsageError
from seqassets.paths import user_cache
from seqassets.store.full_disk import noting_if_full

LIMIT_VARIABLE = "SEQASSETS_CACHE_LIMIT"
DEFAULT_LIMIT = "20GB"
# A process looks at the whole folder each time that it has added this share of the limit.
_SHARE_BETWEEN_SWEEPS = 1 / 16
_SECONDS_BETWEEN_TOUCHES = 10
_SMALL_FILES_KEPT = 4096


class LocalCopies:
    """Files that all of a user's processes share. Those that were used longest ago go first.

    A file is never evicted inside a `using` block, so a limit that is too small for the files in
    use is exceeded, and nobody waits. A mapping of an evicted file stays valid.
    """

    def __init__(self, folder: Path, limit: int) -> None:
        self.folder, self.limit = folder, limit
        self._room = -1
        """The bytes that this process may add before it looks at the folder again."""
        self._sweeping = threading.Lock()
        self._small: OrderedDict[str, bytes] = OrderedDict()

    @staticmethod
    def of_this_process() -> "LocalCopies":
        limit = os.environ.get(LIMIT_VARIABLE) or DEFAULT_LIMIT
        return _local_copies(user_cache() / "copies", limit, os.getpid())

    @contextmanager
    def using(self, name: str) -> Iterator[int]:
        """The descriptor of the file `folder / name`, which is made empty if it is not there."""
        while True:
            try:
                descriptor = os.open(self.folder / name, os.O_RDWR | os.O_CREAT, 0o666)
            except FileNotFoundError:
                self.folder.mkdir(parents=True, exist_ok=True)
                continue
            try:
                fcntl.flock(descriptor, fcntl.LOCK_SH)
                # It may have been evicted between the opening and the lock.
                if self._is_named(descriptor, name):
                    # A new time makes readers check the file again, so it is not set at each use.
                    if time.time() - os.fstat(descriptor).st_mtime > _SECONDS_BETWEEN_TOUCHES:
                        os.utime(descriptor)
                    with noting_if_full(self.folder):
                        yield descriptor
                    return
            finally:
                # Closing alone would leave the file locked if another thread had forked meanwhile.
                fcntl.flock(descriptor, fcntl.LOCK_UN)
                os.close(descriptor)

    def read(self, name: str) -> bytes | None:
        """What `write` wrote. This process may still have it after it has been evicted."""
        with suppress(FileNotFoundError):
            os.utime(self.folder / name)
            return (self.folder / name).read_bytes()
        return self._small.get(name)

    def write(self, name: str, content: bytes) -> None:
        self._small[name] = content
        if len(self._small) > _SMALL_FILES_KEPT:
            self._small.popitem(last=False)
        with self.using(name) as descriptor:
            self.make_room(len(content))
            os.pwrite(descriptor, content, 0)
            os.ftruncate(descriptor, len(content))

    def adopt(self, name: str, file: Path) -> None:
        """Move a finished file in. A copy that is there already stays, as it may be in use."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self.make_room(file.stat().st_size)
        file.chmod(file.stat().st_mode | 0o200)
        draft = Path(shutil.move(file, self.folder / uuid.uuid4().hex))
        with suppress(OSError):
            (self.folder / name).hardlink_to(draft)
        draft.unlink(missing_ok=True)

    def remove(self, name: str) -> None:
        self._small.pop(name, None)
        (self.folder / name).unlink(missing_ok=True)

    def make_room(self, size: int) -> None:
        """Call this for each `size` bytes that are added to the folder."""
        with self._sweeping:
            if size <= self._room:
                self._room -= size
            else:
                self._sweep(size)

    def _sweep(self, size: int) -> None:
        files = []
        for entry in os.scandir(self.folder):
            with suppress(FileNotFoundError):
                status = entry.stat()
                files.append((status.st_mtime_ns, entry.name, status.st_blocks * 512))
        total = sum(size for _, _, size in files)
        # On a small disk, half of what could be had is left for drafts and for other programs.
        limit = min(self.limit, (total + shutil.disk_usage(self.folder).free) // 2)
        self._room = int(limit * _SHARE_BETWEEN_SWEEPS)
        for _, name, used in sorted(files):
            if total + size + self._room <= limit:
                return
            if self._evict(name):
                total -= used

    def _evict(self, name: str) -> bool:
        with suppress(FileNotFoundError), (self.folder / name).open("r+b") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            if self._is_named(file.fileno(), name):
                (self.folder / name).unlink(missing_ok=True)
            fcntl.flock(file, fcntl.LOCK_UN)
        return True

    def _is_named(self, descriptor: int, name: str) -> bool:
        with suppress(FileNotFoundError):
            return os.path.samestat(os.fstat(descriptor), (self.folder / name).stat())
        return False


@cache
def _local_copies(folder: Path, limit: str, process: int) -> LocalCopies:
    try:
        return LocalCopies(folder, TypeAdapter(ByteSize).validate_python(limit))
    except ValidationError:
        raise UsageError(
            f'{LIMIT_VARIABLE} is "{limit}", not a size. Write one such as {DEFAULT_LIMIT}.'
        ) from None
