"""The peers of `text.py`, each as a command: PEER CORPUS OUT TOKENIZER.

Each writes and syncs two flat files: all ids as 16-bit integers, and the length of each text.
"""

import os
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

Batches = Iterator[tuple[np.ndarray, np.ndarray]]


def with_gigatoken(files: list[Path], name: str) -> Batches:
    """It adds no end token and cuts no blocks, since a loader can do both."""
    import awkward
    import gigatoken

    rows = gigatoken.Tokenizer(name).encode_files(gigatoken.JsonlFileSource(files))
    yield np.asarray(awkward.flatten(rows)), np.asarray(awkward.num(rows))


def with_tokenizers(files: list[Path], name: str) -> Batches:
    import pyarrow.json
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_pretrained(name)
    tokenizer.no_truncation()
    for batch in chain.from_iterable(map(pyarrow.json.open_json, files)):
        rows = [row.ids for row in tokenizer.encode_batch_fast(batch["text"].to_pylist())]
        yield np.fromiter(chain.from_iterable(rows), np.uint16), np.array(list(map(len, rows)))


if __name__ == "__main__":
    peer, corpus, out, name = sys.argv[1:]
    work = {"gigatoken": with_gigatoken, "tokenizers": with_tokenizers}[peer]
    with Path(out, "ids").open("wb") as ids_file, Path(out, "lengths").open("wb") as lengths_file:
        for ids, lengths in work(sorted(Path(corpus).iterdir()), name):
            ids.astype(np.uint16, copy=False).tofile(ids_file)
            lengths.astype(np.int64).tofile(lengths_file)
        for file in (ids_file, lengths_file):
            file.flush()
            os.fsync(file.fileno())
