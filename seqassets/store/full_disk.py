"""Saying which disk is full. A failed write to an open file does not name that file."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeGuard

from seqassets.paths import user_cache

PRIVATE = ".seqassets"
"""The folder in a store that holds its own files."""

# A write that fails may leave the last blocks free.
_FULL_BELOW_BYTES = 1 << 20


def is_out_of_space(error: BaseException) -> TypeGuard[OSError]:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def noting_if_full(folder: str | Path) -> Iterator[None]:
    """Put `folder` in an error of a full disk, if its own is full.

    Use it inside any block that removes drafts, since afterwards the disk has room again.
    """
    try:
        yield
    except OSError as error:
        if is_out_of_space(error) and not error.filename:
            # A quota leaves the disk with room, so the folder at hand is the best guess.
            is_here = error.errno == errno.EDQUOT or _is_full(Path(folder))
            error.filename = str(folder) if is_here else None
        raise


def describe_full_disk(error: OSError) -> str:
    """The disk, what of ours lies on it, and how to move that."""
    cause, again = os.strerror(error.errno or errno.ENOSPC), "run again; finished shards stay."
    cache, temporary = user_cache().resolve(), Path(tempfile.gettempdir()).resolve()
    # Of the two files of a copy, the second is the one that was written.
    named = error.filename2 or error.filename
    path = Path(named).resolve() if isinstance(named, str | Path) else None
    if not (path := path or next(filter(_is_full, (cache, temporary, Path.cwd())), None)):
        return (
            f"{cause}. Look at the disks of the store, the cache ({cache}) and the temporary "
            f"folder ({temporary}). Free some space and {again}"
        )
    places = (path, *path.parents)
    store = next((place.parent for place in places if place.name == PRIVATE), None)
    # `plan` builds its samples in a store inside a temporary folder.
    own_folder = next((place for place in places if place.parent == temporary), temporary)
    is_temporary = path == temporary or own_folder.name.startswith(tempfile.gettempprefix())
    if cache in places:
        what, move = f"the cache ({cache})", "set SEQASSETS_CACHE to a folder on another disk"
    elif store and not (is_temporary and store == own_folder):
        what, move = f"the store ({store})", "run seqassets gc"
    elif is_temporary and temporary in places:
        what, move = f"the temporary folder ({temporary})", "set TMPDIR to a folder on another disk"
    else:
        what, move = str(path), "write elsewhere"
    disk = next(place for place in places if os.path.ismount(place))
    return (
        f"{cause}: the disk at {disk}, which holds {what}, is full. Free some space there or "
        f"{move}, and {again}"
    )


def _is_full(folder: Path) -> bool:
    with suppress(OSError):
        return shutil.disk_usage(folder).free < _FULL_BELOW_BYTES
    return False
