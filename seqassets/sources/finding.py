"""From the patterns of `path:` to files."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from seqassets.config.source import Entry, Source
from seqassets.errors import SeqassetsError
from seqassets.sources.files import SourceFile
from seqassets.sources.formats import FORMATS, format_by_suffix, suffix_of
from seqassets.sources.saved_datasets import saved_files

# Lower-case source.txt is as likely to be half of a translation corpus.
_NOTES = re.compile(
    r"((?i:readme|licen[cs]e|copying|changelog)|SOURCES?|NOTICE|CITATION|AUTHORS)(\.(?i:txt|md|rst))?"
)


def find_files(
    source: Source, root: Path, place: str, exclude: Path | None = None
) -> list[SourceFile]:
    """The source's files, entry by entry, each entry's in natural order. Opens none of them."""
    root = _absolute(root)
    store = exclude.resolve() if exclude else None
    files: dict[tuple[Path, str, str], SourceFile] = {}
    for entry in source.entries():
        pattern = Path(entry.pattern).expanduser()
        base = None if pattern.is_absolute() else root
        if saved := _saved_dataset(entry, pattern, root, source, place):
            taken, passed_over = saved, []
        else:
            paths, passed_over = _expand(entry, pattern, root, store, place)
            taken = [(entry.split, path) for path in paths]
        warnings = _passed_over([_name(path, base) for path in passed_over], place)
        settings = entry.settings.model_dump_json()
        for split, path in taken:
            file = SourceFile(path, _name(path, base), split, entry.settings, warnings)
            files.setdefault((path, split, settings), file)
            warnings = ()
    return list(files.values())


def _saved_dataset(
    entry: Entry, pattern: Path, root: Path, source: Source, place: str
) -> list[tuple[str, Path]]:
    """The splits and files of the `save_to_disk` folders that an entry names, if it names such."""
    if entry.settings.format not in (None, "arrow"):
        return []
    names = glob.glob(str(pattern), root_dir=root)  # noqa: PTH207
    folders = sorted((_absolute(root / name) for name in names or [str(pattern)]), key=_natural)
    found = [file for folder in folders for file in saved_files(folder) or []]
    if source.names_splits and any(split for split, _ in found):
        raise SeqassetsError(
            f'"{entry.pattern}" in {place}.path has splits of its own. Give it as the whole path, '
            f"or name one of its splits, as in {entry.pattern}/{found[0][0]}."
        )
    if found and (other := next((f for f in folders if saved_files(f) is None), None)):
        raise SeqassetsError(
            f'"{entry.pattern}" in {place}.path matches saved datasets, and also {other.name}. '
            "Narrow it, or list a pattern for each."
        )
    return [(split or entry.split, path) for split, path in found]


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
    for folder in sorted(path.parent for path in inside if path.name == "state.json"):
        if saved_files(folder) is not None:
            raise SeqassetsError(f"{where} holds the saved dataset {folder}. Name that itself.")
    if not direct and not inside:
        raise SeqassetsError(f"{where} matches no file. Looked for {literal}.")
    taken = _less_notes(direct) | _data_files(_less_notes(inside), entry, where)
    if not taken and not (taken := direct):
        raise SeqassetsError(
            f"{where} holds no file of a known format. Set format:, or name the files."
        )
    return sorted(taken, key=_natural), sorted((direct | inside) - taken, key=_natural)


def _data_files(paths: set[Path], entry: Entry, where: str) -> set[Path]:
    """Of a folder's files, those of its one format."""
    if format := entry.settings.format:
        return {path for path in paths if suffix_of(path) in FORMATS[format].suffixes} or paths
    known = {path: name for path in sorted(paths) if (name := format_by_suffix(path))}
    examples = {name: path for path, name in known.items()}
    if len(examples) > 1:
        kinds = ", ".join(f"{name} ({path.name})" for name, path in sorted(examples.items()))
        raise SeqassetsError(
            f"{where} holds files of several formats: {kinds}. "
            "Choose with format: or a glob, or list a glob for each."
        )
    return set(known)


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


def _less_notes(paths: set[Path]) -> set[Path]:
    return {path for path in paths if not _NOTES.fullmatch(path.name)}


def _passed_over(names: list[str], place: str) -> tuple[str, ...]:
    if not names:
        return ()
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    listed = ", ".join(names[:5]) + more
    return (f"Passed over {listed}: not taken for data. To read one, name it in {place}.path.",)


def _within(path: Path, store: Path | None) -> bool:
    return store is not None and path.resolve().is_relative_to(store)


def _absolute(path: Path) -> Path:
    # Links are kept: a file in a download cache has its suffix only in the link's name.
    return Path(os.path.abspath(path))  # noqa: PTH100


def _name(path: Path, root: Path | None) -> str:
    return Path(os.path.relpath(path, root) if root else path).as_posix()


def _natural(path: Path) -> tuple[list[list[str | int]], str]:
    def key(part: str) -> list[str | int]:
        runs = re.split(r"([0-9]+)", part.casefold())
        return [int(run) if index % 2 else run for index, run in enumerate(runs)]

    return [key(part) for part in path.parts], str(path)
