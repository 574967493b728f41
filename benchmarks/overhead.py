"""Time what is not the stages' own work: bookkeeping for many shards, a tick, and start-up."""

import argparse
import compileall
import statistics
import sys
import tempfile
from pathlib import Path

import harness

import seqassets
from seqassets.defs.instance import open_instance
from seqassets.defs.schedules import tick
from seqassets.engine.reports.plan import START_UP_SECONDS
from seqassets.graph.asset_graph import AssetGraph

ROWS_A_SHARD = 10


def write_project(folder: Path, rows: int, shard_rows: int) -> Path:
    stages = {f"stage{n}": {"use": "filter", "column": "text", "min_length": n} for n in (1, 2, 3)}
    project = harness.define(folder, {"path": "a.csv", "shard_rows": shard_rows}, **stages)
    project.write_text(f'{project.read_text()}    schedule: "0 2 * * *"\n')
    write_rows(folder, rows, "word")
    return project


def write_rows(folder: Path, rows: int, word: str) -> None:
    (folder / "a.csv").write_text("id,text\n" + "".join(f"{n},{word}{n}\n" for n in range(rows)))


def many_shards(folder: Path, shards: int) -> tuple[Path, harness.Measured]:
    project = write_project(folder, shards * ROWS_A_SHARD, ROWS_A_SHARD)
    return project, harness.build(project)


def small_builds(folder: Path, repeats: int) -> None:
    """The contenders take turns. Each rebuild has 100 new rows, so every stage is due."""
    project, ours, cold, peers = write_project(folder / "again", 100, 100), [], [], []
    harness.build(project)
    for turn in range(repeats):
        write_rows(project.parent, 100, f"turn{turn}word")
        ours.append(harness.build(project))
        assert ours[-1].asset("p/stage3")["built"] == 1
        peers.append(harness.run([sys.executable, "-c", "import dagster"]).seconds)
        cold.append(harness.build(write_project(folder / str(turn), 100, 100)).seconds)
    peer, rebuild = statistics.median(peers), statistics.median(run.seconds for run in ours)
    times = {"import dagster": peer, "Rebuild": rebuild, "First build": statistics.median(cold)}
    table = [[name, f"{seconds:.2f}", f"{seconds / peer:.2f}"] for name, seconds in times.items()]
    harness.report("100 rows, three stages", ["", "Seconds", "Times as long"], table)
    figure = f"{rebuild / peer:.2f} times as long as import dagster"
    harness.headline("Rebuild 100 rows", figure, whole=ours[-1])


def estimate_and_build(project: Path, shards: int) -> None:
    write_rows(project.parent, shards * ROWS_A_SHARD, "other")
    plan = harness.run([sys.executable, "-m", "seqassets", "plan", "--json", "-f", str(project)])
    estimate = plan.stage_seconds + START_UP_SECONDS
    row = [f"{estimate:.1f}", f"{harness.build(project, '--workers', '1').seconds:.1f}"]
    harness.report(f"Seconds for {shards:,} shards, one worker", ["plan said", "It took"], [row])


def command_seconds(repeats: int, *words: object) -> float:
    command = [sys.executable, "-m", "seqassets", *map(str, words)]
    return statistics.median(harness.run(command).seconds for _ in range(repeats))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shards", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=21)
    arguments = parser.parse_args()
    shards, repeats = arguments.shards, arguments.repeats
    # An installed package has its bytecode, as Dagster does here. A clone may have none.
    compileall.compile_dir(Path(seqassets.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as name:
        small_builds(Path(name, "small"), repeats)
        fewer, tenth = many_shards(Path(name, "tenth"), shards // 10)
        estimate_and_build(fewer, shards // 10)
        project, whole = many_shards(Path(name, "whole"), shards)
        graph = AssetGraph.load(project)
        with open_instance(graph.store) as instance:
            ticks = [harness.timed(tick, instance, graph, "p") for _ in range(5)]
        assert {result.skip_message for _, result in ticks} == {"Nothing is due."}
        small = Path(name, "small/again/seqassets.yaml")
        commands = {
            word: [
                command_seconds(min(repeats, 3), word, *["-f", file] * (word != "--help"))
                for file in (small, project)
            ]
            for word in ("--help", "status", "plan", "build")
        }
    table = [[word, *(f"{s:.2f}" for s in times)] for word, times in commands.items()]
    table.append(["A schedule's tick", "", f"{statistics.median(s for s, _ in ticks):.2f}"])
    harness.report("Seconds with nothing due", ["", "One shard", f"{shards:,} shards"], table)
    # All of the command is charged to the three stages: start-up, `raw`, and their little work.
    each = f"{1000 * whole.seconds / (3 * shards):.1f} ms a shard and stage"
    harness.headline(f"{shards:,} small shards, three stages", each, whole=whole, tenth=tenth)


if __name__ == "__main__":
    main()
