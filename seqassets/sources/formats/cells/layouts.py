"""Where h5ad, loom and Cell Ranger files keep their counts, gene ids and cell attributes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqassets.errors import SeqassetsError, suggest
from seqassets.sources.formats.cells.matrices import Dense, Matrix, Sparse
from seqassets.sources.formats.cells.tables import Attribute, Genes, Table, read_genes, text
from seqassets.sources.request import Request

_BARCODE = "barcode"
_ID_COLUMNS = ("ensembl_id", "gene_ids")


@dataclass(frozen=True)
class Layout:
    matrix: Matrix
    attributes: dict[str, Attribute]
    genes: Genes
    warnings: list[str]


def layout_of(root: Any, request: Request) -> Layout:
    if "obs" in root and "var" in root:
        return _h5ad(root, request)
    if "row_attrs" in root and "matrix" in root:
        return _loom(root, request)
    groups = [node for node in root.values() if isinstance(node, Mapping) and "barcodes" in node]
    if len(groups) == 1:
        return _cell_ranger(groups[0], request)
    raise SeqassetsError(
        f"{request.file.name} is an HDF5 file, but not h5ad, loom or one Cell Ranger matrix. It "
        f"holds: {', '.join(list(root)[:20]) or 'nothing'}. Save the counts as .h5ad."
    )


def _h5ad(root: Any, request: Request) -> Layout:
    if not isinstance(root["obs"], Mapping):
        raise SeqassetsError(
            f"{request.file.name} is in the layout of anndata before 0.7. Open it with a newer "
            "anndata, and write it again."
        )
    layers = {name: path for name, path in (("X", "X"), ("raw", "raw/X")) if path in root}
    for name in root.get("layers", ()):
        layers[f"layers/{name}" if name in layers else name] = f"layers/{name}"
    path = _layer(layers, "raw" if _keeps_counts_in_raw(root) else "X", request)
    node = root[path]
    if not hasattr(node, "dtype"):
        encoding = text(node.attrs["encoding-type"])
        if encoding not in ("csr_matrix", "csc_matrix"):
            raise ValueError(f"{path} is a {encoding}, not a matrix")
        cells, genes = map(int, node.attrs["shape"])
        matrix: Matrix = Sparse(node, cells, genes, genes_first=encoding == "csc_matrix")
    else:
        cells, genes = node.shape
        matrix = Dense(node, cells, genes, genes_first=False)
    obs, barcodes = _data_frame(root["obs"], cells)
    var, ids = _data_frame(root["raw/var" if path == "raw/X" else "var"], genes)
    return _layout(matrix, obs, [barcodes], var, [*_ID_COLUMNS, ids], request)


def _keeps_counts_in_raw(root: Any) -> bool:
    """CELLxGENE's schema puts the counts in `raw` where `X` is normalised."""
    if "assay_ontology_term_id" not in root["obs"] or "raw/X" not in root or "X" not in root:
        return False
    return _starts_with_counts(root["raw/X"]) and not _starts_with_counts(root["X"])


def _starts_with_counts(matrix: Any) -> bool:
    values = matrix[:8] if hasattr(matrix, "dtype") else matrix["data"][:100_000]
    return bool(((values >= 0) & (values == np.rint(values))).all())


def _data_frame(group: Any, length: int) -> tuple[Table, str]:
    index = text(group.attrs["_index"])
    names = dict.fromkeys([index, *map(text, np.atleast_1d(group.attrs["column-order"]))])
    return Table(group, list(names), length), index


def _loom(root: Any, request: Request) -> Layout:
    layers = {"matrix": "matrix"} | {name: f"layers/{name}" for name in root.get("layers", ())}
    node = root[_layer(layers, "matrix", request)]
    genes, cells = node.shape
    obs = Table(root["col_attrs"], list(root["col_attrs"]), cells, escaped=True)
    var = Table(root["row_attrs"], list(root["row_attrs"]), genes, escaped=True)
    ids = [*_ID_COLUMNS, "Accession", "var_names", "Gene"]
    matrix = Dense(node, cells, genes, genes_first=True)
    return _layout(matrix, obs, [_BARCODE, "CellID", "obs_names"], var, ids, request)


def _cell_ranger(group: Any, request: Request) -> Layout:
    genes, cells = map(int, group["shape"][:])
    if "features" in group:
        names = [name for name in ("id", "name", "feature_type") if name in group["features"]]
        var = Table(group["features"], names, genes)
    else:
        var = Table(group, ["genes", "gene_names"], genes)
    matrix, obs = Sparse(group, cells, genes, genes_first=False), Table(group, ["barcodes"], cells)
    return cell_ranger_layout(matrix, obs, var, request)


def cell_ranger_layout(matrix: Matrix, obs: Table, var: Table, request: Request) -> Layout:
    _layer({"matrix": "matrix"}, "matrix", request)
    return _layout(matrix, obs, ["barcodes"], var, ["id", "genes"], request)


def _layer(paths: Mapping[str, str], default: str, request: Request) -> str:
    name = request.file.settings.layer or default
    if name not in paths:
        hint = suggest(name, paths) if paths else "It has no matrix at all."
        raise SeqassetsError(
            f'{request.file.name} has no layer "{name}". {hint} Set layer: in {request.place}.'
        )
    return paths[name]


def _layout(
    matrix: Matrix,
    obs: Table,
    barcode_columns: Sequence[str],
    var: Table,
    id_columns: Sequence[str],
    request: Request,
) -> Layout:
    file = request.file.name
    if not matrix.genes:
        raise SeqassetsError(f"{file} has no genes. Check the step that wrote it.")
    genes = read_genes(var, id_columns, request)
    warnings = [
        f'{file}: left out the cell attribute "{name}", whose type no column can hold. To silence '
        f"this, list the attributes that you need in columns: in {request.place}."
        for name in obs.unreadable
        if not request.selection
    ]
    attributes = _barcode_first(obs.columns, barcode_columns, matrix.cells)
    return Layout(matrix, attributes, genes, [*warnings, *genes.warnings])


def _barcode_first(
    columns: dict[str, Attribute], candidates: Sequence[str], cells: int
) -> dict[str, Attribute]:
    """The cells' names become `barcode`. Beside an attribute of that name they are `obs_names`."""
    index = next((name for name in candidates if name in columns), None)
    if index is None:
        return columns
    others = {name: read for name, read in columns.items() if name != index}
    if own := others.get(_BARCODE):
        spans = ((start, start + 65_536) for start in range(0, cells, 65_536))
        if not all(own(*span).equals(columns[index](*span)) for span in spans):
            return {_BARCODE: own, "obs_names": columns[index], **others}
    return {_BARCODE: columns[index], **others}
