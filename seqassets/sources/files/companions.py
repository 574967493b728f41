"""The lists of genes and barcodes that Cell Ranger writes beside a Matrix Market file."""

import re
from dataclasses import replace
from pathlib import Path

from seqassets.sources.files.source_file import SourceFile, format_by_name
from seqassets.sources.settings import ReadSettings

# GEO puts a sample's name in front, as in GSM123_matrix.mtx.gz and GSM123_barcodes.tsv.gz.
_MATRIX = re.compile(r"(.*?)(?:matrix)?\.mtx(\.\w+)?", re.IGNORECASE)
_STEMS = {"genes": ("features", "genes"), "barcodes": ("barcodes",)}


def companion_names(name: str) -> dict[str, list[str]]:
    """For a matrix, the names that its `genes` and its `barcodes` may have, the likeliest first."""
    if not (match := _MATRIX.fullmatch(name)):
        return {}
    ends = dict.fromkeys([match[2] or "", "", ".gz"])
    return {
        role: [f"{match[1]}{stem}.tsv{end}" for stem in stems for end in ends]
        for role, stems in _STEMS.items()
    }


def whole_matrices(paths: set[Path]) -> dict[Path, set[Path]]:
    """The matrices among these files whose genes and barcodes are there too, each with those."""
    matrices = {}
    for path in paths:
        wanted = companion_names(path.name).values()
        found = [paths.intersection(map(path.with_name, names)) for names in wanted]
        if found and all(found):
            matrices[path] = set().union(*found)
    return matrices


def with_companions(file: SourceFile) -> SourceFile:
    """The file with those of its companions that exist. Its reader tells of a missing one."""
    if not (wanted := companion_names(file.path.name)) or format_by_name(file) != "cells":
        return file
    found = {
        role: next(filter(None, (_beside(file, name) for name in names)), None)
        for role, names in wanted.items()
    }
    return replace(file, companions={role: other for role, other in found.items() if other})


def _beside(file: SourceFile, name: str) -> SourceFile | None:
    shown = "".join([*file.name.rpartition("/")[:2], name])
    other = SourceFile(file.path.with_name(name), shown, file.split, ReadSettings())
    if not file.remote:
        return other if other.path.is_file() else None
    path = file.remote.path.parent / name
    return replace(other, remote=path.stat()) if path.is_file() else None
