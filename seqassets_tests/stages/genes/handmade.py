"""Count matrices in each file layout, and dictionaries of the right size with made-up genes."""

import pickle

import h5py
import numpy as np
from scipy import sparse

SPECIAL = {"V1": ["<pad>", "<mask>"], "V2": ["<pad>", "<mask>", "<cls>", "<eos>"]}
SIZES = {"V1": 25_426, "V2": 20_275}
CORPORA = {"V1": "gc30M", "V2": "gc104M"}


def gene(token):
    return f"ENSG{token:011d}"


def median(token):
    return 1 + token % 3


def write_dictionaries(folder, version):
    """The token n is the gene `gene(n)`, whose symbol is `C<n>orf`."""
    numbers = range(len(SPECIAL[version]), SIZES[version])
    ids, symbols = {gene(n): gene(n) for n in numbers}, {f"C{n}orf": gene(n) for n in numbers}
    tokens = {name: n for n, name in enumerate([*SPECIAL[version], *ids])}
    contents = {
        "token_dictionary": tokens | {gene(10): np.int16(10)},
        "gene_median_dictionary": {gene(n): float(median(n)) for n in numbers},
        "ensembl_mapping_dict": ids | (symbols if version == "V2" else {}),
        "gene_name_id_dict": symbols,
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        (folder / f"{name}_{CORPORA[version]}.pkl").write_bytes(pickle.dumps(content))


def barcodes(count):
    return [f"cell{n}" for n in range(count)]


def write_h5ad(path, counts, genes, form="csr", obs=None, layers=None, var=None):
    with h5py.File(path, "w") as root:
        _matrix(root, "X", counts, form)
        for name, values in (layers or {}).items():
            _matrix(root, f"layers/{name}", values, form)
        _frame(root, "obs", barcodes(len(counts)), obs or {})
        _frame(root, "var", genes, var or {})
    return path


def write_loom(path, counts, genes):
    with h5py.File(path, "w") as root:
        root.create_dataset("matrix", data=np.transpose(counts), chunks=True, compression="gzip")
        root["row_attrs/ensembl_id"] = np.array(genes, "S")
        root["col_attrs/CellID"] = np.array(barcodes(len(counts)), "S")
    return path


def write_cell_ranger(path, counts, genes, kinds=None):
    with h5py.File(path, "w") as root:
        _matrix(root, "matrix", counts, "csr")
        root["matrix/shape"] = np.shape(counts)[::-1]
        root["matrix/barcodes"] = np.array(barcodes(len(counts)), "S")
        root["matrix/features/id"] = np.array(genes, "S")
        root["matrix/features/name"] = np.array([f"G{n}" for n in range(len(genes))], "S")
        kinds = kinds or ["Gene Expression"] * len(genes)
        root["matrix/features/feature_type"] = np.array(kinds, "S")
    return path


def _matrix(root, name, counts, form):
    counts = np.asarray(counts, np.float32)
    if form == "dense":
        root[name] = counts
        return
    matrix, group = getattr(sparse, f"{form}_matrix")(counts), root.create_group(name)
    group.attrs.update({"encoding-type": f"{form}_matrix", "shape": counts.shape})
    for part in ("data", "indices", "indptr"):
        group[part] = getattr(matrix, part)


def _frame(root, name, index, columns):
    group = root.create_group(name)
    group.attrs.update({"_index": "_index", "column-order": list(columns)})
    group["_index"] = index
    for column, values in columns.items():
        if isinstance(values, dict):
            for part, array in values.items():
                group[f"{column}/{part}"] = array
        else:
            group[column] = values
