"""A sample of synthetic molecules: chains of common fragments, valid SMILES but not real drugs."""

import random
from pathlib import Path

NOTE = (
    "The molecules are synthetic, and all-MiniLM-L6-v2 is a stand-in that knows no chemistry. "
    "For real use, name entropy/roberta_zinc_480m."
)

_STARTS = ("C", "CC", "CO", "N", "O", "Cl", "FC(F)(F)", "N#C", "CC(C)")
_LINKS = (
    *("C", "CC", "C(=O)", "C(=O)NC", "C(C)", "COC", "C=C", "S(=O)(=O)", "[C@H](C)", "C(O)"),
    *("c1ccc(cc1)", "c1ccc(nc1)", "c1csc(n1)", "C1CCN(CC1)", "C1CC(C1)", "c1cc(F)c(cc1)"),
)
_ENDS = ("C", "O", "N", "F", "Br", "C(=O)O", "C#N", "c1ccccc1", "C1CC1", "c1ccco1")


def write_sample(folder: Path) -> None:
    draw = random.Random(0)
    lines = ["id,smiles"]
    for number in range(1, 1001):
        links = draw.choices(_LINKS, k=round(draw.triangular(0, 13, 4)))
        smiles = "".join([draw.choice(_STARTS), *links, draw.choice(_ENDS)])
        # Real files have gaps, so the sample has a few to show what becomes of them.
        lines.append(f"SYNTHETIC-{number:04d},{smiles if number % 400 else ''}")
    (folder / "synthetic_molecules.csv").write_text("\n".join(lines) + "\n")
