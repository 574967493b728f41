import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqassets import SeqassetsError, starters
from seqassets_tests.sources.reading import read

TEXTS = {
    "a.csv": "id,text\n1,x\n",
    "a.jsonl": '{"text": "x"}\n',
    "a.txt": "x\n",
    "a.smi": "CCO ethanol\n",
    "a.fasta": ">p\nMKV\n",
}


def test_each_row_of_a_text_format_gets_its_file_s_name(tmp_path):
    for name, content in TEXTS.items():
        found = read(tmp_path / name, content, file_column="file", need=["file"])
        assert found["file"] == [name]
    narrowed = read(tmp_path / "a.csv", file_column="file", columns=["text"])
    assert narrowed.rows == [{"text": "x", "file": "a.csv"}]
    with pytest.raises(SeqassetsError, match=r'has a column "id".*file_column:'):
        read(tmp_path / "a.csv", file_column="id")


def test_so_do_tables_cells_and_midi_and_a_renamed_file_gives_its_new_name(lab):
    table = pa.table({"n": [1]})
    pq.write_table(table, lab.folder / "a.parquet")
    with pa.ipc.new_stream(lab.folder / "a.arrow", table.schema) as writer:
        writer.write_table(table)
    for sample in ("s1", "s2"):
        matrix = "%%MatrixMarket matrix coordinate integer general\n1 1 1\n1 1 5\n"
        lab.write(f"cells/{sample}/matrix.mtx", matrix)
        lab.write(f"cells/{sample}/features.tsv", "ENSG1\tA\tGene Expression\n")
        lab.write(f"cells/{sample}/barcodes.tsv", "AAAC-1\n")
    starters.write_starters(lab.folder / "songs/seqassets.yaml", ["midi"])
    songs = {path.relative_to(lab.folder).as_posix() for path in lab.folder.rglob("*.[mM][iI][dD]")}
    paths = {"parquet": "*.parquet", "arrow": "a.arrow", "cells": "cells", "midi": "songs/data"}
    lab.define_all(
        **{name: {"source": {"path": path, "file_column": "file"}} for name, path in paths.items()}
    )

    def files(name):
        return [row["file"] for row in lab.rows(f"{name}/raw")]

    lab.build_all()
    assert (files("parquet"), files("arrow")) == (["a.parquet"], ["a.arrow"])
    assert files("cells") == ["cells/s1/matrix.mtx", "cells/s2/matrix.mtx"]
    assert sorted(files("midi")) == sorted(songs) != []
    (lab.folder / "a.parquet").rename(lab.folder / "b.parquet")
    lab.build_all("parquet")
    assert files("parquet") == ["b.parquet"]
