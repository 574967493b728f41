"""The pipelines that several benchmarks build."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import harness
import yaml


def molecules(folder: Path) -> dict[str, Any]:
    """A pipeline for the files of `corpus.write_molecules`."""
    stages = {
        "filtered": {"use": "filter", "column": "smiles", "max_length": 60},
        "distinct": {"use": "dedupe", "column": "smiles"},
        "splits": {"use": "split", "splits": {"train": 0.9, "test": 0.1}},
    }
    return {"source": {"path": str(folder / "*.csv")}, "stages": stages}


def web(pages: Path) -> dict[str, Any]:
    """`seqassets init web` from masked text on, with GSM8K's questions as the benchmark."""
    starter = files("seqassets.starters").joinpath("web.yaml").read_text()
    pipelines = dict(yaml.safe_load(starter)["pipelines"])
    pipelines["benchmark"]["source"] = {"path": str(harness.real_data("text/gsm8k/test.jsonl.gz"))}
    pipelines["web"]["source"] = {"path": str(pages / "*.jsonl"), "shard_rows": 10_000}
    stages = pipelines["web"]["stages"]
    del stages["allowed"], stages["pages"], stages["masked"]
    stages["distinct"]["threshold"] = 0.8
    return pipelines
