"""`near_dedupe` by Tanimoto beside RDKit's bulk similarity, and by cosine beside semhash.

Ours are whole commands on all rows. A peer would need many minutes for those, so it gets the first
rows, on all cores, and its time is scaled up: RDKit's comparisons by the number of pairs, and
everything else by the number of rows. That favours semhash, whose graph slows as it grows.
"""

import argparse
import csv
import gzip
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import harness
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

import seqassets
from seqassets.wording import size

CORES = os.cpu_count() or 1
TANIMOTO, COSINE = 0.6, 0.9
WIDTH, TOPICS, FILE_ROWS = 384, 300, 50_000
# Of each so many vectors, the last is a near copy of the first.
COPY_EVERY = 10


def real_smiles(count: int) -> list[str]:
    """HIV and ZINC's natural products, and then the same with one more atom or two."""
    with gzip.open(harness.real_data("molecules/moleculenet/HIV.csv.gz"), "rt") as file:
        real = [row["smiles"] for row in csv.DictReader(file)]
    with gzip.open(harness.real_data("molecules/rdkit/znp.50k.smi.gz"), "rt") as file:
        real += [line.split()[0] for line in file]
    ends = [each for each in real if each[0] in "CN" and each[1] in "CN"]
    grown = (atoms + each for atoms in ("F", "OC", "N#C", "ClC", "CS", "CCN") for each in ends)
    smiles = [*real, *islice(grown, max(count - len(real), 0))]
    return [smiles[row] for row in np.random.default_rng(0).permutation(len(smiles))[:count]]


def rdkit_prints(smiles: list[str]) -> list[Any]:
    from rdkit import Chem, rdBase
    from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator

    generator = GetMorganGenerator(radius=2, fpSize=2048)
    with rdBase.BlockLogs():
        return [generator.GetFingerprint(m) for m in map(Chem.MolFromSmiles, smiles) if m]


def rdkit_pairs(first: int, prints: list[Any]) -> list[tuple[int, int]]:
    from rdkit.DataStructs import BulkTanimotoSimilarity

    pairs = []
    for row in range(first, len(prints), CORES):
        scores = np.array(BulkTanimotoSimilarity(prints[row], prints[:row]))
        pairs += [(row, other) for other in np.flatnonzero(scores >= TANIMOTO)]
    return pairs


def marked(folder: Path, smiles: list[str]) -> tuple[harness.Measured, NDArray[Any]]:
    folder.mkdir()
    pq.write_table(pa.table({"smiles": smiles}), folder / "rows.parquet")
    stage = {"use": "near_dedupe", "column": "smiles", "measure": "tanimoto", "action": "mark"}
    source = {"path": "rows.parquet", "shard_rows": 25_000}
    project = harness.define(folder, source, marked=stage | {"threshold": TANIMOTO})
    whole = harness.build(project)
    return whole, seqassets.open(project).asset("p/marked").arrow()["cluster"].to_numpy()


def compare_tanimoto(folder: Path, count: int, peer_count: int) -> None:
    smiles = real_smiles(count)
    part = smiles[:peer_count]
    rdkit_prints(part[:1])  # Its imports must not be scaled up.
    reading, prints = harness.timed(rdkit_prints, part)
    with ProcessPoolExecutor(CORES) as pool:
        list(pool.map(partial(rdkit_pairs, prints=[]), range(CORES)))
        search = partial(rdkit_pairs, prints=prints)
        comparing, found = harness.timed(lambda: list(pool.map(search, range(CORES))))
    pairs = np.array([pair for piece in found for pair in piece]).T
    graph = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (len(prints), len(prints)))
    number, expected = connected_components(graph, directed=False)
    clusters = marked(folder / "part", part)[1]
    both = set(zip(clusters, expected, strict=True))
    assert number == len(set(clusters)) == len(both), "the clusters differ from RDKit's"
    whole, scale = marked(folder / "whole", smiles)[0], len(smiles) / len(part)
    peer = reading / CORES * scale + comparing * scale**2
    harness.report(
        f"Clusters of {len(smiles):,} SMILES at Tanimoto {TANIMOTO}",
        ["", "Rows timed", "Seconds for all", "Heap"],
        [
            ["seqassets", f"{len(smiles):,}", f"{whole.seconds:.1f}", size(whole.heap)],
            ["RDKit", f"{len(part):,}", f"{peer:.1f}", ""],
        ],
    )
    figure, peers = f"{len(smiles) / whole.seconds:,.0f} rows/s", {"RDKit": peer / whole.seconds}
    harness.headline(f"Tanimoto, {len(smiles):,} SMILES", figure, peers=peers, whole=whole)


def units(vectors: NDArray[Any]) -> NDArray[np.float32]:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), np.float32)


