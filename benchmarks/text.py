"""Time tokenizing: GPT-2 blocks beside gigatoken, two more models beside `tokenizers`, and words.

The corpus is English that does not repeat, from `corpus.english`, in documents of about 4 KB. Every
contender is a whole command on all cores, from the same JSON Lines to synced files, and all ids are
compared. WordPiece and Unigram get a tenth of the text. The corpus has fewer distinct words than a
crawl of its size, which helps seqassets and gigatoken alike, as both keep the ids of known words.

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

GPT2, GPT2_END, LENGTH = "openai-community/gpt2", 50256, 1024
CORES = os.cpu_count() or 1
SUBWORDS = {"WordPiece": "google-bert/bert-base-uncased", "Unigram": "google-t5/t5-small"}
PEERS = Path(__file__).with_name("text_peers.py")


def build_tokens(texts: Path, tokenizer: str) -> tuple[harness.Measured, Path]:
    stages = {"tokens": {"use": "tokenize", "column": "text", "tokenizer": tokenizer}}
    if tokenizer == GPT2:
        stages["tokens"] |= {"append_eos": True, "drop": ["id", "text"]}
        stages["blocks"] = {"use": "pack", "mode": "block", "length": LENGTH}
    shutil.rmtree(folder := texts.with_name("project"), ignore_errors=True)
    project = harness.define(folder, {"path": str(texts)}, **stages)
    return harness.build(project), project


def run_peer(name: str, texts: Path, tokenizer: str) -> tuple[float, np.ndarray, np.ndarray]:
    """Its seconds, its ids end to end, and where each text's ids end."""
    with tempfile.TemporaryDirectory(dir=texts.parent) as out:
        seconds = harness.run(
            [sys.executable, str(PEERS), name, str(texts), out, tokenizer]
        ).seconds
        return (
            seconds,
            np.fromfile(f"{out}/ids", "<u2"),
            np.fromfile(f"{out}/lengths", "<i8").cumsum(),
        )


def check_ids(project: Path, asset: str, expected: np.ndarray) -> None:
    start = 0
    for chunk in seqassets.open(project).asset(asset).arrow()["input_ids"].chunks:
        ids = chunk.flatten().to_numpy()
        assert np.array_equal(ids, expected[start : start + len(ids)]), "the peer gave other ids"
        start += len(ids)
    assert start == len(expected), "the peer gave more ids"


def compare(job: str, tokenizer: str, texts: Path, tenth: Path | None = None) -> list[list[str]]:
    peer, speck = "gigatoken" if tokenizer == GPT2 else "tokenizers", texts.with_name("speck")
    # No contender is timed on a download.
    build_tokens(speck, tokenizer)
    run_peer(peer, speck, tokenizer)
    ours, project = build_tokens(texts, tokenizer)
    theirs, ids, ends = run_peer(peer, texts, tokenizer)
    if tokenizer == GPT2:
        ids = np.insert(ids, ends, GPT2_END)
        check_ids(project, "p/blocks", ids[: len(ids) // LENGTH * LENGTH])
    else:
        # seqassets also looks for texts that are too much hidden by unknown tokens, and omits them.
        kept = seqassets.open(project).asset("p/tokens").arrow()["id"].to_numpy()
        is_kept = np.isin(np.arange(len(ends)), kept)
        check_ids(project, "p/tokens", ids[np.repeat(is_kept, np.diff(ends, prepend=0))])
    harness.headline(
        job,
        f"{ours.stage_seconds:.1f} s",
        peers={peer: theirs / ours.seconds},
        limit=harness.writing_limit(ours),
        whole=ours,
        tenth=tenth and build_tokens(tenth, tokenizer)[0],
    )
    times = {"seqassets": ours.seconds, peer: theirs}
    return [[job, name, f"{s:.1f}", f"{s / ours.seconds:.2f}"] for name, s in times.items()]


def token_rows(folder: Path, size: int) -> list[list[str]]:
    for seed, (name, length) in enumerate(
        {"speck": 10_000, "tenth": size // 10, "all": size}.items()
    ):
        corpus.write_english(folder / name, length, CORES, seed)
    rows = compare(f"GPT-2 blocks, {size / 1e6:,.0f} MB", GPT2, folder / "all", folder / "tenth")
    for kind, tokenizer in SUBWORDS.items():
        rows += compare(f"{kind} tokens, {size / 1e7:,.0f} MB", tokenizer, folder / "tenth")
    return rows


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
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--rows", type=int, default=42_000, help="of word blocks; 0 skips them")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        rows = token_rows(Path(name), options.megabytes * 10**6)
        if options.rows:
            rows += word_rows(Path(name), options.rows)
    harness.report("Text to blocks", ["", "", "Seconds", "x seqassets' time"], rows)


if __name__ == "__main__":
    main()
