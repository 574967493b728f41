"""Time `embed` beside sentence-transformers and the usual script, on real SMILES.

The model has the shape of entropy/roberta_zinc_480m, with seeded random weights. Each contender is
timed from the model's folder to finished vectors, without imports. seqassets' time is that of its
`tokenize` and `embed` stages, with the accuracy check and the synced writes. Contenders take
turns, and each figure is over all its rounds, since a shared machine's speed drifts. bfloat16 is
quicker, and gets twice the rows and twice the rounds. The script is slow, and gets one batch. The
ONNX back end runs once, in float32, if `make bench` could install it.
"""

import argparse
import csv
import json
import tempfile
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import harness
import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from products import product_rate, useful_operations
from sentence_transformers import SentenceTransformer
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoTokenizer, RobertaConfig, RobertaForMaskedLM, RobertaTokenizer

import seqassets
from seqassets.encoder.hardware import is_native
from seqassets.wording import size

Vectors = NDArray[np.float32]

# This many tokens give about 29 a molecule.
VOCABULARY = 274
SCRIPT_BATCH = 1024
PEER_BATCHES = (32, 128)
SCALES = {"float32": 1, "bfloat16": 2}
ONNX_PEER = Path(__file__).with_name("onnx_peer.py")
ONNX_PYTHON = Path(__file__).parents[1] / "build/onnx/bin/python"


class Contender(NamedTuple):
    settings: str
    seconds: list[float]
    vectors: Vectors


def save_model(folder: Path, smiles: list[str]) -> None:
    trained = ByteLevelBPETokenizer()
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    trained.train_from_iterator(smiles, VOCABULARY, special_tokens=specials, show_progress=False)
    folder.mkdir()
    trained.save_model(str(folder))
    tokenizer = RobertaTokenizer.from_pretrained(folder, model_max_length=256)
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    config = RobertaConfig(vocab_size=len(tokenizer), max_position_embeddings=258)
    RobertaForMaskedLM(config).save_pretrained(folder)


