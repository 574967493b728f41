"""The 37 genes of the mitochondrial genome, as files of human and mouse cells name them."""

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


def is_mitochondrial(name: str) -> bool:
    """By symbol or by Ensembl id, whatever its case or version."""
    # With a reference of several genomes, Cell Ranger writes GRCh38_MT-ND1 and mm10___mt-Nd1.
    name = name.strip().upper().rpartition("_")[2]
    return name.startswith("MT-") or name.partition(".")[0] in _ENSEMBL_IDS
