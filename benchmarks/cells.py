"""Time reading cells from each kind of file, and `rank_genes`, as whole commands on all cores.

The cells are 400 real ones, repeated. A stage's time includes syncing its output to disk.
"""

import argparse
import shutil
import statistics
import tempfile
from pathlib import Path

import h5py
import harness
import numpy as np
from scipy import sparse

from seqassets.wording import size

RUNS = [("csr.h5ad", "V1"), ("csr.h5ad", "V2"), ("csc.h5ad", "V2"), ("dense.loom", "V2")]


def real_cells() -> tuple[np.ndarray, np.ndarray]:
    """Counts, as cells by genes, and the genes' ids."""
    with h5py.File(harness.real_data("cells/golden/pbmc400_ensembl.loom")) as root:
        return root["matrix"][:].T.astype(np.float32), root["row_attrs/ensembl_id"][:]


def write_cells(path: Path, counts: np.ndarray, genes: np.ndarray, copies: int) -> None:
    cells = len(counts) * copies
    barcodes = np.arange(cells).astype("S")
    with h5py.File(path, "w") as root:
        if path.suffix == ".loom":
            root["row_attrs/ensembl_id"], root["col_attrs/CellID"] = genes, barcodes
            layout = {"chunks": (64, 64), "compression": "gzip", "compression_opts": 2}
            matrix = root.create_dataset("matrix", (len(genes), cells), np.float32, **layout)
            for start in range(0, cells, len(counts)):
                matrix[:, start : start + len(counts)] = counts.T
            return
        matrix = sparse.vstack([sparse.csr_matrix(counts)] * copies).asformat(path.stem)
        for part in ("data", "indices", "indptr"):
            root[f"X/{part}"] = getattr(matrix, part)
        root["X"].attrs.update({"encoding-type": f"{path.stem}_matrix", "shape": matrix.shape})
        for frame, index in (("obs", barcodes), ("var", genes)):
            root[f"{frame}/_index"] = index
            root[frame].attrs.update({"_index": "_index", "column-order": []})


def measure(file: Path, version: str, folder: Path) -> harness.Measured:
    dictionaries = str(harness.real_data(f"cells/dictionaries/{version}"))
    stage = {"use": "rank_genes", "model_version": version, "dictionaries": dictionaries}
    project = harness.define(folder, {"path": str(file)}, tokens=stage)
    measured = harness.build(project)
    shutil.rmtree(folder)
    return measured


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=40_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    counts, genes = real_cells()
    copies = max(1, arguments.cells // len(counts))
    cells, table = copies * len(counts), []
    with tempfile.TemporaryDirectory() as folder:
        for name, version in RUNS:
            if not (file := Path(folder, name)).exists():
                write_cells(file, counts, genes, copies)
            runs = [measure(file, version, Path(folder, "work")) for _ in range(arguments.repeats)]
            times = [
                [run.asset("p/raw")["seconds"] for run in runs],
                [run.asset("p/tokens")["seconds"] for run in runs],
                [run.seconds for run in runs],
            ]
            rates = [f"{cells / statistics.median(seconds):,.0f}" for seconds in times]
            table.append([name, version, *rates, size(max(run.heap for run in runs))])
            if (name, version) == RUNS[1]:
                Path(folder, "tenth").mkdir()
                write_cells(few := Path(folder, "tenth", name), counts, genes, max(1, copies // 10))
                harness.headline(
                    f"h5ad to Geneformer's tokens, {cells:,} cells",
                    f"{rates[2]} cells/s",
                    limit=harness.writing_limit(runs[-1]),
                    whole=runs[-1],
                    tenth=measure(few, version, Path(folder, "work")),
                )
    title = f"Cells a second: {cells:,} cells of {(counts > 0).sum(1).mean():,.0f} genes"
    header = ["File", "Model", "Reading", "rank_genes", "Whole command", "Heap"]
    harness.report(title, header, table)


if __name__ == "__main__":
    main()
