"""How much disk a store takes, as a share of its input, for three pipelines.

All of the store counts, its caches too. A file with several links counts once.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import corpus
import harness
import recipes

from seqassets.wording import size

SIX_STAGES: dict[str, dict[str, Any]] = {
    "long": {"use": "filter", "column": "text", "min_length": 1000},
    "measured": {"use": "derive", "columns": {"commas": "len(split(text, ','))"}},
    "distinct": {"use": "dedupe", "column": "text"},
    "scored": {"use": "derive", "columns": {"score": "hash(id) % 100"}},
    "good": {"use": "filter", "where": "score >= 20"},
    "best": {"use": "filter", "where": "score >= 95"},
}


def measure(name: str, inputs: Path, **pipelines: dict[str, Any]) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        whole = harness.build(harness.define_all(Path(folder), **pipelines))
        stored, given = harness.disk_bytes(Path(folder, "store")), harness.disk_bytes(inputs)
    harness.headline(f"Disk: {name}", f"{stored / given:.2f} x the input", whole=whole)
    return [name, size(given), size(stored), f"{stored / given:.2f}", f"{whole.seconds:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--molecules", type=int, default=20_000_000)
    parser.add_argument("--megabytes", type=int, default=200, help="of pages")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        molecules, pages = Path(name, "molecules"), Path(name, "pages")
        corpus.write_molecules(molecules, options.molecules)
        corpus.write_english(pages, options.megabytes * 10**6, 2)
        web = recipes.web(pages)
        del web["web"]["stages"]["tokens"]["drop"]
        six = {"source": web["web"]["source"], "stages": SIX_STAGES}
        rows = [
            measure("filter, dedupe, split", molecules, p=recipes.molecules(molecules)),
            measure("the web recipe, keeping the text", pages, **web),
            measure("six stages, ending small", pages, p=six),
        ]
    harness.report("The store's size", ["Job", "Input", "Store", "Share", "Seconds"], rows)


if __name__ == "__main__":
    main()
