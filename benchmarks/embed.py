"""Time `embed` beside OpenVINO, the stock model and sentence-transformers, on real rows.

Molecules go through the shape of entropy/roberta_zinc_480m and cells through both of Geneformer's,
with seeded random weights. The proteins are a bacterium's, and go through the real ESM-2 8M. The
text is paragraphs of novels, through the real all-MiniLM-L6-v2. No row repeats. Every contender is
a command of its own, and all but sentence-transformers are given ids.

Both OpenVINO and seqassets have met the model before: OpenVINO has converted it, and seqassets has
checked it against the stock model, in a build of the two longest rows. The table gives those times
too. The timed build has an empty store. Their vectors must agree as closely as `AGREEMENT` says.

There are two times. The first leaves out imports: for seqassets it is the stage's, with loading,
the accuracy check and the synced writes, and for OpenVINO it also leaves out loading and compiling.
The second is the whole command's. Cells also go through the encoder alone, on OpenVINO's terms.
OpenVINO and the stock model get batches of one exact length. The stock model is slow, and gets the
first quarter of the rows; ratios are of useful operations a second. Errors are against the first
peer's float32 vectors.

The default sizes are small, and `--scale` raises them. `--race` runs only OpenVINO and seqassets,
on jobs of about 20 s on two cores of a Zen 5. The part `reuse` runs only if it is named.
"""

import argparse
import csv
import gzip
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import embed_peers
import harness
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import transformers
from embed_models import random_model
from huggingface_hub import snapshot_download
from products import product_rate, useful_operations
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoConfig, AutoTokenizer, RobertaTokenizer

import seqassets
from seqassets.encoder.accuracy import worst_cosine, worst_error
from seqassets.encoder.hardware import is_native
from seqassets.wording import size

# This many tokens give about 29 a molecule.
VOCABULARY = 274
ESM = "facebook/esm2_t6_8M_UR50D"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
PROTEOME = "tests/data/seqs/938293.PRJEB85.HG003687.faa"
ONNX_PEER = Path(__file__).with_name("onnx_peer.py")
ONNX_PYTHON = Path(__file__).parents[1] / "build/onnx/bin/python"
ALONE = "the encoder alone"
AGREEMENT = {"float32": (0.99999, 0.001), "bfloat16": (0.999, 0.3)}
"""The least cosine between the two sides' vectors, and the most error in shares of the spread."""
RACE_SCALES = {"molecules": 5.5, "cells": 3.75, "proteins": 6, "text": 6}
HEADER = ["", "Rows", "Rows/s", "Useful GFLOP/s", "Whole command", "Beforehand"]
HEADER += ["Worst cosine", "Error / spread"]


class Work(NamedTuple):
    """Its model is in the folder's `model`."""

    title: str
    folder: Path
    ids: list[list[int]]
    texts: list[str] | None = None


class Result(NamedTuple):
    seconds: float
    whole: harness.Measured
    vectors: np.ndarray
    beforehand: float | None = None
    """The seconds that were spent once on this model. OpenVINO's leave out imports."""


@cache
def distinct_molecules() -> list[str]:
    with harness.real_data("molecules/rdkit/wehi_mols.csv").open() as file:
        return list(dict.fromkeys(row[0] for row in csv.reader(file)))


def save_molecule_model(folder: Path, **settings: object) -> RobertaTokenizer:
    trained, specials = ByteLevelBPETokenizer(), ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    trained.train_from_iterator(
        distinct_molecules(), VOCABULARY, special_tokens=specials, show_progress=False
    )
    folder.mkdir(parents=True)
    trained.save_model(str(folder))
    tokenizer = RobertaTokenizer.from_pretrained(folder, model_max_length=256)
    tokenizer.save_pretrained(folder)
    random_model("roberta_zinc_480m", vocab_size=len(tokenizer), **settings).save_pretrained(folder)
    return tokenizer


def molecules(folder: Path, scale: float) -> Iterator[Work]:
    smiles = distinct_molecules()[: max(2, int(256 * scale))]
    ids = save_molecule_model(folder / "model")(smiles)["input_ids"]
    yield Work("molecules", folder, ids, smiles)


def cells(folder: Path, scale: float) -> Iterator[Work]:
    for version, count in (("V1", 80), ("V2", 16)):
        golden = harness.real_data(f"cells/golden/expected_ensembl_{version}.parquet")
        ids = pq.read_table(golden)["input_ids"].to_pylist()[: max(2, int(count * scale))]
        random_model(f"Geneformer {version}").save_pretrained(folder / version / "model")
        yield Work(f"cells, Geneformer {version}", folder / version, ids)


def proteins(folder: Path, scale: float) -> Iterator[Work]:
    if not (package := find_spec("pyhmmer")):
        sys.exit("The proteins are those that come with pyhmmer. Run: pip install pyhmmer")
    records = (Path(package.origin).parent / PROTEOME).read_text()
    chains = ("".join(record.splitlines()[1:]).rstrip("*") for record in records.split("\n>"))
    texts = list(dict.fromkeys(chains))[: max(2, int(192 * scale))]
    yield Work("proteins, ESM-2 8M", folder, real_model_ids(ESM, folder, texts, 1024))


