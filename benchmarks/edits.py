"""The stages that edit text beside `quality`, as whole commands on the same generated pages.

Every page gets a menu and a footer that many share, and one in ten an e-mail and an IP address.
Each stage also runs on a tenth of the pages, to show whether its memory grows.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path
from typing import Any

import corpus
import harness

from seqassets.wording import size

STAGES: dict[str, dict[str, Any]] = {"quality": {}, "dedupe_lines": {}, "mask": {}}
"""By name, the settings other than `column`. The first is what the others are compared with."""
SITES = 1000


def write_pages(folder: Path, megabytes: float) -> Path:
    for path in corpus.write_english(folder, int(megabytes * 10**6), os.cpu_count() or 1):
        with path.open() as plain, path.with_suffix(".new").open("w") as framed:
            for number, line in enumerate(plain):
                row, site = json.loads(line), number % SITES
                contact = f"Write to reader{number}@mail.org, or see 8.8.{site % 256}.8 today.\n"
                footer = f"{contact * (number % 10 == 0)}All of site {site} is under copyright."
                row["text"] = f"Home | News | About us\n{row['text']}\n{footer}"
                print(json.dumps(row, ensure_ascii=False), file=framed)
        path.with_suffix(".new").replace(path)
    return folder


def build(use: str, pages: Path, shard_rows: int) -> harness.Measured:
    source = {"path": str(pages / "*.jsonl"), "shard_rows": shard_rows}
    stage = {"use": use, "column": "text", **STAGES[use]}
    with tempfile.TemporaryDirectory() as folder:
        return harness.build(harness.define(Path(folder), source, edited=stage))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=1000)
    parser.add_argument("--shard-rows", type=int, default=10_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        pages = write_pages(Path(name, "whole"), options.megabytes)
        fewer = write_pages(Path(name, "tenth"), options.megabytes / 10)
        megabytes, rows = harness.disk_bytes(pages) / 1e6, []
        wholes = {use: build(use, pages, options.shard_rows) for use in STAGES}
        tenths = {use: build(use, fewer, options.shard_rows) for use in STAGES}
    for use, whole in wholes.items():
        ratio, rate = wholes["quality"].seconds / whole.seconds, megabytes / whole.seconds
        if use != "quality":
            peers = {"quality": ratio}
            harness.headline(use, f"{rate:.0f} MB/s", peers=peers, whole=whole, tenth=tenths[use])
        asset = whole.asset("p/edited")
        figures = [f"{figure:.2f}" for figure in (asset["seconds"], whole.seconds, ratio)]
        edited = f"{asset['counts'].get('edited', 0):,}"
        rows.append([use, *figures, edited, size(whole.heap), size(tenths[use].heap)])
    header = ["", "Stage s", "Command s", "x quality", "Rows edited", "Heap", "Heap at a tenth"]
    harness.report(f"Editing {megabytes:.0f} MB of pages", header, rows)


if __name__ == "__main__":
    main()
