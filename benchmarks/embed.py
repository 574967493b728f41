"""Time `embed` beside sentence-transformers and the usual script, on real SMILES.

The model has the shape of entropy/roberta_zinc_480m, with seeded random weights. Each contender is
timed from the model's folder to finished vectors, without imports. seqassets' time is that of its
`tokenize` and `embed` stages, with the accuracy check and the synced writes.
"""

import argparse
import csv
import tempfile
from pathlib import Path

import harness
import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from sentence_transformers import SentenceTransformer
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoTokenizer, RobertaConfig, RobertaForMaskedLM, RobertaTokenizer

import seqassets

Vectors = NDArray[np.float32]

# This many tokens give about 29 a molecule.
VOCABULARY = 270
SCRIPT_BATCH = 1024
PEER_BATCHES = (32, 128)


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


def with_seqassets(folder: Path, precision: str) -> tuple[float, float, Vectors]:
    model = str(folder / "model")
    project = harness.define(
        folder / precision,
        {"path": str(folder / "smiles.csv")},
        tokens={"use": "tokenize", "column": "smiles", "tokenizer": model, "max_length": 256},
        vectors={"use": "embed", "model": model, "precision": precision, "device": "cpu"},
    )
    whole = harness.build(project)
    stages = whole.asset("p/tokens")["seconds"] + whole.asset("p/vectors")["seconds"]
    rows = seqassets.open(project).asset("p/vectors").pandas()
    print(f"{rows['length'].mean():.1f} tokens a row; whole command {whole.seconds:.1f} s")
    return stages, whole.seconds, np.stack(rows["embedding"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2048)
    count = parser.parse_args().rows
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with harness.real_data("molecules/rdkit/wehi_mols.csv").open() as file:
        everything = list(dict.fromkeys(row[0] for row in csv.reader(file)))
    smiles = everything[:count]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save_model(model := folder / "model", everything)
        (folder / "smiles.csv").write_text("\n".join(["smiles", *smiles]))
        script_seconds, reference = harness.timed(usual_script, model, smiles)
        rows = [["The usual script, float32", f"{count / script_seconds:.1f}", "", "", ""]]

        def add(name: str, seconds: float, peer_seconds: float, vectors: Vectors) -> None:
            cosine = torch.cosine_similarity(
                *(torch.tensor(v).double() for v in (vectors, reference))
            )
            ratios = (f"{other / seconds:.2f}" for other in (peer_seconds, script_seconds))
            rows.append([name, f"{count / seconds:.1f}", *ratios, f"{cosine.min():.7f}"])

        for precision in ("float32", "bfloat16"):
            tries = {
                batch: harness.timed(sentence_transformers, model, smiles, precision, batch)
                for batch in PEER_BATCHES
            }
            best = min(tries, key=lambda batch: tries[batch][0])
            peer, peer_vectors = tries[best]
            add(f"sentence-transformers, {precision}, batch {best}", peer, peer, peer_vectors)
            stages, command, vectors = with_seqassets(folder, precision)
            add(f"seqassets, {precision}", stages, peer, vectors)
            add(f"seqassets, {precision}, whole command", command, peer, vectors)
    header = ["", "Rows/s", "x sentence-transformers", "x script", "Worst cosine"]
    harness.report(f"Embedding {count:,} molecules", header, rows)


if __name__ == "__main__":
    main()
