"""Reading sources as whole commands: beside `datasets.load_dataset`, and many small files."""

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import corpus
import harness
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
from isal import igzip

FILES = 4
SMALL_FILES = 20_000
ROWS_A_SMALL_FILE = 10


def as_gzip(path: Path) -> None:
    with path.open("rb") as plain, igzip.open(path.with_suffix(".jsonl.gz"), "wb") as packed:
        shutil.copyfileobj(plain, packed, 1 << 20)


def as_parquet(path: Path) -> None:
    table = pyarrow.json.read_json(path)
    pq.write_table(table, path.with_suffix(".parquet"), row_group_size=10_000)


def write_csv(path: Path, rows: int) -> None:
    """Rows like a table of molecules: an id, 20 to 69 characters, and a number."""
    random, letters = np.random.default_rng(0), np.frombuffer(b"CCCcccNnOo()=123", np.uint8)
    with path.open("wb") as file:
        file.write(b"id,smiles,logp\n")
        for start in range(0, rows, 1_000_000):
            count = min(1_000_000, rows - start)
            ends = np.append(0, random.integers(20, 70, count).cumsum()).astype(np.int32)
            text = letters[random.integers(0, len(letters), ends[-1], np.uint8)]
            smiles = pa.StringArray.from_buffers(count, pa.py_buffer(ends), pa.py_buffer(text))
            columns = [pa.arange(start, start + count), smiles, random.random(count).round(3)]
            options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
            pyarrow.csv.write_csv(pa.table(columns, ["id", "smiles", "logp"]), file, options)


def fresh_build(folder: Path, **source: object) -> harness.Measured:
    measured = harness.build(harness.define(folder / "project", source))
    shutil.rmtree(folder / "project")
    return measured


def medians(rounds: int, *works: Callable[[], harness.Measured]) -> list[harness.Measured]:
    """The works take turns, so that a busy spell of the machine falls on all of them."""
    os.sync()
    runs = zip(*([work() for work in works] for _ in range(rounds)), strict=True)
    return [sorted(each, key=lambda run: run.seconds)[rounds // 2] for each in runs]


def compare(job: str, kind: str, files: list[Path], rounds: int) -> list[object]:
    folder, paths = files[0].parent, list(map(str, files))

    def peer() -> harness.Measured:
        script = str(Path(__file__).with_name("ingest_peers.py"))
        measured = harness.run([sys.executable, script, kind, str(folder / "cache"), *paths])
        shutil.rmtree(folder / "cache")
        return measured

    ours, theirs = medians(rounds, lambda: fresh_build(folder, path=paths), peer)
    assert ours.asset("p/raw")["rows"] == int(theirs.output)
    ratio = theirs.seconds / ours.seconds
    harness.headline(
        f"Ingest {job}",
        f"{ours.written / 1e6 / ours.seconds:,.0f} MB/s",
        peers={"datasets": ratio},
        limit=harness.writing_limit(ours),
        whole=ours,
    )
    return [job, f"{ours.seconds:.1f}", f"{theirs.seconds:.1f}", f"{ratio:.2f}"]


def small_files(folder: Path, lines: Path, count: int, rounds: int) -> None:
    """The same rows, in one file and in many."""
    (folder / "small").mkdir()
    with lines.open("rb") as source, (folder / "one.jsonl").open("wb") as one:
        for number in range(count):
            content = b"".join(source.readline() for _ in range(ROWS_A_SMALL_FILE))
            (folder / f"small/{number:05}.jsonl").write_bytes(content)
            one.write(content)
    many, single = medians(
        rounds,
        lambda: fresh_build(folder, path=str(folder / "small"), group_files=True),
        lambda: fresh_build(folder, path=str(folder / "one.jsonl")),
    )
    assert many.asset("p/raw")["rows"] == single.asset("p/raw")["rows"]
    figure = f"{many.seconds / single.seconds:.1f} x the {single.seconds:.1f} s of one file"
    harness.headline(f"Ingest {count:,} small files", figure, whole=many)


def main() -> None:
    jobs = ["jsonl", "gzip", "parquet", "one", "csv", "small"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=jobs, help=", ".join(jobs))
    parser.add_argument("--scale", type=float, default=1, help="1 is 2 GB, or 20M rows of CSV")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ["HF_DATASETS_OFFLINE"] = "1"
    wanted, scale, rounds, rows = options.jobs, options.scale, options.rounds, []
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(2) as threads:
        folder = Path(name)
        lines = corpus.write_english(folder, int(2e9 * scale), FILES)
        if "jsonl" in wanted:
            rows.append(compare(f"{FILES} files of JSON Lines", "json", lines, rounds))
        for job, kind, convert, pattern in (
            ("gzip", "json", as_gzip, "*.gz"),
            ("parquet", "parquet", as_parquet, "*.parquet"),
        ):
            if job in wanted:
                list(threads.map(convert, lines))
                files = sorted(folder.glob(pattern))
                rows.append(compare(f"the same, as {job}", kind, files, rounds))
        with (folder / "all.jsonl").open("wb") as whole:
            for path in lines:
                with path.open("rb") as part:
                    shutil.copyfileobj(part, whole, 1 << 20)
                path.unlink()
        if "one" in wanted:
            rows.append(compare("one file of JSON Lines", "json", [folder / "all.jsonl"], rounds))
        if "csv" in wanted:
            write_csv(folder / "table.csv", int(20e6 * scale))
            rows.append(compare("one file of CSV", "csv", [folder / "table.csv"], rounds))
        if "small" in wanted:
            small_files(folder, folder / "all.jsonl", int(SMALL_FILES * scale), rounds)
    harness.report("Ingest", ("Source", "seqassets, s", "datasets, s", "x"), rows)


if __name__ == "__main__":
    main()
