"""Names that show a list of genes to be of another species than human."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

# Human lists have a few odd names too, such as those of a virus or a reporter gene.
_MIN_SHARE = 0.05
# Ensembl puts three letters for the species after ENS, and none for humans. SAS is SARS-CoV-2.
_OTHER_ID = re.compile(r"ENS(?!SAS)[A-Z]{3}G[0-9]{11}")
# These stay when a mouse's symbols are put in capitals.
_ONLY_IN_MICE = re.compile(r"\w+\d\dRIK$|GM\d{3,}$|H2-[A-Z]|TRP53")
_HUMAN_IN_LOWER_CASE = re.compile(r"C[0-9XY]+orf|ENSG[0-9]", re.IGNORECASE)


def names_of_other_species(names: Sequence[str], tokens: NDArray[np.int16]) -> list[str]:
    """Other species' ids, and symbols that have a token only because case is ignored.

    Human symbols are in capitals, unlike those of mice and rats (Actb) or of fish (actb). The
    result is empty unless such names are a twentieth of the list.
    """
    found = [
        name
        for name, token in zip(map(str.strip, names), tokens.tolist(), strict=True)
        if _OTHER_ID.match(name.rpartition("_")[2])
        or _ONLY_IN_MICE.match(name)
        or (token >= 0 and name != name.upper() and not _HUMAN_IN_LOWER_CASE.match(name))
    ]
    return found if len(found) >= _MIN_SHARE * len(names) else []