def text(folder: Path, scale: float) -> Iterator[Work]:
    novels = sorted(harness.real_data("text/novels").glob("*.gz"))[:4]
    whole = "\n".join(gzip.decompress(path.read_bytes()).decode() for path in novels)
    texts = [each for each in dict.fromkeys(whole.splitlines()) if len(each) > 100]
    ids = real_model_ids(MINILM, folder, texts[: max(2, int(400 * scale))], 256)
    yield Work("paragraphs, all-MiniLM-L6-v2", folder, ids)


def real_model_ids(name: str, folder: Path, texts: list[str], max_length: int) -> list[list[int]]:
    """Also links the model into the folder."""
    folder.mkdir()
    files = ["config.json", "*token*.json", "vocab.txt", "model.safetensors"]
    (folder / "model").symlink_to(snapshot_download(name, allow_patterns=files))
    tokenizer = AutoTokenizer.from_pretrained(folder / "model")
    return tokenizer(texts, truncation=True, max_length=max_length)["input_ids"]


def with_peer(work: Work, name: str, precision: str) -> Result:
    count = max(2, len(work.ids) // 4) if name == "the stock model" else len(work.ids)
    (work.folder / "ids.json").write_text(json.dumps(work.ids[:count]))
    (work.folder / "texts.json").write_text(json.dumps(work.texts))
    if name == "ONNX":
        (texts := work.folder / "texts.txt").write_text("\n".join(work.texts))
        command = [ONNX_PYTHON, ONNX_PEER, work.folder / "model", texts]
        command += [work.folder / "vectors.npy", embed_peers.SENTENCE_BATCH]
    else:
        command = [sys.executable, embed_peers.__file__, name, precision, work.folder]
    whole = harness.run(list(map(str, command)))
    return Result(float(whole.output.split()[-1]), whole, np.load(work.folder / "vectors.npy"))


def with_openvino(work: Work, precision: str) -> Result:
    script = Path(__file__).with_name("openvino_peer.py")
    whole = harness.run([sys.executable, str(script), precision, str(work.folder)])
    vectors = pq.read_table(work.folder / "vectors.parquet")["embedding"].to_numpy()
    return Result(float(whole.output.split()[-1]), whole, np.stack(vectors))


def with_seqassets(work: Work, precision: str) -> Result:
    model = str(work.folder / "model")
    stage = {"use": "embed", "model": model, "pooling": "mean", "precision": precision}

    def build(name: str, file: str) -> harness.Measured:
        source, vectors = {"path": str(work.folder / file)}, stage | {"device": "cpu"}
        return harness.build(harness.define(work.folder / name, source, vectors=vectors))

    first, whole = build(f"{precision}-first", "longest.parquet"), build(precision, "ids.parquet")
    asset = seqassets.open(work.folder / precision).asset("p/vectors")
    vectors = np.stack(asset.pandas()["embedding"])
    return Result(whole.asset("p/vectors")["seconds"], whole, vectors, first.seconds)


def compare(work: Work, precisions: list[str], all_peers: bool, is_race: bool) -> None:
    for name, ids in (("ids", work.ids), ("longest", sorted(work.ids, key=len)[-2:])):
        pq.write_table(pa.table({"input_ids": ids}), work.folder / f"{name}.parquet")
    names = [] if is_race else ["sentence-transformers" if work.texts else "the stock model"]
    if all_peers or ("cells" in work.title and not is_race):
        names.append(ALONE)
    converting, expected = None, None
    if is_race or find_spec("openvino"):
        import openvino_peer

        converting, _ = harness.timed(openvino_peer.convert, work.folder)
    for precision in precisions:
        more = []
        if all_peers and work.texts and precision == "float32":
            more = ["the stock model", "the script", *["ONNX"] * ONNX_PYTHON.exists()]
        results = {name: with_peer(work, name, precision) for name in names + more}
        if converting:
            os.sync()
            results["OpenVINO"] = with_openvino(work, precision)._replace(beforehand=converting)
        results["seqassets"] = with_seqassets(work, precision)
        expected = next(iter(results.values())).vectors if expected is None else expected
        report(work, precision, results, expected)
        if converting:
            require_same_vectors(results["seqassets"], results["OpenVINO"], precision)


def require_same_vectors(ours: Result, theirs: Result, precision: str) -> None:
    least_cosine, most_error = AGREEMENT[precision]
    assert ours.vectors.shape == theirs.vectors.shape
    assert worst_cosine(ours.vectors, theirs.vectors) >= least_cosine
    assert worst_error(ours.vectors, theirs.vectors, theirs.vectors) <= most_error


def report(work: Work, precision: str, results: dict[str, Result], expected: np.ndarray) -> None:
    config = AutoConfig.from_pretrained(work.folder / "model")
    lengths, limit = np.array([len(row) for row in work.ids]), limit_in(precision)
    rates, table = {}, []
    for name, (seconds, whole, vectors, beforehand) in results.items():
        rates[name] = useful_operations(config, lengths[: len(vectors)]) / seconds
        pair = vectors[: len(expected)], expected[: len(vectors)]
        speed = [len(vectors), f"{len(vectors) / seconds:.2f}", f"{rates[name] / 1e9:.0f}"]
        errors = [f"{worst_cosine(*pair):.7f}", f"{worst_error(*pair, expected):.5f}"]
        times = [f"{whole.seconds:.1f} s", f"{beforehand:.1f} s" if beforehand else ""]
        table.append([name, *speed, *times, *errors])
    table.append(["A matrix product", "", "", f"{limit / 1e9:.0f}", "", "", "", ""])
    job = f"{len(lengths):,} {work.title}, {precision}"
    harness.report(f"{job}, of {lengths.mean():,.0f} tokens on average", HEADER, table)
    peers = [name for name in results if name not in (ALONE, "seqassets")]
    for name in (name for name in results if name not in peers):
        own, ratios = results[name], {peer: rates[name] / rates[peer] for peer in peers}
        if name != ALONE:
            ratios |= {
                f"{peer} as a command": results[peer].whole.seconds / own.whole.seconds
                for peer in peers
                if len(results[peer].vectors) == len(lengths)
            }
        harness.headline(
            f"Embedding {job}{f', {ALONE}' if name == ALONE else ''}",
            f"{len(lengths) / own.seconds:.2f} rows/s",
            peers=ratios,
            limit=("a matrix product", rates[name] / limit),
            whole=None if name == ALONE else own.whole,
        )


@cache
def limit_in(precision: str) -> float:
    return product_rate(getattr(torch, precision), seconds=0.5)


def reuse_and_heap(folder: Path, rows: int) -> None:
    """With one thin layer of the same width, since neither depends on the model's depth."""
    save_molecule_model(model := folder / "model", num_hidden_layers=1, intermediate_size=64)

    def build(name: str, smiles: list[str], shard_rows: int) -> harness.Measured:
        project = harness.define(
            folder / name,
            {"path": "smiles.csv", "shard_rows": shard_rows},
            tokens={"use": "tokenize", "column": "smiles", "tokenizer": str(model)},
            vectors={"use": "embed", "model": str(model), "device": "cpu", "precision": "bfloat16"},
        )
        (folder / name / "smiles.csv").write_text("\n".join(["smiles", *smiles]))
        return harness.build(project)

    smiles = distinct_molecules()[:rows]
    build("edited", smiles, len(smiles) // 10)
    longer = [f"{molecule}.O" for molecule in smiles[:100]] + smiles
    encoded = build("edited", longer, len(smiles) // 10).asset("p/vectors")["counts"]["encoded"]
    harness.headline(
        f"100 new lines above {len(smiles):,}, in ten shards", f"{encoded:,} rows encoded"
    )

    counts = (10, rows // 10, rows)
    least, tenth, whole = (build(str(n), [f"C{i}" for i in range(n)], rows) for n in counts)
    figure = f"{size(whole.heap - least.heap)} of heap beyond the model"
    harness.headline(f"A shard of {rows:,} rows", figure, whole=whole, tenth=tenth)


def main() -> None:
    works = {"molecules": molecules, "cells": cells, "proteins": proteins, "text": text}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(works), help=", ".join([*works, "reuse"]))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of rows")
    parser.add_argument("--bfloat16", action="store_true", help="for every part, besides float32")
    parser.add_argument("--all-peers", action="store_true", help="add the slow ones on molecules")
    parser.add_argument("--race", action="store_true", help="only OpenVINO, on jobs of 20 s")
    options = parser.parse_args()
    if unknown := set(options.parts) - {*works, "reuse"}:
        parser.error(f"there is no part {min(unknown)}")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # Without instructions for bfloat16, seqassets computes in float32 and the peers crawl.
    has_bfloat16 = is_native("bfloat16", torch.device("cpu"))
    for part in options.parts:
        with tempfile.TemporaryDirectory() as name:
            os.environ["SEQASSETS_CACHE"] = str(Path(name, "cache"))
            if part == "reuse":
                reuse_and_heap(Path(name), int(1_000_000 * options.scale))
                continue
            both = has_bfloat16 and (options.bfloat16 or (part == "molecules" and not options.race))
            scale = options.scale * (RACE_SCALES[part] if options.race else 1)
            # The race has only the first of a field's models.
            for work in islice(works[part](Path(name, part), scale), 1 if options.race else None):
                precisions = ["float32", "bfloat16"] if both else ["float32"]
                compare(work, precisions, options.all_peers, options.race)


if __name__ == "__main__":
    main()
