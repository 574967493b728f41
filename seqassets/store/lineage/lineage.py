"""Following rows back through the ledgers, from any version to its source's files and lines."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.columns.ranges import Numbers, grouped, joined_ranges
from seqassets.errors import SeqassetsError
from seqassets.store.layout import Store
from seqassets.store.lineage.ledger import (
    ORIGINS,
    all_row_groups,
    checked_lines_file,
    ledger_file,
    read_ledger,
    row_groups,
)
from seqassets.store.lineage.line_ranges import LineRanges, line_counts
from seqassets.store.lineage.positions import InputPositions, Positions
from seqassets.store.lineage.row_names import RowNamer
from seqassets.store.records import Version
from seqassets.store.versions import Versions

NOWHERE = -1
"""The `position` of a ledger entry that gave no row."""

_SOURCES = pa.schema(
    {
        "index": pa.int64(),
        "file": pa.string(),
        "line": pa.int64(),
        "record_line": pa.int64(),
        "line_count": pa.int64(),
        "is_part": pa.bool_(),
    }
)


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
        return self._located(shard, self._with_row_numbers(read_ledger(self._ledger_file(shard))))

    def entries_of_inputs(self, shard: int, parent: int, positions: Numbers) -> pa.Table:
        """Those entries of `ledger` that are about the parent's rows at these positions."""
        origins = self.inputs.as_origins(self.version.shards[shard].inputs, parent, positions)
        groups = row_groups(self._ledger_file(shard), "origin", origins) if len(origins) else ()
        found = (group.filter(np.isin(group["origin"].to_numpy(), origins)) for group in groups)
        entries = pa.concat_tables([ORIGINS.empty_table(), *found])
        return self._located(shard, self._with_row_numbers(entries))

    def lines(self, number: int, column: str | None = None, values: Any = ()) -> Iterator[pa.Table]:
        """The entries of one of `raw`'s readings, each with its `position` and its file's name.

        They come a row group at a time. Given a column, only those groups are read that may have
        one of the values in it.
        """
        reading, starts = self.version.readings[number], self._reading_starts[number]
        lines = checked_lines_file(self.store, reading)
        names = pa.array(reading.files, pa.string())
        for table in row_groups(lines, column, values) if column else all_row_groups(lines):
            place = table.schema.get_field_index("file")
            yield _with_positions(
                table.set_column(place, "file", names.take(table["file"])), starts
            )

    def lines_set_aside(self, number: int) -> Iterator[pa.Table]:
        """The entries of `lines` for the records that gave no row."""
        if reasons := list(self.version.readings[number].set_aside):
            for lines in self.lines(number, "reason", reasons):
                yield lines.filter(lines["reason"].is_valid())

    def step_back(self, positions: Numbers) -> Links:
        """The input rows that these rows were made from."""
        return self.links_and_values(positions)[0]

    def links_and_values(self, positions: Numbers) -> tuple[Links, pa.ChunkedArray]:
        """`step_back`, and for each link the lines of its input that it has, or null for all."""
        found, values = [Links(*np.empty((3, 0), np.int64))], []
        for shard, asked in grouped(self.positions.shards_of(positions)):
            rows = _relative(positions[asked], self._part_starts(shard).values())
            groups = row_groups(self._ledger_file(shard), "row", rows)
            ledger = self._located(shard, pa.concat_tables([ORIGINS.empty_table(), *groups]))
            index, entries = _join(positions[asked], ledger["position"].to_numpy())
            targets = (ledger[name].to_numpy()[entries] for name in ("parent", "input"))
            found.append(Links(asked[index], *targets))
            values += ledger["value"].take(entries).chunks
        links = Links(*map(np.concatenate, zip(*found, strict=True)))
        return links, pa.chunked_array(values, pa.string())

    def sources(
        self, positions: Numbers, *, first_only: bool = False, lookups: bool = True
    ) -> pa.Table:
        """The `file` and `line` of each record behind these rows, by `index` into `positions`.

        A row that `is_part` of its record, as a passage is of a book, has the `line_count` lines
        from `line` on. `record_line` is where the record starts. Without `lookups`, the records of
        rows that were only looked up are left out.
        """
        if self.parents:
            links, values = self.links_and_values(positions)
            kept = np.unique(links.asked, return_index=True)[1] if first_only else slice(None)
            links = Links(*(numbers[kept] for numbers in links))
            numbered = links._replace(asked=np.arange(len(links.asked)))
            places = self.sources_of_inputs(numbered, first_only=first_only, lookups=lookups)
            own = places["index"].to_numpy()
            if values.null_count < len(values):
                places = _narrowed(places, values.take(np.arange(len(values))[kept][own]))
            return places.set_column(0, "index", [links.asked[own]])
        counts = [reading.shard_count for reading in self.version.readings]
        readings = np.repeat(np.arange(len(counts)), counts)
        found = [_SOURCES.empty_table()]
        for number, asked in grouped(readings[self.positions.shards_of(positions)]):
            asked = asked[np.argsort(positions[asked], kind="stable")]
            wanted = positions[asked]
            rows = _relative(wanted, self._reading_starts[number].values())
            for lines in self.lines(number, "row", rows):
                entries, matched = _join_sorted(lines["position"].to_numpy(), wanted)
                file, line, values = lines.select(["file", "line", "value"]).take(entries).columns
                extents = [line_counts(values), np.zeros(len(line), np.bool_)]
                found.append(
                    pa.table([asked[matched], file, line, line, *extents], schema=_SOURCES)
                )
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
        """The first source record behind a row, as in `data/a.csv, line 7`."""
        for source in self.sources(np.array([position]), first_only=True).to_pylist():
            return f"{source['file']}, line {source['line']}"
        return None

    def _ledger_file(self, shard: int) -> pa.Buffer:
        return ledger_file(self.store, self.version.shards[shard].manifest)

    def _part_starts(self, shard: int) -> dict[str, int]:
        parts = self.version.shards[shard].manifest.parts
        return {part.split: self.positions.start(part.split, shard) for part in parts}

    @cached_property
    def _row_namer(self) -> RowNamer:
        return RowNamer(parent.version for parent in self.parents)

    def _with_row_numbers(self, entries: pa.Table) -> pa.Table:
        place = entries.schema.get_field_index("value")
        return entries.set_column(place, "value", self._row_namer.shown(entries["value"]))

    def _located(self, shard: int, entries: pa.Table) -> pa.Table:
        spans = self.version.shards[shard].inputs
        parents, inputs = self.inputs.of_origins(spans, entries["origin"].to_numpy())
        entries = _with_positions(entries, self._part_starts(shard))
        return entries.append_column("parent", [parents]).append_column("input", [inputs])

    @cached_property
    def _reading_starts(self) -> list[dict[str, int]]:
        before: Counter[str] = Counter()
        starts = []
        for reading in self.version.readings:
            starts.append({s: self.positions.start(s) + before[s] for s in reading.rows})
            before.update(reading.rows)
        return starts


