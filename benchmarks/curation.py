"""Cleaning text: `quality` and `near_dedupe` beside datatrove and Daft, and the `web` recipe.

datatrove would need most of an hour for our input, so each side gets its own amount of the same
generated English, on all cores, and the ratios are of MB/s. datatrove's time leaves out its
imports and the loading of spaCy. Ours is given twice: for the stage, and for the whole command,
which also starts Python, reads the JSON and records the run.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import corpus
import harness
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import recipes

from seqassets.wording import size

MB = 10**6
CORES = os.cpu_count() or 1
SHARD_ROWS = 10_000
PAGE_WORDS = 350
INSTRUCTION = (
    "You will be shown a passage from a novel. Work out who is speaking and in what mood, think "
    "it through step by step, and put your answer on the last line. "
)


def write_pages(folder: Path, megabytes: float) -> tuple[Path, float]:
    """A folder with a file for each core, and its size in MB."""
    paths = corpus.write_english(folder, int(megabytes * MB), CORES)
    return folder, sum(path.stat().st_size for path in paths) / MB


def peer_seconds(job: str, pages: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as out:
        script = Path(__file__).with_name("curation_peers.py")
        output = harness.run([sys.executable, str(script), job, str(pages), out]).output
    return dict(json.loads(output.splitlines()[-1]))


def build(**pipelines: dict[str, Any]) -> harness.Measured:
    with tempfile.TemporaryDirectory() as folder:
        return harness.build(harness.define_all(Path(folder), **pipelines))


def build_stage(use: str, path: Path) -> harness.Measured:
    source = {"path": str(path), "shard_rows": SHARD_ROWS}
    return build(p={"source": source, "stages": {"clean": {"use": use, "column": "text"}}})


def compare_stages(pages: tuple[Path, float], peer_pages: tuple[Path, float]) -> None:
    rows = []
    for use in ("quality", "near_dedupe"):
        whole = build_stage(use, pages[0] / "*.jsonl")
        stage, command = pages[1] / whole.asset("p/clean")["seconds"], pages[1] / whole.seconds
        peer = peer_pages[1] / peer_seconds(use, peer_pages[0])["datatrove"]
        rates = [f"{stage:.0f}", f"{command:.0f}", f"{peer:.2f}"]
        rows.append([use, *rates, f"{stage / peer:.0f}", f"{command / peer:.0f}", size(whole.heap)])
        ratios = {"datatrove": stage / peer, "as a command": command / peer}
        harness.headline(use, f"{stage:.0f} MB/s", peers=ratios, whole=whole)
    harness.report(
        f"MB/s, on {pages[1]:.0f} MB for seqassets and {peer_pages[1]:.1f} MB for datatrove",
        ["", "Stage", "Command", "datatrove", "Stage x", "Command x", "Heap"],
        rows,
    )


def compare_signatures(pages: Path, megabytes: float) -> None:
    rates = {name: megabytes / took for name, took in peer_seconds("signatures", pages).items()}
    own = rates.pop("seqassets")
    rows = [[name, f"{rate:.1f}", f"{own / rate:.1f}"] for name, rate in rates.items()]
    title = f"Signatures of {megabytes:.0f} MB: 5 words, 112 hashes, one core"
    harness.report(title, ["", "MB/s", "x"], [["seqassets", f"{own:.1f}", ""], *rows])
    ratios = {name: own / rate for name, rate in rates.items()}
    harness.headline("MinHash signatures", f"{own:.0f} MB/s a core", peers=ratios)


def edited_copies(page: list[str], count: int, edits: int) -> pa.Array:
    """In each copy, so many words are replaced by numbers that no other copy has."""
    places = np.random.default_rng(0).integers(len(page), size=(count, edits))
    copies = []
    for number, own in enumerate(places.tolist()):
        words = page.copy()
        for place in own:
            words[place] = str(number)
        copies.append(" ".join(words))
    return pa.array(copies)


def compare_copies(folder: Path, count: int) -> None:
    """Two edits leave the copies alike. With six, most fall just short: the worst case."""
    texts = pa.concat_arrays([*corpus.english(7 * PAGE_WORDS * count, words=PAGE_WORDS)])[:count]
    lengths = np.asarray(pc.binary_length(texts))
    page = texts[int(np.abs(lengths - lengths.mean()).argmin())].as_py().split()
    inputs = {
        "distinct pages": lambda: texts,
        "copies with 2 edits": lambda: edited_copies(page, len(texts), 2),
        "copies with 6 edits": lambda: edited_copies(page, len(texts), 6),
    }
    built = {}
    for name, make in inputs.items():
        pq.write_table(pa.table({"text": make()}), path := folder / "copies.parquet")
        built[name] = build_stage("near_dedupe", path)
    first, rows = built["distinct pages"], []
    for name, whole in built.items():
        stage = whole.asset("p/clean")
        slower = stage["seconds"] / first.asset("p/clean")["seconds"], whole.seconds / first.seconds
        times = (f"{seconds:.1f}" for seconds in (stage["seconds"], whole.seconds, *slower))
        rows.append([name, f"{stage['rows']:,}", *times, size(whole.heap)])
    header = ["", "Kept", "Stage s", "Command s", "Stage x", "Command x", "Heap"]
    harness.report(f"near_dedupe of {len(texts):,} rows of {len(page)} words", header, rows)


def compare_instructions(folder: Path, rows: int = 30_000, items: int = 3_000) -> None:
    """An instruction that every row and item starts with must not cost rows times items."""
    texts = pa.concat_arrays([*corpus.english(400 * (rows + items), words=30)])[: rows + items]
    stage = {"use": "decontaminate", "column": "text", "other": "bench/raw"}
    table = []
    for name, start in (("without an instruction", ""), ("with one", INSTRUCTION)):
        prompts = pa.table({"text": [start + text for text in texts.to_pylist()]})
        pq.write_table(prompts[:items], folder / "items.parquet")
        pq.write_table(prompts[items:], folder / "rows.parquet")
        clean = build(
            bench={"source": {"path": str(folder / "items.parquet")}},
            p={"source": {"path": str(folder / "rows.parquet")}, "stages": {"clean": stage}},
        ).asset("p/clean")
        table.append([name, f"{clean['rows']:,}", f"{clean['seconds']:.2f}"])
    title = f"decontaminate of {len(texts) - items:,} rows by {items:,} items"
    harness.report(title, ["", "Kept", "Stage s"], table)


def build_web_recipe(pages: Path, megabytes: float) -> harness.Measured:
    whole = build(**recipes.web(pages))
    rows = [
        [name, f"{asset['rows']:,}", f"{asset['seconds']:.1f}"]
        for name, asset in json.loads(whole.output)["assets"].items()
    ]
    rate = f"{megabytes / whole.seconds:.1f} MB/s"
    title = (
        f"The web recipe on {megabytes:.0f} MB: {whole.seconds:.1f} s, {rate}, {size(whole.heap)}"
    )
    harness.report(f"{title} of heap", ["Asset", "Rows", "Seconds"], rows)
    return whole


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=200)
    parser.add_argument("--peer-megabytes", type=float, default=3, help="datatrove's input")
    parser.add_argument("--copies", type=int, default=100_000)
    parser.add_argument(
        "--large", action="store_true", help="also the recipe on ten times the text"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pages = write_pages(folder / "pages", options.megabytes)
        compare_stages(pages, write_pages(folder / "peer", options.peer_megabytes))
        compare_signatures(*write_pages(folder / "signed", options.megabytes / 5))
        compare_copies(folder, options.copies)
        compare_instructions(folder)
        whole, tenth = build_web_recipe(*pages), None
        if options.large:
            shutil.rmtree(pages[0])
            pages = write_pages(pages[0], 10 * options.megabytes)
            whole, tenth = build_web_recipe(*pages), whole
        rate = f"{pages[1] / whole.seconds:.1f} MB/s"
        harness.headline(f"The web recipe, {pages[1]:.0f} MB", rate, whole=whole, tenth=tenth)


if __name__ == "__main__":
    main()
