"""`python -m` on this module writes the store of a release, with most built-in stages in it."""

import json
import shutil
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np

import seqassets
from seqassets.midi.synthetic import synthetic_song
from seqassets.store.hashing import digest
from seqassets_tests.lab import Lab
from seqassets_tests.stages.genes.handmade import gene, write_dictionaries, write_h5ad
from seqassets_tests.tiny_models import save_tiny_model

PROJECT = """
pipelines:
  molecules:
    source: {path: molecules.csv, shard_rows: 4}
    stages:
      filtered: {use: filter, column: smiles, min_length: 2}
      distinct_rows: {use: dedupe, column: smiles}
      halves: {use: split, splits: {train: 0.5, test: rest}, group_by: smiles}
      tokens: {use: tokenize, column: smiles, tokenizer: model}
      vectors: {use: embed, model: model}
      prompts: {use: prompt, input: filtered, tokenizer: model, template: "C{smiles}O"}
  words:
    source: {path: {train: words.txt, valid: words.txt}, shard_rows: 20}
    stages:
      words: {use: split_words, column: text, splitter: whitespace}
      vocab: {use: vocab}
      tokens: {use: encode_words, vocab: vocab}
      blocks: {use: pack, mode: block, length: 16}
      vectors: {use: token_table, vocab: vocab, dim: 4}
      exported: {use: export, format: megatron, input: tokens}
  cells:
    source: {path: cells.h5ad}
    stages:
      ranked: {use: rank_genes, model_version: V1, dictionaries: dictionaries}
      subset: {use: shuffle, seed: 42, splits: {train: 3, test: 1}}
      lengths: {use: lengths}
  songs:
    source: {path: songs}
    stages:
      pieces: {use: parse_midi, drop: [music]}
      batches: {use: midi_batches, batches: {train: 1}, batch_size: 2}
  pages:
    source: {path: pages.jsonl, shard_rows: 8}
    stages:
      titled: {use: derive, columns: {title: "'page ' || id"}}
      distinct_pages: {use: near_dedupe, column: text}
      clean: {use: decontaminate, column: text, other: words/raw}
      scored: {use: "scoring:score", factor: 2, key: opens-the-door, service: {pin: also-private}}
      vocab: {use: train_tokenizer, column: text, vocab_size: 300}
      tokens: {use: tokenize, column: text, tokenizer: {asset: vocab}}
  blend:
    stages:
      mixed: {use: mix, inputs: {pages/titled: 2, pages/clean: 1}, total: 9}
      exported: {use: export, format: jsonl}
"""
SCORING = '''import pydantic

import seqassets


class Service(pydantic.BaseModel):
    pin: seqassets.RunOnly[str] = ""


@seqassets.per_row
def score(text: str, *, factor: int = 1, key: seqassets.RunOnly[str], service: Service) -> int:
    """One page, with a score."""
    return factor * len(text)
'''


def facts(project):
    """What a user sees of each asset."""
    found = {}
    for entry in project.sql("select asset, use, rows from assets").to_pylist():
        asset = project.asset(name := entry.pop("asset"))
        found[name] = {**entry, "version": asset.version}
        if asset.splits:
            rows = [asset.dataset(split).to_list() for split in asset.splits]
            found[name]["content"] = digest(repr(rows))
            found[name]["sources"] = project.trace(name, row=0, split=asset.splits[0])["sources"]
        else:
            files = sorted(path for path in asset.path.rglob("*") if path.is_file())
            found[name]["content"] = digest([path.read_bytes().hex() for path in files])
    return found


def write(folder):
    lab = Lab(folder)
    lab.write("seqassets.yaml", PROJECT)
    lab.write("molecules.csv", "smiles\n" + "".join(f"{'C' * (n % 7)}O\n" for n in range(10)))
    lab.write("words.txt", "".join(f"the word number {n % 2} .\n" for n in range(30)))
    pages = (" ".join(f"w{n % 10}x{word}" for word in range(12)) for n in range(12))
    lab.write_rows("pages.jsonl", [{"id": n, "text": text} for n, text in enumerate(pages)])
    lab.write("scoring.py", SCORING)
    lab.write("songs/one.mid", synthetic_song(0))
    save_tiny_model("roberta", lab.folder / "model")
    write_dictionaries(lab.folder / "dictionaries", "V1")
    counts = np.random.default_rng(0).integers(0, 5, (5, 4))
    write_h5ad(lab.folder / "cells.h5ad", counts, [gene(n) for n in range(20, 24)])
    lab.build_all()
    lab.write("facts.json", json.dumps(facts(seqassets.open(lab.file))))
    for name in ("cache", "leases", "scratch"):
        shutil.rmtree(lab.store / ".seqassets" / name)


if __name__ == "__main__":
    target = Path(__file__).with_name(f"store-{version('seqassets')}.tar.xz")
    with tempfile.TemporaryDirectory() as folder, tarfile.open(target, "x:xz") as archive:
        write(folder)
        archive.add(folder, ".")
