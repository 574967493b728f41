import gzip
import subprocess
import sys
from functools import partial

import h5py
import hdf5plugin
import numpy as np
import pytest

from seqassets import SeqassetsError
from seqassets.sources.formats.cells import matrices
from seqassets.store.name_lists import name_list_key
from seqassets_tests.sources.reading import read
from seqassets_tests.stages.genes.handmade import (
    barcodes,
    gene,
    write_cell_ranger,
    write_h5ad,
    write_loom,
)

GENES = [gene(n) for n in (10, 11, 12)]
COUNTS = [[0, 5, 1], [2, 0, 0]]
WRITERS = {
    **{f"{form}.h5ad": partial(write_h5ad, form=form) for form in ("dense", "csr", "csc")},
    "a.loom": write_loom,
    "a.h5": write_cell_ranger,
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.h5ad"


@pytest.mark.parametrize("block_values", [1, 50, 1 << 20])
@pytest.mark.parametrize("name", WRITERS)
def test_every_layout_gives_back_the_matrix(tmp_path, monkeypatch, name, block_values):
    monkeypatch.setattr(matrices, "BLOCK_VALUES", block_values)
    for seed in range(3):
        draw = np.random.default_rng(seed)
        cells, genes = draw.integers(1, 30, 2)
        counts = draw.poisson(draw.random((cells, 1)) ** 3 * 2, (cells, genes))
        result = read(WRITERS[name](tmp_path / name, counts, [gene(n) for n in range(genes)]))
        assert result["barcode"] == barcodes(cells)
        assert result.lines == list(range(1, cells + 1))
        assert result["gene_positions"] == [np.flatnonzero(row).tolist() for row in counts]
        assert result["gene_counts"] == [row[row > 0].tolist() for row in counts]


@pytest.mark.parametrize(
    ("indices", "values", "positions", "counts"),
    [
        ([2, 0, 2, 1], [3, 1, 4, 0], [[0, 2], []], [[1, 7], []]),
        ([0, 1, 2, 0], [3, 0, 4, 5], [[0, 2], [0]], [[3, 4], [5]]),
        ([0, 2, 2, 0], [3, 1, 4, 5], [[0, 2], [0]], [[3, 5], [5]]),
        ([1, 0, 2, 0], [3, 1, 4, 5], [[0, 1, 2], [0]], [[1, 3, 4], [5]]),
    ],
)
def test_stored_zeros_go_and_repeated_places_add_up(path, indices, values, positions, counts):
    with h5py.File(write_h5ad(path, [[1, 1, 1], [1, 0, 0]], GENES), "r+") as root:
        root["X/indices"][:], root["X/data"][:] = indices, values
    result = read(path)
    assert (result["gene_positions"], result["gene_counts"]) == (positions, counts)


def test_attributes_are_plain_values_and_columns_never_drops_filter_pass(path):
    obs = {
        "kind": {"codes": [1, -1], "categories": ["B", "T"]},
        "age": {"values": [30, 0], "mask": [False, True]},
        "filter_pass": [1, 0],
    }
    result = read(write_h5ad(path, COUNTS, GENES, obs=obs))
    assert (result["kind"], result["age"]) == (["T", None], [30, None])
    narrow = read(path, columns=["kind"])
    assert narrow.table.column_names[:2] == ["kind", "filter_pass"]
    assert (narrow["filter_pass"], narrow["gene_counts"]) == ([True, False], [[5, 1], [2]])


def test_a_layer_or_gene_column_can_be_chosen(path):
    write_h5ad(path, np.log1p(COUNTS), GENES, layers={"counts": COUNTS})
    assert read(path, layer="counts")["gene_counts"] == [[5, 1], [2]]
    with pytest.raises(SeqassetsError, match=r'no layer "count"\. Did you mean "counts"'):
        read(path, layer="count")
    with pytest.raises(SeqassetsError, match=r'no gene attribute "ids".*Set gene_column:'):
        read(path, gene_column="ids")


def test_a_file_compressed_whole_is_read(path):
    packed = gzip.compress(write_h5ad(path, COUNTS, GENES).read_bytes())
    assert read(path.with_name("a.h5ad.gz"), packed).table == read(path).table


def test_an_antibody_is_not_a_gene(tmp_path):
    kinds = ["Gene Expression", "Antibody Capture", "Gene Expression"]
    result = read(write_cell_ranger(tmp_path / "a.h5", COUNTS, GENES, kinds))
    assert result["gene_positions"] == [[2], [0]]
    assert "Antibody Capture" in result.warnings[0]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-300], "cut off or damaged"),
        (lambda data: b"gene,cell\n", "not an HDF5 file"),
    ],
)
def test_a_damaged_file_is_named(path, damage, message):
    with pytest.raises(SeqassetsError, match=f"a.h5ad is {message}"):
        read(path, damage(write_h5ad(path, COUNTS, GENES).read_bytes()))


