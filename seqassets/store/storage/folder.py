"""Storage in a folder. Each key is a plain file, which readers map where it lies."""

import errno
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from seqassets.store.durable import sync
from seqassets.store.full_disk import noting_if_full
from seqassets.store.hashing import read_blocks
from seqassets.store.storage.base import Entry, Ranges, Storage

_ABSENT = (FileNotFoundError, NotADirectoryError)
_NO_HARD_LINKS = (errno.EPERM, errno.ENOSYS, errno.EOPNOTSUPP, errno.EMLINK)


@dataclass(frozen=True)
class FolderStorage(Storage):
    """Files whose names start with a dot are drafts and locks, and are not keys."""

    folder: Path

    def name(self, key: str) -> str:
        return f"{self.folder}/{key}"

    def get(self, key: str) -> bytes | None:
        with suppress(*_ABSENT), open(self.name(key), "rb", buffering=0) as file:  # noqa: PTH123
            return file.read()
        return None

    def put(self, key: str, content: bytes, *, durable: bool = True) -> None:
        with self._draft(key, content) as draft:
            self.put_file(key, draft, durable=durable)

    def put_if_absent(self, key: str, content: bytes) -> bool:
        path = self.folder / key
        with self._draft(key, content) as draft:
            sync(draft)
            try:
                _name_if_absent(draft, path)
            except FileExistsError:
                return False
        sync(path.parent)
        return True

    def put_file(
        self, key: str, draft: Path, cuts: Iterable[int] = (), *, durable: bool = True
    ) -> None:
        path = self.folder / key
        if durable:
            sync(draft)
        while True:
            try:
                draft.replace(path)
                break
            except FileNotFoundError:
                draft.lstat()
                _make_folder(path.parent)
        if durable:
            sync(path.parent)

    @contextmanager
    def local_file(self, key: str, ranges: Ranges | None = None) -> Iterator[Path]:
        (path := self.folder / key).stat()
        yield path

    def blocks(self, key: str) -> Iterator[memoryview]:
        return read_blocks(self.folder / key)

    def stat(self, key: str) -> Entry | None:
        with suppress(*_ABSENT):
            status = os.lstat(self.name(key))
            return Entry(key, status.st_size, status.st_mtime)
        return None

    def list(self, prefix: str) -> Sequence[Entry]:
        top = len(self.name(""))
        keys = (
            f"{folder[top:]}/{name}"
            for folder, _, names in os.walk(self.name(prefix))
            for name in names
            if not name.startswith(".")
        )
        return sorted(filter(None, map(self.stat, keys)))

    def children(self, prefix: str) -> Sequence[str]:
        with suppress(*_ABSENT):
            names = os.listdir(self.name(prefix))  # noqa: PTH208
            return sorted(name for name in names if not name.startswith("."))
        return []

    def delete(self, keys: Iterable[str]) -> None:
        # A read-only file system refuses even to delete a file that it does not have.
        for key in filter(self.stat, keys):
            (self.folder / key).unlink(missing_ok=True)
            # Folders that are left empty go too, apart from those at the top.
            with suppress(OSError):
                while "/" in (key := key.rpartition("/")[0]):
                    (self.folder / key).rmdir()

    @contextmanager
    def _draft(self, key: str, content: bytes) -> Iterator[Path]:
        path = self.folder / key
        draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
        try:
            while True:
                try:
                    with noting_if_full(path.parent):
                        draft.write_bytes(content)
                    break
                except FileNotFoundError:
                    _make_folder(path.parent)
            yield draft
        finally:
            with suppress(OSError):
                draft.unlink()


def _make_folder(folder: Path) -> None:
    """`delete` may remove the empty folder again at any moment, so callers try until it stays."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (FileNotFoundError, FileExistsError):
        if any(path.is_symlink() and not path.exists() for path in (folder, *folder.parents)):
            raise


def _name_if_absent(draft: Path, path: Path) -> None:
    """Give the draft the name `path`, or raise `FileExistsError`."""
    try:
        path.hardlink_to(draft)
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
        from filelock import FileLock

        with FileLock(path.with_name(".lock")):
            if path.exists():
                raise FileExistsError(path) from None
            draft.rename(path)
