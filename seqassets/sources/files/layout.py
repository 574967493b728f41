"""What the names of a source's folders and files say: partitions, splits and bookkeeping."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from urllib.parse import unquote

from seqassets.errors import SeqassetsError
from seqassets.sources.files.source_file import SourceFile, one_row_a_file, with_own_splits
from seqassets.sources.files.split_names import (
    TRAIN,
    UnclearSplits,
    split_order,
    splits_by_name,
    unclear_files,
)
from seqassets.sources.formats import MIDI_SUFFIXES, suffix_of
from seqassets.sources.secrets import redacted
from seqassets.sources.settings import Source

WILDCARD = re.compile(r"[*?[]")
PARTITION = re.compile(r"([^=]+)=(.*)")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# Spark passes over every name that starts with _, but people give such names to data too.
_BOOKKEEPING = re.compile(
    r"_(temporary|delta_log|change_data|spark_metadata|impala_insert_staging"
    r"|SUCCESS|(common_)?metadata|(started|committed)_(vacuum)?\d+)"
    r"|deletion_vector_.+\.bin"
    # Iceberg's versions and manifests.
    r"|(v\d+|\d{5}-[0-9a-f-]{36})(\.gz)?\.metadata\.json(\.gz)?|version-hint\.text"
    r"|snap-\d+-.+\.avro|[0-9a-f-]{36}-m\d+\.avro"
)
_SHARD = re.compile(r"(?P<before>.*\D)(?P<number>\d{5})(?P<after>-of-(?P<count>\d{5}))(?P<end>.*)")
_DOWNLOADING = (".part", ".partial", ".crdownload", ".incomplete")


def fixed_part(pattern: Path) -> Path:
    """A glob's folders before its first wildcard."""
    return next(path for path in (pattern, *pattern.parents) if not WILDCARD.search(str(path)))


def names_below(path: Path, named: Path) -> tuple[str, ...]:
    return path.parts[len(named.parts) :]


def without_bookkeeping(paths: Iterable[Path], named: Path, pattern: str) -> set[Path]:
    """Less the drafts, logs and markers of Spark and its kin, unless the pattern spells them."""
    spelled = pattern.split("/")
    return {
        path
        for path in paths
        if set(filter(_BOOKKEEPING.fullmatch, names_below(path, named))).issubset(spelled)
    }


def refuse_partial_download(
    taken: Sequence[str], passed_over: Sequence[str], pattern: str, place: str
) -> None:
    """Both lists have an entry's names. A few shards of many are a sample, but most are not."""
    for name in passed_over:
        if name.endswith(_DOWNLOADING):
            raise SeqassetsError(f"{name} is a download that has not ended. Finish or delete it.")
    series = defaultdict(list)
    for match in filter(None, map(_SHARD.fullmatch, taken)):
        series[match["before"], int(match["count"])].append(match)
    last_part = pattern.rpartition("/")[2]
    for (before, count), shards in series.items():
        # Brackets pick shards by their numbers.
        if not count / 2 < len(shards) < count or "[" in last_part:
            continue
        numbers = {int(shard["number"]) for shard in shards}
        first = int(count in numbers)
        for number in sorted(set(range(first, first + count)) - numbers):
            name = f"{before}{number:05}{shards[0]['after']}{shards[0]['end']}"
            if not WILDCARD.search(last_part) or fnmatch(name.rpartition("/")[2], last_part):
                raise SeqassetsError(
                    f"{name} is missing, though {len(shards):,} of its {count:,} shards are there. "
                    f"Download it. To read only those, give {place} a glob with brackets:\n"
                    f'  path: "{before.rpartition("/")[0] or "."}/*[0-9]-of-*"'
                )


def with_partitions(files: Sequence[SourceFile]) -> list[SourceFile]:
    """The files, each with a value for every key that a `key=value` folder of any of them has."""
    found = [_partition(file) for file in files]
    if not (nulls := dict.fromkeys(key for partition in found for key in partition)):
        return list(files)
    return [_with_partition(file, nulls | own) for file, own in zip(files, found, strict=True)]


def _partition(file: SourceFile) -> dict[str, str | None]:
    matches = filter(None, map(PARTITION.fullmatch, file.found_as[:-1]))
    found = {unquote(m[1]): None if m[2] == _NULL_PARTITION else unquote(m[2]) for m in matches}
    if not file.delta:
        return found
    # The log has the table's own names, and the partitions that have no folder. As for any
    # source, a folder that the path spells out gives no column.
    folders = (unquote(m[1]) for m in map(PARTITION.fullmatch, file.path.parts) if m)
    spelled = set(folders) - found.keys()
    logged = file.delta.partition
    own = {key: found.get(key, value) for key, value in logged.items() if key not in spelled}
    return {key: value for key, value in found.items() if not key.startswith("col-")} | own


def _with_partition(file: SourceFile, partition: dict[str, str | None]) -> SourceFile:
    given = file.settings.constants
    partition = {key: value for key, value in partition.items() if key not in given}
    # Stand-ins among the constants put them in a reading's cache key.
    constants = given | {key: f"{key}={value!r}" for key, value in partition.items()}
    settings = file.settings.model_copy(update={"constants": constants})
    return replace(file, settings=settings, partition=partition)


def with_named_splits(files: Sequence[SourceFile], source: Source, place: str) -> list[SourceFile]:
    """The files in the splits that their names give, unless the project file names the splits."""
    if source.names_splits:
        return list(files)
    files = list(map(with_own_splits, files))
    free = [file for file in files if not file.is_saved_split and not file.settings.split_column]
    try:
        splits = splits_by_name(
            [file.name for file in free], are_titles=all(map(one_row_a_file, free))
        )
    except UnclearSplits as unclear:
        raise unclear_files(unclear, redacted(source.path), place) from None
    if splits:
        files = [replace(file, split=splits.get(file.name, file.split)) for file in files]
        files.sort(key=lambda file: split_order(file.split))
    return [
        replace(file, members_name_splits=True) if _is_train_archive(file) else file
        for file in files
    ]


def _is_train_archive(file: SourceFile) -> bool:
    is_midi = file.settings.format == "midi" and not file.settings.split_column
    return is_midi and file.split == TRAIN and suffix_of(file.path) not in MIDI_SUFFIXES
