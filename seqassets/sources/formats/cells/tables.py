"""The attributes of cells and genes, read in slices as plain Arrow values."""

import html
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

Attribute = Callable[[int, int], pa.Array]
"""Gives the values from a start up to a stop."""


class Table:
    """The columns of an HDF5 group. One of the wrong length raises ValueError."""

    def __init__(self, group: Any, names: list[str], length: int, *, escaped: bool = False) -> None:
        self.columns: dict[str, Attribute] = {}
        self.unreadable: list[str] = []
        self._length, self._escaped = length, escaped
        for name in names:
            if attribute := self._attribute(group[name]):
                self.columns[name] = attribute
            else:
                self.unreadable.append(name)

    @classmethod
    def of(cls, columns: Mapping[str, pa.Array]) -> Self:
        """Of columns that are in memory."""
        table = cls(None, [], len(next(iter(columns.values()))))
        table.columns = {name: partial(_between, values) for name, values in columns.items()}
        return table

    def texts(self, name: str) -> list[str]:
        whole = self.columns[name](0, self._length)
        return list(whole.cast(pa.string()).fill_null("").to_pylist())

    def _attribute(self, node: Any) -> Attribute | None:
        if not isinstance(node, Mapping):
            # Encoding 0.1.0 points from the codes to their categories.
            if "categories" in node.attrs:
                return self._categorical(node, node.file[node.attrs["categories"]])
            return self._plain(node)
        if "codes" in node:
            return self._categorical(node["codes"], node["categories"])
        if "mask" in node and self._plain(values := node["values"]):
            mask = node["mask"]
            return lambda start, stop: self._array(values[start:stop], mask[start:stop])
        return None

    def _plain(self, dataset: Any) -> Attribute | None:
        if dataset.dtype.kind not in "biufSO" or dataset.ndim not in (1, 2):
            return None
        if len(dataset) != self._length:
            raise ValueError(f"{dataset.name} has {len(dataset):,} values for {self._length:,}")
        return lambda start, stop: self._array(dataset[start:stop])

    def _categorical(self, codes: Any, categories: Any) -> Attribute | None:
        self._plain(codes)
        values = self._array(
            (categories["values"] if isinstance(categories, Mapping) else categories)[:]
        )

        def read(start: int, stop: int) -> pa.Array:
            numbers = codes[start:stop]
            return values.take(self._array(numbers, numbers < 0))

        return read

    def _array(self, values: Any, missing: Any = None) -> pa.Array:
        if values.ndim == 2:
            return pa.FixedSizeListArray.from_arrays(self._array(values.ravel()), values.shape[1])
        if values.dtype.kind not in "SO":
            return pa.array(values.astype(values.dtype.newbyteorder("=")), mask=missing)
        # Loom before version 3 spells what is not ASCII as XML does.
        if self._escaped and values.dtype.kind == "S" and (np.char.find(values, b"&#") >= 0).any():
            return pa.array([html.unescape(value.decode()) for value in values], pa.string())
        return pa.array(values, pa.binary(), mask=missing).cast(pa.string())


def _between(values: pa.Array, start: int, stop: int) -> pa.Array:
    return values[start:stop]


def text(value: Any) -> str:
    """An HDF5 attribute, which is bytes or text as its writer chose."""
    return value.decode() if isinstance(value, bytes) else str(value)
