"""Loads files as a script on `datasets` would, and syncs what it wrote.

Usage: ingest_peers.py FORMAT CACHE FILE...
"""

import os
import sys

import datasets

if __name__ == "__main__":
    kind, cache, *files = sys.argv[1:]
    datasets.disable_progress_bars()
    loaded = datasets.load_dataset(kind, data_files=files, cache_dir=cache, num_proc=2)["train"]
    for written in loaded.cache_files:
        descriptor = os.open(written["filename"], os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)
    print(len(loaded))
