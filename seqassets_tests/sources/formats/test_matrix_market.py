import gzip
import random
import shutil

import numpy as np
import pytest
from scipy import io, sparse

from seqassets import SeqassetsError
from seqassets.sources.formats.cells import matrices
from seqassets_tests.sources.reading import read
from seqassets_tests.stages.genes.handmade import barcodes, gene, write_cell_ranger

BANNER = "%%MatrixMarket matrix coordinate integer general\n%made for a test\n"
MATRIX = f"{BANNER}3 2 3\n2 1 5\n3 1 1\n1 2 2\n"


def write_folder(folder, matrix=MATRIX, genes=3, cells=2, *, prefix="", save=str.encode, end=""):
    folder.mkdir(exist_ok=True)
    files = {
        "matrix.mtx": matrix,
        "features.tsv": "".join(f"{gene(n)}\tG{n}\tGene Expression\n" for n in range(genes)),
        "barcodes.tsv": "".join(f"{name}\n" for name in barcodes(cells)),
    }
    for name, text in files.items():
        (folder / f"{prefix}{name}{end}").write_bytes(save(text))
    return folder


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"prefix": "GSM1_", "end": ".gz", "save": lambda text: gzip.compress(text.encode())},
        {"save": lambda text: text.replace("\n", "\r\n").rstrip().encode("utf-8-sig")},
        {"matrix": f"{BANNER}\n 3\t2  3\n1 2 2.0e0\n\n3\t1\t1 \n2e+00 1 5\n"},
        {"matrix": f"{BANNER}2 3 5\n1 2 4\n1 3 1\n2 1 2\n1 2 1\n2 3 0\n"},
    ],
)
def test_a_folder_gives_the_rows_of_its_h5(tmp_path, options):
    h5 = write_cell_ranger(tmp_path / "a.h5", [[0, 5, 1], [2, 0, 0]], list(map(gene, range(3))))
    result = read(write_folder(tmp_path / "sample", **options))
    assert (result.table, result.lines, result.warnings) == (read(h5).table, [1, 2], [])


def test_the_real_folder_gives_the_rows_of_its_h5(data, tmp_path):
    tenx = data / "cells/tenx"
    shutil.copytree(tenx, tmp_path / "sample", ignore=lambda _, n: [x for x in n if "gz" not in x])
    expected = read(tenx / "filtered_feature_bc_matrix.h5").table
    assert len(expected) == 1107
    assert read(tmp_path / "sample").table == read(tenx / "matrix.mtx.gz").table == expected


@pytest.mark.parametrize("block_values", [1, 50])
def test_entries_in_any_order_give_back_the_matrix(tmp_path, monkeypatch, block_values):
    monkeypatch.setattr(matrices, "BLOCK_VALUES", block_values)
    counts = np.random.default_rng(0).poisson(0.4, (25, 31)) * (np.arange(25) % 6 > 0)[:, None]
    folder = write_folder(tmp_path / "sample", genes=31, cells=25)
    io.mmwrite(folder / "matrix.mtx", sparse.coo_matrix(counts.T))
    result = read(folder, block_bytes=64)
    assert result["gene_positions"] == [np.flatnonzero(row).tolist() for row in counts]
    assert result["gene_counts"] == [row[row > 0].tolist() for row in counts]


def test_older_lists_symbols_and_antibodies(tmp_path):
    folder = write_folder(tmp_path / "sample")
    by_id = read(folder)["gene_list"]
    by_symbol = read(folder, gene_column="name")["gene_list"]
    features = (folder / "features.tsv").read_text()
    (folder / "features.tsv").write_text(features.replace("G1\tGene Expression", "G1\tAntibody"))
    assert read(folder)["gene_counts"] == [[1], [2]]
    (folder / "features.tsv").unlink()
    (folder / "genes.tsv").write_text('"G0"\n"G1"\n"G2"\n')
    assert read(folder)["gene_list"] == by_symbol != by_id


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (MATRIX[:-6], "has 3 entries, and has 2, so it is cut off"),
        (MATRIX.replace("3 1 1", "4 1 1"), 'line 5: "4 1 1" is not a row up to 3'),
        (MATRIX.replace("3 1 1", "0 1 1"), "line 5"),
        (MATRIX.replace("1 2 2", "1 2 2,5"), "line 6"),
        (MATRIX.replace("2 1 5", "2 1"), "line 4"),
        (MATRIX.replace("3 2 3", "3 4 3"), "is 3 by 4, but .* lists 3 genes and .* 2 cells"),
        (MATRIX.replace("general", "symmetric"), "not as a sparse matrix of counts"),
        (BANNER, "does not give its numbers"),
    ],
)
def test_a_broken_matrix_is_refused_with_the_cause(tmp_path, matrix, message):
    with pytest.raises(SeqassetsError, match=f"sample/matrix.mtx.*{message}"):
        read(write_folder(tmp_path / "sample", matrix))


def test_a_missing_list_is_named(tmp_path):
    (write_folder(tmp_path) / "barcodes.tsv").unlink()
    with pytest.raises(SeqassetsError, match=r"Put barcodes\.tsv beside it"):
        read(tmp_path / "matrix.mtx")


def test_a_damaged_matrix_is_refused_or_read_as_written(tmp_path):
    draw, folder, refused = random.Random(0), write_folder(tmp_path / "sample"), 0
    for _ in range(200):
        text, start = list(MATRIX), draw.randrange(len(BANNER) - 5, len(MATRIX))
        text[start : start + draw.randrange(3)] = draw.choice([*"\n\t %-.e0129é", "", "9" * 25])
        (folder / "matrix.mtx").write_text(text := "".join(text))
        try:
            rows = read(folder).rows
        except SeqassetsError:
            refused += 1
            continue
        expected, found = np.zeros((2, 3), np.float32), np.zeros((2, 3), np.float32)
        for row, column, value in np.loadtxt(text.split("\n"), comments="%")[1:]:
            expected[int(column) - 1, int(row) - 1] += value
        for cell, row in zip(found, rows, strict=True):
            cell[row["gene_positions"]] = row["gene_counts"]
        assert (found == expected).all()
    assert 100 < refused < 190


def test_a_changed_list_is_read_again(lab):
    folder = write_folder(lab.folder / "sample")
    lab.define("sample").build()
    assert lab.build() == {"raw": []}
    (folder / "barcodes.tsv").write_text("first\nsecond\n")
    lab.build()
    assert lab.column("raw", "barcode") == ["first", "second"]
