"""The cache of what a stage's `summarize` gave for each part."""

import json
from pathlib import Path
from typing import Any

import pyarrow as pa

from seqassets.store.durable import write_file
from seqassets.store.hashing import digest
from seqassets.store.layout import Store
from seqassets.store.records import Recipe
from seqassets.store.shards.arrow_files import map_arrow, write_arrow
from seqassets.store.shards.rows import Rows


class Summaries:
    """One recipe's summaries, kept under the content hash of the part that each sums up."""

    def __init__(self, store: Store, recipe: Recipe) -> None:
        self._store = store
        self._recipe = recipe.identity

    def has(self, part: Rows) -> bool:
        return self._path(part, "arrow").exists() or self._path(part, "json").exists()

    def load(self, part: Rows) -> Any:
        """A table is mapped, so summaries need not fit in memory."""
        table = self._path(part, "arrow")
        return (
            map_arrow(table)
            if table.exists()
            else json.loads(self._path(part, "json").read_bytes())
        )

    def save(self, part: Rows, summary: Any) -> None:
        if not isinstance(summary, pa.Table | pa.RecordBatch):
            write_file(self._path(part, "json"), json.dumps(summary))
            return
        with self._store.scratch() as folder:
            batches = pa.table(summary).to_batches()
            write_arrow(self._path(part, "arrow"), summary.schema, batches, folder)

    def _path(self, part: Rows, suffix: str) -> Path:
        first, *others = (file.part.content for file in part._files)
        name = digest([self._recipe, part.split, *others])
        return self._store.part_cache(first) / f"summary-{name}.{suffix}"
