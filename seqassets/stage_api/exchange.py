"""Deciding over a whole asset on workers, from a stage's `plan`. Start with `Input.exchange`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from seqassets.columns.ranges import Numbers
from seqassets.store.hashing import digest
from seqassets.store.layout import Store
from seqassets.store.shards.rows import Rows
from seqassets.store.sorted_files import POSITION, SortedFile, read_sorted, with_shift

if TYPE_CHECKING:
    from seqassets.stage_api.task import Batch

Function = Callable[..., pa.Table]


class Delivery(NamedTuple):
    """The rows that were sent to one part or task: those of a file with keys in a range."""

    file: SortedFile
    low: int
    high: int
    rows: int
    content: str


@dataclass(frozen=True)
class Decisions:
    """What was decided for one task. As one of its `params`, it goes into the shard's name."""

    _store: Store | None = field(default=None, repr=False)
    _deliveries: Sequence[Delivery] = ()
    _origins: Sequence[int] | None = None
    """For decisions on rows, the origin of the first row of each delivery's part."""

    def __len__(self) -> int:
        return sum(delivery.rows for delivery in self._deliveries)

    @property
    def content(self) -> str:
        """A hash of the decisions, which does not depend on where the task's parts lie."""
        origins = self._origins or [0] * len(self._deliveries)
        pairs = zip(origins, self._deliveries, strict=True)
        return digest([[origin, delivery.content] for origin, delivery in pairs if delivery.rows])

    def table(self) -> pa.Table:
        """All of them. Those on rows are sorted, and have `origin` in place of `position`."""
        return self._table

    def on(self, batch: "Batch") -> pa.Table:
        """Those on the rows of one of `task.batches()`, with `row` counted within that batch."""
        own, origins = batch.origins, self._origin_column
        start, stop = origins.searchsorted([own[0], own[-1] + 1]) if len(own) else (0, 0)
        rows = own.searchsorted(origins[start:stop])
        place = self._table.schema.get_field_index("origin")
        found = self._table.slice(start, stop - start).set_column(place, "row", [rows])
        # The batch may have lost some of its rows already.
        is_there = own[rows] == origins[start:stop]
        return found if is_there.all() else found.filter(is_there)

    @cached_property
    def _table(self) -> pa.Table:
        if not (self._store and self._deliveries):
            return pa.table({"origin": np.empty(0, np.int64)})
        tables = [read_sorted(self._store, d.file, d.low, d.high) for d in self._deliveries]
        if self._origins is None:
            return pa.concat_tables(tables)
        triples = zip(tables, self._deliveries, self._origins, strict=True)
        moved = [with_shift(table, origin - delivery.low) for table, delivery, origin in triples]
        joined = pa.concat_tables(moved, promote_options="default")
        return joined.rename_columns({POSITION: "origin"})

    @cached_property
    def _origin_column(self) -> Numbers:
        return np.asarray(self._table["origin"].to_numpy())


class RowDecisions:
    """The decisions on all the rows of an exchange's parts."""

    def __init__(self, store: Store, by_part: dict[Rows, Delivery]) -> None:
        self._store, self._by_part = store, by_part

    def of(self, inputs: Sequence[Rows]) -> Decisions:
        """Those for a task with these inputs. An input that is none of the parts has none."""
        deliveries, origins, origin = [], [], 0
        for rows in inputs:
            if rows in self._by_part:
                deliveries.append(self._by_part[rows])
                origins.append(origin)
            origin += len(rows)
        if not deliveries and self._by_part:
            # An empty range of any file gives a table with the right columns.
            some = next(iter(self._by_part.values()))
            deliveries, origins = [some._replace(low=1, high=0, rows=0)], [0]
        return Decisions(self._store, deliveries, origins)


class Decider(Protocol):
    """The engine's side of an exchange."""

    def start(self, function: Function, parts: Sequence[Rows]) -> "Exchange": ...

    def collect(self, exchange: "Exchange") -> pa.Table: ...

    def to_rows(self, exchange: "Exchange", names: Sequence[str]) -> RowDecisions: ...

    def to_tasks(self, exchange: "Exchange", count: int) -> list[Decisions]: ...


@dataclass(frozen=True, eq=False)
class Exchange:
    """A table that workers make and keep in the store's cache. Nothing runs until it is needed.

    Its rows go to buckets by their `key`, a uint64, or without that column by their `position`,
    the number of a row through the exchange's parts.

    >>> repeats = input.exchange(self._keys).decide(self._repeats).to_rows()
    >>> tasks = [Task([part], {"repeats": repeats.of([part])}) for part in input.parts()]
    """

    _decider: Decider
    _function: Function
    _parts: Sequence[Rows]
    _inputs: Sequence["Exchange"] = ()
    """Those whose buckets the function is given. With none, it is given the parts."""
    _bucket_rows: int | None = None
    _is_rowwise: bool = False
    _with_first: bool = False
    _is_temporary: bool = False

    def temporary(self) -> "Exchange":
        """The same keys, deleted after the build. Use it where no later one could reuse them."""
        return replace(self, _is_temporary=True)

    def decide(
        self,
        function: Function,
        *others: "Exchange",
        bucket_rows: int | None = None,
        rowwise: bool = False,
        with_first: bool = False,
    ) -> "Exchange":
        """What `function` makes of each bucket: a range of keys, sorted, of this and the `others`.

        `bucket_rows` asks for smaller buckets. `rowwise` says that each of this exchange's rows is
        judged apart from the rest, so that those of a very frequent key may be shared out.
        `with_first` shares them out too, and begins each share with that key's first row.
        """
        return replace(
            self,
            _function=function,
            _inputs=(self, *others),
            _bucket_rows=bucket_rows,
            _is_rowwise=rowwise or with_first,
            _with_first=with_first,
        )

    def collect(self) -> pa.Table:
        """The whole table, for `plan` itself to read. It should be small."""
        return self._decider.collect(self)

    def to_rows(self, names: Sequence[str] = ()) -> RowDecisions:
        """Send each row to the input row at its `position`.

        The columns in `names` hold positions too. They become text that names those rows by their
        parts' content, so that it stays the same when rows are put before them.
        """
        return self._decider.to_rows(self, names)

    def to_tasks(self, count: int) -> list[Decisions]:
        """For each number below `count`, the rows that have it as their `key`."""
        return self._decider.to_tasks(self, count)
