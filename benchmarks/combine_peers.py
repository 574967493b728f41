"""What people run for a mix. It is a whole command, and syncs its output."""

import os
import sys


def mix(first: str, second: str, out: str) -> None:
    import datasets

    datasets.disable_progress_bars()
    sources = [datasets.load_from_disk(path, keep_in_memory=False) for path in (first, second)]
    datasets.interleave_datasets(sources, [0.7, 0.3], seed=0).save_to_disk(out)


if __name__ == "__main__":
    mix(*sys.argv[1:])
    os.sync()
