"""Time `mix` beside `datasets`, as a whole command.

seqassets starts from an empty store, so its time includes reading the sources. The sources are in
the page cache, and every contender syncs its output. Contenders take turns.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import harness
from corpus import write_corpus

from seqassets.wording import size

PEERS = Path(__file__).with_name("combine_peers.py")


def compare(
    job: str, peer: str, paths: list[Path], define: Callable[[Path], Path], repeats: int
) -> None:
    ours, theirs, work = [], [], paths[0].with_name("work")
    for _ in range(repeats):
        os.sync()
        ours.append(harness.build(define(work)))
        shutil.rmtree(work)
        work.mkdir()
        os.sync()
        theirs.append(harness.run([sys.executable, str(PEERS), *map(str, paths), f"{work}/o"]))
        shutil.rmtree(work)
    times = {"seqassets": [run.seconds for run in ours], peer: [run.seconds for run in theirs]}
    heaps = [size(max(run.heap for run in runs)) for runs in (ours, theirs)]
    times["The stage alone"] = [run.asset(f"p/{job}")["seconds"] for run in ours]
    table = [
        [name, f"{statistics.median(own):.1f}", f"{min(own):.1f} to {max(own):.1f}", heap]
        for (name, own), heap in zip(times.items(), [*heaps, ""], strict=True)
    ]
    whole = sorted(ours, key=lambda run: run.seconds)[repeats // 2]
    title = f"{job}, {whole.asset(f'p/{job}')['rows']:,} rows"
    harness.report(title, ["", "Seconds", "Range", "Heap"], table)
    ratio = statistics.median(times[peer]) / whole.seconds
    harness.headline(title, f"{whole.seconds:.1f} s", peers={peer: ratio}, whole=whole)


def time_mix(folder: Path, rows: int, repeats: int) -> None:
    weights, paths = {"a/raw": 0.7, "b/raw": 0.3}, [folder / "a", folder / "b"]
    for seed, (path, weight) in enumerate(zip(paths, weights.values(), strict=True)):
        write_corpus(path, round(rows * weight), seed)
    pipelines = {path.name: {"source": {"path": str(path)}} for path in paths}
    pipelines["p"] = {"stages": {"mix": {"use": "mix", "inputs": weights}}}
    compare("mix", "datasets", paths, partial(harness.define_all, **pipelines), repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mix-rows", type=int, default=1_200_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        time_mix(Path(name), arguments.mix_rows, arguments.repeats)


if __name__ == "__main__":
    main()
