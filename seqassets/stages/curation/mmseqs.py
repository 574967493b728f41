"""Running MMseqs2's search, a program that the user installs."""

import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.csv

from seqassets.stage_api import SeqassetsError
from seqassets.stages.curation.measure import Pairs

Sequences = Iterable[tuple[int, str]]
"""Each with the number by which its pairs name it."""

_HIT = pa.schema({"position": pa.int64(), "other": pa.int64(), "similarity": pa.float64()})
_OPTIONS = {
    "--dbtype": 1,  # Amino acids.
    "--alignment-mode": 3,  # The identity is counted, and not guessed from the score.
    "--format-output": "query,target,fident",
    # By default, the size of the data picks this, and a part could then find pairs that all do not.
    "-k": 6,
    "--split-memory-limit": "4G",
    "-v": 1,
}


def search(queries: Sequences, targets: Sequences, options: dict[str, float]) -> Pairs:
    """Every query's hits among the targets, with the share of aligned residues that are equal."""
    if not (program := shutil.which("mmseqs")):
        raise SeqassetsError(
            "measure: identity needs the program MMseqs2, and there is no mmseqs on the PATH. "
            "Install it wherever workers run, with one of these:\n"
            "  sudo apt install mmseqs2\n  brew install mmseqs2\n"
            "  conda install -c conda-forge -c bioconda mmseqs2"
        )
    with TemporaryDirectory(prefix="mmseqs-") as name:
        folder = Path(name)
        has_queries = _write_fasta(folder / "queries.fa", queries)
        if not (count := has_queries and _write_fasta(folder / "targets.fa", targets)):
            return Pairs.joined([])
        # With any fewer hits, a large family would hide its members' other relatives.
        settings = {**_OPTIONS, **options, "--max-seqs": count}
        if (threads := os.environ.get("OMP_NUM_THREADS", "")).isdigit():
            settings["--threads"] = threads
        command = [program, "easy-search", "queries.fa", "targets.fa", "hits.tsv", "work"]
        command += [str(word) for setting in settings.items() for word in setting]
        ran = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, errors="replace", check=False
        )
        said = " ".join(f"{ran.stdout} {ran.stderr}".split())
        # It takes targets that are all too short or too repetitive to index for an error.
        if "No k-mer could be extracted" in said:
            return Pairs.joined([])
        if ran.returncode:
            raise SeqassetsError(
                f"MMseqs2 failed with status {ran.returncode}: {said[-400:]} It needs up to 4 GB "
                f"of memory for each worker, and room in {folder.parent}, which TMPDIR sets."
            )
        return _read_hits(folder / "hits.tsv")


def _write_fasta(path: Path, sequences: Sequences) -> int:
    with path.open("w") as file:
        return sum(bool(file.write(f">{number}\n{letters}\n")) for number, letters in sequences)


def _read_hits(path: Path) -> Pairs:
    if not path.stat().st_size:
        return Pairs.joined([])
    table = pyarrow.csv.read_csv(
        path,
        pyarrow.csv.ReadOptions(column_names=_HIT.names),
        pyarrow.csv.ParseOptions(delimiter="\t"),
        pyarrow.csv.ConvertOptions(column_types=_HIT),
    )
    return Pairs.of_table(table)
