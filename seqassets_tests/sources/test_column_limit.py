"""The limit on a table's columns, in a process with little memory and time."""

import subprocess
import sys
from pathlib import Path

import pytest

from seqassets_tests.sources.reading import read
from seqassets_tests.sources.test_limits import CAPPED


@pytest.mark.parametrize(
    ("above", "cell", "line"),
    [("", "a,", 1), ("", '"a";', 1), ("a,b\n" + "x,1\n" * 100_000, "a,", 100_002)],
    ids=["header", "quoted", "late"],
)
def test_a_line_of_millions_of_cells_is_refused(tmp_path, above, cell, line):
    path = tmp_path / "a.csv"
    path.write_text(above + cell * (50_000_000 // len(cell)) + "\n")
    command = [sys.executable, "-c", CAPPED.replace("(120, 120)", "(15, 15)"), path]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stderr
    assert f"line {line} has more cells than the limit of 1,000,000 columns" in done.stdout


def test_a_column_for_every_gene_is_within_it(tmp_path):
    header = ",".join(f"gene{number}" for number in range(60_000))
    content = f"{header}\n{','.join(map(str, range(60_000)))}\n"
    assert read(tmp_path / "a.csv", content, columns=["gene59999"]).rows == [{"gene59999": "59999"}]


def test_only_the_files_own_delimiter_counts(tmp_path):
    vector = "0," * 1_100_000
    assert read(tmp_path / "a.tsv", f"id\tv\n1\t{vector}\n2\t0\n")["v"] == [vector, "0"]
