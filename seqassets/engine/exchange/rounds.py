"""The build's side of an exchange: it names each result, and has workers make those not stored.

This process sees only the indexes of the files, at a few bytes for each thousand keys.
"""

import sys
import uuid
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate, pairwise
from pathlib import PurePath
from typing import Any, Self

import numpy as np
import pyarrow as pa

from seqassets.columns.ranges import Numbers
from seqassets.engine.exchange.buckets import Files, Keys, cut, ranges
from seqassets.engine.exchange.calls import BucketCall, Call, DeliveryCall, PartCall, Step
from seqassets.errors import SeqassetsError
from seqassets.stage_api.exchange import Decisions, Delivery, Exchange, Function, RowDecisions
from seqassets.stage_api.stage import Stage
from seqassets.store.cache import are_cached, read_cached_table, write_cached_table
from seqassets.store.hashing import digest
from seqassets.store.layout import Store
from seqassets.store.lineage.row_names import part_table
from seqassets.store.shards.rows import Rows
from seqassets.store.sorted_files import (
    KEY,
    POSITION,
    SortedFile,
    delete_folder,
    read_sorted,
    write_sorted,
)

_DELIVERIES = pa.schema({"file": pa.string(), "rows": pa.int64(), "content": pa.string()})


class Run:
    """Workers for exchanges, and a folder for the files between rounds, which is deleted on exit.

    `make_calls` is told how many input rows the calls stand for, and gives each one's index and
    result. No other build knows of the folder, so none can lose a file that it is reading.
    """

    def __init__(
        self, store: Store, make_calls: Callable[[Sequence[Call], int], Iterable[tuple[int, Any]]]
    ) -> None:
        self._store, self.make_calls = store, make_calls
        self._folder, self._count = store.part_cache(uuid.uuid4().hex), 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        # What cannot be deleted now is left to `gc`.
        with suppress(OSError, SeqassetsError):
            if self._count:
                delete_folder(self._store, self._folder)

    def new_path(self) -> PurePath:
        self._count += 1
        return self._folder / str(self._count)


class Undecided(BaseException):
    """A result is not stored, and there are no workers. A stage's `except` must not catch this."""


