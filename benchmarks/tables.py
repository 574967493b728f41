"""Tables beside the Polars script that an expert would write, each as a whole command.

seqassets starts from an empty store, so its time includes reading the sources. The sources are in
the page cache, both sides sync their output, and they take turns. Their rows are compared.
"""

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import corpus
import harness
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import recipes

import seqassets
from seqassets.wording import size

Pair = tuple[harness.Measured, harness.Measured]


def write_tables(folder: Path, rows: int) -> None:
    """Rows that each name one of a quarter as many labelled ids, both in a random order."""
    generator, count = np.random.default_rng(0), rows // 4
    ids = pa.array(generator.permutation(count) + 10**11).cast(pa.string())
    labels = {
        "id": ids,
        "label": generator.integers(9, size=count),
        "score": generator.random(count),
    }
    pq.write_table(pa.table(labels), folder / "labels.parquet")
    own = {
        "id": ids.take(generator.integers(count, size=rows)),
        "text": pa.array(generator.integers(1 << 62, size=rows)).cast(pa.string()),
    }
    pq.write_table(pa.table(own), folder / "rows.parquet")


def race(project: Path, job: str, inputs: Path) -> Pair:
    """Build the project, and run the peer's job into the folder `peer` beside it."""
    shutil.rmtree(out := project.with_name("peer"), ignore_errors=True)
    out.mkdir()
    os.sync()
    ours, script = harness.build(project), Path(__file__).with_name("tables_peers.py")
    os.sync()
    return ours, harness.run([sys.executable, str(script), job, str(inputs), str(out)])


def require_same_rows(project: Path, name: str, order: str | None = None) -> None:
    asset = seqassets.open(project).asset(name)
    ours = pl.DataFrame(pa.concat_tables(map(asset.arrow, asset.splits)))
    theirs = pl.read_parquet(project.with_name("peer"))
    assert ours.sort(order).equals(theirs.sort(order)) if order else ours.equals(theirs), name


def molecules(folder: Path, rows: int, checks: bool) -> dict[str, Pair]:
    """The two sides hash rows to splits in their own ways, so all rows are compared together."""
    inputs = folder / "molecules"
    if not inputs.exists():
        corpus.write_molecules(inputs, rows)
    project = harness.define_all(folder / "work", p=recipes.molecules(inputs))
    first = race(project, "molecules", inputs)
    corpus.write_molecules(inputs, rows // 100, seed=1)
    second = race(project, "molecules", inputs)
    if checks:
        require_same_rows(project, "p/splits", "id")
    next(inputs.glob("1-*.csv")).unlink()
    return {f"{rows:,} molecules: filter, dedupe, split": first, "The same, after 1% more": second}


def join(folder: Path, rows: int, checks: bool) -> dict[str, Pair]:
    if not (folder / "rows.parquet").exists():
        write_tables(folder, rows)
    own, labels = ({"source": {"path": f"../{name}.parquet"}} for name in ("rows", "labels"))
    own["stages"] = {"joined": {"use": "join", "other": "labels/raw", "by": "id"}}
    project = harness.define_all(folder / "work", p=own, labels=labels)
    found = race(project, "join", folder)
    if checks:
        require_same_rows(project, "p/joined")
    return {f"{rows:,} rows joined with {rows // 4:,}": found}


def medians(job: Callable[..., dict[str, Pair]], rows: int, rounds: int) -> list[list[str]]:
    with tempfile.TemporaryDirectory() as name:
        runs = []
        for number in range(rounds):
            runs.append(job(Path(name), rows, checks=not number))
            shutil.rmtree(Path(name, "work"))
    table = []
    for title in runs[0]:
        sides = zip(*(run[title] for run in runs), strict=True)
        ours, theirs = (sorted(side, key=lambda run: run.seconds)[rounds // 2] for side in sides)
        ratio = theirs.seconds / ours.seconds
        harness.headline(title, f"{ours.seconds:.1f} s", peers={"Polars": ratio}, whole=ours)
        times = [f"{ours.seconds:.2f}", f"{theirs.seconds:.2f}", f"{ratio:.2f}"]
        table.append([title, *times, size(ours.heap), size(theirs.heap)])
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--molecules", type=int, default=20_000_000)
    parser.add_argument("--join-rows", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    jobs = ((molecules, options.molecules), (join, options.join_rows))
    table = [line for job, rows in jobs if rows for line in medians(job, rows, options.rounds)]
    header = ["Job", "seqassets, s", "Polars, s", "x", "Heap", "Polars' heap"]
    harness.report("Tables", header, table)


if __name__ == "__main__":
    main()
