"""Time what a training job and its owner do: load batches, trace a row, query the catalog."""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import harness
import numpy as np
import pyarrow as pa
import pyarrow.csv
import torch
from corpus import write_corpus
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

import seqassets
from seqassets.engine.build import Build
from seqassets.engine.progress import Reporter
from seqassets.graph.asset_graph import AssetGraph

BATCH = 32
QUERIES = (
    "select * from assets",
    "select asset, count(*), sum(rows), sum(bytes) from shards group by all",
    "select input_asset, count(*) from lineage group by all",
    "select asset, reason, count(*) from rejects group by all",
    "select * from versions",
    "select * from sources",
)


def built(folder: Path, source: dict[str, Any], **stages: dict[str, Any]) -> seqassets.Project:
    """Built by the engine alone, since only the reading is timed."""
    file = harness.define(folder, source, **stages)
    with Build(AssetGraph.load(file), Reporter(lambda line: None)) as build:
        build.run()
    return seqassets.open(file)


def pad(rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    ids = pad_sequence([torch.as_tensor(row["input_ids"]) for row in rows], batch_first=True)
    lengths = torch.tensor([len(row["input_ids"]) for row in rows])
    mask = torch.arange(ids.shape[1]) < lengths[:, None]
    return {"input_ids": ids.long(), "attention_mask": mask.long()}


def rows_per_second(batches: Iterable[dict[str, torch.Tensor]], steps: int) -> float:
    running = iter(batches)
    next(running)
    seconds, rows = harness.timed(lambda: sum(len(b["input_ids"]) for b in islice(running, steps)))
    return rows / seconds


def measure_heap(project: str, asset: str) -> None:
    """In a process of its own: what a loader has taken by the end of an epoch."""
    before = harness.heap()
    loader = seqassets.open(project).asset(asset).loader(batch_size=BATCH, pad_id=0)
    rows_per_second(loader, len(loader))
    print(harness.heap() - before)


def built_cells(folder: Path, rows: int) -> seqassets.Project:
    write_corpus(folder / "corpus", rows)
    short = {"use": "filter", "column": "input_ids", "max_length": 128}
    return built(folder, {"path": "corpus", "copy": True}, short=short)


def loading(folder: Path, rows: int) -> None:
    project, tenth = built_cells(folder / "cells", rows), built_cells(folder / "few", rows // 10)
    table = []
    for name, asset in (("7 to 2,048 ids", "p/raw"), ("7 to 128 ids", "p/short")):
        dataset = project.asset(asset).dataset().select_columns("input_ids")
        peers = {
            f"{kind or 'lists'}, {workers} workers": rows_per_second(
                DataLoader(
                    dataset.with_format(kind), BATCH, True, collate_fn=pad, num_workers=workers
                ),
                500,
            )
            for kind in (None, "numpy", "torch")
            for workers in (0, 2)
        }
        best = max(peers, key=lambda setting: peers[setting])
        loader, few = (p.asset(asset).loader(batch_size=BATCH, pad_id=0) for p in (project, tenth))
        ours = rows_per_second(loader, 10_000)
        alone = harness.run([sys.executable, __file__, "--load", str(folder / "cells"), asset])
        table.append([name, round(ours), round(peers[best]), best, f"{ours / peers[best]:.1f}"])
        harness.headline(
            f"Shuffled loader, {name}",
            f"{ours:,.0f} rows/s",
            peers={"DataLoader": ours / peers[best]},
            limit=harness.copying_limit(loader, 2000),
            memory=int(alone.output),
            growth=f"{rows_per_second(few, 10_000) / ours:.1f} x time a row",
        )
    header = ["Rows of", "loader", "DataLoader", "at its best with", "Ratio"]
    harness.report(f"Shuffled batches of {BATCH}, rows/s", header, table)


def write_words(path: Path, rows: int) -> None:
    words = np.random.default_rng(0).integers(0, 11_000, rows).astype(str)
    pyarrow.csv.write_csv(pa.table({"id": np.arange(rows), "word": words}), path)


def median_seconds(work: Callable[..., Any], *arguments: Any, **options: Any) -> str:
    times = [harness.timed(work, *arguments, **options)[0] for _ in range(5)]
    return f"{statistics.median(times):.3f}"


def tracing(folder: Path, rows: int) -> None:
    write_words(folder / "words.csv", rows * 11 // 10)
    project = built(
        folder / "traced",
        {"path": str(folder / "words.csv")},
        short={"use": "filter", "column": "word", "max_length": 4},
        mixed={"use": "shuffle", "seed": 0},
        last={"use": "filter", "column": "id"},
    )
    command = [sys.executable, "-m", "seqassets", "trace", "-f", str(folder / "traced")]
    back, onward = ["p/last", "--row", str(rows // 2)], ["p", "--line", str(rows // 2)]
    table = [
        [
            name,
            median_seconds(project.trace, target, **asked),
            median_seconds(harness.run, command + words),
        ]
        for name, target, asked, words in (
            ("From a row", "p/last", {"row": rows // 2}, back),
            ("From a line", "p", {"line": rows // 2}, onward),
        )
    ]
    title = (
        f"One trace through four assets of {len(project.asset('p/last').arrow()):,} rows, seconds"
    )
    harness.report(title, ["", "project.trace", "Whole command"], table)


def querying(folder: Path, shards: int) -> None:
    write_words(folder / "few.csv", shards * 20)
    project = built(
        folder / "queried",
        {"path": str(folder / "few.csv"), "shard_rows": 40},
        short={"use": "filter", "column": "word", "max_length": 4},
    )
    count = project.sql("select count(*) from shards")[0][0].as_py()
    command = [sys.executable, "-m", "seqassets", "sql", "-f", str(folder / "queried")]
    table = [
        [query, median_seconds(project.sql, query), median_seconds(harness.run, [*command, query])]
        for query in QUERIES
    ]
    title = f"Catalog queries over {count:,} shards, seconds"
    harness.report(title, ["Query", "project.sql", "Whole command"], table)
    slowest = max((row[1] for row in table), key=float)
    harness.headline(f"The slowest catalog query, {count:,} shards", f"{slowest} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--load", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.load:
        measure_heap(*options.load)
        return
    scale = options.scale
    with tempfile.TemporaryDirectory() as name:
        loading(Path(name), int(400_000 * scale))
        tracing(Path(name), int(1_000_000 * scale))
        querying(Path(name), int(10_000 * scale))


if __name__ == "__main__":
    main()
