"""What the names of a source's folders and files say: partitions, splits and bookkeeping."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from seqassets.sources.files.source_file import SourceFile, one_row_a_file

WILDCARD = re.compile(r"[*?[]")
PARTITION = re.compile(r"([^=]+)=(.*)")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# Spark passes over every name that starts with _, but people give such names to data too.
_BOOKKEEPING = re.compile(
    r"_(temporary|delta_log|change_data|spark_metadata|impala_insert_staging"
    r"|SUCCESS|(common_)?metadata|(started|committed)_(vacuum)?\d+)"
)
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}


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


def with_partitions(files: Sequence[SourceFile]) -> list[SourceFile]:
    """The files, each with a value for every key that a `key=value` folder of any of them has."""
    found = [_partition(file) for file in files]
    if not (nulls := dict.fromkeys(key for partition in found for key in partition)):
        return list(files)
    return [_with_partition(file, nulls | own) for file, own in zip(files, found, strict=True)]


def _partition(file: SourceFile) -> dict[str, str | None]:
    matches = filter(None, map(PARTITION.fullmatch, file.found_as[:-1]))
    return {unquote(m[1]): None if m[2] == _NULL_PARTITION else unquote(m[2]) for m in matches}


def _with_partition(file: SourceFile, partition: dict[str, str | None]) -> SourceFile:
    given = file.settings.constants
    partition = {key: value for key, value in partition.items() if key not in given}
    # Stand-ins among the constants put them in a reading's cache key.
    constants = given | {key: f"{key}={value!r}" for key, value in partition.items()}
    settings = file.settings.model_copy(update={"constants": constants})
    return replace(file, settings=settings, partition=partition)


def with_split_warning(files: Sequence[SourceFile], pattern: str, place: str) -> list[SourceFile]:
    """One entry's files, with a warning if those named for several splits land in one."""
    examples: dict[frozenset[str], SourceFile] = {}
    for file in files:
        if file.split == "train" and not file.settings.split_column:
            examples.setdefault(_named_splits(file), file)
    if len(names := [file.name for splits, file in examples.items() if splits]) < 2:
        return list(files)
    warning = (
        f"{names[0]} and {names[1]} are named like different splits, but both go to train. "
        f"Name the splits in {place}, as in path: {{train: ..., test: ...}}, or keep the files "
        f'together with path: {{train: "{pattern}"}}.'
    )
    # Only a file that is read shows its warnings, and any of these may be the one that is new.
    return [replace(file, warnings=(*file.warnings, warning)) for file in files]


def _named_splits(file: SourceFile) -> frozenset[str]:
    """By the words that the Hugging Face hub goes by. In the title of a song they mean nothing."""
    if one_row_a_file(file):
        words = [name.lower().rpartition("=")[2] for name in file.found_as[:-1]]
    else:
        words = re.split(r"[-._ 0-9=/]", "/".join(file.found_as).lower())
    return frozenset(_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS)