@torch.no_grad()
def usual_script(folder: Path, smiles: list[str]) -> Vectors:
    """Padded batches in file order, through the whole masked language model."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model, means = RobertaForMaskedLM.from_pretrained(folder), []
    for start in range(0, len(smiles), SCRIPT_BATCH):
        batch = tokenizer(smiles[start : start + SCRIPT_BATCH], padding=True, return_tensors="pt")
        hidden = model(**batch, output_hidden_states=True).hidden_states[-1]
        mask = batch["attention_mask"].unsqueeze(-1)
        means.append((hidden * mask).sum(1) / mask.sum(1))
    return torch.cat(means).numpy()


def sentence_transformers(folder: Path, smiles: list[str], precision: str, batch: int) -> Vectors:
    options = {"dtype": getattr(torch, precision)}
    model = SentenceTransformer(str(folder), device="cpu", model_kwargs=options)
    return model.encode(smiles, batch_size=batch)


def onnx_back_end(folder: Path, smiles: list[str]) -> Contender:
    (texts := folder / "smiles.txt").write_text("\n".join(smiles))
    command = [ONNX_PYTHON, ONNX_PEER, folder / "model", texts, folder / "onnx.npy", *PEER_BATCHES]
    batch, seconds = json.loads(harness.run(list(map(str, command))).output.splitlines()[-1])
    return Contender(f"batch {batch}", [seconds], np.load(folder / "onnx.npy"))


def with_seqassets(
    folder: Path, smiles: list[str], shard_rows: int = 100_000, **embed: object
) -> harness.Measured:
    """The project stays in `folder`, so a second call is a rebuild."""
    model = str(folder.parent / "model")
    project = harness.define(
        folder,
        {"path": "smiles.csv", "shard_rows": shard_rows},
        tokens={"use": "tokenize", "column": "smiles", "tokenizer": model, "max_length": 256},
        vectors={"use": "embed", "model": model, "device": "cpu", **embed},
    )
    (folder / "smiles.csv").write_text("\n".join(["smiles", *smiles]))
    return harness.build(project)


def stage_seconds(whole: harness.Measured) -> float:
    return whole.asset("p/tokens")["seconds"] + whole.asset("p/vectors")["seconds"]


def compare(
    folder: Path, smiles: list[str], precision: str, rounds: int, script: Contender
) -> None:
    model, count = folder / "model", len(smiles)
    peer = partial(harness.timed, sentence_transformers, model, precision=precision)
    batch = min(PEER_BATCHES, key=lambda n: peer(smiles[:512], batch=n)[0])
    theirs, ours, limits = [], [], []
    for number in range(rounds):
        theirs.append(peer(smiles, batch=batch))
        last = folder / f"{precision}{number}"
        ours.append(with_seqassets(last, smiles, precision=precision))
        limits.append(product_rate(getattr(torch, precision)))
    peers = {
        "sentence-transformers": Contender(f"batch {batch}", [s for s, _ in theirs], theirs[0][1]),
        "the script": script,
    }
    if precision == "float32" and ONNX_PYTHON.exists():
        peers["ONNX"] = onnx_back_end(folder, smiles)
    rows = seqassets.open(last).asset("p/vectors").pandas()
    own = Contender("", list(map(stage_seconds, ours)), np.stack(rows["embedding"]))
    config, table, rates = RobertaConfig.from_pretrained(model), [], {}
    for name, (settings, seconds, vectors) in {**peers, "seqassets": own}.items():
        operations = useful_operations(config, rows["length"][: len(vectors)].sum())
        pair = (torch.tensor(v[: len(script.vectors)]).double() for v in (vectors, script.vectors))
        rates[name] = len(vectors) / fmean(seconds)
        each = ", ".join(f"{len(vectors) / s:.1f}" for s in seconds)
        useful, cosine = operations / fmean(seconds), torch.cosine_similarity(*pair).min()
        table.append([name, settings, each, f"{useful / 1e9:.0f}", f"{cosine:.7f}"])
    table.append(["A matrix product", "", "", f"{fmean(limits) / 1e9:.0f}", ""])
    title = f"{count:,} molecules of {rows['length'].mean():.1f} tokens on average, {precision}"
    harness.report(title, ["", "", "Rows/s in each round", "Useful GFLOP/s", "Worst cosine"], table)
    operations = useful_operations(config, rows["length"].sum())
    harness.headline(
        f"Embedding {count:,} molecules, {precision}",
        f"{rates['seqassets']:.1f} rows/s",
        peers={name: rates["seqassets"] / rates[name] for name in peers},
        limit=("a matrix product", operations / fmean(own.seconds) / fmean(limits)),
        whole=ours[-1],
        tenth=with_seqassets(
            folder / f"few{precision}", smiles[: count // 10], precision=precision
        ),
    )


def reuse_and_heap(folder: Path, smiles: list[str], rows: int) -> None:
    """With one thin layer of the same width, since neither depends on the model's depth."""
    config = RobertaConfig.from_pretrained(
        folder / "model", num_hidden_layers=1, intermediate_size=64
    )
    RobertaForMaskedLM(config).save_pretrained(folder / "thin")
    thin = {"model": str(folder / "thin"), "precision": "bfloat16"}
    with_seqassets(folder / "edited", smiles, len(smiles) // 10, **thin)
    longer = [f"{molecule}.O" for molecule in smiles[:100]] + smiles
    rebuilt = with_seqassets(folder / "edited", longer, len(smiles) // 10, **thin).asset(
        "p/vectors"
    )
    figure = f"{rebuilt['counts']['encoded']:,} rows encoded"
    harness.headline(f"100 new lines above {len(smiles):,}, in ten shards", figure)

    runs = {
        count: with_seqassets(
            folder / f"heap{count}", [f"C{n}" for n in range(count)], rows, **thin
        )
        for count in (10, rows // 10, rows)
    }
    figure = f"{size(runs[rows].heap - runs[10].heap)} of heap beyond the model"
    harness.headline(f"A shard of {rows:,} rows", figure, whole=runs[rows], tenth=runs[rows // 10])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2048)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--large-shard", type=int, default=1_000_000)
    # Without instructions for bfloat16, seqassets computes in float32 and the peer crawls.
    native = list(SCALES) if is_native("bfloat16", torch.device("cpu")) else ["float32"]
    parser.add_argument("--precisions", nargs="+", choices=SCALES, default=native)
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with harness.real_data("molecules/rdkit/wehi_mols.csv").open() as file:
        everything = [row[0] for row in csv.reader(file)]
    with tempfile.TemporaryDirectory() as name:
        save_model(Path(name, "model"), everything)
        if options.rounds:
            distinct = list(dict.fromkeys(everything))
            first = distinct[: min(SCRIPT_BATCH, options.rows)]
            seconds, vectors = harness.timed(usual_script, Path(name, "model"), first)
            script = Contender("float32", [seconds], vectors)
            for precision in options.precisions:
                rows, rounds = (n * SCALES[precision] for n in (options.rows, options.rounds))
                compare(Path(name), distinct[:rows], precision, rounds, script)
        if options.large_shard:
            reuse_and_heap(Path(name), everything, options.large_shard)


if __name__ == "__main__":
    main()
