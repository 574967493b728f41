"""Timing stages on a text column beside `quality`, as whole commands on the same pages.

Each also runs on a tenth of the pages, to show whether its memory grows.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import harness

from seqassets.wording import size


def option_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--megabytes", type=float, default=1000)
    parser.add_argument("--shard-rows", type=int, default=10_000)
    return parser


def build(pages: Path, shard_rows: int, stage: dict[str, Any]) -> harness.Measured:
    source = {"path": str(pages / "*.jsonl"), "shard_rows": shard_rows}
    with tempfile.TemporaryDirectory() as folder:
        return harness.build(harness.define(Path(folder), source, made={"column": "text", **stage}))


def compare(
    verb: str,
    stages: dict[str, dict[str, Any]],
    write_pages: Callable[[Path, int], object],
    options: argparse.Namespace,
) -> None:
    """`write_pages` fills a folder with so many bytes of JSON Lines."""
    stages = {"quality": {"use": "quality"}, **stages}
    with tempfile.TemporaryDirectory() as name:
        pages, fewer = Path(name, "whole"), Path(name, "tenth")
        for folder, share in ((pages, 1), (fewer, 0.1)):
            write_pages(folder, int(options.megabytes * share * 1e6))
        megabytes, rows = harness.disk_bytes(pages) / 1e6, []
        # The small runs come first, so that no timed one downloads a tokenizer.
        tenths = {job: build(fewer, options.shard_rows, stage) for job, stage in stages.items()}
        wholes = {job: build(pages, options.shard_rows, stage) for job, stage in stages.items()}
    for job, whole in wholes.items():
        ratio, rate = wholes["quality"].seconds / whole.seconds, megabytes / whole.seconds
        if job != "quality":
            peers = {"quality": ratio}
            harness.headline(job, f"{rate:.0f} MB/s", peers=peers, whole=whole, tenth=tenths[job])
        asset = whole.asset("p/made")
        figures = [f"{figure:.2f}" for figure in (asset["seconds"], whole.seconds, ratio)]
        edited = f"{asset['counts'].get('edited', 0):,}"
        rows.append([job, *figures, edited, size(whole.heap), size(tenths[job].heap)])
    header = ["", "Stage s", "Command s", "x quality", "Rows edited", "Heap", "Heap at a tenth"]
    harness.report(f"{verb} {megabytes:.0f} MB of pages", header, rows)
