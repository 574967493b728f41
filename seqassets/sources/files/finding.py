"""From the patterns of `path:` to files."""

import glob
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from seqassets.errors import SeqassetsError
from seqassets.paths import expand_home
from seqassets.sources.files.choosing import (
    PARTITION,
    choose,
    fixed_part,
    names_below,
    natural_order,
    passed_over_warning,
    refuse_partial_download,
    without_bookkeeping,
)
from seqassets.sources.files.companions import with_companions
from seqassets.sources.files.remote.finding import find_remote
from seqassets.sources.files.remote.server import Server
from seqassets.sources.files.saved_datasets import refuse_saved_datasets, saved_datasets
from seqassets.sources.files.source_file import SourceFile, one_row_a_file, with_own_splits
from seqassets.sources.files.split_names import (
    TRAIN,
    UnclearSplits,
    split_order,
    splits_by_name,
    unclear_files,
)
from seqassets.sources.files.table_folders import Current, Folders, current_files
from seqassets.sources.formats import MIDI_SUFFIXES, suffix_of
from seqassets.sources.secrets import OPTIONS, redacted, scheme_of
from seqassets.sources.settings import Entry, Source

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def find_files(
    source: Source, root: Path, place: str, exclude: Path | None = None
) -> list[SourceFile]:
    """The source's files, entry by entry, each entry's in natural order. Reads no rows."""
    files: dict[tuple[object, str, str], SourceFile] = {}
    by_entry = list(_find_entries(source, _absolute(root), place, exclude))
    taken = {file.name for _, found, _ in by_entry for file in found}
    for entry, found, passed_over in by_entry:
        refuse_partial_download([file.name for file in found], passed_over, entry.pattern, place)
        warnings = passed_over_warning([name for name in passed_over if name not in taken], place)
        # Keys say nothing about the rows, and must go no further than the client that needs them.
        settings = entry.settings.model_copy(update={OPTIONS: {}})
        spelled = settings.model_dump_json()
        found = [with_companions(replace(file, settings=settings)) for file in found]
        for file in found:
            key = (file.name if file.remote else file.path, file.split, spelled)
            files.setdefault(key, replace(file, warnings=(*warnings, *file.warnings)))
            warnings = ()
    return _with_partitions(_with_named_splits(list(files.values()), source, place))


def _find_entries(
    source: Source, root: Path, place: str, exclude: Path | None
) -> Iterator[tuple[Entry, list[SourceFile], list[str]]]:
    """Each entry, with the files that it takes and the names of those that it passes over."""
    names_at_urls: dict[str, dict[str, str]] = {}
    servers: dict[str, Server] = {}
    for entry in source.entries():
        if scheme_of(entry.pattern):
            server = Server(entry.pattern, entry.settings.storage_options, place)
            server = servers.setdefault(server.key, server)
            found, passed_over = find_remote(server, entry, source, place)
            yield entry, [_with_own_name(file, names_at_urls) for file in found], passed_over
        else:
            yield entry, *_find_local(entry, source, root, place, exclude)


def _with_own_name(file: SourceFile, given: dict[str, dict[str, str]]) -> SourceFile:
    """URLs that differ only in what their names leave out are told apart by a number."""
    assert file.remote
    names = given.setdefault(file.name, {})
    numbered = f"{file.name}#{len(names) + 1}" if names else file.name
    return replace(file, name=names.setdefault(file.remote.path.identity, numbered))


def _find_local(
    entry: Entry, source: Source, root: Path, place: str, exclude: Path | None
) -> tuple[list[SourceFile], list[str]]:
    pattern = expand_home(entry.pattern)
    base = None if pattern.is_absolute() else root
    literal = _absolute(root / pattern)
    named = literal if literal.exists() else _absolute(root / fixed_part(pattern))
    names = glob.glob(str(pattern), root_dir=root)  # noqa: PTH207
    folders = sorted((_absolute(root / name) for name in names), key=natural_order)
    passed_over: list[Path] = []
    paths: Current = {}
    if not (taken := saved_datasets(folders or [literal], entry, source, place)):
        around = Folders(named, literal, _files_under, Path.read_bytes)
        paths, passed_over = _expand(entry, root, around, exclude and exclude.resolve(), place)
        taken = [(None, path) for path in paths]
    files = [
        SourceFile(
            path,
            _name(path, base),
            split or entry.split,
            entry.settings,
            found_as=names_below(path, named),
            delta=paths.get(path),
            is_saved_split=bool(split),
        )
        for split, path in taken
    ]
    return files, [_name(path, base) for path in passed_over]


def _expand(
    entry: Entry, root: Path, around: Folders, store: Path | None, place: str
) -> tuple[Current, list[Path]]:
    """The files that an entry takes, and those that it passes over."""
    where, literal = f'"{entry.pattern}" in {place}.path', around.pattern
    if _within(literal, store):
        raise SeqassetsError(f"{where} is inside the store. Keep source files outside it.")
    if literal.is_dir():
        matches = [literal]
    elif literal.exists():
        return {literal: None}, []
    else:
        names = glob.glob(str(expand_home(entry.pattern)), root_dir=root, recursive=True)  # noqa: PTH207
        matches = [_absolute(root / name) for name in names]
    direct = {path for path in matches if not path.is_dir() and not _within(path, store)}
    seen: set[Path] = set()
    folders = sorted(path for path in matches if path.is_dir())
    inside = {path for folder in folders for path in _walk(folder, store, seen)} - direct
    direct = without_bookkeeping(direct, around.named, entry.pattern)
    inside = without_bookkeeping(inside, around.named, entry.pattern)
    refuse_saved_datasets(sorted(inside), where)
    if not direct and not inside:
        hint = " Write / between folders, not \\." if "\\" in entry.pattern else ""
        raise SeqassetsError(f"{where} matches no file. Looked for {literal}.{hint}")
    taken, passed_over = choose(direct, inside, entry, where)
    return current_files(taken, around, where), passed_over


def _files_under(folders: Collection[Path]) -> list[Path]:
    return [path for folder in folders for path in folder.rglob("*") if not path.is_dir()]


def _walk(folder: Path, store: Path | None, seen: set[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in seen or _within(real, store):
        return
    seen.add(real)
    try:
        children = sorted(folder.iterdir())
    except OSError as error:
        raise SeqassetsError(f"Cannot list {folder}: {error.strerror}.") from error
    for path in children:
        if not path.name.startswith("."):
            yield from _walk(path, store, seen) if path.is_dir() else [path]


def _within(path: Path, store: Path | None) -> bool:
    return store is not None and path.resolve().is_relative_to(store)


def _absolute(path: Path) -> Path:
    # Links are kept: a file in a download cache has its suffix only in the link's name.
    return Path(os.path.abspath(path))  # noqa: PTH100


def _name(path: Path, root: Path | None) -> str:
    return Path(os.path.relpath(path, root) if root else path).as_posix()


def _with_partitions(files: Sequence[SourceFile]) -> list[SourceFile]:
    """The files, each with a value for every key that a `key=value` folder of any of them has."""
    found = [_partition(file) for file in files]
    if not (nulls := dict.fromkeys(key for partition in found for key in partition)):
        return list(files)
    result = []
    for file, own in zip(files, found, strict=True):
        # A column under `constants:` wins over a folder's.
        partition = {k: v for k, v in (nulls | own).items() if k not in file.settings.constants}
        result.append(replace(file, partition=partition))
    return result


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


def _with_named_splits(files: Sequence[SourceFile], source: Source, place: str) -> list[SourceFile]:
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
