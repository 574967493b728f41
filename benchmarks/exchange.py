"""What `dedupe`, `join` and `near_dedupe` cost the build's process, and gain from a second worker.

Each stage is built on some rows and on ten times as many, from a source that was read before. The
own process's heap is its peak anonymous memory. Its share is its processor time, less that of a
build with nothing to do, over the stage's time on the clock. The default sizes take about 30 GB of
disk. Two Dask workers need a third core for the scheduler and the build.
"""

import argparse
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import harness
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from seqassets.wording import size

FILE_ROWS = 5_000_000
FILE_PAGES, PAGE_WORDS = 100_000, 60

Stages = dict[str, dict[str, Any]]
ROW_STAGES: Stages = {
    "dedupe": {"use": "dedupe", "column": "id"},
    "join": {"use": "join", "other": "labels/raw", "by": "id"},
}
PAGE_STAGES: Stages = {"near_dedupe": {"use": "near_dedupe", "column": "text"}}
STAGES = ROW_STAGES | PAGE_STAGES


def write_table(
    folder: Path, rows: int, ids: Callable[[np.ndarray], np.ndarray], name: str
) -> None:
    folder.mkdir(parents=True)
    for start in range(0, rows, FILE_ROWS):
        numbers = np.arange(start, min(start + FILE_ROWS, rows))
        table = pa.table(
            {"id": pa.array(ids(numbers) + 10**11).cast(pa.string()), name: numbers % 9}
        )
        pq.write_table(table, folder / f"{start // FILE_ROWS:03d}.parquet")


def write_pages(folder: Path, pages: int) -> None:
    """A fifth are any earlier page with a new last word. One in 200 is mostly one template."""
    folder.mkdir(parents=True)
    generator = np.random.default_rng(0)
    vocabulary = pa.array([f"w{number:x}" for number in range(1 << 16)])
    for start in range(0, pages, FILE_PAGES):
        numbers = np.arange(start, min(start + FILE_PAGES, pages))
        originals = np.where(numbers % 5 == 4, generator.integers(numbers + 1) // 5 * 5, numbers)
        places = originals[:, None] * PAGE_WORDS + np.arange(PAGE_WORDS)
        places[originals % 200 == 1, : PAGE_WORDS * 3 // 4] %= PAGE_WORDS
        places[:, -1] = -numbers
        words = vocabulary.take(pd.util.hash_array(places.ravel()) % len(vocabulary))
        lists = pa.ListArray.from_arrays(np.arange(len(numbers) + 1) * PAGE_WORDS, words)
        table = pa.table({"text": pc.binary_join(lists, " ")})
        pq.write_table(table, folder / f"{start // FILE_PAGES:03d}.parquet")


def define(folder: Path, **stages: dict[str, Any]) -> Path:
    own = {"source": {"path": "rows/*.parquet"}, "stages": stages}
    return harness.define_all(folder, p=own, labels={"source": {"path": "labels/*.parquet"}})


@contextmanager
def sources(folder: Path, rows: int, stages: Stages) -> Iterator[None]:
    """Pages, or rows with random ids, of which 37% are repeats. Every fourth id has a label."""
    generator = np.random.default_rng(0)
    if stages is PAGE_STAGES:
        write_pages(folder / "rows", rows)
    else:
        write_table(folder / "rows", rows, lambda n: generator.integers(rows, size=len(n)), "value")
    write_table(folder / "labels", rows // 4, lambda numbers: numbers * 4, "label")
    harness.build(define(folder))
    yield
    shutil.rmtree(folder)


def build_stage(folder: Path, name: str, *options: str) -> harness.Measured:
    """From a store that has only the sources. The stage's own files are then removed again."""
    store, kept = folder / "store", folder / "kept"
    shutil.copytree(store, kept, symlinks=True, copy_function=lambda a, b: Path(b).hardlink_to(a))
    measured = harness.build(define(folder, **{name: STAGES[name]}), *options)
    assert measured.asset(f"p/{name}")["rows"]
    shutil.rmtree(store)
    kept.rename(store)
    return measured


def report_own_process(folder: Path, rows: int, stages: Stages) -> None:
    found: dict[str, list[harness.Measured]] = {name: [] for name in stages}
    for count in (rows // 10, rows):
        with sources(folder, count, stages):
            idle = harness.build(define(folder))
            for name, runs in found.items():
                runs.append(build_stage(folder, name, "--workers", "2"))
    table = []
    for name, (tenth, whole) in found.items():
        per_row = (whole.own_heap - tenth.own_heap) / (rows - rows // 10)
        seconds = whole.asset(f"p/{name}")["seconds"]
        share = (whole.own_seconds - idle.own_seconds) / seconds
        heaps = (size(tenth.own_heap), size(whole.own_heap), f"{per_row:.2f}")
        table.append([name, *heaps, f"{seconds:.1f}", f"{share:.1%}"])
        figure = f"{per_row:.2f} bytes a row, {share:.0%} of the time"
        harness.headline(f"{name}'s own process, {rows:,} rows", figure, whole=whole, tenth=tenth)
    header = ["", f"Heap, {rows // 10:,}", f"Heap, {rows:,}", "Bytes a row", "Stage", "Own share"]
    harness.report("The build's own process", header, table)


def report_dask(folder: Path, rows: int, stages: Stages) -> None:
    from distributed import LocalCluster

    seconds: dict[str, list[float]] = {name: [] for name in stages}
    with sources(folder, rows, stages):
        for workers in (1, 2):
            with LocalCluster(
                n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
            ) as cluster:
                for name, times in seconds.items():
                    built = build_stage(folder, name, "--scheduler", cluster.scheduler_address)
                    times.append(built.asset(f"p/{name}")["seconds"])
    table = [[n, f"{a:.1f}", f"{b:.1f}", f"{a / b:.2f}"] for n, (a, b) in seconds.items()]
    harness.report(f"Dask, {rows:,} rows", ["", "One worker", "Two", "Times as fast"], table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000_000, help="0 leaves these out")
    parser.add_argument("--dask-rows", type=int, default=20_000_000, help="0 leaves these out")
    parser.add_argument("--pages", type=int, default=10_000_000, help="0 leaves these out")
    parser.add_argument("--dask-pages", type=int, default=3_000_000, help="0 leaves these out")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        for report, rows, stages in (
            (report_own_process, options.rows, ROW_STAGES),
            (report_own_process, options.pages, PAGE_STAGES),
            (report_dask, options.dask_rows, ROW_STAGES),
            (report_dask, options.dask_pages, PAGE_STAGES),
        ):
            if rows:
                report(Path(name) / "project", rows, stages)


if __name__ == "__main__":
    main()
