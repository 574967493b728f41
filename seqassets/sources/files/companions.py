"""The lists of genes and barcodes that Cell Ranger writes beside a Matrix Market file."""

import re
from dataclasses import replace
from pathlib import Path

from seqassets.sources.files.source_file import SourceFile, format_by_name
from seqassets.sources.settings import ReadSettings

# GEO puts a sample's name in front, as in GSM123_matrix.mtx.gz and GSM123_barcodes.tsv.gz.
_MATRIX = re.compile(r"(.*?)(?:matrix)?\.mtx(\.\w+)?", re.IGNORECASE)
_LIST = re.compile(r"(.*)(features|genes|barcodes).*\.tsv(\.\w+)?", re.IGNORECASE)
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


def lists_beside_matrices(paths: set[Path]) -> set[Path]:
    """Of these files, the lists of genes and barcodes. They are no tables of their own."""
    folders = {path.parent for path in paths if ".mtx" in path.name.lower()}
    return {path for path in paths if _LIST.fullmatch(path.name) and path.parent in folders}


def cell_ranger_copies(paths: set[Path]) -> set[Path]:
    """Of these files, those whose cells another one has too.

    Cell Ranger writes each matrix as a folder and as an `.h5` file, and both raw and filtered.
    """
    packed = {path for path in paths if path.name.endswith(".h5")}
    matrices = {p: match[1] for p in paths if (match := _MATRIX.fullmatch(p.name))}
    copies = {
        path
        for path, prefix in matrices.items()
        if Path(f"{path.parent}.h5") in packed
        or any(other.parent == path.parent and other.name.startswith(prefix) for other in packed)
    }
    for path in packed | matrices.keys():
        filtered = Path(re.sub(r"raw(?=_(feature|gene)_bc_matri)", "filtered", str(path)))
        if filtered != path and filtered in paths:
            copies.add(path)
    return copies


def with_companions(file: SourceFile) -> SourceFile:
    """The file with those of its companions that exist. Its reader tells of a missing one."""
    if not (wanted := companion_names(file.path.name)) or format_by_name(file) != "cells":
        return file
    found = {
        role: next(filter(None, (_beside(file, name) for name in names)), None)
        for role, names in wanted.items()
    }
    if not found["genes"] and (shared := _shared_genes([p.name for p in file.folder.iterdir()])):
        found["genes"] = _beside(file, shared)
    return replace(file, companions={role: other for role, other in found.items() if other})


def _shared_genes(names: list[str]) -> str | None:
    """The one list of genes that is no sample's own, as GEO has for a whole series."""
    lists = [match for name in names if (match := _LIST.fullmatch(name))]
    samples = {match[1] for match in lists if match[2].lower() == "barcodes"}
    shared = [match[0] for match in lists if match[1] not in samples and match[0][0] != "."]
    return shared[0] if len(shared) == 1 else None


def _beside(file: SourceFile, name: str) -> SourceFile | None:
    if not (path := file.folder / name).is_file():
        return None
    shown = "".join([*file.name.rpartition("/")[:2], name])
    remote = None if isinstance(path, Path) else path.stat()
    return SourceFile(file.path.with_name(name), shown, file.split, ReadSettings(), remote=remote)
