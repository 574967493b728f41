"""A project to push, and a pushed folder as a reader who follows its card sees it."""

import re

import pyarrow.parquet as pq
import yaml

from seqassets_tests.lab import numbered

KEPT = {"use": "filter", "where": "text != 'word1'"}


def build(lab, rows=7, start=0, **stages):
    lab.write("train.csv", numbered(rows, start))
    lab.write("test.csv", numbered(2, start=1000))
    source = {"path": {"train": "train.csv", "test": "test.csv"}, "shard_rows": 3}
    lab.define(source | {"types": {"id": "int64"}}, kept=KEPT, **stages).build()
    return lab.project


def files_by_split(folder):
    header = yaml.safe_load((folder / "README.md").read_text().split("---\n")[1])
    return {entry["split"]: entry["path"] for entry in header["configs"][0]["data_files"]}


def by_the_card(folder):
    """The rows of each split, or for an asset of files the bytes of each that the card lists."""
    card = (folder / "README.md").read_text()
    if "\n## Files\n" in card:
        names = re.findall(r"^\| `(.*?)` \|", card.split("\n## ")[1], re.MULTILINE)
        return [(folder / name).read_bytes() for name in names]
    return {
        split: [row for name in names for row in pq.read_table(folder / name).to_pylist()]
        for split, names in files_by_split(folder).items()
    }


def listing(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def rows_of(lab):
    return {split: lab.rows("p/kept", split) for split in ("train", "test")}
