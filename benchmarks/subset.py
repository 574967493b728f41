"""Time a shuffled subset beside `datasets`, and `shuffle` and `dedupe` in few shards and in many.

Every time includes syncing the output to disk. The source is in the page cache, except where a row
says that it is not. A virtual machine hands freed memory back to its host within seconds, and
taking it again can cost more than a copy. So there is a pause after each large deletion, and no
contender writes into memory that the one before has just let go.
"""

import argparse
import compileall
import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import harness
from corpus import write_corpus

import seqassets
from seqassets.engine.build import Build
from seqassets.engine.progress import Reporter
from seqassets.graph.asset_graph import AssetGraph
from seqassets.store.durable import drop_from_page_cache, sync
from seqassets.wording import size

SEED = 42
PAUSE_SECONDS = 10
SCRIPT = f"""
import json, os, pathlib, sys, time
import datasets

datasets.disable_progress_bars()
source, out = datasets.load_from_disk(sys.argv[1]), pathlib.Path(sys.argv[2])
began, start = time.perf_counter(), 0
shuffled = source.shuffle(seed={SEED}, keep_in_memory=True)
for name, count in json.loads(sys.argv[3]).items():
    shuffled.select(range(start, start + count), keep_in_memory=True).save_to_disk(out / name)
    start += count
for path in out.rglob("*"):
    os.fsync(os.open(path, os.O_RDONLY))
print(time.perf_counter() - began)
"""


def splits_of(rows: int) -> dict[str, int]:
    return {"train": rows // 2, "test": rows // 10}


def delete(folder: Path) -> None:
    is_large = sum(path.lstat().st_size for path in folder.rglob("*")) > 50_000_000
    shutil.rmtree(folder)
    os.sync()
    time.sleep(PAUSE_SECONDS if is_large else 0)


def with_datasets(corpus: Path, out: Path, rows: int) -> tuple[float, float]:
    """The seconds of a whole script, and of its work after the import and the opening."""
    splits = json.dumps(splits_of(rows))
    script = harness.run([sys.executable, "-c", SCRIPT, str(corpus), str(out), splits])
    delete(out)
    return script.seconds, float(script.output)


def plain_copy(source: Path, out: Path, count: int) -> float:
    def copy() -> None:
        with source.open("rb") as reader, target.open("wb") as writer:
            for _ in range(count >> 20):
                writer.write(reader.read(1 << 20))
        sync(target)

    out.mkdir()
    target = out / "copy"
    seconds, _ = harness.timed(copy)
    delete(out)
    return seconds


def with_seqassets(corpus: Path, folder: Path, rows: int) -> harness.Measured:
    """The whole command on an empty store."""
    stage = {"use": "shuffle", "seed": SEED, "splits": splits_of(rows)}
    measured = harness.build(harness.define(folder, {"path": str(corpus)}, subset=stage))
    delete(folder)
    return measured


def stage_seconds(corpus: Path, folder: Path, shard_rows: int, stage: dict[str, Any]) -> float:
    """The stage's own work, without Dagster's bookkeeping around it."""
    project = harness.define(folder, {"path": str(corpus), "shard_rows": shard_rows}, made=stage)
    with Build(AssetGraph.load(project), Reporter(lambda line: None)) as build:
        seconds = build.run()["p/made"].seconds
    delete(folder)
    return seconds


def median_and_range(times: list[float]) -> tuple[str, str]:
    return f"{statistics.median(times):.1f}", f"{min(times):.1f} to {max(times):.1f}"


def compare(folder: Path, rows: int, repeats: int) -> None:
    corpus, small, work = folder / "corpus", folder / "small", folder / "work"
    source_size = write_corpus(corpus, rows)
    write_corpus(small, rows // 10)
    sync(corpus / "dataset.arrow")
    drop_from_page_cache(corpus / "dataset.arrow")
    written = (cold := with_seqassets(corpus, work, rows)).written
    ours, peers, copies = [], [], []
    for _ in range(repeats):
        ours.append(with_seqassets(corpus, work, rows))
        peers.append(with_datasets(corpus, work, rows))
        copies.append(plain_copy(corpus / "dataset.arrow", work, written))
    tenth = with_seqassets(small, work, rows // 10)
    scripts, calls = map(list, zip(*peers, strict=True))
    peer, whole = statistics.median(scripts), sorted(ours, key=lambda r: r.seconds)[repeats // 2]

    def row(name: str, times: list[float], heap: int | None = None) -> list[str]:
        ratio = peer / statistics.median(times)
        return [name, *median_and_range(times), f"{ratio:.1f}", size(heap) if heap else ""]

    table = [
        row("datasets, whole script", scripts),
        row("Its shuffle().select().save_to_disk()", calls),
        row("seqassets, the stage", [run.asset("p/subset")["seconds"] for run in ours]),
        row("A plain copy of as many bytes", copies),
        row("seqassets, whole command", [run.seconds for run in ours], max(r.heap for r in ours)),
        row("The same, source not in the page cache", [cold.seconds], cold.heap),
        ["The same, a tenth of the size", f"{tenth.seconds:.1f}", "", "", size(tenth.heap)],
    ]
    taken = sum(splits_of(rows).values())
    title = f"{taken:,} of {rows:,} rows, {size(written)} of {size(source_size)}"
    harness.report(title, ["", "Seconds", "Range", "x the script", "Heap"], table)
    stage = statistics.median(run.asset("p/subset")["seconds"] for run in ours)
    harness.headline(
        f"Shuffled subset, {taken:,} rows",
        f"{stage:.1f} s",
        peers={
            "datasets, whole script": peer / whole.seconds,
            "its call, by the stage": statistics.median(calls) / stage,
        },
        limit=("a copy", statistics.median(copies) / stage),
        whole=whole,
        tenth=tenth,
    )


def many_shards(folder: Path, rows: int, repeats: int) -> None:
    """Few and many take turns, so that a slow spell of the disk falls on both."""
    stages = {"shuffle": {"seed": SEED}, "dedupe": {"column": "input_ids"}}
    corpus, work, table = folder / "corpus", folder / "work", []
    for use, settings in stages.items():
        stage = {"use": use, **settings}
        times = [stage_seconds(corpus, work, rows // n, stage) for n in (20, 1000) * repeats]
        few, many = times[::2], times[1::2]
        ratio = statistics.median(many) / statistics.median(few)
        table.append([use, *median_and_range(few), *median_and_range(many), f"{ratio:.2f}"])
    header = ["", "20 shards", "Range", "1,000 shards", "Range", "Ratio"]
    harness.report(f"All {rows:,} rows, seconds", header, table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only-subset", action="store_true", help="Leave out the many shards.")
    arguments = parser.parse_args()
    # An installed package has its bytecode, as `datasets` does here. A clone may have none.
    compileall.compile_dir(Path(seqassets.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as name:
        compare(Path(name), arguments.rows, arguments.repeats)
        if not arguments.only_subset:
            many_shards(Path(name), arguments.rows, arguments.repeats)


if __name__ == "__main__":
    main()
