"""What people run for a join or a mix. Each is a whole command, and syncs its output."""

import os
import sys


def join(rows: str, labels: str, out: str) -> None:
    import duckdb

    duckdb.execute(
        "copy (select a.* exclude (file_row_number), b.* exclude (id) "
        "from read_parquet($rows, file_row_number = true) a join read_parquet($labels) b "
        "using (id) order by a.file_row_number) to $out (format parquet)",
        {"rows": rows, "labels": labels, "out": out},
    )


def mix(first: str, second: str, out: str) -> None:
    import datasets

    datasets.disable_progress_bars()
    sources = [datasets.load_from_disk(path, keep_in_memory=False) for path in (first, second)]
    datasets.interleave_datasets(sources, [0.7, 0.3], seed=0).save_to_disk(out)


if __name__ == "__main__":
    {"join": join, "mix": mix}[sys.argv[1]](*sys.argv[2:])
    os.sync()
