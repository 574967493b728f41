"""`chunk` beside `quality`, as whole commands on the same generated pages.

Each also runs on a tenth of the pages, to show whether its memory grows.
"""

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any

import corpus
import harness

from seqassets.wording import size


def build(pages: Path, shard_rows: int, stage: dict[str, Any]) -> harness.Measured:
    source = {"path": str(pages / "*.jsonl"), "shard_rows": shard_rows}
    with tempfile.TemporaryDirectory() as folder:
        return harness.build(harness.define(Path(folder), source, made={"column": "text", **stage}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=1000)
    parser.add_argument("--shard-rows", type=int, default=10_000)
    parser.add_argument("--tokenizer", default="intfloat/e5-small-v2")
    options = parser.parse_args()
    by_tokens = {"use": "chunk", "tokenizer": options.tokenizer, "size": 200, "overlap": 20}
    stages: dict[str, dict[str, Any]] = {
        "quality": {"use": "quality"},
        "chunk by tokens": by_tokens,
        "chunk by characters": {"use": "chunk", "size": 1000, "overlap": 100},
    }
    with tempfile.TemporaryDirectory() as name:
        pages, fewer = Path(name, "whole"), Path(name, "tenth")
        for folder, share in ((pages, 1), (fewer, 0.1)):
            corpus.write_english(folder, int(options.megabytes * share * 1e6), os.cpu_count() or 1)
        megabytes, rows = harness.disk_bytes(pages) / 1e6, []
        # The small runs come first, so that no timed one downloads the tokenizer.
        tenths = {job: build(fewer, options.shard_rows, stage) for job, stage in stages.items()}
        wholes = {job: build(pages, options.shard_rows, stage) for job, stage in stages.items()}
    for job, whole in wholes.items():
        ratio, rate = wholes["quality"].seconds / whole.seconds, megabytes / whole.seconds
        if job != "quality":
            peers = {"quality": ratio}
            harness.headline(job, f"{rate:.0f} MB/s", peers=peers, whole=whole, tenth=tenths[job])
        asset = whole.asset("p/made")
        figures = [f"{figure:.2f}" for figure in (asset["seconds"], whole.seconds, ratio)]
        rows.append([job, *figures, size(whole.heap), size(tenths[job].heap)])
    header = ["", "Stage s", "Command s", "x quality", "Heap", "Heap at a tenth"]
    harness.report(f"Cutting {megabytes:.0f} MB of pages", header, rows)


if __name__ == "__main__":
    main()
