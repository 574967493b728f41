"""From the patterns of `path:` to files."""

import glob
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from seqassets.errors import SeqassetsError
from seqassets.sources.files.choosing import (
    choose,
    natural_order,
    passed_over_warning,
    refuse_saved_datasets,
    saved_datasets,
)
from seqassets.sources.files.remote.finding import find_remote
from seqassets.sources.files.source_file import SourceFile, with_own_splits
from seqassets.sources.secrets import OPTIONS, scheme_of
from seqassets.sources.settings import Entry, Source


def find_files(
    source: Source, root: Path, place: str, exclude: Path | None = None
) -> list[SourceFile]:
    """The source's files, entry by entry, each entry's in natural order. Opens none of them."""
    files: dict[tuple[object, str, str], SourceFile] = {}
    names_at_urls: dict[str, dict[str, str]] = {}
    for entry in source.entries():
        if scheme_of(entry.pattern):
            found, passed_over = find_remote(entry, source, place)
            found = [_with_own_name(file, names_at_urls) for file in found]
        else:
            found, passed_over = _find_local(entry, source, _absolute(root), place, exclude)
        warnings = passed_over_warning(passed_over, place)
        # Keys say nothing about the rows, and must go no further than the client that needs them.
        settings = entry.settings.model_copy(update={OPTIONS: {}})
        spelled = settings.model_dump_json()
        for file in found:
            file = replace(file, settings=settings, warnings=(*warnings, *file.warnings))
            files.setdefault(
                (file.name if file.remote else file.path, file.split, spelled),
                file if source.names_splits else with_own_splits(file),
            )
            warnings = ()
    return list(files.values())


def _with_own_name(file: SourceFile, given: dict[str, dict[str, str]]) -> SourceFile:
    """URLs that differ only in what their names leave out are told apart by a number."""
    assert file.remote
    names = given.setdefault(file.name, {})
    numbered = f"{file.name}#{len(names) + 1}" if names else file.name
    return replace(file, name=names.setdefault(file.remote.path.identity, numbered))


def _find_local(
    entry: Entry, source: Source, root: Path, place: str, exclude: Path | None
) -> tuple[list[SourceFile], list[str]]:
    pattern = Path(entry.pattern).expanduser()
    base = None if pattern.is_absolute() else root
    passed_over: list[Path] = []
    if not (taken := _saved_dataset(entry, pattern, root, source, place)):
        paths, passed_over = _expand(entry, pattern, root, exclude and exclude.resolve(), place)
        taken = [(entry.split, path) for path in paths]
    files = [SourceFile(path, _name(path, base), split, entry.settings) for split, path in taken]
    return files, [_name(path, base) for path in passed_over]


def _saved_dataset(
    entry: Entry, pattern: Path, root: Path, source: Source, place: str
) -> list[tuple[str, Path]]:
    """The splits and files of the `save_to_disk` folders that an entry names, if it names such."""
    names = glob.glob(str(pattern), root_dir=root)  # noqa: PTH207
    folders = sorted(
        (_absolute(root / name) for name in names or [str(pattern)]), key=natural_order
    )
    return saved_datasets(folders, entry, source, place)


def _expand(
    entry: Entry, pattern: Path, root: Path, store: Path | None, place: str
) -> tuple[list[Path], list[Path]]:
    """The files that an entry takes, and those that it passes over."""
    where = f'"{entry.pattern}" in {place}.path'
    literal = _absolute(root / pattern)
    if _within(literal, store):
        raise SeqassetsError(f"{where} is inside the store. Keep source files outside it.")
    if literal.is_dir():
        matches = [literal]
    elif literal.exists():
        return [literal], []
    else:
        names = glob.glob(str(pattern), root_dir=root, recursive=True)  # noqa: PTH207
        matches = [_absolute(root / name) for name in names]
    direct = {path for path in matches if not path.is_dir() and not _within(path, store)}
    seen: set[Path] = set()
    folders = sorted(path for path in matches if path.is_dir())
    inside = {path for folder in folders for path in _walk(folder, store, seen)} - direct
    refuse_saved_datasets(sorted(inside), where)
    if not direct and not inside:
        hint = " Write / between folders, not \\." if "\\" in entry.pattern else ""
        raise SeqassetsError(f"{where} matches no file. Looked for {literal}.{hint}")
    return choose(direct, inside, entry, where)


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
