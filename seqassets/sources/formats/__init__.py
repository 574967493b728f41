"""The table of formats. A new one is a module with `read(request)`, and a line here."""

from dataclasses import dataclass
from pathlib import PurePath


@dataclass(frozen=True)
class Format:
    """How to recognise a format's files, and which module reads them."""

    module: str
    """Its module in this package, imported only when a file is read."""
    suffixes: tuple[str, ...]
    settings: tuple[str, ...] = ()
    """Which of the settings that not every format has apply to this one."""
    magic: bytes | None = None
    open_columns: bool = False
    """Whether a column may first appear in any record."""
    one_row_a_file: bool = False
    shard_rows: int = 100_000
    containers: tuple[str, ...] = ()
    """Those of its suffixes that hold many files. They do not tell the format."""
    split_column: str | None = None
    """Where its rows name their own splits."""
    index_suffix: str | None = None
    """Added to a file's name, this names the index that is read with it."""
    one_row_suffixes: tuple[str, ...] = ()
    """Those of its suffixes whose files hold one row each, where the others hold many."""


HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
CSV_SETTINGS = ("delimiter", "quotes", "header_line", "names", "all_rows")
# Unlike those, these do not make a .txt file beside the tables a table too.
_CSV_READINGS = ("escape", "trim", "comments", "row_names")
COMPRESSION_SUFFIXES = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd")
MIDI_SUFFIXES = (".mid", ".midi", ".rmi", ".kar")
TAR_SUFFIXES = (".tar", ".tgz", ".tbz2", ".txz")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TEXT_SETTINGS = ("encoding", "cr_ends_line")
_JSON_SETTINGS = (*_TEXT_SETTINGS, "names", "records")
_PARQUET_SUFFIXES = (".parquet", ".pq")
MIDI_CONTAINERS = (".zip", *TAR_SUFFIXES, *_PARQUET_SUFFIXES)
_SDF_SUFFIXES = (".sdf", ".sd", ".mol")
_FASTA_SUFFIXES = (".fasta", ".fa", ".faa", ".fna")

FORMATS = {
    "csv": Format("csv.reader", (".csv", ".tsv"), (*_TEXT_SETTINGS, *CSV_SETTINGS, *_CSV_READINGS)),
    "smi": Format("smi", (".smi", ".smiles", ".cxsmiles"), _TEXT_SETTINGS, open_columns=True),
    "sdf": Format(
        "sdf", _SDF_SUFFIXES, _TEXT_SETTINGS, open_columns=True, one_row_suffixes=(".mol",)
    ),
    "fasta": Format("fasta", _FASTA_SUFFIXES, _TEXT_SETTINGS),
    "json": Format("json.reader", _JSON_SUFFIXES, _JSON_SETTINGS, open_columns=True),
    "jsonl": Format("json.reader", _JSON_SUFFIXES, _JSON_SETTINGS, open_columns=True),
    "text": Format("text", (".txt",), (*_TEXT_SETTINGS, "unit")),
    "e2e": Format("e2e", (".txt",), _TEXT_SETTINGS),
    # Pages are large and slow to extract, so small shards keep all cores busy.
    "warc": Format("warc", (".warc",), magic=b"WARC/", shard_rows=1_000),
    "wet": Format("warc", (".wet",), shard_rows=10_000),
    "arrow": Format("arrow", (".arrow", ".arrows", ".feather"), ("copy",), magic=b"ARROW1"),
    "parquet": Format("parquet", _PARQUET_SUFFIXES, magic=b"PAR1\x15"),
    "cells": Format(
        "cells", (".h5ad", ".loom", ".h5", ".mtx"), ("layer", "gene_column"), magic=HDF5_MAGIC
    ),
    "midi": Format(
        "midi",
        (*MIDI_SUFFIXES, *MIDI_CONTAINERS),
        magic=b"MThd\0",
        one_row_a_file=True,
        shard_rows=1_000,
        containers=MIDI_CONTAINERS,
    ),
    "jagged": Format(
        "jagged", (".arr",), shard_rows=1_000, split_column="split", index_suffix=".header"
    ),
}


def suffix_of(path: PurePath) -> str:
    """The suffix that tells the format: `.csv` for `A.CSV.gz`."""
    if path.suffix.lower() in COMPRESSION_SUFFIXES:
        path = path.with_suffix("")
    return path.suffix.lower()


def format_by_suffix(path: PurePath) -> str | None:
    suffix = suffix_of(path)
    for name, format in FORMATS.items():
        if suffix in format.suffixes and suffix not in format.containers:
            return name
    return None
