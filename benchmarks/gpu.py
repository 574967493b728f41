"""Check the CUDA path's accuracy, and time it beside its peers and a bare matrix product.

It needs torch, transformers and numpy, and no files or network: the models have seeded random
weights, and the rows have random ids, as many as molecules, cells and proteins have.
sentence-transformers is timed if it is installed. Each job is sized by the card's own matrix
product, so that the whole takes a few minutes on any card. The exit status is 1 if a vector is out
of bounds or the encoder gave a warning.
"""

import argparse
import copy
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import transformers
from embed_models import random_model
from products import product_rate, useful_operations
from transformers import PreTrainedModel, PreTrainedTokenizerFast

# A clone is enough: the encoder has no need of an installed package.
sys.path.append(str(Path(__file__).parents[1]))
from seqassets.encoder import Encoder, hardware
from seqassets.encoder.accuracy import worst_cosine, worst_error
from seqassets.errors import SeqassetsError

BOUNDS = {"float32": (0.99999, 0.001), "bfloat16": (0.999, 0.1), "float16": (0.999, 0.1)}
"""The least cosine, and the most error as a share of the spread."""
PEER_BATCH_TOKENS = 32_768
# Ids below this are special tokens in one model or another.
FIRST_ID = 4


class Job(NamedTuple):
    shape: str
    usual_length: int
    longest: int
    checked_rows: int
    settings: dict[str, int]


JOBS = {
    "molecules": Job("roberta_zinc_480m", 28, 256, 64, {"vocab_size": 300}),
    "cells, V1": Job("Geneformer V1", 1400, 2048, 8, {}),
    "cells, V2": Job("Geneformer V2", 2000, 4096, 3, {}),
    "proteins": Job("ESM-2 8M", 280, 1024, 16, {}),
}


def timed(work: Callable[[], object]) -> float:
    """Every contender ends by bringing its vectors to the host, which waits for the GPU."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def flat(rows: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    return np.concatenate(rows), np.cumsum([0, *map(len, rows)])


def random_rows(job: Job, config: object, operations: float) -> list[np.ndarray]:
    """About this much work."""
    random = np.random.default_rng(0)
    count = int(operations / useful_operations(config, np.array([job.usual_length])))
    lengths = random.lognormal(np.log(job.usual_length), 0.35, max(count, job.checked_rows))
    lengths = lengths.astype(int).clip(1, job.longest)
    return [random.integers(FIRST_ID, config.vocab_size - 1, length) for length in lengths]


@torch.inference_mode()
def padded(model: PreTrainedModel, rows: list[np.ndarray], batch: int) -> np.ndarray:
    """The stock model, on batches that are sorted by length."""
    order, pad_id = np.argsort([len(row) for row in rows]), model.config.pad_token_id
    vectors = []
    for start in range(0, len(rows), batch):
        tensors = [torch.from_numpy(rows[n]) for n in order[start : start + batch]]
        ids = torch.nn.utils.rnn.pad_sequence(tensors, True, pad_id).to(model.device)
        mask = (ids != pad_id).unsqueeze(-1)
        hidden = model(ids, attention_mask=mask[..., 0].long())[0].float()
        vectors.append((hidden * mask).sum(1) / mask.sum(1))
    return torch.cat(vectors).cpu().numpy()[np.argsort(order)]


def sentence_transformers_seconds(
    model: PreTrainedModel, rows: list[np.ndarray], batch: int
) -> float:
    """It takes only text, so it also pays for a tokenizer that splits on spaces."""
    from sentence_transformers import SentenceTransformer
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = Tokenizer(models.WordLevel({str(n): n for n in range(model.config.vocab_size)}, "0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    texts = [" ".join(map(str, row.tolist())) for row in rows]
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        longest = max(map(len, rows))
        tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, model_max_length=longest)
        tokenizer.save_pretrained(folder)
        peer = SentenceTransformer(folder, device=str(model.device), local_files_only=True)
        peer.to(model.dtype)
        # Named only now, or the tokenizer would also find this digit inside other numbers.
        peer.tokenizer.pad_token = str(model.config.pad_token_id)
        peer.encode(texts[-2:])
        return timed(partial(peer.encode, texts, batch_size=batch))


def run(
    name: str, model: PreTrainedModel, precision: str, device: str, rate: float, seconds: float
) -> bool:
    """Print one line of results, and say whether they are sound."""
    job, encoder = JOBS[name], Encoder(model, precision=precision, device=device)
    rows = random_rows(job, model.config, rate * seconds)
    ids, offsets = flat(rows)
    # A peer's batches are large enough to fill the card, and small enough to hold little padding.
    batch = max(1, min(PEER_BATCH_TOKENS // job.usual_length, len(rows) // 8))
    checked = flat([np.resize(ids, job.longest), *rows[1 : job.checked_rows]])
    found, expected = encoder.encode(*checked), encoder.expected(*checked)
    started = time.perf_counter()
    vectors = encoder.encode(ids, offsets)
    own = time.perf_counter() - started
    # The first row was replaced by one of the greatest length. The others are from the timed run.
    found[1:] = vectors[1 : job.checked_rows]
    cosine, error = worst_cosine(found, expected), worst_error(found, expected, vectors)

    stock = copy.deepcopy(model).to(device, getattr(torch, precision))
    padded(stock, rows[-2:], batch)
    peers = {"the stock model": timed(partial(padded, stock, rows, batch))}
    if find_spec("sentence_transformers"):
        peers["sentence-transformers"] = sentence_transformers_seconds(stock, rows, batch)
    ratios = ", ".join(f"{theirs / own:.2f} x {peer}" for peer, theirs in peers.items())
    share = useful_operations(model.config, np.diff(offsets)) / own / rate
    least_cosine, most_error = BOUNDS[precision]
    print(
        f"{name}, {encoder.description}:\n  {len(rows) / own:,.1f} rows/s, {ratios}, {share:.0%} "
        f"of a matrix product\n  worst cosine {cosine:.7f} (at least {least_cosine}), error / "
        f"spread {error:.5f} (at most {most_error})",
        *encoder.notes,
        flush=True,
    )
    return cosine >= least_cosine and error <= most_error and not encoder.notes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu tries the script itself")
    parser.add_argument(
        "--seconds", type=float, default=1, help="a job's size, at the limit's rate"
    )
    parser.add_argument("--layers", type=int, help="in the place of each model's own number")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        device, _ = hardware.choose_device(options.device)
    except SeqassetsError as error:
        sys.exit(str(error))
    rates, results = {}, []
    for precision in BOUNDS:
        if hardware.choose_precision(precision, device) == precision:
            rates[precision] = product_rate(
                getattr(torch, precision), options.device, options.seconds
            )
            print(f"{precision}: a matrix product does {rates[precision] / 1e12:.2f} TFLOP/s")
        else:
            print(f"{precision}: this device would compute it in float32")
    depth = {"num_hidden_layers": options.layers} if options.layers else {}
    for name in options.jobs:
        model = random_model(JOBS[name].shape, **JOBS[name].settings, **depth)
        for precision, rate in rates.items():
            results.append(run(name, model, precision, options.device, rate, options.seconds))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
