"""Time what is not the stages' own work: bookkeeping for many shards, a tick, and start-up."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import harness

from seqassets.defs.instance import open_instance
from seqassets.defs.schedules import tick
from seqassets.graph.asset_graph import AssetGraph
from seqassets.starters import write_demo

ROWS_A_SHARD = 10


def many_shards(folder: Path, shards: int) -> tuple[Path, harness.Measured]:
    stages = {f"stage{n}": {"use": "filter", "column": "text", "min_length": n} for n in (1, 2, 3)}
    project = harness.define(folder, {"path": "a.csv", "shard_rows": ROWS_A_SHARD}, **stages)
    project.write_text(f'{project.read_text()}    schedule: "0 2 * * *"\n')
    rows = (f"{n},word{n}\n" for n in range(shards * ROWS_A_SHARD))
    (folder / "a.csv").write_text("id,text\n" + "".join(rows))
    return project, harness.build(project)


def command_seconds(*words: object) -> float:
    command = [sys.executable, "-m", "seqassets", *map(str, words)]
    return statistics.median(harness.run(command).seconds for _ in range(5))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shards", type=int, default=1000)
    shards = parser.parse_args().shards
    with tempfile.TemporaryDirectory() as name:
        _, tenth = many_shards(Path(name, "tenth"), shards // 10)
        project, whole = many_shards(Path(name, "whole"), shards)
        graph = AssetGraph.load(project)
        with open_instance(graph.store) as instance:
            ticks = [harness.timed(tick, instance, graph, "p") for _ in range(5)]
        assert {result.skip_message for _, result in ticks} == {"Nothing is due."}
        harness.build(demo := write_demo(Path(name, "demo/seqassets.yaml")))
        commands = {
            word: [
                command_seconds(word, *["-f", file] * (word != "--help"))
                for file in (demo, project)
            ]
            for word in ("--help", "status", "plan", "build")
        }
    table = [[word, *(f"{s:.2f}" for s in times)] for word, times in commands.items()]
    table.append(["A schedule's tick", "", f"{statistics.median(s for s, _ in ticks):.2f}"])
    harness.report("Seconds with nothing due", ["", "The demo", f"{shards:,} shards"], table)
    # All of the command is charged to the three stages: start-up, `raw`, and their little work.
    each = f"{1000 * whole.seconds / (3 * shards):.0f} ms a shard and stage"
    harness.headline(f"{shards:,} small shards, three stages", each, whole=whole, tenth=tenth)


if __name__ == "__main__":
    main()
