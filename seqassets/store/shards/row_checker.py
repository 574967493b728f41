"""Checking only those parts of an asset's files that hold the rows which are about to be read."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.columns.ranges import Numbers, grouped
from seqassets.store.hashing import BLOCK_BYTES
from seqassets.store.integrity import check_blocks
from seqassets.store.shards.rows import PartFile, table_of


class RowChecker:
    """Checks the stored batch that holds a row, so that no reader waits for a whole asset.

    `flags` says which blocks have been checked. It has `flag_count` items, and may be shared.
    """

    def __init__(self, files: Sequence[PartFile], flags: NDArray[np.bool_] | None = None) -> None:
        if flags is None:
            flags = np.zeros(self.flag_count(files), np.bool_)
        self._files = files
        self._first_rows = np.cumsum([0, *(file.part.rows for file in files)])
        self._flags = np.split(flags, np.cumsum([_block_count(file) for file in files]))
        self._is_unfinished = np.array([file.checksum is not None for file in files])
        self._bounds: dict[int, tuple[Numbers, Numbers]] = {}

    @staticmethod
    def flag_count(files: Sequence[PartFile]) -> int:
        return sum(map(_block_count, files))

    @property
    def is_finished(self) -> bool:
        """Whether every row has been checked."""
        return not self._is_unfinished.any()

    def check(self, rows: Numbers) -> None:
        """Raise `DamagedFile` unless these rows, counted through the files, are as written."""
        numbers = np.searchsorted(self._first_rows, rows, "right") - 1
        if len(due := np.flatnonzero(self._is_unfinished[numbers])):
            for number, here in grouped(numbers[due]):
                self._check_in_file(number, rows[due[here]] - self._first_rows[number])

    def _check_in_file(self, number: int, rows: Numbers) -> None:
        file, flags = self._files[number], self._flags[number]
        assert file.store and file.checksum
        if number not in self._bounds and not flags.all():
            self._bounds[number] = _batch_bounds(file)
        if number in self._bounds:
            first_rows, first_bytes = self._bounds[number]
            # The first block has the schema. A batch's own header lies within its bounds.
            wanted = np.arange(len(flags)) == 0
            for batch in np.unique(np.searchsorted(first_rows, rows, "right") - 1):
                start, stop = first_bytes[batch : batch + 2]
                wanted[start // BLOCK_BYTES : (stop - 1) // BLOCK_BYTES + 1] = True
            if len(blocks := np.flatnonzero(wanted & ~flags)):
                is_whole = check_blocks(file.store, file.path, file.checksum, blocks.tolist())
                flags[slice(None) if is_whole else blocks] = True
        self._is_unfinished[number] = not flags.all()


def read_ranges(file: PartFile, ranges: Iterable[range]) -> list[pa.Table]:
    """A few runs of a file's rows, checked without reading the rest of the file."""
    table, checker, found = table_of([file], checked=False), RowChecker([file]), []
    for rows in ranges:
        checker.check(np.arange(rows.start, min(rows.stop, len(table))))
        found.append(table[rows.start : rows.stop])
    return found


def _block_count(file: PartFile) -> int:
    if file.checksum is None:
        return 0
    if not file.path.exists():
        file.check()
    return file.path.stat().st_size // BLOCK_BYTES + 1


def _batch_bounds(file: PartFile) -> tuple[Numbers, Numbers]:
    """The row and the byte at which each stored batch starts, and at which the last one ends."""
    # Damage to the headers can raise any kind of error. The check below names the file.
    with suppress(Exception), pa.memory_map(str(file.path)) as source:
        stream = pa.ipc.open_stream(source)
        # Any batch may need a dictionary that lies before an earlier one.
        if "dictionary<" not in str(stream.schema):
            ends = [(len(batch), source.tell()) for batch in stream]
            rows, stops = np.array([(0, 0), *ends]).T
            if rows.sum() == file.part.rows:
                stops[-1] = source.size() + 1
                return rows.cumsum(), stops
    file.check()
    return np.array([0, file.part.rows]), np.array([0, file.path.stat().st_size + 1])
