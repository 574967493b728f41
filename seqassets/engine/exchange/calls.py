"""What a worker does in one round of an exchange. Each call writes one sorted file."""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from seqassets.columns.ranges import Numbers
from seqassets.errors import SeqassetsError
from seqassets.stage_api.stage import Stage
from seqassets.store.hashing import content_hash
from seqassets.store.layout import Store
from seqassets.store.lineage.row_names import stable_names
from seqassets.store.records import Span
from seqassets.store.shards.rows import Rows
from seqassets.store.sorted_files import (
    KEY,
    POSITION,
    Index,
    SortedFile,
    keys_of,
    read_bucket,
    read_index,
    read_sorted,
    sorted_by_key,
    with_shift,
    write_sorted,
)


class _TheStage(str):
    """A keyword's value that stands for the worker's copy of the stage."""


STAGE: Any = _TheStage()


class Worker(NamedTuple):
    """What a call needs of the process that makes it. A check needs no `rows`."""

    store: Store
    stage: Stage | None = None
    rows: Callable[[Span], Rows] | None = None
    watching: Callable[[Sequence[Rows]], AbstractContextManager[Any]] = nullcontext
    """Raises if a file changes while these rows are read, so that no wrong table is cached."""

    def received(self, value: Any) -> Any:
        if isinstance(value, _TheStage):
            return self.stage
        if isinstance(value, list) and value and isinstance(value[0], Span):
            return list(map(self.received, value))
        return self.rows(value) if self.rows and isinstance(value, Span) else value


class Step(NamedTuple):
    """A function as it is sent to workers: a method's name, or `module:function`."""

    name: str
    keywords: Mapping[str, Any]

    def make_table(self, worker: Worker, *arguments: Any) -> pa.Table:
        find = pkgutil.resolve_name if ":" in self.name else partial(getattr, worker.stage)
        keywords = {name: worker.received(value) for name, value in self.keywords.items()}
        given = [*arguments, *keywords.values()]
        given += [item for value in given if isinstance(value, list) for item in value]
        with worker.watching([value for value in given if isinstance(value, Rows)]):
            table = find(self.name)(*arguments, **keywords)
        if not isinstance(table, pa.Table | pa.RecordBatch):
            raise SeqassetsError(f"{self.name} gave {type(table).__name__}. Return an Arrow table.")
        for name, kind in ((KEY, pa.uint64()), (POSITION, pa.int64())):
            if name in table.schema.names and (table[name].type != kind or table[name].null_count):
                raise SeqassetsError(
                    f'{self.name} gave a column "{name}" of {table[name].type} with '
                    f"{table[name].null_count:,} nulls. Make it {kind}, with none."
                )
        return pa.table(table)


@dataclass(frozen=True)
class PartCall:
    """Turns one part into keys, unless they are in the cache."""

    path: PurePath
    step: Step
    part: Any

    def __call__(self, worker: Worker) -> Index:
        return read_index(worker.store, self.path) or write_sorted(
            worker.store, self.path, self.step.make_table(worker, worker.received(self.part))
        )


@dataclass(frozen=True)
class BucketCall:
    """Decides one bucket. With no step, it only merges files."""

    path: PurePath
    step: Step | None
    sources: Sequence[Sequence[SortedFile]]
    low: int
    high: int
    earlier: Sequence[SortedFile] = ()
    """Files whose first row in the range is put before the rows of the first source."""

    def __call__(self, worker: Worker) -> Index:
        tables = [read_bucket(worker.store, files, self.low, self.high) for files in self.sources]
        for file in self.earlier:
            if len(first := read_sorted(worker.store, file, self.low, self.high).slice(0, 1)):
                tables[0] = sorted_by_key(pa.concat_tables([first, tables[0]]))
                break
        table = self.step.make_table(worker, *tables) if self.step else tables[0]
        return write_sorted(worker.store, self.path, table)


@dataclass(frozen=True)
class DeliveryCall:
    """Gathers the rows for a run of parts or tasks. It gives the count and the hash of each's."""

    path: PurePath
    files: Sequence[SortedFile]
    bounds: Numbers
    """The lowest key of each receiver, and then the end of the last one's."""
    names: Sequence[str]
    parts: SortedFile | None
    """The table from which `stable_names` makes the columns in `names`."""

    def __call__(self, worker: Worker) -> list[tuple[int, str]]:
        table = read_bucket(worker.store, self.files, int(self.bounds[0]), int(self.bounds[-1]) - 1)
        if self.parts:
            parts = read_sorted(worker.store, self.parts)
            for name in self.names:
                place = table.schema.get_field_index(name)
                table = table.set_column(place, name, stable_names(parts, table[name]))
        table = _in_fixed_order(table)
        # Names are most of a delivery that has them, and shrink to a fraction.
        write_sorted(worker.store, self.path, table, compressed=bool(self.names))
        places = keys_of(table).searchsorted(self.bounds.astype(np.uint64)).tolist()
        return [
            (stop - start, _content(table.slice(start, stop - start), low) if stop > start else "")
            for low, (start, stop) in zip(self.bounds.tolist(), pairwise(places), strict=False)
        ]


def _in_fixed_order(table: pa.Table) -> pa.Table:
    """Rows with one key come in their buckets' order, which must not change a shard's name."""
    keys = keys_of(table)
    if not (keys[1:] == keys[:-1]).any():
        return table
    is_simple = [pa.types.is_primitive, pa.types.is_string, pa.types.is_large_string]
    simple = [f.name for f in table.schema if any(test(f.type) for test in is_simple)]
    first = [name for name in (KEY, POSITION) if name in simple]
    return table.sort_by([(name, "ascending") for name in dict.fromkeys([*first, *simple])])


def _content(table: pa.Table, low: int) -> str:
    """The hash leaves out where the receiver lies: a task's number, or a part's first position."""
    is_keyed = KEY in table.schema.names
    return content_hash(table.drop_columns(KEY) if is_keyed else with_shift(table, -low))


Call = PartCall | BucketCall | DeliveryCall
