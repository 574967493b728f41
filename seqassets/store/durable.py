"""Writes that a crash cannot leave half done: a temporary name, a sync, and one rename."""

import errno
import os
import shutil
import sys
import uuid
from pathlib import Path

from seqassets.store.full_disk import noting_if_full


def sync(path: Path) -> None:
    """Flush a file, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def start_flushing(path: Path, start: int, stop: int) -> None:
    """Start writing these bytes to the disk in the background, so that a later `sync` is short."""
    # On this advice Linux starts to write dirty pages, and drops only clean ones from its cache.
    _advise_unneeded(path, start, stop - start)


def drop_from_page_cache(path: Path) -> None:
    """Drop a synced file from the page cache. A later reader gets it from the disk."""
    _advise_unneeded(path, 0, 0)


def _advise_unneeded(path: Path, start: int, length: int) -> None:
    if sys.platform == "linux":
        with path.open("rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), start, length, os.POSIX_FADV_DONTNEED)


def write_file(path: Path, content: str | bytes) -> None:
    """Make `path` hold `content`. A reader sees the old file or the new one."""
    temporary = _temporary_beside(path)
    try:
        with noting_if_full(path.parent):
            temporary.write_bytes(content.encode() if isinstance(content, str) else content)
        move_file(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def move_file(draft: Path, final: Path) -> None:
    """Sync a finished file, and rename it into place."""
    sync(draft)
    final.parent.mkdir(parents=True, exist_ok=True)
    draft.replace(final)
    sync(final.parent)


def point_link(link: Path, target: Path) -> None:
    """Make `link` a relative link to `target`, in one step."""
    temporary = _temporary_beside(link)
    temporary.symlink_to(os.path.relpath(target, link.parent))
    temporary.replace(link)
    sync(link.parent)


def publish_folder(draft: Path, final: Path) -> bool:
    """Move a finished folder into place. Gives False if another build's was there first."""
    for folder, _, names in os.walk(draft):
        for name in names:
            path = Path(folder, name)
            status = path.lstat()
            # Skip links, whose targets were synced when their own shards were published.
            if status.st_nlink == 1 and not path.is_symlink():
                sync(path)
        sync(Path(folder))
    final.parent.mkdir(parents=True, exist_ok=True)
    try:
        draft.rename(final)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        shutil.rmtree(draft)
        return False
    sync(final.parent)
    return True


def _temporary_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex}")
