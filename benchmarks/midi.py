"""Time MIDI parsing, opening and batches, beside symusic, midigpt and MidiTok.

The corpus is real songs, each stored many times over so that it is far larger than the processor's
cache. The peers read each song once, which favours them. Every contender's files are in the page
cache. All but the build runs on one core, and rates count real tokens, without padding. 100,000
pieces take about 10 GB of disk while it runs.
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path

import harness
import midi_peers
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

import seqassets
from seqassets.midi import MidiBatches
from seqassets.midi.columns import parse_midi_files
from seqassets.store.durable import drop_from_page_cache
from seqassets.store.hashing import checksum
from seqassets.wording import size

BATCH_SIZE, MAX_LENGTH = 32, 2048
PARSING_REPEATS = 7


def built(folder: Path, files: list[bytes], count: int) -> tuple[Path, harness.Measured]:
    """In a random order, or the store would keep equal shards only once."""
    chosen = np.random.default_rng(0).integers(len(files), size=count)
    music = pa.DictionaryArray.from_arrays(chosen, pa.array(files))
    pq.write_table(pa.table({"music": music}), folder / "songs.parquet")
    project = harness.define(
        folder,
        {"path": "songs.parquet", "format": "midi"},
        pieces={"use": "parse_midi", "drop": ["music"]},
    )
    return project, harness.build(project)


def opened(project: Path, **settings: object) -> MidiBatches:
    pieces = seqassets.open(project).asset("p/pieces")
    return MidiBatches(pieces, batch_size=BATCH_SIZE, max_length=MAX_LENGTH, **settings)


def for_each_file(project: Path, act: Callable[[Path], object]) -> None:
    for file in seqassets.open(project).asset("p/pieces").path.rglob("*.arrow"):
        act(file)


def measure_opening(project: Path) -> None:
    """In a process of its own, up to the first batch. Mapped files do not count as memory."""
    before = harness.heap()
    seconds, _kept = harness.timed(lambda: (batches := opened(project), next(iter(batches))))
    print(json.dumps([seconds, harness.heap() - before]))


def token_rate(batches: Iterable[dict[str, torch.Tensor]], count: int) -> float:
    """Only the making of each batch is timed, and not the counting."""
    iterator, seconds, tokens = islice(batches, count), 0.0, 0
    while (step := harness.timed(next, iterator, None))[1] is not None:
        seconds += step[0]
        tokens += int(step[1]["attention_mask"].sum())
        del step  # as a training loop lets go of it
    return tokens / seconds


def parsing(files: list[bytes]) -> float:
    column = pa.array(files)
    contenders = {
        "symusic, notes alone": lambda: midi_peers.parse_with_symusic(files),
        "seqassets, with bars, window index and hash": lambda: parse_midi_files(column),
    }
    times = [[harness.timed(run)[0] for run in contenders.values()] for _ in range(PARSING_REPEATS)]
    best = np.min(times, axis=0)
    rows = [
        [name, round(len(files) / seconds), f"{seconds / best[0]:.2f}"]
        for name, seconds in zip(contenders, best, strict=True)
    ]
    harness.report(f"Parsing {len(files)} songs", ["", "Files/s", "x symusic's time"], rows)
    return best[0] / best[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pieces", type=int, default=100_000)
    parser.add_argument("--songs", type=int, help="use only this many of the real songs")
    parser.add_argument("--batches", type=int, default=2000, help="in an epoch of seqassets")
    parser.add_argument("--peer-batches", type=int, default=10)
    parser.add_argument("--open", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.open:
        measure_opening(options.open)
        return
    folders = [harness.real_data(f"midi/{name}") for name in ("openmsx", "simutrans")]
    paths = sorted(path for folder in folders for path in folder.glob("*.mid"))[: options.songs]
    files = [path.read_bytes() for path in paths]

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "few").mkdir()
        few, tenth = built(folder / "few", files, options.pieces // 10)
        project, build = built(folder, files, options.pieces)
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        torch.set_num_threads(1)
        speed_up = parsing(files)

        stage, stored = build.asset("p/pieces"), seqassets.open(project).asset("p/pieces").arrow()
        corpus = (
            f"{stage['rows']:,} pieces, {stage['counts']['notes']:,} notes, {size(stored.nbytes)}"
        )
        del stored
        harness.headline(
            f"parse_midi, {stage['rows']:,} pieces",
            f"{stage['seconds']:.1f} s",
            peers={"symusic": speed_up},
            limit=harness.writing_limit(build),
            whole=build,
            tenth=tenth,
        )
        rows = [["seqassets build, on all cores", f"{build.seconds:.1f}", size(build.heap)]]
        for where, prepare in (("disk", drop_from_page_cache), ("page cache", checksum)):
            for_each_file(project, prepare)
            opening = harness.run([sys.executable, __file__, "--open", str(project)])
            seconds, heap = json.loads(opening.output)
            title = f"Opening MidiBatches, to its first batch, from the {where}"
            rows.append([title, f"{seconds:.3f}", size(heap)])
        harness.report(corpus, ["", "Seconds", "Memory"], rows)

        rates = {}
        for encoder in ("yellow", "prism", "expressive"):
            batches = opened(project, encoder=encoder, batches_per_epoch=options.batches)
            for epoch in ("first", "second"):
                rates[f"MidiBatches, {encoder}, {epoch} epoch"] = token_rate(batches, len(batches))
        for_each_file(few, checksum)
        small = token_rate(opened(few, batches_per_epoch=options.batches), options.batches)
        limit = harness.copying_limit(opened(project), options.batches)
        shape = (BATCH_SIZE, MAX_LENGTH)
        peers = {
            "MidiTok MMM, whole files": midi_peers.miditok(paths, *shape),
            "MidiTok MMM, files cut beforehand": midi_peers.miditok(paths, *shape, folder / "cut"),
            "midigpt, yellow": midi_peers.midigpt(files, *shape, folder),
        }
        rates |= {name: token_rate(peer, options.peer_batches) for name, peer in peers.items()}
    miditok = max(rate for name, rate in rates.items() if name.startswith("MidiTok"))
    rows = [[name, round(rate), f"{rate / miditok:.2f}"] for name, rate in rates.items()]
    title = f"Batches of {BATCH_SIZE} x {MAX_LENGTH} on one core"
    harness.report(title, ["", "Real tokens/s", "x the faster MidiTok"], rows)
    ours = rates["MidiBatches, yellow, first epoch"]
    ratios = {"MidiTok": ours / miditok, "midigpt": ours / rates["midigpt, yellow"]}
    harness.headline(
        "MIDI batches, one core",
        f"{ours / 1e6:.1f}M tokens/s",
        peers=ratios,
        limit=limit,
        memory=heap,
        growth=f"{small / ours:.1f} x time a token",
    )


if __name__ == "__main__":
    main()
