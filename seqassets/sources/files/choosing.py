"""Which of the files that a pattern reaches are data, and in what order, wherever they lie."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from seqassets.errors import SeqassetsError
from seqassets.sources.files.companions import cell_ranger_copies, lists_beside_matrices
from seqassets.sources.files.saved_datasets import P, saved_files
from seqassets.sources.formats import FORMATS, format_by_suffix, suffix_of
from seqassets.sources.settings import Entry, Source

# Lower-case source.txt is as likely to be half of a translation corpus.
_READMES = re.compile(
    r"((?i:readme|licen[cs]e|copying|copyright|changelog)|SOURCES?|NOTICE|CITATION|AUTHORS)"
    r"(\.(?i:txt|md|rst))?"
)
# What `map`, `filter` and `shuffle` of `datasets` leave beside the data.
_CACHES = re.compile(r"cache-.+\.arrow")


def choose(
    direct: set[Path], inside: set[Path], entry: Entry, where: str
) -> tuple[list[Path], list[Path]]:
    """Of the files that match and those in folders that do: those to take, and the others."""
    copies: set[Path] = set()
    if _may_read_cells(entry):
        companions = lists_beside_matrices(direct | inside)
        direct, inside = direct - companions, inside - companions
        copies = cell_ranger_copies(direct | inside)
    in_folders = _data_files(_named_as_data(inside) - copies, entry, where)
    taken = (_named_as_data(direct) - copies) | in_folders
    if not taken and not (taken := direct):
        raise SeqassetsError(
            f"{where} holds no file of a known format. Set format:, or name the files."
        )
    ends = [format.index_suffix for format in FORMATS.values() if format.index_suffix]
    indexes = {f"{path}{end}" for path in taken for end in ends}
    left = (path for path in (direct | inside) - taken if str(path) not in indexes)
    return sorted(taken, key=natural_order), sorted(left, key=natural_order)


def saved_datasets(
    folders: Sequence[P], entry: Entry, source: Source, place: str
) -> list[tuple[str | None, P]]:
    """The splits and files of these `save_to_disk` folders, if they are such."""
    if entry.settings.format not in (None, "arrow"):
        return []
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
    return found


def refuse_saved_datasets(inside: Iterable[P], where: str) -> None:
    """Taken as loose files, a saved dataset would lose its splits and gain its caches."""
    for folder in (path.parent for path in inside if path.name == "state.json"):
        if saved_files(folder) is not None:
            raise SeqassetsError(f"{where} holds the saved dataset {folder}. Name that itself.")


def _data_files(paths: set[Path], entry: Entry, where: str) -> set[Path]:
    """Of a folder's files, those of its one format."""
    if format := entry.settings.format:
        return {path for path in paths if suffix_of(path) in FORMATS[format].suffixes} or paths
    known = {path for path in paths if format_by_suffix(path)}
    examples = {_kind(path): path for path in sorted(known)}
    if len(examples) > 1:
        kinds = ", ".join(f"{name} ({path.name})" for name, path in sorted(examples.items()))
        raise SeqassetsError(
            f"{where} holds files of several formats: {kinds}. "
            "Choose with format: or a glob, or list a glob for each."
        )
    return known


def _kind(path: Path) -> str:
    # An .h5ad file beside Cell Ranger's matrices may hold the same cells, or others.
    return "Matrix Market" if suffix_of(path) == ".mtx" else str(format_by_suffix(path))


def _may_read_cells(entry: Entry) -> bool:
    settings = entry.settings
    fit = settings.format_settings <= set(FORMATS["cells"].settings)
    return fit and settings.format in (None, "cells")


def _named_as_data(paths: set[Path]) -> set[Path]:
    return {
        path
        for path in paths
        if not (_READMES.fullmatch(path.name) or _CACHES.fullmatch(path.name))
    }


def passed_over_warning(names: list[str], place: str) -> tuple[str, ...]:
    if not names:
        return ()
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    listed = ", ".join(names[:5]) + more
    return (
        f"Passed over {listed}: not taken for data. To read one, name it in {place}.path; "
        "otherwise give a glob that matches only the data.",
    )


def natural_order(path: Path) -> tuple[list[list[str | int]], str]:
    def key(part: str) -> list[str | int]:
        runs = re.split(r"([0-9]+)", part.casefold())
        return [int(run) if index % 2 else run for index, run in enumerate(runs)]

    return [key(part) for part in path.parts], str(path)
