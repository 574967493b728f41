"""A matrix of any layout, as blocks of cells. Memory is one block, and a few bytes a cell."""

import tempfile
from collections.abc import Iterator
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
        """Count each cell's values, deal them out to their blocks in a file, and read that back."""
        cells, values = self.node["indices"], self.node["data"]
        edges = [*range(0, len(values), 2 * BLOCK_VALUES), len(values)]
        windows = [slice(*edge) for edge in pairwise(edges)]
        offsets = np.zeros(self.cells + 1, np.int64)
        for window in windows:
            offsets[1:] += np.bincount(_below(self.cells, cells, window), minlength=self.cells)
        cuts = np.array(self._cuts(np.cumsum(offsets, out=offsets)))
        # numpy sorts small integers by radix.
        block_of = _owners(cuts).astype(np.min_scalar_type(len(cuts)))
        with tempfile.TemporaryFile() as spill:
            filled = offsets[cuts]
            for window in windows:
                cell = cells[window].astype(np.int64)
                gene, block = _owners(pointers.clip(window.start, window.stop)), block_of[cell]
                entries = self._entries(cell - cuts[block], gene, values[window])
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


def _write_at(spill: Any, place: int, entries: Entries) -> None:
    try:
        spill.seek(place * entries.itemsize)
        spill.write(entries.data)
        spill.flush()
    except OSError as error:
        raise SeqassetsError(
            f"A CSC matrix is turned round in {tempfile.gettempdir()}, at 8 bytes a value, and "
            f"that failed: {error.strerror}. Set TMPDIR to a folder with more room."
        ) from error
