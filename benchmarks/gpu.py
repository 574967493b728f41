"""Check the CUDA path's accuracy, and time it beside its peers and a bare matrix product.

It needs only torch, transformers and numpy, and no files: the model has seeded random weights and
the rows have random ids, as many as molecules have. sentence-transformers is timed if installed.
The exit status is 1 if a vector is out of bounds or a fast kernel could not be used.
"""

import argparse
import copy
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from products import product_rate, useful_operations
from transformers import PreTrainedTokenizerFast, RobertaConfig, RobertaModel

# A clone is enough: the encoder has no need of an installed package.
sys.path.append(str(Path(__file__).parents[1]))
from seqassets.encoder import Encoder

BOUNDS = {"float32": 0.99999, "bfloat16": 0.999, "float16": 0.999}
VOCABULARY, PAD_ID, CHECKED_ROWS, PEER_BATCHES = 300, 1, 256, (128, 1024)


def timed(work: Callable[[], object]) -> float:
    """Every contender ends by bringing its vectors to the host, which waits for the GPU."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


@torch.inference_mode()
def padded(model: RobertaModel, rows: list[np.ndarray], batch: int) -> np.ndarray:
    """The stock model, on batches that are sorted by length."""
    order, vectors = np.argsort([len(row) for row in rows]), []
    for start in range(0, len(rows), batch):
        tensors = [torch.from_numpy(rows[n]) for n in order[start : start + batch]]
        ids = torch.nn.utils.rnn.pad_sequence(tensors, True, PAD_ID).to(model.device)
        mask = (ids != PAD_ID).unsqueeze(-1)
        hidden = model(ids, attention_mask=mask[..., 0].long())[0].float()
        vectors.append((hidden * mask).sum(1) / mask.sum(1))
    return torch.cat(vectors).cpu().numpy()[np.argsort(order)]


def sentence_transformers_seconds(model: RobertaModel, rows: list[np.ndarray]) -> float:
    """It takes only text, so it also pays for a tokenizer that splits on spaces."""
    from sentence_transformers import SentenceTransformer
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = Tokenizer(models.WordLevel({str(n): n for n in range(VOCABULARY)}, "0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    texts = [" ".join(map(str, row)) for row in rows]
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, model_max_length=256)
        tokenizer.save_pretrained(folder)
        peer = SentenceTransformer(folder, device=str(model.device))
    peer.to(model.dtype)
    # Named only now, or the tokenizer would also find this digit inside other numbers.
    peer.tokenizer.pad_token = str(PAD_ID)
    peer.encode(texts[:CHECKED_ROWS])
    return min(timed(lambda n=n: peer.encode(texts, batch_size=n)) for n in PEER_BATCHES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--layers", type=int, default=12)
    options = parser.parse_args()
    device, random = options.device, np.random.default_rng(0)
    if device != "cpu" and not torch.cuda.is_available():
        sys.exit("There is no CUDA device here. --device cpu tries the script itself.")
    lengths = random.lognormal(np.log(28), 0.35, options.rows).astype(int).clip(1, 256)
    offsets = np.append(0, lengths.cumsum())
    ids = random.integers(2, VOCABULARY, offsets[-1])
    rows = [ids[start:stop] for start, stop in pairwise(offsets)]
    torch.manual_seed(0)
    config = RobertaConfig(vocab_size=VOCABULARY, num_hidden_layers=options.layers)
    model = RobertaModel(config, add_pooling_layer=False).eval()
    expected = torch.from_numpy(padded(model, rows[:CHECKED_ROWS], 32)).double()
    print("cpu" if device == "cpu" else torch.cuda.get_device_name(device), torch.__version__)
    is_sound = True
    for precision, bound in BOUNDS.items():
        encoder = Encoder(model, precision=precision, device=device)
        if encoder.precision != precision:
            print(f"{precision}: this device would compute it in {encoder.precision}")
            continue
        encoder.encode(ids, offsets[:4096])
        started = time.perf_counter()
        vectors = encoder.encode(ids, offsets)
        seconds = time.perf_counter() - started
        cosine = torch.cosine_similarity(torch.from_numpy(vectors[:CHECKED_ROWS]), expected).min()
        is_sound &= bool(cosine >= bound) and not encoder.notes
        stock = copy.deepcopy(model).to(device, getattr(torch, precision))
        padded(stock, rows[:CHECKED_ROWS], CHECKED_ROWS)
        peers = {"padded": min(timed(partial(padded, stock, rows, n)) for n in PEER_BATCHES)}
        if find_spec("sentence_transformers"):
            peers["sentence-transformers"] = sentence_transformers_seconds(stock, rows)
        share = useful_operations(config, len(ids)) / seconds / product_rate(stock.dtype, device)
        ratios = ", ".join(f"{other / seconds:.2f} x {name}" for name, other in peers.items())
        print(
            f"{precision}: {len(rows) / seconds:,.0f} rows/s, {ratios}, {share:.0%} of a matrix "
            f"product; worst cosine {cosine:.7f} (at least {bound})",
            *encoder.notes,
        )
    sys.exit(not is_sound)


if __name__ == "__main__":
    main()
