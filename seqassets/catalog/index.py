"""What the catalog needs of a version, kept so that no query parses its list of shards."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from functools import cached_property, partial
from itertools import islice
from pathlib import PurePath
from typing import Any

import pyarrow as pa

from seqassets.store.cache import cached_record, caching, read_cached_table
from seqassets.store.layout import Store
from seqassets.store.records import Record, Version
from seqassets.store.versions import Versions

Batches = Iterable[pa.RecordBatch]


class Totals(Record):
    """A version's record, with sums in place of its shards."""

    use: str
    created: datetime
    settings: dict[str, Any]
    input: str | None
    parents: list[str]
    input_versions: dict[str, str]
    arrow_schema: str | None
    is_in_place: bool
    shards: int
    rows: int
    size: int
    input_rows: int
    set_aside: int
    unselected: int

    @staticmethod
    def of(version: Version) -> "Totals":
        sums = {
            "use": version.recipe.use,
            "shards": len(version.shards),
            "set_aside": sum(version.set_aside.values()),
        }
        same = {name: getattr(version, name) for name in Totals.model_fields.keys() - sums.keys()}
        return Totals.model_validate(sums | same)


class VersionIndex:
    """One version's totals and tables for SQL, cached. What is missing is worked out again."""

    def __init__(self, store: Store, asset: str, id: str) -> None:
        self.store, self.asset, self.id = store, asset, id
        self._folder = store.version_cache(asset, id)

    @cached_property
    def version(self) -> Version:
        return Versions(self.store, self.asset).require(self.id)

    @cached_property
    def totals(self) -> Totals:
        # The `totals.json` of an earlier release may hold `RunOnly` values, so it is not read.
        key = self._folder / "summary.json"
        return cached_record(self.store, Totals, key, lambda: Totals.of(self.version))

    def table(
        self, name: str, schema: pa.Schema, make: Callable[[Store, Version], Batches]
    ) -> Batches:
        """A table that is not kept yet streams as it is made, and is kept if it is read whole."""
        key = self._folder / f"{name}.arrow"
        if (kept := read_cached_table(self.store, key)) is not None:
            return list(kept.to_batches())
        return self._keeping(key, schema, partial(make, self.store, self.version))

    def _keeping(self, key: PurePath, schema: pa.Schema, make: Callable[[], Batches]) -> Batches:
        given = 0
        with suppress(OSError), caching(self.store, key) as draft:
            with pa.OSFile(str(draft), "wb") as file, pa.ipc.new_stream(file, schema) as stream:
                for batch in make():
                    stream.write_batch(batch)
                    yield batch
                    given += 1
            return
        # A store may be read-only, or full.
        yield from islice(make(), given, None)
