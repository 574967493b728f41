"""Run every benchmark beside its peers, and print one table of the results."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import harness

BENCHMARKS = (
    "ingest",
    "embed",
    "search",
    "subset",
    "tables",
    "combine",
    "exchange",
    "disk",
    "bucket",
    "cells",
    "text",
    "prompts",
    "chat",
    "generate",
    "crawl",
    "curation",
    "similarity",
    "passages",
    "classifier",
    "edits",
    "midi",
    "downstream",
    "streaming",
    "sweep",
    "overhead",
    "memory",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=BENCHMARKS, help=", ".join(BENCHMARKS))
    failed = []
    with tempfile.NamedTemporaryFile("r") as results:
        for name in parser.parse_args().names:
            command = [sys.executable, Path(__file__).with_name(f"{name}.py")]
            if subprocess.run(command, env=os.environ | {harness.RESULTS: results.name}).returncode:
                failed.append(name)
        rows = [json.loads(line) for line in results]
    harness.report("All benchmarks", harness.HEADLINE, rows)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
