"""`Asset.search` in an open project, beside NumPy on the same vectors in memory."""

import argparse
import sys
import tempfile
from pathlib import Path

import harness
import numpy as np
import pyarrow as pa

import seqassets
from seqassets.wording import size

_K, _REPEATS, _ROWS_AT_ONCE = 10, 9, 10_000


def write_vectors(path: Path, rows: int, width: int) -> np.ndarray:
    vectors = np.random.default_rng(0).random((rows, width), np.float32)
    vectors -= 0.5
    table = pa.table({"embedding": pa.FixedSizeListArray.from_arrays(vectors.ravel(), width)})
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table, _ROWS_AT_ONCE)
    return vectors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--width", type=int, default=384)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        vectors = write_vectors(Path(name, "vectors.arrow"), options.rows, options.width)
        file = harness.define(Path(name), {"path": "vectors.arrow", "copy": True})
        harness.build(file)
        lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))

        def by_numpy(query: np.ndarray) -> np.ndarray:
            scores = vectors @ query / lengths
            best = np.argpartition(-scores, _K)[:_K]
            return best[np.argsort(-scores[best])]

        project, own, peer = seqassets.open(file), [], []
        for query in vectors[: 1 + _REPEATS]:
            seconds, found = harness.timed(lambda q: project.asset("p/raw").search(q, _K), query)
            peer_seconds, expected = harness.timed(by_numpy, query)
            assert sorted(found["row"].to_pylist()) == sorted(expected.tolist())
            own.append(seconds)
            peer.append(peer_seconds)
        many, _ = harness.timed(project.asset("p/raw").search, vectors[:100], _K)
        whole = harness.run(
            [sys.executable, "-m", "seqassets", "search", "p/raw", "--row=0", "-f", str(file)]
        )
    later, numpy = float(np.median(own[1:])), float(np.median(peer[1:]))
    job = f"search, {options.rows:,} vectors of {options.width}"
    harness.headline(job, f"{later:.3f} s", peers={"NumPy": numpy / later}, whole=whole)
    figures = [f"{each:.3f}" for each in (own[0], later, numpy, many, whole.seconds)]
    header = ["First s", "Later s", "NumPy s", "100 queries s", "Command s", "Heap"]
    harness.report(job, header, [[*figures, size(whole.heap)]])


if __name__ == "__main__":
    main()
