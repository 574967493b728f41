"""One table over more files than a process may map, which on Linux is about 65,000."""

import errno
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from seqassets.errors import SeqassetsError
from seqassets.store.cache import is_cached, write_cached_table
from seqassets.store.hashing import digest
from seqassets.wording import size

if TYPE_CHECKING:
    from seqassets.store.shards.rows import PartFile

# Libraries, threads and allocators need mappings too, and a few files always fit among theirs.
_SPARE_MAPPINGS = 8192
_FEW_FILES = 32
_REMEDY = "Raise the limit with sysctl -w vm.max_map_count=1048576, or raise shard_rows:."


def can_map(files: Sequence["PartFile"]) -> bool:
    """Whether this process has room to map all of these files at once."""
    if len(files) <= _FEW_FILES or sys.platform != "linux":
        return True
    # The shards that are read in place from one file share its mapping.
    sources = {file.path for file in files if file.in_place}
    return len(sources) + sum(not file.in_place for file in files) <= free_mappings()


def free_mappings() -> int:
    limit = int(Path("/proc/sys/vm/max_map_count").read_bytes())
    return limit - Path("/proc/self/maps").read_bytes().count(b"\n") - _SPARE_MAPPINGS


def joined_copy(files: Sequence["PartFile"]) -> Path:
    """One Arrow file in the store's cache with the rows of all of these. It is made only once."""
    store = files[0].store
    assert store, "these files come from part_files"
    # No part has this hash, so `gc` frees the copy once nothing is reading the store.
    path = store.part_cache(digest([file.part.content for file in files])) / "joined.arrow"
    if is_cached(store, path):
        return path
    from filelock import FileLock

    needed = sum(file.part.size for file in files)
    cause = f"{len(files):,} shards are more than this process can map"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # The first worker makes it, and the others wait.
        with FileLock(path.with_suffix(".lock")):
            if not is_cached(store, path):
                if needed > shutil.disk_usage(path.parent).free:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                note = f"{cause}, so their {size(needed)} are copied to one file, once. {_REMEDY}"
                print(note, file=sys.stderr)
                batches = (batch for file in files for batch in file.batches())
                write_cached_table(store, path, files[0].schema(), batches)
    except OSError as error:
        raise SeqassetsError(
            f"{cause}, and a copy of their {size(needed)} cannot be written in {path.parent}: "
            f"{error.strerror or error}. {_REMEDY}"
        ) from error
    return path
