"""Following rows back through the ledgers, from any version to its source's files and lines."""

from collections import Counter
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.columns.ranges import Numbers, grouped, joined_ranges
from seqassets.errors import SeqassetsError
from seqassets.store.layout import Store
from seqassets.store.lineage.ledger import LEDGER, LINES, read_ledger, row_groups
from seqassets.store.lineage.positions import InputPositions, Positions
from seqassets.store.records import Version
from seqassets.store.versions import Versions, lines_file

NOWHERE = -1
"""The `position` of a ledger entry that gave no row."""

_SOURCES = pa.schema([("index", pa.int64()), ("file", pa.string()), ("line", pa.int64())])


class Links(NamedTuple):
    """For each link: the index of a row that was asked about, and the row that it leads to."""

    asked: Numbers
    parent: Numbers
    """An index into `Lineage.parents`."""
    position: Numbers


Place = tuple[str, int]
"""A source's file, and a line of it."""


def places_by_index(sources: pa.Table) -> dict[int, Place]:
    """A result of `Lineage.sources` with `first_only`, for a few rows."""
    return {each["index"]: (each["file"], each["line"]) for each in sources.to_pylist()}


class Lineage:
    """One version's ledgers, with their relative numbers turned into positions."""

    def __init__(self, store: Store, version: Version) -> None:
        self.store, self.version = store, version
        self.positions = Positions(version)

    @cached_property
    def parents(self) -> list["Lineage"]:
        """The versions whose rows this one was made from."""
        found = []
        for asset in self.version.parents:
            wanted = self.version.input_versions[asset]
            if not (version := Versions(self.store, asset).get(wanted)):
                raise SeqassetsError(
                    f"Version {wanted} of {asset}, which {self.version.asset} was made from, is "
                    "gone from the store. Build again."
                )
            found.append(Lineage(self.store, version))
        return found

    @cached_property
    def inputs(self) -> InputPositions:
        return InputPositions(parent.version for parent in self.parents)

    @property
    def key(self) -> tuple[str, str]:
        return self.version.asset, self.version.id

    def ancestry(self) -> list["Lineage"]:
        """This version and all that its rows come from, each once, and after its own parents."""
        found: dict[tuple[str, str], Lineage] = {}

        def visit(lineage: Lineage) -> None:
            if lineage.key not in found:
                for parent in lineage.parents:
                    visit(parent)
                found[lineage.key] = lineage

        visit(self)
        return list(found.values())

    def ledger(self, shard: int) -> pa.Table:
        """A shard's entries, each with its `position` here, its `parent`, and its `input` there."""
        entry = self.version.shards[shard]
        table = read_ledger(self.store.shard_folder(entry.manifest.fingerprint) / LEDGER)
        starts = {p.split: self.positions.start(p.split, shard) for p in entry.manifest.parts}
        parents, inputs = self.inputs.of_origins(entry.inputs, table["origin"].to_numpy())
        table = _with_positions(table, starts)
        return table.append_column("parent", [parents]).append_column("input", [inputs])

    def lines(self, number: int, near: Numbers | None = None) -> pa.Table:
        """The entries of one of `raw`'s readings, each with its `position` and its file's name.

        With `near`, only the row groups that may hold these positions are read.
        """
        reading, starts = self.version.readings[number], self._reading_starts[number]
        path = lines_file(self.store, reading)
        if near is None:
            table = read_ledger(path)
        else:
            firsts = np.sort(list(starts.values()))
            rows = near - firsts[firsts.searchsorted(near, "right") - 1]
            table = pa.concat_tables([LINES.empty_table(), *row_groups(path, "row", rows)])
        names = pa.array(reading.files, pa.string()).take(table["file"])
        table = table.set_column(table.schema.get_field_index("file"), "file", names)
        return _with_positions(table, starts)

    def step_back(self, positions: Numbers) -> Links:
        """The input rows that these rows were made from."""
        found = [Links(*np.empty((3, 0), np.int64))]
        for shard, asked in grouped(self.positions.shards_of(positions)):
            ledger = self.ledger(shard)
            index, entries = _join(positions[asked], ledger["position"].to_numpy())
            targets = (ledger[name].to_numpy()[entries] for name in ("parent", "input"))
            found.append(Links(asked[index], *targets))
        return Links(*map(np.concatenate, zip(*found, strict=True)))

    def sources(
        self, positions: Numbers, *, first_only: bool = False, lookups: bool = True
    ) -> pa.Table:
        """The `file` and `line` of each record behind these rows, by `index` into `positions`.

        Without `lookups`, the records of rows that were only looked up are left out.
        """
        if self.parents:
            links = self.step_back(positions)
            kept = np.unique(links.asked, return_index=True)[1] if first_only else slice(None)
            links = Links(*(numbers[kept] for numbers in links))
            return self.sources_of_inputs(links, first_only=first_only, lookups=lookups)
        counts = [reading.shard_count for reading in self.version.readings]
        readings = np.repeat(np.arange(len(counts)), counts)
        found = [_SOURCES.empty_table()]
        for number, asked in grouped(readings[self.positions.shards_of(positions)]):
            lines = self.lines(number, positions[asked])
            matched, entries = _join(positions[asked], lines["position"].to_numpy())
            places = lines.select(["file", "line"]).take(entries)
            found.append(pa.table([asked[matched], *places.columns], schema=_SOURCES))
        return pa.concat_tables(found)

    def sources_of_inputs(
        self, links: Links, *, first_only: bool, lookups: bool = True
    ) -> pa.Table:
        """`sources` for the rows that these links lead to. `index` is each link's `asked`."""
        found = [_SOURCES.empty_table()]
        for number, here in grouped(links.parent):
            if not lookups and number >= len(self.version.tallies):
                continue
            parent, positions = self.parents[number], links.position[here]
            places = parent.sources(positions, first_only=first_only, lookups=lookups)
            index = links.asked[here][places["index"].to_numpy()]
            found.append(places.set_column(0, "index", [index]))
        return pa.concat_tables(found)

    def location(self, position: int) -> str | None:
        """As in `data/a.csv, line 7`, for the first record behind a row."""
        for source in self.sources(np.array([position]), first_only=True).to_pylist():
            return f"{source['file']}, line {source['line']}"
        return None

    @cached_property
    def _reading_starts(self) -> list[dict[str, int]]:
        before: Counter[str] = Counter()
        starts = []
        for reading in self.version.readings:
            starts.append({s: self.positions.start(s) + before[s] for s in reading.rows})
            before.update(reading.rows)
        return starts


def _with_positions(ledger: pa.Table, starts: dict[str, int]) -> pa.Table:
    which = pc.index_in(ledger["split"], pa.array(starts, pa.string()))
    position = pc.add(ledger["row"], pa.array(starts.values(), pa.int64()).take(which))
    return ledger.append_column("position", position.fill_null(NOWHERE))


def _join(wanted: Numbers, keys: Numbers) -> tuple[Numbers, Numbers]:
    """The index pairs (i, j) at which `wanted[i] == keys[j]`, in the order of i and then j."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    first, stop = (np.searchsorted(ordered, wanted, side) for side in ("left", "right"))
    counts = stop - first
    return np.repeat(np.arange(len(wanted)), counts), order[joined_ranges(first, counts)]
