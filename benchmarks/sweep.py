"""The stages and commands that no other benchmark times, at a usual size and at ten times that.

It finds what is slow for its size, or grows faster than its input. A stage's time is its own, as
`build --json` gives it, on one worker. A command is timed whole.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import corpus
import harness

from seqassets.wording import size

SHARES = {"train": 0.8, "test": 0.2}
UNCHECKED = {"checks": {"leakage": "skip"}}
SCORES = {"score": "(hash(id) % 1000) / 1000", "class": "(hash(smiles) % 20)::int"}
TABLE_STAGES: dict[str, dict[str, Any]] = {
    "kept": {"use": "filter", "where": "score > 0.2"},
    "per_row": {"use": "own:carbons"},
    "top": {"use": "top", "by": "score", "share": 0.3},
    "sample": {"use": "sample", "rows": 200, "per": "class"},
    "sort": {"use": "sort", "by": ["score"]},
    "aggregate": {"use": "aggregate", "by": "smiles", "columns": {"y": "median(score)"}},
    "stratify": {"use": "split", "splits": SHARES, "stratify": "class", **UNCHECKED},
    "balanced": {"use": "split", "splits": SHARES, "method": "balanced", "group_by": "smiles"},
    "shuffle": {"use": "shuffle", "seed": 0},
    "shuffle_by_hash": {"use": "shuffle", "seed": 0, "method": "hash"},
    "exclude": {"use": "exclude", "other": "p/top", "column": "smiles"},
    **{name: {"use": "export", "format": name} for name in ("csv", "jsonl", "parquet")},
}
TEXT_STAGES: dict[str, dict[str, Any]] = {
    "train_tokenizer": {"use": "train_tokenizer", "column": "text", "vocab_size": 8000},
    "split_words": {
        "use": "split_words",
        "column": "text",
        "splitter": "whitespace",
        "input": "raw",
    },
    "vocab": {"use": "vocab", "min_count": 3},
    "encode_words": {"use": "encode_words", "vocab": "vocab"},
    "lengths": {"use": "lengths"},
    "megatron": {"use": "export", "format": "megatron"},
    "best_fit": {"use": "pack", "mode": "best_fit", "length": 2048},
    "npy": {"use": "export", "format": "npy", "columns": ["input_ids"]},
}
COMMANDS = [
    ["status"],
    ["plan"],
    ["show", "p/kept"],
    ["trace", "p/aggregate", "--row", "1000"],
    ["sql", "select count(distinct smiles) from p.kept"],
    ["diff", "p/kept", "p/exclude"],
    ["report", "p/kept", "--out", "{folder}/report.html"],
    ["push", "p/kept", "{folder}/pushed"],
    ["verify"],
    ["gc"],
    ["copy", "{folder}/copied"],
]
OWN = """
import seqassets

@seqassets.per_row
def carbons(smiles: str) -> int:
    return smiles.count("C")
"""


def measure(folder: Path, rows: int) -> dict[str, tuple[float, int | None]]:
    """By stage or command, its seconds, and for a command its heap. Pages have 50 bytes a row."""
    corpus.write_molecules(folder / "molecules", rows)
    corpus.write_english(folder / "pages", 50 * rows)
    (folder / "own.py").write_text(OWN)
    stages = {"derive": {"use": "derive", "columns": SCORES}}
    stages |= {name: each | {"input": "derive"} for name, each in TABLE_STAGES.items()}
    project = harness.define_all(
        folder,
        p={"source": {"path": "molecules/*.csv"}, "stages": stages},
        text={"source": {"path": "pages/*.jsonl", "shard_rows": 10_000}, "stages": TEXT_STAGES},
        merged={"stages": {"concat": {"use": "concat", "inputs": ["p/kept", "p/top"]}}},
    )
    assets = json.loads(harness.build(project, "--workers", "1").output)["assets"]
    found: dict[str, tuple[float, int | None]] = {
        name: (asset["seconds"], None) for name, asset in assets.items()
    }
    for name, *words in COMMANDS:
        words = [word.format(folder=folder) for word in words]
        run = harness.run([sys.executable, "-m", "seqassets", name, *words, "-f", str(project)])
        found[name] = run.seconds, run.heap
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000, help="the usual size")
    rows, runs = parser.parse_args().rows, []
    for count in (rows, 10 * rows):
        with tempfile.TemporaryDirectory() as name:
            runs.append(measure(Path(name), count))
    usual, large = runs
    table = [
        [name, f"{usual[name][0]:.2f}", f"{seconds:.2f}", size(heap) if heap else ""]
        for name, (seconds, heap) in sorted(large.items(), key=lambda item: -item[1][0])
    ]
    harness.report("Seconds", ["", f"{rows:,} rows", f"{10 * rows:,} rows", "Heap"], table)


if __name__ == "__main__":
    main()
