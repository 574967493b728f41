"""Checking only those batches of an asset's objects whose rows are about to be read."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from seqassets.columns.ranges import Numbers, grouped
from seqassets.store.shards.arrow_objects import ArrowObject
from seqassets.store.shards.parts import Columns, PartFile, PartReader

# The flags are counted before any object is opened, so a batch is assumed to be at least this big.
_BYTES_A_FLAG = 1 << 18


class _PieceChecker:
    """`flags` has one item for each of the first batches. Any others are only checked here."""

    def __init__(
        self, object: ArrowObject, columns: list[int], starts: Numbers, flags: NDArray[np.bool_]
    ) -> None:
        self._object, self._columns, self._starts, self._flags = object, columns, starts, flags
        self.is_due = np.diff(starts) > 0

    def check(self, rows: Numbers) -> None:
        shared = self._flags[: len(self.is_due)]
        self.is_due[: len(shared)] &= ~shared
        batches = np.searchsorted(self._starts, rows, "right") - 1
        if len(due := np.unique(batches[self.is_due[batches]])):
            self._object.check(due.tolist(), self._columns)
            self.is_due[due] = False
            shared[due[due < len(shared)]] = True


class RowChecker:
    """Checks the stored batch that holds a row, so that no reader waits for a whole asset.

    `flags` says which batches have been checked. It has `flag_count` items, and may be shared.
    """

    def __init__(
        self,
        files: Sequence[PartFile],
        columns: Columns = None,
        flags: NDArray[np.bool_] | None = None,
    ) -> None:
        if flags is None:
            flags = np.zeros(self.flag_count(files), np.bool_)
        self._files, self._columns = files, columns
        self._first_rows = np.cumsum([0, *(file.part.rows for file in files)])
        self._flags = np.split(flags, np.cumsum([self.flag_count([file]) for file in files]))
        self._is_unfinished = np.array([not file.in_place for file in files])
        self._pieces: dict[int, list[_PieceChecker]] = {}

    @staticmethod
    def flag_count(files: Sequence[PartFile]) -> int:
        pieces = (piece for file in files for piece in file.part.pieces)
        return sum(piece.object.size // _BYTES_A_FLAG + 1 for piece in pieces)

    @property
    def is_finished(self) -> bool:
        """Whether every row has been checked."""
        return not self._is_unfinished.any()

    def check(self, rows: Numbers) -> None:
        """Raise `DamagedFile` unless these rows, counted through the parts, are as written."""
        numbers = np.searchsorted(self._first_rows, rows, "right") - 1
        if len(due := np.flatnonzero(self._is_unfinished[numbers])):
            for number, here in grouped(numbers[due]):
                if number not in self._pieces:
                    self._pieces[number] = self._open(number)
                for piece in self._pieces[number]:
                    piece.check(rows[due[here]] - self._first_rows[number])
                if not any(piece.is_due.any() for piece in self._pieces[number]):
                    self._is_unfinished[number] = False
                    del self._pieces[number]

    def _open(self, number: int) -> list[_PieceChecker]:
        found, flags = [], self._flags[number]
        for each in PartReader(self._files[number], self._columns).pieces:
            own, flags = np.split(flags, [each.piece.object.size // _BYTES_A_FLAG + 1])
            found.append(_PieceChecker(each.object, each.columns, each.batch_starts(), own))
        return found
