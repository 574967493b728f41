"""Which of a source's files are read together, and so share shards."""

from collections.abc import Mapping, Sequence

import xxhash

from seqassets.sources.files.source_file import SourceFile, default_shard_rows, one_row_a_file
from seqassets.sources.settings import Source
from seqassets.store.records import SourceStamp

Group = Sequence[SourceFile]

# On average a group ends after this many files or bytes, whichever comes first.
_GROUP_FILES = 256
_GROUP_BYTES = 32_000_000
_SMALL_BYTES = 1_000_000
_MANY_FILES = 200


def group_files(
    files: Sequence[SourceFile], stamps: Mapping[str, SourceStamp], source: Source
) -> list[Group]:
    """Each file is alone, unless it gives only one row or the source has `group_files`."""
    groups: list[list[SourceFile]] = []
    for file in files:
        last = groups[-1][-1] if groups else None
        if not last or last.split != file.split:
            joins = False
        elif source.group_files:
            is_large = stamps[file.name].size >= _GROUP_BYTES
            joins = not is_large and not _ends_group(last, stamps[last.name].size)
        else:
            has_room = len(groups[-1]) < (source.shard_rows or default_shard_rows(file))
            joins = has_room and one_row_a_file(last) and one_row_a_file(file)
        if last and joins and (last.settings, last.partition) == (file.settings, file.partition):
            groups[-1].append(file)
        else:
            groups.append([file])
    return list(groups)


def advise_grouping(
    groups: Sequence[Group], stamps: Mapping[str, SourceStamp], source: Source, place: str
) -> str | None:
    """A warning for a source whose many small files would each make a shard."""
    small = sum(len(group) == 1 and stamps[group[0].name].size < _SMALL_BYTES for group in groups)
    if source.group_files is not None or source.max_shards or small < _MANY_FILES:
        return None
    return (
        f"{place} has {small:,} files under 1 MB. Each makes a shard in every stage, which is "
        "slow. Set group_files: true so that they share shards, or false to confirm this."
    )


def _ends_group(file: SourceFile, size: int) -> bool:
    """The file's own name and size decide, so adding or changing one moves no other group's end."""
    name = "/".join(file.found_as or [file.path.name])
    draw = xxhash.xxh3_64_intdigest(name.encode(errors="replace")) / 2**64
    return draw < max(1 / _GROUP_FILES, size / _GROUP_BYTES)
