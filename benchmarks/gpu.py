"""Check the CUDA path's accuracy, and time it beside its peers and a bare matrix product.

It needs torch, transformers and numpy, and no files or network: the models have seeded random
weights, and the rows have random ids, as many as molecules, cells and proteins have.
sentence-transformers is timed if it is installed. First it runs the card out of memory, and sees
that the memory comes back. Each job is sized by the card's own matrix product, and none starts
unless the slowest so far would end within `--limit` seconds. The exit status is 1 if a check failed
or was left out for time.
"""

import argparse
import copy
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
from seqassets.encoder import hardware
from seqassets.encoder.accuracy import worst_cosine, worst_error
from seqassets.encoder.attention import without_cudnn
from seqassets.encoder.batches import TokenRows
from seqassets.encoder.encoder import Encoder
from seqassets.encoder.pooling import Readout
from seqassets.encoder.stock import Reference
from seqassets.errors import SeqassetsError

BOUNDS = {"float32": (0.99999, 0.001), "bfloat16": (0.999, 0.1), "float16": (0.999, 0.1)}
"""The least cosine, and the most error as a share of the spread."""
PEER_BATCH_TOKENS = 32_768
# On a fast card, a job's time would otherwise go on the peer's tokenizer.
MOST_TOKENS = 4_000_000
# cuBLAS keeps a workspace for as long as the process lives.
WORKSPACE_BYTES = 64 << 20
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
    "cells, V2": Job("Geneformer V2", 2000, 4096, 4, {}),
    "proteins": Job("ESM-2 8M", 280, 1024, 16, {}),
}


