"""Time the text pipeline: GPT-2 blocks beside datatrove and datasets.map, and E2E word blocks.

GPT-2: the corpus is English that does not repeat, from `corpus.english`, in documents of about
4 KB. Every contender is a whole command on all cores, from the same JSON Lines to ids on disk,
and the ids are compared. seqassets also builds ten times as much. The two libraries alone show what
the choice of tokenizer gives.

Words: the time of the stages, from reading the file to finished blocks, without imports.
"""

import argparse
import os
import shutil
import sys
import tempfile
from collections import Counter
from itertools import chain, cycle, islice
from pathlib import Path

import corpus
import harness
import numpy as np

import seqassets

GPT2, LENGTH = "openai-community/gpt2", 1024
CORES = os.cpu_count() or 1
LIBRARY_BYTES = 10_000_000
PEERS = Path(__file__).with_name("text_peers.py")


def build_blocks(texts: Path) -> tuple[harness.Measured, Path]:
    tokens = {"use": "tokenize", "column": "text", "tokenizer": GPT2, "append_eos": True}
    project = harness.define(
        texts.with_name(f"project_{texts.name}"),
        {"path": str(texts)},
        tokens=tokens | {"drop": ["id", "text"]},
        blocks={"use": "pack", "mode": "block", "length": LENGTH},
    )
    return harness.build(project), project


def run_peer(name: str, texts: Path, ours: Path) -> harness.Measured:
    """Also check that the ids agree with those of our project for the same texts."""
    out = texts.with_name("peer")
    measured = harness.run([sys.executable, *map(str, (PEERS, name, texts, out, GPT2, LENGTH))])
    blocks = seqassets.open(ours).asset("p/blocks").arrow()["input_ids"]
    if name == "datatrove":
        theirs = np.concatenate([np.fromfile(file, "<u2") for file in sorted(out.glob("*.ds"))])
        assert len(theirs) // LENGTH == len(blocks), "datatrove gave another number of ids"
    else:
        from datasets import Dataset

        # It drops a remainder in every batch, so only its first blocks line up.
        first = Dataset.from_file(str(min(out.glob("blocks*.arrow"))))
        theirs = np.ravel(first[:8]["input_ids"])
    start = 0
    for ids in (chunk.flatten().to_numpy() for chunk in blocks.chunks):
        expected, start = theirs[start : start + len(ids)], start + len(ids)
        assert np.array_equal(ids[: len(expected)], expected), f"{name} gave other ids"
    shutil.rmtree(out)
    return measured


def libraries_alone(documents: list[str]) -> dict[str, float]:
    """Bytes a second, with the texts in memory and the ids thrown away."""
    import fastokens
    import tokenizers

    reference = tokenizers.Tokenizer.from_pretrained(GPT2)
    fast = fastokens.Tokenizer.from_json_str(reference.to_str())
    size = sum(len(text.encode()) for text in documents)
    return {
        name: size / harness.timed(encode, documents)[0]
        for name, encode in (
            ("tokenizers alone", reference.encode_batch_fast),
            ("fastokens alone", fast.encode_batch_flat),
        )
    }


def gpt2_rows(folder: Path, size: int) -> list[list[str]]:
    for seed, (name, length) in enumerate({"speck": 10_000, "one": size, "ten": 10 * size}.items()):
        corpus.write_english(folder / name, length, CORES, seed)
    build_blocks(folder / "speck")  # No contender is timed on a download.
    one, project = build_blocks(folder / "one")
    peers = {
        name: run_peer(name, folder / "one", project) for name in ("datatrove", "datasets.map")
    }
    ten, _ = build_blocks(folder / "ten")
    sample = corpus.english(min(size, LIBRARY_BYTES))
    rates = libraries_alone([text for texts in sample for text in texts.to_pylist()])
    print("; ".join(f"{name}: {rate / 1e6:.1f} MB a second" for name, rate in rates.items()))
    job = f"GPT-2 blocks, {size / 1e6:,.0f} MB"
    harness.headline(
        job,
        f"{one.stage_seconds:.1f} s",
        peers={name: peer.seconds / one.seconds for name, peer in peers.items()},
        limit=harness.writing_limit(one),
        whole=one,
        growth=f"{ten.seconds / one.seconds:.1f} x time, {ten.heap / one.heap:.1f} x heap",
    )
    rows = [
        [job, name, f"{run.seconds:.1f}", f"{run.seconds / one.seconds:.2f}"]
        for name, run in {"seqassets": one, **peers}.items()
    ]
    return [*rows, [f"GPT-2 blocks, {size / 1e5:,.0f} MB", "seqassets", f"{ten.seconds:.1f}", ""]]


def write_e2e(path: Path, count: int) -> None:
    """Real rows. Each further copy has its words rotated, so that no copy is the same text."""
    files = (harness.real_data(f"text/e2e/src1_{split}.txt") for split in ("valid", "test"))
    pairs = [line.split("||") for file in files for line in file.read_text("utf-8").splitlines()]
    with path.open("w", encoding="utf-8") as out:
        for number, (source, text) in enumerate(islice(cycle(pairs), count)):
            words, turn = text.split(), number // len(pairs)
            out.write(f"{source}||{' '.join(words[turn:] + words[:turn])} \n")


def original_method(path: Path, tokenizer) -> list[list[int]]:
    """Diffusion-LM's steps up to the ids of its blocks. Its lookup of vectors is left out."""
    with path.open(encoding="utf-8") as file:
        rows = [[token.text for token in tokenizer(line.split("||")[1])] for line in file]
    common = [word for word, count in Counter(chain(*rows)).items() if count > 10]
    ids = {word: number for number, word in enumerate(common, 4)}
    text = sum(([0, *(ids.get(word, 2) for word in row), 1] for row in rows), [])  # noqa: RUF017
    return [text[start : start + 64] for start in range(0, len(text) - 63, 64)]


def build_words(folder: Path, count: int) -> tuple[harness.Measured, Path]:
    project = harness.define(
        folder,
        {"path": "e2e.txt", "format": "e2e"},
        words={"use": "split_words", "column": "text"},
        vocab={"use": "vocab"},
        tokens={"use": "encode_words", "vocab": "vocab"},
        blocks={"use": "pack", "mode": "block", "length": 64},
    )
    write_e2e(folder / "e2e.txt", count)
    return harness.build(project), project


def word_rows(folder: Path, count: int) -> list[list[str]]:
    import spacy

    whole, project = build_words(folder / "words", count)
    ours, tokenizer = whole.stage_seconds, spacy.blank("en").tokenizer
    theirs, blocks = harness.timed(original_method, project.with_name("e2e.txt"), tokenizer)
    assert seqassets.open(project).asset("p/blocks").arrow()["input_ids"].to_pylist() == blocks
    harness.headline(
        f"Word blocks, {count:,} rows",
        f"{ours:.2f} s",
        peers={"the original": theirs / ours},
        limit=harness.writing_limit(whole),
        whole=whole,
        tenth=build_words(folder / "few_words", count // 10)[0],
    )
    times = {"seqassets": ours, "The original method": theirs}
    return [
        [f"Words, {count:,} rows", name, f"{s:.2f}", f"{s / ours:.2f}"] for name, s in times.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=100)
    parser.add_argument("--rows", type=int, default=42_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        rows = gpt2_rows(Path(name), options.megabytes * 10**6)
        rows += word_rows(Path(name), options.rows)
    harness.report("Text to blocks", ["", "", "Seconds", "x seqassets' time"], rows)


if __name__ == "__main__":
    main()
