"""The jobs of tables.py in Polars, lazily, to Parquet. Each syncs its output.

Usage: tables_peers.py JOB INPUT_FOLDER OUTPUT_FOLDER
"""

import os
import sys

import polars as pl


def molecules(folder: str, out: str) -> None:
    rows = pl.scan_csv(f"{folder}/*.csv", infer_schema=False)
    rows = rows.filter(pl.col("smiles").str.len_chars() <= 60)
    rows = rows.unique("smiles", keep="first", maintain_order=True)
    is_test = pl.col("smiles").hash() % 10 == 0
    splits = {"train": rows.filter(~is_test), "test": rows.filter(is_test)}
    sinks = [own.sink_parquet(f"{out}/{name}.parquet", lazy=True) for name, own in splits.items()]
    pl.collect_all(sinks, engine="streaming")


def join(folder: str, out: str) -> None:
    rows, labels = (pl.scan_parquet(f"{folder}/{name}.parquet") for name in ("rows", "labels"))
    rows.join(labels, on="id", maintain_order="left").sink_parquet(f"{out}/joined.parquet")


if __name__ == "__main__":
    {"molecules": molecules, "join": join}[sys.argv[1]](*sys.argv[2:])
    os.sync()