def timed(work: Callable[[], object]) -> float:
    """Every contender ends by bringing its vectors to the host, which waits for the GPU."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def flat(rows: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    return np.concatenate(rows), np.cumsum([0, *map(len, rows)])


def random_rows(job: Job, config: object, count: int, seed: int) -> list[np.ndarray]:
    random = np.random.default_rng(seed)
    lengths = random.lognormal(np.log(job.usual_length), 0.35, count).astype(int)
    lengths[:1] = job.longest
    high = config.vocab_size - 1
    return [random.integers(FIRST_ID, high, n) for n in lengths.clip(1, job.longest)]


def rows_for(job: Job, config: object, operations: float) -> list[np.ndarray]:
    """About this much work. The rows that are checked come first, and are always the same."""
    count = operations / useful_operations(config, np.array([job.usual_length]))
    others = int(min(count, MOST_TOKENS / job.usual_length)) - job.checked_rows
    checked = random_rows(job, config, job.checked_rows, 0)
    return checked + random_rows(job, config, max(others, 0), 1)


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


def peer_seconds(
    job: Job, model: PreTrainedModel, rows: list[np.ndarray], precision: str, device: str
) -> dict[str, float]:
    # A peer's batches are large enough to fill the card, and small enough to hold little padding.
    batch = max(1, min(PEER_BATCH_TOKENS // job.usual_length, len(rows) // 8))
    stock = copy.deepcopy(model).to(device, getattr(torch, precision))
    # Nearly every batch has a length of its own, and cuDNN would spend far longer on its plan.
    with without_cudnn(stock.device):
        padded(stock, rows[-2:], batch)
        peers = {"the stock model": timed(partial(padded, stock, rows, batch))}
        if find_spec("sentence_transformers"):
            peers["sentence-transformers"] = sentence_transformers_seconds(stock, rows, batch)
    return peers


def through_the_stage(model: PreTrainedModel, rows: list[np.ndarray], **stage: str) -> np.ndarray:
    """The vectors that `seqassets build` stores."""
    import seqassets

    stages = {"vectors": {"use": "embed", "model": "model", **stage}}
    project = {"pipelines": {"p": {"source": {"path": "rows.jsonl"}, "stages": stages}}}
    with tempfile.TemporaryDirectory() as name:
        model.save_pretrained(Path(name, "model"))
        lines = (json.dumps({"input_ids": row.tolist()}) + "\n" for row in rows)
        Path(name, "rows.jsonl").write_text("".join(lines))
        (file := Path(name, "seqassets.yaml")).write_text(json.dumps(project))
        command = [sys.executable, "-m", "seqassets", "build", "-f", file]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return np.array(seqassets.open(file).asset("p/vectors").arrow()["embedding"].to_pylist())


def is_within_bounds(
    found: np.ndarray, expected: np.ndarray, population: np.ndarray, precision: str, how: str = ""
) -> bool:
    cosine, error = worst_cosine(found, expected), worst_error(found, expected, population)
    least_cosine, most_error = BOUNDS[precision]
    print(
        f"  {how}worst cosine {cosine:.7f} (at least {least_cosine}), error / spread {error:.5f} "
        f"(at most {most_error})",
        flush=True,
    )
    return cosine >= least_cosine and error <= most_error


def run(
    name: str,
    model: PreTrainedModel,
    expected: np.ndarray,
    precision: str,
    rate: float,
    options: argparse.Namespace,
) -> bool:
    """Print the results of one job in one precision, and say whether they are sound."""
    job, encoder = JOBS[name], Encoder(model, precision=precision, device=options.device)
    rows = rows_for(job, model.config, rate * options.seconds)
    (ids, offsets), checked = flat(rows), rows[: job.checked_rows]
    encoder.encode(*flat(checked))
    started = time.perf_counter()
    vectors = encoder.encode(ids, offsets)
    own = time.perf_counter() - started
    peers = peer_seconds(job, model, rows, precision, options.device)
    ratios = ", ".join(f"{theirs / own:.2f} x {peer}" for peer, theirs in peers.items())
    share = useful_operations(model.config, np.diff(offsets)) / own / rate
    print(
        f"{name}, {encoder.description}:\n  {len(rows) / own:,.1f} rows/s, {ratios}, {share:.0%} "
        "of a matrix product",
        *encoder.notes,
    )
    is_sound = is_within_bounds(vectors[: len(checked)], expected, vectors, precision)
    # Rounding may cost a model more than the bound, and the stage must then turn to float32. A low
    # cosine is a fault of the kernels, which that would only hide.
    is_rounding = worst_cosine(vectors[: len(checked)], expected) >= BOUNDS[precision][0]
    if not is_sound and is_rounding and precision != "float32":
        if find_spec("seqassets._rows"):
            how = "as the stage stores them: "
            found = through_the_stage(model, checked, precision=precision, device=options.device)
        else:
            how = "in float32 (the stage needs an installed package): "
            found = encoder.in_float32().encode(*flat(checked))
        is_sound = is_within_bounds(found, expected, found, precision, how)
    return is_sound and not encoder.notes


@contextmanager
def room_for(size: float, device: torch.device) -> Iterator[None]:
    """Within the block, this process can take only so many more bytes of the card."""
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(device).total_memory
    share = (torch.cuda.memory_reserved(device) + size) / total
    torch.cuda.set_per_process_memory_fraction(share, device)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, device)


def memory_checks(device: torch.device) -> Iterator[tuple[str, bool]]:
    """What should happen on a card that is too small, and whether it did."""
    job = JOBS["molecules"]
    model = random_model(job.shape, **job.settings)
    weights = sum(weight.nbytes for weight in model.parameters())
    rows = random_rows(job, model.config, 2000, 0)
    torch.nn.Linear(64, 64, device=device)(torch.ones(64, 64, device=device))
    torch.cuda.empty_cache()
    most_kept = torch.cuda.memory_reserved(device) + WORKSPACE_BYTES
    refusal = ""
    with room_for(weights / 2, device):
        try:
            Encoder(model, device=str(device))
        except SeqassetsError as error:
            refusal = str(error)
        is_back = torch.cuda.memory_reserved(device) <= most_kept
    yield "weights that do not fit are an error", "too little memory for the weights" in refusal
    yield "the weights that did fit are given back", is_back
    encoder = Encoder(model, device=str(device))
    # A full batch's widest activations alone take 400 MB.
    with room_for(300 << 20, device):
        found = encoder.encode(*flat(rows))[:4]
    yield "batches shrink until they fit", any("ran out" in note for note in encoder.notes)
    cosine = worst_cosine(found, encoder.expected(*flat(rows[:4])))
    yield "their vectors are right", cosine >= BOUNDS["float32"][0]
    del encoder
    yield "a finished model's memory is given back", torch.cuda.memory_reserved(device) <= most_kept


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu tries the script itself")
    parser.add_argument(
        "--seconds", type=float, default=1, help="a job's size, at the limit's rate"
    )
    parser.add_argument("--layers", type=int, help="in the place of each model's own number")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--limit", type=float, default=540, help="seconds for the whole")
    options, began = parser.parse_args(), time.monotonic()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        device, _ = hardware.choose_device(options.device)
    except SeqassetsError as error:
        sys.exit(str(error))
    rates, results = {}, []
    if device.type == "cuda":
        for claim, holds in memory_checks(device):
            print(f"memory: {claim}: {'yes' if holds else 'NO'}", flush=True)
            results.append(holds)
    else:
        print("memory: not checked, since that needs a GPU")
    for precision in BOUNDS:
        if hardware.choose_precision(precision, device) == precision:
            rates[precision] = product_rate(
                getattr(torch, precision), options.device, options.seconds
            )
            print(f"{precision}: a matrix product does {rates[precision] / 1e12:.2f} TFLOP/s")
        else:
            print(f"{precision}: this device would compute it in float32")
    depth = {"num_hidden_layers": options.layers} if options.layers else {}
    slowest = 0.0
    for name in options.jobs:
        job, started = JOBS[name], time.monotonic()
        if started - began + slowest > options.limit:
            print(f"{name}: left out for lack of time. Run it with --jobs.")
            results.append(False)
            continue
        model = random_model(job.shape, **job.settings, **depth)
        # The stock model is slow over long rows, so all precisions share its vectors.
        reference = Reference(model, name, -1, Readout(("mean",)))
        expected = reference.vectors(TokenRows(*flat(rows_for(job, model.config, 0))))
        for precision, rate in rates.items():
            results.append(run(name, model, expected, precision, rate, options))
        slowest = max(slowest, time.monotonic() - started)
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
