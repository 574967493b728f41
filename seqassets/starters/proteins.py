"""A sample of synthetic proteins: families of mutated copies of random sequences."""

import random
import textwrap
from pathlib import Path

NOTE = (
    "The proteins are synthetic. Finding their families needs the program MMseqs2: "
    "sudo apt install mmseqs2, or brew install mmseqs2."
)

_RESIDUES = "ACDEFGHIKLMNPQRSTVWY"
_FAMILIES = 30
# ESM-2 reads 1,024 residues at once, and these two isoforms differ only after that.
_SHARED_START = 1040


def write_sample(folder: Path) -> None:
    draw = random.Random(0)

    def residues(count: int) -> str:
        return "".join(draw.choices(_RESIDUES, k=count))

    records = {}
    for family in range(1, _FAMILIES + 1):
        ancestor = residues(draw.randint(60, 160))
        for member in range(1, draw.randint(1, 6) + 1):
            mutated = (residues(1) if draw.random() < 0.2 else own for own in ancestor)
            sequence = "M" + "".join(mutated)
            # Real files have masked stretches in small letters, and a final stop.
            if member == 2:
                sequence = sequence[:20] + sequence[20:40].lower() + sequence[40:] + "*"
            records[f"SYNTHETIC-{family:02d}-{member} family {family}"] = sequence
    start = "M" + residues(_SHARED_START)
    for isoform in (1, 2):
        records[f"SYNTHETIC-LONG-{isoform} family {_FAMILIES + 1}"] = start + residues(90)
    text = "".join(f">{name}\n{textwrap.fill(own, 60)}\n" for name, own in records.items())
    (folder / "synthetic_proteins.fasta").write_text(text)