class Rounds:
    """Gives the results of one recipe's exchanges. Without `run`, it only reads stored ones.

    Keys lie beside their part, and `gc` frees them with it. Results lie in folders that are named
    for no part, which `gc` frees whenever no build is running.
    """

    def __init__(
        self,
        store: Store,
        recipe: str,
        run: Run | None,
        stage: Stage | None = None,
        shards: Container[int] | None = None,
    ) -> None:
        """`shards` are the only ones to decide on, for a stage that keeps shard to shard."""
        self._store, self._recipe, self._run = store, recipe, run
        self._stage, self._shards = stage, shards
        self._names: dict[Exchange, str] = {}
        self._made: dict[str, Files] = {}
        self.is_used = False

    def start(self, function: Function, parts: Sequence[Any]) -> Exchange:
        self.is_used = True
        if self._shards is not None:
            parts = [p for p in parts if p._span.is_lookup or p.shards[0] in self._shards]
        return Exchange(self, function, [part for part in parts if len(part)])

    def collect(self, exchange: Exchange) -> pa.Table:
        self._require_whole_input("collect")

        def make() -> pa.Table:
            files = self._files(exchange).files
            tables = self._store.storage.each(partial(read_sorted, self._store), files)
            return pa.concat_tables(tables or [pa.table({})], promote_options="default")

        return self._stored(self._store.part_cache(self._name(exchange)) / "collected.arrow", make)

    def to_rows(self, exchange: Exchange, names: Sequence[str]) -> RowDecisions:
        parts = exchange._parts
        bounds = np.cumsum([0, *map(len, parts)])
        deliveries = self._deliver(exchange, POSITION, bounds, names) if parts else []
        return RowDecisions(self._store, dict(zip(parts, deliveries, strict=True)))

    def to_tasks(self, exchange: Exchange, count: int) -> list[Decisions]:
        self._require_whole_input("to_tasks")
        if not (exchange._parts and count):
            return [Decisions()] * count
        deliveries = self._deliver(exchange, KEY, np.arange(count + 1), ())
        return [Decisions(self._store, [delivery]) for delivery in deliveries]

    def _require_whole_input(self, call: str) -> None:
        if self._shards is not None:
            raise SeqassetsError(f"{call} needs the whole input. Remove needs_whole_input.")

    def _deliver(
        self, exchange: Exchange, column: str, bounds: Numbers, names: Sequence[str]
    ) -> list[Delivery]:
        """For each range of `column` between two of `bounds`, where its rows now lie."""
        folder: PurePath
        if self._shards is None:
            folder = self._store.part_cache(digest([self._name(exchange), column, bounds, names]))
        else:
            # These decisions are in no shard's name, so no plan will ask for them.
            folder = self._new_path()

        def is_whole(table: pa.Table) -> bool:
            paths = [folder / name for name in table["file"].unique().to_pylist()]
            return not self._run or all(are_cached(self._store, paths))

        make = partial(self._make_deliveries, exchange, column, bounds, names, folder)
        table = self._stored(folder / "deliveries.arrow", make, is_whole)
        found = zip(pairwise(bounds.tolist()), *table.to_pydict().values(), strict=True)
        return [
            Delivery(SortedFile(folder / file), low, stop - 1, rows, content)
            for (low, stop), file, rows, content in found
        ]

    def _make_deliveries(
        self,
        exchange: Exchange,
        column: str,
        bounds: Numbers,
        names: Sequence[str],
        folder: PurePath,
    ) -> pa.Table:
        files = self._files(exchange)
        if files.columns != {column} or files.blocks["last"].max(initial=0) >= max(bounds[-1], 1):
            call, other = ("to_tasks", "") if column == KEY else ("to_rows", f', and no "{KEY}"')
            raise SeqassetsError(
                f'{call} needs a column "{column}" from 0 to {bounds[-1] - 1:,}{other}. '
                f"Correct what {self._step(exchange).name} returns."
            )
        # A call serves whole receivers, so each edge moves down to the start of one.
        edges = bounds.astype(np.uint64)
        firsts = np.unique(edges[:-1].searchsorted(cut([files]), "right") - 1)
        files = self._merged(exchange, files, edges[firsts])
        parts = SortedFile(folder / "parts") if names else None
        if parts:
            stored = (file.part for rows in exchange._parts for file in rows._files)
            write_sorted(self._store, parts.path, part_table(stored))
        calls = []
        for first, stop in pairwise([*firsts.tolist(), len(bounds) - 1]):
            own = files.within(int(bounds[first]), int(bounds[stop]) - 1)
            path = folder / f"{first}-{stop}"
            calls.append(DeliveryCall(path, own, bounds[first : stop + 1], names, parts))
        found = [
            {"file": call.path.name, "rows": rows, "content": content}
            for call, receivers in zip(calls, self._results(exchange, calls), strict=True)
            for rows, content in receivers
        ]
        return pa.Table.from_pylist(found, _DELIVERIES)

    def _stored(
        self,
        path: PurePath,
        make: Callable[[], pa.Table],
        is_whole: Callable[[pa.Table], bool] = lambda table: True,
    ) -> pa.Table:
        """A result is one file, so planning from it takes one read."""
        table = read_cached_table(self._store, path)
        if table is None or not is_whole(table):
            if not self._run:
                raise Undecided
            table = make()
            write_cached_table(self._store, path, table.schema, table.to_batches())
        return table

    def _files(self, exchange: Exchange) -> Files:
        if (name := self._name(exchange)) not in self._made:
            make = self._decide if exchange._inputs and exchange._parts else self._make_keys
            self._made[name] = make(exchange)
        return self._made[name]

    def _make_keys(self, exchange: Exchange) -> Files:
        step, name, parts = self._step(exchange), self._step_name(exchange), exchange._parts
        is_kept = not exchange._is_temporary and self._keeps_keys(parts)
        paths = [self._keys_path(name, part) if is_kept else self._new_path() for part in parts]
        # Parts with the same content share one file.
        calls = {
            p: PartCall(p, step, self._sent(part)) for p, part in zip(paths, parts, strict=True)
        }
        indexes = dict(zip(calls, self._results(exchange, list(calls.values())), strict=True))
        files = list(map(SortedFile, paths, accumulate(map(len, parts), initial=0)))
        return Files(files, [indexes[path] for path in paths])

    def _decide(self, exchange: Exchange) -> Files:
        sources, step = list(map(self._files, exchange._inputs)), self._step(exchange)
        edges = cut(sources, exchange._bucket_rows)
        own, *others = (self._merged(exchange, files, edges) for files in sources)
        calls = []
        for low, high in ranges(edges):
            theirs = [files.within(low, high) for files in others]
            runs = own.runs_within(low, high) if exchange._is_rowwise and low == high else []
            for number, run in enumerate(runs or [own.within(low, high)]):
                earlier = runs[0] if number and exchange._with_first else []
                calls.append(BucketCall(self._new_path(), step, [run, *theirs], low, high, earlier))
        return self._written(exchange, calls)

    def _merged(self, exchange: Exchange, files: Files, edges: Keys) -> Files:
        """The same rows, in files of which each of these buckets needs few."""
        while merges := list(files.merges(edges)):
            calls = [BucketCall(self._new_path(), None, [run], *keys) for run, keys in merges]
            merged = self._written(exchange, calls)
            if merged.reads(edges) >= files.reads(edges):
                break
            files = merged
        return files

    def _written(self, exchange: Exchange, calls: Sequence[BucketCall]) -> Files:
        return Files([SortedFile(call.path) for call in calls], self._results(exchange, calls))

    def _results(self, exchange: Exchange, calls: Sequence[Call]) -> list[Any]:
        assert self._run
        found = dict(self._run.make_calls(calls, sum(map(len, exchange._parts)))) if calls else {}
        return [found[number] for number in range(len(calls))]

    def _new_path(self) -> PurePath:
        assert self._run
        return self._run.new_path()

    def _keeps_keys(self, parts: Sequence[Any]) -> bool:
        return True

    def _keys_path(self, step: str, part: Rows) -> PurePath:
        folder = self._store.part_cache(part._files[0].part.content)
        return folder / f"keys-{digest([step, _identity(part)])}"

    def _name(self, exchange: Exchange) -> str:
        """A hash of all that decides the exchange's table."""
        if exchange not in self._names:
            inputs = [*map(self._name, exchange._inputs)] or [*map(_identity, exchange._parts)]
            name = digest([self._step_name(exchange), inputs, exchange._bucket_rows])
            self._names[exchange] = name
        return self._names[exchange]

    def _step_name(self, exchange: Exchange) -> str:
        name, keywords = self._unpacked(exchange._function)
        named = {key: _map_rows(_identity, value) for key, value in keywords.items()}
        return digest([self._recipe, name, named])

    def _step(self, exchange: Exchange) -> Step:
        name, keywords = self._unpacked(exchange._function)
        return Step(name, {key: self._sent(value) for key, value in keywords.items()})

    def _unpacked(self, function: Function) -> Step:
        """A closure is refused, since the values that it holds would be in no name."""
        keywords: dict[str, Any] = {}
        if isinstance(function, partial) and not function.args:
            keywords, function = function.keywords, function.func
        name, module = getattr(function, "__name__", ""), getattr(function, "__module__", "")
        if getattr(self._stage, name, None) == function:
            return Step(name, keywords)
        if module != "__main__" and getattr(sys.modules.get(module), name, None) is function:
            return Step(f"{module}:{name}", keywords)
        raise SeqassetsError(
            f"An exchange cannot send {name or function} to workers. Give it a method of the "
            "stage, or functools.partial of one with keywords."
        )

    def _sent(self, value: Any) -> Any:
        """A stage's workers know its inputs, so they need only be told which rows."""
        return _map_rows(lambda rows: rows._span, value) if self._stage else value


def _identity(part: Any) -> str:
    return f"{part.split} {part.content}"


def _map_rows(function: Callable[[Rows], Any], value: Any) -> Any:
    if isinstance(value, list | tuple) and value and isinstance(value[0], Rows):
        return list(map(function, value))
    return function(value) if isinstance(value, Rows) else value
