"""The peers of `embed` other than OpenVINO, each run as a command of its own.

The arguments are a peer's name, a precision and a folder. The folder has `model`, and the rows as
`ids.json` and `texts.json`. A peer saves `vectors.npy` there, and prints its seconds from the
model's folder to the vectors, without imports.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

BATCH_TOKENS = 2048
SCRIPT_BATCH = 1024
# The faster of 32 and 128 on molecules.
SENTENCE_BATCH = 32

Work = Callable[[], np.ndarray]


def exact_length_batches(rows: list[list[int]]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The numbers and the ids of rows of one length, which need no padding, from the longest."""
    lengths = np.array([len(row) for row in rows])
    for length in np.unique(lengths)[::-1]:
        numbers, step = np.flatnonzero(lengths == length), max(1, BATCH_TOKENS // length)
        for batch in np.split(numbers, range(step, len(numbers), step)):
            yield batch, np.array([rows[number] for number in batch])


def in_order(found: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    numbers, vectors = map(np.concatenate, zip(*found, strict=True))
    return vectors[np.argsort(numbers)]


def stock(folder: Path, precision: str) -> Work:
    import torch
    from transformers import AutoModel, BertModel  # noqa: F401 (This does the slow imports.)

    @torch.inference_mode()
    def work() -> np.ndarray:
        model = AutoModel.from_pretrained(folder / "model", dtype=getattr(torch, precision))
        return in_order(
            [
                (numbers, model(torch.from_numpy(ids))[0].float().mean(1).numpy())
                for numbers, ids in exact_length_batches(
                    json.loads((folder / "ids.json").read_text())
                )
            ]
        )

    return work


def sentence_transformers(folder: Path, precision: str) -> Work:
    import torch
    from sentence_transformers import SentenceTransformer

    options = {"device": "cpu", "model_kwargs": {"dtype": getattr(torch, precision)}}
    load = partial(SentenceTransformer, str(folder / "model"), **options)
    texts = json.loads((folder / "texts.json").read_text())
    return lambda: load().encode(texts, batch_size=SENTENCE_BATCH)


def script(folder: Path, precision: str) -> Work:
    """Padded batches in file order, through the whole masked language model."""
    import torch
    from transformers import AutoTokenizer, RobertaForMaskedLM

    @torch.no_grad()
    def work() -> np.ndarray:
        texts, means = json.loads((folder / "texts.json").read_text()), []
        tokenizer = AutoTokenizer.from_pretrained(folder / "model")
        model = RobertaForMaskedLM.from_pretrained(folder / "model")
        for start in range(0, len(texts), SCRIPT_BATCH):
            batch = tokenizer(
                texts[start : start + SCRIPT_BATCH], padding=True, return_tensors="pt"
            )
            hidden = model(**batch, output_hidden_states=True).hidden_states[-1]
            mask = batch["attention_mask"].unsqueeze(-1)
            means.append((hidden * mask).sum(1) / mask.sum(1))
        return torch.cat(means).numpy()

    return work


def encoder_alone(folder: Path, precision: str) -> Work:
    """No peer, but seqassets' own model on OpenVINO's terms: loaded, and with no accuracy check."""
    from seqassets.encoder.encoder import Encoder

    encoder = Encoder.load(folder / "model", name="model", precision=precision, device="cpu")
    rows = json.loads((folder / "ids.json").read_text())
    return partial(encoder.encode, np.concatenate(rows), np.cumsum([0, *map(len, rows)]))


PEERS = {
    "the encoder alone": encoder_alone,
    "the stock model": stock,
    "sentence-transformers": sentence_transformers,
    "the script": script,
}


def main() -> None:
    name, precision, folder = sys.argv[1:]
    work = PEERS[name](Path(folder), precision)
    started = time.perf_counter()
    np.save(Path(folder, "vectors.npy"), work())
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main()
