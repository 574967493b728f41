"""A matrix of any layout, as blocks of cells. Memory is one block, and a few bytes a cell."""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqassets.errors import SeqassetsError

BLOCK_VALUES = 1 << 20
_MAX_BLOCK_CELLS = 4096

Entries = NDArray[np.uint64]
"""In the high half, cell within its block * genes + gene; in the low half, the float32 value.

One plain sort then puts a block in order, several times as fast as sorting by a key.
"""

Triples = tuple[NDArray[np.int64], NDArray[np.int64], NDArray[Any]]
"""For some entries of a matrix, their places along its two sides, and their values."""
_TRIPLE = np.dtype([("cell", np.int32), ("gene", np.int32), ("value", np.float32)])


class Block(NamedTuple):
    """Consecutive cells, each with its genes in rising order, each once, and no zeros."""

    offsets: NDArray[np.int64]
    genes: NDArray[np.int32]
    values: NDArray[np.float32]


@dataclass(frozen=True)
class Matrix:
    """Faults in the file's arrays raise ValueError."""

    node: Any
    cells: int
    genes: int
    genes_first: bool
    """Whether the file stores one gene after another, not one cell after another."""

    def blocks(self) -> Iterator[Block]:
        raise NotImplementedError

    @property
    def _max_cells(self) -> int:
        return min(_MAX_BLOCK_CELLS, (1 << 32) // (self.genes + 1))

    def _entries(self, cells: Any, genes: Any, values: Any) -> Entries:
        places = (cells * self.genes + genes).astype(np.uint64)
        entries: Entries = places << np.uint64(32) | np.asarray(values, np.float32).view(np.uint32)
        return entries

    def _block(self, entries: Entries, cells: int) -> Block:
        entries.sort()
        places = (entries >> np.uint64(32)).view(np.int64)
        values = entries.astype(np.uint32).view(np.float32)
        # A sparse matrix may hold one place twice, which stands for the sum.
        if (places[1:] == places[:-1]).any():
            firsts = np.flatnonzero(np.diff(places, prepend=-1))
            places, values = places[firsts], np.add.reduceat(values, firsts)
        if not values.all():
            places, values = places[values != 0], values[values != 0]
        starts = np.arange(cells + 1) * self.genes
        offsets = np.searchsorted(places, starts)
        genes = places - np.repeat(starts[:-1], np.diff(offsets))
        return Block(offsets, genes.astype(np.int32), values)

    def _sorted_by_cell(
        self, pieces: Iterable[Triples], sizes: NDArray[np.int64]
    ) -> Iterator[Block]:
        """Deal cells, genes and values out to their blocks in a file, and read that back.

        `sizes` says how many values each cell has.
        """
        offsets = np.append(0, np.cumsum(sizes))
        cuts = np.array(self._cuts(offsets))
        # numpy sorts small integers by radix.
        block_of = _owners(cuts).astype(np.min_scalar_type(len(cuts)))
        with tempfile.TemporaryFile() as spill:
            filled = offsets[cuts]
            for cells, genes, values in pieces:
                block = block_of[cells]
                entries = self._entries(cells - cuts[block], genes, values)
                entries = entries[np.argsort(block, kind="stable")]
                for number, part in enumerate(np.split(entries, np.bincount(block).cumsum())):
                    _write_at(spill, filled[number], part)
                    filled[number] += len(part)
            spill.seek(0)
            for start, stop in pairwise(cuts):
                entries = np.empty(offsets[stop] - offsets[start], np.uint64)
                spill.readinto(entries.data)
                yield self._block(entries, stop - start)

    def _cuts(self, offsets: NDArray[np.int64]) -> list[int]:
        """The first cell of each block, and the end."""
        cuts = [0]
        while (start := cuts[-1]) < self.cells:
            full = int(np.searchsorted(offsets, offsets[start] + BLOCK_VALUES))
            cuts.append(min(full, start + self._max_cells, self.cells))
        return cuts


class Dense(Matrix):
    def blocks(self) -> Iterator[Block]:
        # A compressed chunk is unpacked whole, so blocks and their strips follow the chunks' edges.
        tall, wide = (self.node.chunks or (1, 1))[:: -1 if self.genes_first else 1]
        step = min(_multiple(tall, 8 * BLOCK_VALUES // self.genes), self._max_cells)
        strip = _multiple(wide, BLOCK_VALUES // step)
        for start in range(0, self.cells, step):
            cells = slice(start, min(start + step, self.cells))
            firsts = range(0, self.genes, strip)
            strips = [self._strip(cells, slice(first, first + strip)) for first in firsts]
            yield self._block(np.concatenate(strips), cells.stop - start)

    def _strip(self, cells: slice, genes: slice) -> Entries:
        values = self.node[genes, cells] if self.genes_first else self.node[cells, genes]
        found = np.flatnonzero(values != 0)
        cell, gene = np.divmod(found, values.shape[1])[:: -1 if self.genes_first else 1]
        return self._entries(cell, gene + genes.start, values.ravel()[found])


class Sparse(Matrix):
    def blocks(self) -> Iterator[Block]:
        pointers = self.node["indptr"][:].astype(np.int64)
        if (
            len(pointers) != (self.genes if self.genes_first else self.cells) + 1
            or pointers[0] != 0
            or (np.diff(pointers) < 0).any()
            or not pointers[-1] == len(self.node["data"]) == len(self.node["indices"])
        ):
            raise ValueError(f"{self.node.name}/indptr does not fit the matrix")
        return self._transposed(pointers) if self.genes_first else self._in_order(pointers)

    def _in_order(self, pointers: NDArray[np.int64]) -> Iterator[Block]:
        genes, values = self.node["indices"], self.node["data"]
        for start, stop in pairwise(self._cuts(pointers)):
            span = slice(pointers[start], pointers[stop])
            offsets = pointers[start : stop + 1] - pointers[start]
            block = Block(offsets, _below(self.genes, genes, span), values[span].astype(np.float32))
            if not _is_canonical(block):
                entries = self._entries(_owners(offsets), block.genes, block.values)
                block = self._block(entries, stop - start)
            yield block

    def _transposed(self, pointers: NDArray[np.int64]) -> Iterator[Block]:
        cells, values = self.node["indices"], self.node["data"]
        edges = [*range(0, len(values), 2 * BLOCK_VALUES), len(values)]
        windows = [slice(*edge) for edge in pairwise(edges)]
        sizes = np.zeros(self.cells, np.int64)
        for window in windows:
            sizes += np.bincount(_below(self.cells, cells, window), minlength=self.cells)
        pieces = (
            (cells[w].astype(np.int64), _owners(pointers.clip(w.start, w.stop)), values[w])
            for w in windows
        )
        yield from self._sorted_by_cell(pieces, sizes)


class Coordinates(Matrix):
    """Its `node` yields entries once, in any order. With `genes_first`, a row is a gene."""

    def blocks(self) -> Iterator[Block]:
        sizes, count = np.zeros(self.cells, np.int64), 0
        with tempfile.TemporaryFile() as spill:
            for rows, columns, values in self.node:
                piece = np.empty(len(values), _TRIPLE)
                piece["cell"], piece["gene"] = (
                    (columns, rows) if self.genes_first else (rows, columns)
                )
                piece["value"] = values
                sizes += np.bincount(piece["cell"], minlength=self.cells)
                _write_at(spill, count, piece)
                count += len(piece)
            spill.seek(0)
            yield from self._sorted_by_cell(_read_triples(spill), sizes)


def _read_triples(spill: Any) -> Iterator[Triples]:
    while data := spill.read(BLOCK_VALUES * _TRIPLE.itemsize):
        piece = np.frombuffer(data, _TRIPLE)
        yield piece["cell"].astype(np.int64), piece["gene"].astype(np.int64), piece["value"]


def _is_canonical(block: Block) -> bool:
    """Whether it already is what `Block` promises, as most files' cells are."""
    not_rising = np.flatnonzero(block.genes[1:] <= block.genes[:-1]) + 1
    return bool(np.isin(not_rising, block.offsets).all() and block.values.all())


def _multiple(unit: int, about: int) -> int:
    return unit * max(1, about // unit)


def _owners(offsets: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each item, the number of the run that it lies in."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def _below(limit: int, dataset: Any, span: slice) -> NDArray[np.int32]:
    indices = dataset[span]
    if len(indices) and not 0 <= indices.min() <= indices.max() < limit:
        raise ValueError(f"{dataset.name} points outside the matrix")
    return np.asarray(indices, np.int32)


def _write_at(spill: Any, place: int, entries: NDArray[Any]) -> None:
    try:
        spill.seek(place * entries.itemsize)
        spill.write(entries.data)
        spill.flush()
    except OSError as error:
        raise SeqassetsError(
            f"A CSC or Matrix Market matrix is sorted by cell in {tempfile.gettempdir()}, at 8 or "
            f"20 bytes a value, and that failed: {error.strerror}. Set TMPDIR to a folder with "
            "more room."
        ) from error
