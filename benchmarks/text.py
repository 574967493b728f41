"""Time the text pipeline: GPT-2 blocks beside datatrove and datasets.map, and E2E word blocks.

GPT-2: the corpus is 25 real novels, in documents of about 4 KB, repeated up to the size asked for.
Every contender is a whole command on all cores, from JSON Lines to ids on disk. The peers take
minutes for a gigabyte, so unless --whole-peers is given they read a tenth, and their time for the
whole is projected with their start-up counted once. The two libraries alone show what the choice of
tokenizer gives, and whether repeated text helps it.

Words: the time of the stages, from reading the file to finished blocks, without imports.
"""

import argparse
import gzip
import json
import os
import shutil
import sys
import tempfile
from collections import Counter
from itertools import chain, cycle, islice
from pathlib import Path

import harness
import numpy as np

import seqassets

GPT2, LENGTH = "openai-community/gpt2", 1024
CORES = os.cpu_count() or 1
DOCUMENT_CHARACTERS = 4096
PEERS = Path(__file__).with_name("text_peers.py")


def novels() -> list[str]:
    documents = [""]
    for path in sorted(harness.real_data("text/novels").glob("*_*.txt*")):
        with (gzip.open if path.suffix == ".gz" else open)(
            path, "rt", encoding="utf-8-sig"
        ) as file:
            for line in file:
                if len(documents[-1]) >= DOCUMENT_CHARACTERS:
                    documents.append("")
                documents[-1] += line
    return documents


def write_corpora(folder: Path, documents: list[str], size: int) -> None:
    """`whole`, its first `tenth`, and a `speck` that shows start-up. Each core has equal files."""
    lines = [f"{json.dumps({'text': text}, ensure_ascii=False)}\n".encode() for text in documents]
    endless = cycle(lines)
    for name in ("whole", "tenth", "speck"):
        (folder / name).mkdir()
    for number in range(10 * CORES):
        name = f"{number:04d}.jsonl"
        with (folder / "whole" / name).open("wb") as file:
            while file.tell() < size / (10 * CORES):
                file.write(next(endless))
        if number < CORES:
            (folder / "tenth" / name).hardlink_to(folder / "whole" / name)
            (folder / "speck" / name).write_bytes(b"".join(lines[:2]))


def build_blocks(corpus: Path) -> tuple[harness.Measured, Path]:
    tokens = {"use": "tokenize", "column": "text", "tokenizer": GPT2, "append_eos": True}
    project = harness.define(
        corpus.with_name(f"project_{corpus.name}"),
        {"path": str(corpus)},
        tokens=tokens | {"drop": ["text"]},
        blocks={"use": "pack", "mode": "block", "length": LENGTH},
    )
    return harness.build(project), project


def run_peer(name: str, corpus: Path, ours: Path | None = None) -> harness.Measured:
    """Given our project for the same corpus, also check that the ids agree."""
    out = corpus.with_name("peer")
    measured = harness.run([sys.executable, *map(str, (PEERS, name, corpus, out, GPT2, LENGTH))])
    if ours:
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
            ("fastokens alone, new text", fast.encode_batch_flat),
            ("fastokens alone, the same text again", fast.encode_batch_flat),
        )
    }


def gpt2_rows(folder: Path, size: int, whole_peers: bool) -> list[list[str]]:
    documents = novels()
    distinct = sum(len(text.encode()) for text in documents)
    write_corpora(folder, documents, size)
    build_blocks(folder / "speck")  # No contender is timed on a download.
    rates = libraries_alone(documents[: max(1, len(documents) * size // distinct)])
    tenth, small_project = build_blocks(folder / "tenth")
    whole, project = build_blocks(folder / "whole")
    times = {}
    for peer in ("datatrove", "datasets.map"):
        start_up = run_peer(peer, folder / "speck").seconds
        if whole_peers:
            times[peer] = run_peer(peer, folder / "whole", project).seconds
        else:
            work = run_peer(peer, folder / "tenth", small_project).seconds - start_up
            times[f"{peer}, projected from a tenth"] = start_up + 10 * max(0, work)
    times |= {name: size / rate for name, rate in rates.items()}
    best_peer = min(islice(times.values(), 2))
    print(
        f"The text is {distinct / 1e6:.0f} MB of novels, {size / distinct:.1f} times over.\n"
        f"seqassets is {best_peer / whole.seconds:.1f} times as fast as the better peer. On "
        f"tokenizers it could be at most {best_peer / times['tokenizers alone']:.1f} times; the "
        "rest is fastokens' own.\n"
        f"Ten times the input took {whole.seconds / tenth.seconds:.1f} times as long, or "
        f"{whole.stage_seconds / tenth.stage_seconds:.1f} times in the stages alone, with "
        f"{whole.heap / 1e6:.0f} MB of heap against {tenth.heap / 1e6:.0f} MB."
    )
    harness.headline(
        f"GPT-2 blocks, {size / 1e6:,.0f} MB",
        f"{whole.stage_seconds:.1f} s",
        peers={name.partition(",")[0]: s / whole.seconds for name, s in islice(times.items(), 2)},
        limit=harness.writing_limit(whole),
        whole=whole,
        tenth=tenth,
    )
    times = {"seqassets": whole.seconds, **times}
    job = f"GPT-2, {size / 1e6:,.0f} MB"
    return [[job, name, f"{s:.1f}", f"{s / whole.seconds:.2f}"] for name, s in times.items()]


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
    parser.add_argument("--rows", type=int, default=42_000)
    parser.add_argument("--whole-peers", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        rows = gpt2_rows(Path(name), options.megabytes * 10**6, options.whole_peers)
        rows += word_rows(Path(name), options.rows)
    harness.report("Text to blocks", ["", "", "Seconds", "x seqassets' time"], rows)


if __name__ == "__main__":
    main()
