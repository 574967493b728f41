"""The main job under default settings: MoleculeNet's HIV molecules, from their file to vectors.

It compares a sample with the stock model, from the text on. The exit status is 1 if they differ, or
if the native kernels did not run.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import build, define, real_data
from sentence_transformers import SentenceTransformer

import seqassets
from seqassets.encoder.accuracy import worst_cosine, worst_error

SAMPLE = 500


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="entropy/roberta_zinc_480m")
    model = parser.parse_args().model
    with tempfile.TemporaryDirectory() as folder:
        project = define(
            Path(folder),
            {"path": str(real_data("molecules/moleculenet/HIV.csv.gz"))},
            filtered={"use": "filter", "column": "smiles", "min_length": 6, "max_length": 89},
            tokens={"use": "tokenize", "column": "smiles", "tokenizer": model},
            vectors={"use": "embed", "model": model},
        )
        build(project)
        opened = seqassets.open(project)
        for stage in "raw", "filtered", "tokens", "vectors":
            version = opened._version(f"p/{stage}")
            print(
                f"{stage}: {version.rows:,} rows, set aside {version.set_aside}, {version.counts}"
            )
        notes = {note for shard in version.shards for note in shard.manifest.notes}
        rows = opened.asset("p/vectors").arrow()
        chosen = np.random.default_rng(0).choice(len(rows), SAMPLE, replace=False)
        sample = rows.take(np.append(chosen, np.argmax(rows["length"]))).to_pydict()
    found = np.array(sample["embedding"])
    expected = SentenceTransformer(model, device="cpu").encode(sample["smiles"])
    cosine, error = worst_cosine(found, expected), worst_error(found, expected, expected)
    print(*notes, sep="\n")
    print(
        f"{len(found)} rows against sentence-transformers: worst cosine {cosine:.9f}, largest "
        f"difference {abs(found - expected).max():.1e}, error / spread {error:.1e}"
    )
    is_native = any("native" in note for note in notes)
    sys.exit(not (is_native and cosine >= 0.99999 and error <= 0.001))


if __name__ == "__main__":
    main()
