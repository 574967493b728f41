"""The attributes of cells and genes: their values, and which of them name the genes."""

import html
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.errors import SeqassetsError
from seqassets.sources.request import Request

Attribute = Callable[[int, int], pa.Array]
"""Gives the values from a start up to a stop."""
_EXPRESSION = "Gene Expression"
_SYMBOL_COLUMNS = (
    *("feature_name", "gene_symbols", "gene_symbol", "gene_names", "gene_name"),
    *("symbol", "name", "Gene", "var_names"),
)
# A missing value becomes one of these words when pandas or R turns its column into text.
# They must not pass for names: Geneformer knows NaN and NA as aliases of SCN11A and XK.
_MISSING = frozenset({"", "nan", "NaN", "NA", "<NA>", "None"})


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


class Genes(NamedTuple):
    ids: list[str]
    """A missing one is empty."""
    symbols: list[str]
    """The ids again, if the file has no other names."""
    is_gene: NDArray[np.bool_]
    """False for antibodies, guides and peaks. An antibody called CD4 must not pass for the gene."""
    warnings: list[str]


def read_genes(var: Table, usual: Sequence[str], request: Request) -> Genes:
    """The ids are in `gene_column:`, or else in the first of `usual` that the file has.

    The last of `usual` is the index, which often holds the symbols.
    """
    file, chosen = request.file.name, request.file.settings.gene_column
    id_columns = [chosen] if chosen else usual
    column = next((name for name in id_columns if name in var.columns), None)
    if column is None:
        raise SeqassetsError(
            f'{file} has no gene attribute "{id_columns[0]}". It has: {", ".join(var.columns)}. '
            f"Set gene_column: in {request.place}."
        )
    ids = _texts(var, column)
    others = (name for name in (*_SYMBOL_COLUMNS, *usual[-1:]) if name in var.columns)
    symbols = _texts(var, next(others, column))
    is_gene, may_be_other, warnings = _genes_among_features(var, len(ids), file)
    if not chosen and (missing := is_gene & _is_empty(ids)).any():
        gaps = np.flatnonzero(missing)
        if may_be_other[gaps].any() or not _stand_for_ids(symbols, ids, gaps):
            raise SeqassetsError(
                f'{file}: "{column}" is missing for {len(gaps):,} of {is_gene.sum():,} genes, and '
                f"no symbols can stand in. In {request.place}, set gene_column: to an attribute "
                f"that names them all (the file has: {', '.join(var.columns)}). To leave those "
                f"genes without a name, set:\n  gene_column: {column}"
            )
        # An outer join of samples keeps every gene's symbol, but only the first sample's ids.
        for gap in gaps:
            ids[gap] = symbols[gap]
    return Genes(ids, symbols, is_gene, warnings)


def _stand_for_ids(symbols: Sequence[str], ids: Sequence[str], gaps: NDArray[np.intp]) -> bool:
    """Row numbers do not. Nor do a mouse's symbols beside the ids of human orthologues."""
    if any(not symbols[gap] or symbols[gap].isdecimal() for gap in gaps):
        return False
    in_capitals = sum(symbol == symbol.upper() for symbol in symbols)
    return 2 * in_capitals >= len(symbols) or not any(name.startswith("ENSG0") for name in ids)


def _genes_among_features(
    var: Table, count: int, file: str
) -> tuple[NDArray[np.bool_], NDArray[np.bool_], list[str]]:
    """Which features count as genes, and which of those have no type in a file of several."""
    is_gene, untyped, warnings = np.ones(count, np.bool_), np.zeros(count, np.bool_), []
    for name in sorted(var.columns.keys() & {"feature_type", "feature_types"}):
        kinds = _texts(var, name)
        # CELLxGENE uses the same name for biotypes, such as protein_coding.
        if _EXPRESSION in kinds and (others := set(kinds) - {_EXPRESSION, ""}):
            # An outer join leaves the features of later samples without a type.
            untyped = _is_empty(kinds)
            is_gene &= (np.array(kinds) == _EXPRESSION) | untyped
            kept = f' Features with no "{name}" count as genes.' if untyped.any() else ""
            warnings.append(
                f"{file}: left out what is not a gene: {', '.join(sorted(others))}.{kept} "
                "To silence this, save the file with its genes only."
            )
    return is_gene, untyped, warnings


def _texts(var: Table, name: str) -> list[str]:
    return ["" if text.strip() in _MISSING else text for text in var.texts(name)]


def _is_empty(texts: Sequence[str]) -> NDArray[np.bool_]:
    return np.array([not text for text in texts], np.bool_)
