"""The cache of what a stage's `summarize` gave for each part."""

import json
from pathlib import PurePath
from typing import Any

import pyarrow as pa

from seqassets.errors import SeqassetsError
from seqassets.store.cache import (
    caching,
    is_cached,
    read_cached_bytes,
    read_cached_table,
    write_cached_table,
)
from seqassets.store.hashing import digest
from seqassets.store.layout import Store
from seqassets.store.records import Recipe
from seqassets.store.shards.rows import Rows


class Summaries:
    """One recipe's summaries, kept under the content hash of the part that each sums up."""

    def __init__(self, store: Store, recipe: Recipe) -> None:
        self._store = store
        self._recipe = recipe.identity

    def has(self, part: Rows) -> bool:
        """False for a damaged summary too, so that it is worked out again."""
        return any(is_cached(self._store, self._path(part, kind)) for kind in ("arrow", "json"))

    def load(self, part: Rows) -> Any:
        """A table is mapped, so summaries need not fit in memory."""
        if (table := read_cached_table(self._store, self._path(part, "arrow"))) is not None:
            return table
        if text := read_cached_bytes(self._store, path := self._path(part, "json")):
            return json.loads(text)
        raise SeqassetsError(f"A summary in {path.parent} was lost during the build. Build again.")

    def save(self, part: Rows, summary: Any) -> None:
        if isinstance(summary, pa.Table | pa.RecordBatch):
            batches = pa.table(summary).to_batches()
            write_cached_table(self._store, self._path(part, "arrow"), summary.schema, batches)
        else:
            with caching(self._store, self._path(part, "json")) as draft:
                draft.write_text(json.dumps(summary), encoding="utf-8")

    def _path(self, part: Rows, suffix: str) -> PurePath:
        first, *others = (file.part.content for file in part._files)
        name = digest([self._recipe, part.split, *others])
        return self._store.part_cache(first) / f"summary-{name}.{suffix}"
