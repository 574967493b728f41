"""The peer of `classifier.py`, as a command: MODEL LABEL PAGES OUT.

Forked workers share one loaded model. Each adds a score to the lines of a file, and syncs them.
"""

import multiprocessing
import os
import sys
from functools import partial
from pathlib import Path

import fasttext
import orjson


def score_file(label: str, out: Path, path: Path) -> None:
    with path.open("rb") as lines, (out / path.name).open("wb") as file:
        for line in lines:
            text = orjson.loads(line)["text"].replace("\n", " ")
            scores = dict(zip(*model.predict(text, k=-1), strict=True))
            file.write(b'%b, "score": %f}\n' % (line[:-2], scores.get(f"__label__{label}", 0)))
        file.flush()
        os.fsync(file.fileno())


if __name__ == "__main__":
    model_file, label, pages, out = sys.argv[1:]
    model = fasttext.load_model(model_file)
    with multiprocessing.get_context("fork").Pool() as pool:
        pool.map(partial(score_file, label, Path(out)), sorted(Path(pages).glob("*.jsonl")))