def _narrowed(places: pa.Table, values: pa.ChunkedArray) -> pa.Table:
    """The places of some input rows, narrowed to the parts of them that a ledger's values name."""
    ranges, counts = LineRanges.of(values), places["line_count"].to_numpy()
    fits = ranges.total == counts
    changed = {
        "line": places["line"].to_numpy() + fits * (ranges.first - 1),
        "line_count": np.where(fits, ranges.last - ranges.first + 1, counts),
        "is_part": places["is_part"].to_numpy() | (ranges.total > 0),
    }
    return pa.table([changed.get(name, places[name]) for name in _SOURCES.names], schema=_SOURCES)


def _with_positions(ledger: pa.Table, starts: dict[str, int]) -> pa.Table:
    which = pc.index_in(ledger["split"], pa.array(starts, pa.string()))
    position = pc.add(ledger["row"], pa.array(starts.values(), pa.int64()).take(which))
    return ledger.append_column("position", position.fill_null(NOWHERE))


def _relative(positions: Numbers, starts: Iterable[int]) -> Numbers:
    """Each position, less the greatest of `starts` that is not above it."""
    firsts = np.sort(list(starts))
    return np.asarray(positions - firsts[firsts.searchsorted(positions, "right") - 1])


def _join(wanted: Numbers, keys: Numbers) -> tuple[Numbers, Numbers]:
    """The index pairs (i, j) at which `wanted[i] == keys[j]`, in the order of i and then j."""
    order = np.argsort(keys, kind="stable")
    index, places = _join_sorted(wanted, keys[order])
    return index, order[places]


def _join_sorted(wanted: Numbers, keys: Numbers) -> tuple[Numbers, Numbers]:
    first, stop = (np.searchsorted(keys, wanted, side) for side in ("left", "right"))
    return np.repeat(np.arange(len(wanted)), stop - first), joined_ranges(first, stop - first)
