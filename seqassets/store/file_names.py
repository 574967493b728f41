"""The names under which the files that stages write appear in an asset's folder."""

from collections import Counter
from collections.abc import Iterator

from seqassets.store.records import Shard, StoredFile, Version

FILE_NUMBER = "{number}"
"""In a file's name, it stands for the file's place among all of that name, in shard order.

A shard does not know its place, so it stays valid when another is put before it.
"""

# The Hub takes 10,000 files in a folder, and a push keeps the earlier version until it is done.
_MOST_FILES_IN_A_FOLDER = 4_999
_FILES_IN_A_SUBFOLDER = 1_000


def numbered_name(number: int, count: int) -> str:
    """What stands for `FILE_NUMBER` in one of `count` files. Very many are put in subfolders."""
    if count <= _MOST_FILES_IN_A_FOLDER:
        return f"{number:05d}"
    return f"{number // _FILES_IN_A_SUBFOLDER:03d}/{number:06d}"


def file_count(version: Version | None) -> int | None:
    """How many files an asset of files has. None for an asset of rows."""
    if version is None or version.arrow_schema:
        return None
    return sum(len(shard.manifest.own_files) for shard in version.shards)


def public_names(version: Version) -> Iterator[tuple[str, Shard, StoredFile]]:
    """Each file that a stage wrote itself: its public name, its shard and its record."""
    counts = Counter(name for shard in version.shards for name in shard.manifest.own_files)
    seen: Counter[str] = Counter()
    for shard in version.shards:
        for name, file in shard.manifest.own_files.items():
            yield name.replace(FILE_NUMBER, numbered_name(seen[name], counts[name])), shard, file
            seen[name] += 1
