"""The genes of the mitochondrial genome, by their symbols or the ids of humans and mice."""

import re
from collections.abc import Sequence

_HUMAN = (
    *(198695, 198712, 198727, 198763, 198786, 198804, 198840, 198886, 198888, 198899, 198938),
    *(209082, 210049, 210077, 210082, 210100, 210107, 210112, 210117, 210127, 210135, 210140),
    *(210144, 210151, 210154, 210156, 210164, 210174, 210176, 210184, 210191, 210194, 210195),
    *(210196, 211459, 212907, 228253),
)
_MOUSE = (*range(64336, 64362), *range(64363, 64373), 65947)
_ENSEMBL_IDS = frozenset(
    [*(f"ENSG{number:011d}" for number in _HUMAN), *(f"ENSMUSG{number:011d}" for number in _MOUSE)]
)
# With a reference of several genomes, Cell Ranger writes GRCh38_MT-ND1 and mm10___mt-Nd1.
# Flies have mt:ND1, and R respells MT-ND1 as MT.ND1.
_PREFIXED = re.compile(r"(.*_)?MT([-:].*|[._](ND[1-6]L?|CO[1-3]|ATP[68]|CYT?B|RNR[12]|T[A-Z]\d?))")
# Pigs, chickens, macaques and many others have no prefix. Then come worms, yeast and Arabidopsis.
_BARE = re.compile(
    r"ND[1-6]L?|COX[1-3]|ATP[68]|CYTB"
    r"|NDUO-[1-6]|NDFL-4|CTC-[1-3]|CTB-1|ATP-6|Q0\d{3}|ATMG\d{5}"
)
_SERIAL = re.compile(r"\d{5}|^\d+$")
_KNOWN_ID = re.compile(r"(.*_)?ENS(MUS)?G\d{11}.*")


def find_mitochondrial(ids: Sequence[str], symbols: Sequence[str]) -> list[bool]:
    """For each gene, whether its id or its symbol shows it to be one, whatever their case."""
    genes = [(i.strip().upper(), s.strip().upper()) for i, s in zip(ids, symbols, strict=True)]
    found = [any(map(_is_marked, names)) for names in genes]
    if any(found):
        return found
    bare = [next(filter(_BARE.fullmatch, names), "") for names in genes]
    # In old human files, COX1 and COX2 are genes of the nucleus.
    has_others = any(name and not name.startswith("COX") for name in bare)
    return list(map(bool, bare)) if has_others else found


def are_opaque(names: Sequence[str]) -> bool:
    """Whether these are mostly numbers of a kind that would not show a mitochondrial gene."""
    numbered = sum(
        bool(_SERIAL.search(name)) and not _KNOWN_ID.fullmatch(name.strip().upper())
        for name in names
    )
    return 2 * numbered > sum(map(bool, names))


def _is_marked(name: str) -> bool:
    unversioned = name.rpartition("_")[2].partition(".")[0]
    return unversioned in _ENSEMBL_IDS or bool(_PREFIXED.fullmatch(name))