def made_up_vectors(file: int) -> NDArray[np.float32]:
    """Loose topics, in a space whose axes differ in spread, as an encoder's do.

    Near copies lie evenly between the threshold and 1. No other pair comes close to it.
    """
    spread = np.arange(1, WIDTH + 1, dtype=np.float32) ** -0.3
    topics = np.random.default_rng(0).standard_normal((TOPICS, WIDTH), np.float32)
    chance = np.random.default_rng(file + 1)
    noise = chance.standard_normal((FILE_ROWS, WIDTH), np.float32)
    vectors = units((0.6 * topics[chance.integers(TOPICS, size=FILE_ROWS)] + noise) * spread)
    originals, aside = vectors[::COPY_EVERY], noise[COPY_EVERY - 1 :: COPY_EVERY] * spread
    aside = units(aside - originals * (aside * originals).sum(axis=1, keepdims=True))
    cosines = chance.uniform(COSINE + 1e-4, 1, (len(originals), 1))
    vectors[COPY_EVERY - 1 :: COPY_EVERY] = cosines * originals + np.sqrt(1 - cosines**2) * aside
    return vectors


def write_vectors(folder: Path, files: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for file in range(files):
        if not (path := folder / f"{file:04}.arrow").exists():
            lists = pa.FixedSizeListArray.from_arrays(made_up_vectors(file).ravel(), WIDTH)
            table = pa.table({"id": np.arange(FILE_ROWS) + file * FILE_ROWS, "vector": lists})
            with pa.ipc.new_stream(draft := folder / "draft", table.schema) as stream:
                stream.write_table(table, 10_000)
            draft.rename(path)


def recall_of(kept: NDArray[Any], count: int) -> float:
    """The share of the near copies that went. No other row may go."""
    gone = np.setdiff1d(np.arange(count), kept)
    assert np.isin(gone % COPY_EVERY, [0, COPY_EVERY - 1]).all(), "a distinct row was dropped"
    return len(np.unique(gone // COPY_EVERY)) / (count // COPY_EVERY)


def semhash_kept(vectors: NDArray[np.float32]) -> NDArray[Any]:
    from semhash import SemHash

    index = SemHash.from_embeddings(vectors, list(map(str, range(len(vectors)))), model=None)
    return np.array(index.self_deduplicate(COSINE).selected, np.int64)


def compare_cosine(folder: Path, inputs: Path, count: int, peer_count: int) -> None:
    files = -(-count // FILE_ROWS)
    count, inputs = files * FILE_ROWS, inputs / f"vectors-{files}"
    write_vectors(inputs, files)
    stage = {"use": "near_dedupe", "column": "vector", "threshold": COSINE}
    project = harness.define(folder / "vectors", {"path": str(inputs / "*.arrow")}, once=stage)
    whole, opened = harness.build(project), seqassets.open(project)
    recall = recall_of(opened.sql("select id from p.once")["id"].to_numpy(), count)
    reported = opened._version("p/once").shards[0].manifest.measures.get("recall", 1)
    part = np.concatenate([made_up_vectors(n) for n in range(-(-peer_count // FILE_ROWS))])
    semhash_kept(part[:COPY_EVERY])  # Its imports must not be scaled up.
    seconds, kept = harness.timed(semhash_kept, part[:peer_count])
    peer = seconds * count / peer_count
    ours = [f"{whole.seconds:.1f}", f"{recall:.4f}", f"{reported:.4f}", size(whole.heap)]
    theirs = [f"{peer:.1f}", f"{recall_of(kept, peer_count):.4f}", "", ""]
    harness.report(
        f"Dropping near copies among {count:,} vectors of {WIDTH} at cosine {COSINE}",
        ["", "Rows timed", "Seconds for all", "Recall", "Reported", "Heap"],
        [["seqassets", f"{count:,}", *ours], ["semhash", f"{peer_count:,}", *theirs]],
    )
    figure = f"{count / whole.seconds:,.0f} rows/s at recall {recall:.4f}"
    peers = {"semhash": peer / whole.seconds}
    harness.headline(f"Cosine, {count:,} vectors", figure, peers=peers, whole=whole)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--molecules", type=int, default=200_000, help="0 leaves Tanimoto out")
    parser.add_argument("--peer-molecules", type=int, default=15_000)
    parser.add_argument("--vectors", type=int, default=1_000_000, help="0 leaves cosine out")
    parser.add_argument("--peer-vectors", type=int, default=50_000)
    parser.add_argument("--inputs", type=Path, help="a folder that keeps the vectors between runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if options.molecules:
            compare_tanimoto(folder, options.molecules, options.peer_molecules)
        if options.vectors:
            inputs = (options.inputs or folder).resolve()
            compare_cosine(folder, inputs, options.vectors, options.peer_vectors)


if __name__ == "__main__":
    main()
