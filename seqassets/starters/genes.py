"""A sample of synthetic cells: random gene tokens, in rows as long as those of Genecorpus-30M."""

from pathlib import Path

import numpy as np
import pyarrow as pa

NOTE = (
    "The cells are synthetic: random tokens, with no biology. For real use, name the folder of "
    "Genecorpus-30M, or bring your own cells with rank_genes."
)

_CELLS = 1500
_FIRST_GENE, _VOCABULARY = 2, 25_426
_LENGTH_AT_QUANTILE = {0: 7, 0.307: 89, 0.5: 234, 0.7: 770, 0.9: 1730, 0.931: 2048, 1: 2048}


def write_sample(folder: Path) -> None:
    draw = np.random.default_rng(0)
    quantiles, known = zip(*_LENGTH_AT_QUANTILE.items(), strict=True)
    lengths = np.interp(draw.random(_CELLS), quantiles, known).astype(np.int16)
    # A cell lists each of its genes once.
    genes = [draw.choice(_VOCABULARY - _FIRST_GENE, length, replace=False) for length in lengths]
    ids = pa.array([cell + _FIRST_GENE for cell in genes], pa.list_(pa.int16()))
    cells = pa.table({"input_ids": ids, "length": lengths})
    with pa.ipc.new_stream(str(folder / "synthetic_cells.arrow"), cells.schema) as stream:
        stream.write_table(cells)