@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize("part", ["indices", "indptr"])
def test_a_sparse_matrix_that_points_outside_itself_is_refused(path, form, part):
    with h5py.File(write_h5ad(path, COUNTS, GENES, form), "r+") as root:
        root[f"X/{part}"][1] = 99
    with pytest.raises(SeqassetsError, match=f"damaged.*X/{part}"):
        read(path)


def store_again(root, name, **options):
    values = root.pop(name)[:]
    return root.create_dataset(name, data=values, chunks=values.shape, **options)


def test_files_of_any_common_compression_are_read(tmp_path):
    counts = np.zeros((40, 50))
    counts[:, :30] = 3
    paths = []
    for name in ("Zstd", "Blosc", "Blosc2", "LZ4", "BZip2", "Bitshuffle"):
        paths.append(write_h5ad(tmp_path / f"{name}.h5ad", counts, list(map(gene, range(50)))))
        with h5py.File(paths[-1], "r+") as root:
            stored = store_again(root, "X/data", **getattr(hdf5plugin, name)())
            assert stored.id.get_chunk_info(0).filter_mask == 0
    # This process has the filters already, so only a new one shows that the reader loads them.
    code = (
        "import pathlib, sys; from seqassets_tests.sources.reading import read\n"
        "for name in sys.argv[1:]: print(sum(map(sum, read(pathlib.Path(name))['gene_counts'])))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, *paths], text=True)
    assert printed.split() == ["3600.0"] * 6


def test_an_unknown_filter_is_named_and_is_not_damage(path):
    with h5py.File(write_h5ad(path, COUNTS, GENES, "dense"), "r+") as root:
        del root["X"]
        options = {"chunks": (2, 3), "compression": 305, "allow_unknown_filter": True}
        root.create_dataset("X", (2, 3), "f4", **options).id.write_direct_chunk((0, 0), b"lzo")
    with pytest.raises(SeqassetsError, match=r"a\.h5ad stores X through HDF5 filter 305.*gzip"):
        read(path)


def test_a_damaged_chunk_of_a_known_filter_is_damage(path):
    with h5py.File(write_h5ad(path, COUNTS, GENES, "dense"), "r+") as root:
        store_again(root, "X", compression="gzip").id.write_direct_chunk((0, 0), b"junk")
    with pytest.raises(SeqassetsError, match="cut off or damaged"):
        read(path)


@pytest.mark.parametrize(
    "ids",
    [
        {"codes": [0, -1, -1], "categories": GENES[:1]},
        {"values": GENES, "mask": [False, True, True]},
        [GENES[0], "", " "],
        [GENES[0], "nan", "NA"],
    ],
)
def test_a_missing_id_gives_way_to_the_symbol_unless_a_column_is_chosen(path, ids):
    write_h5ad(path, COUNTS, ["A", "B", "C"], var={"ensembl_id": ids})
    assert read(path)["gene_list"][0] == name_list_key([GENES[0], "B", "C"])
    assert read(path, gene_column="ensembl_id")["gene_list"][0] == name_list_key([GENES[0], "", ""])


@pytest.mark.parametrize("index", [["0", "1", "2"], ["Actb", "Lyz2", "Ccl9"]])
def test_numbers_or_another_species_symbols_do_not_stand_for_human_ids(path, index):
    write_h5ad(path, COUNTS, index, var={"ensembl_id": [GENES[0], "", ""]})
    with pytest.raises(SeqassetsError, match=r"(?s)missing for 2 of 3.*gene_column: ensembl_id"):
        read(path)


def test_a_feature_without_a_type_stays_a_gene(path):
    kinds = {"codes": [0, -1, 0], "categories": ["Gene Expression", "Peaks"]}
    result = read(write_h5ad(path, COUNTS, GENES, var={"feature_types": kinds}))
    assert (result["gene_counts"], result.warnings) == ([[5, 1], [2]], [])

    # Only genes need an id.
    var = {"feature_types": kinds | {"codes": [0, -1, 1]}, "gene_ids": [*GENES[:2], ""]}
    result = read(write_h5ad(path, COUNTS, GENES, var=var))
    assert result["gene_counts"] == [[5], [2]]
    (warning,) = result.warnings
    assert 'not a gene: Peaks. Features with no "feature_types" count as genes' in warning


def test_an_attribute_that_is_left_out_is_told_of_until_columns_are_listed(path):
    write_h5ad(path, COUNTS, GENES, obs={"phase": [1j, 2j]})
    (warning,) = read(path).warnings
    assert '"phase"' in warning
    assert "columns:" in warning
    assert not read(path, columns=["barcode"]).warnings
