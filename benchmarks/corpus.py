"""A synthetic corpus with the row lengths of Geneformer's Genecorpus-30M."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa

QUANTILES = [0, 0.155, 0.307, 0.396, 0.445, 0.5, 0.6, 0.7, 0.8, 0.9, 0.931, 1]
LENGTHS = [7, 48, 89, 129, 170, 234, 420, 770, 1140, 1730, 2048, 2048]
VOCABULARY = 25_426
BATCH_ROWS = 1000


def write_corpus(folder: Path, rows: int, seed: int = 0) -> int:
    """Write one Arrow stream in a `save_to_disk` folder, and give its size."""
    random = np.random.default_rng(seed)
    schema = pa.schema({"input_ids": pa.list_(pa.int16()), "length": pa.int16()})
    folder.mkdir(parents=True)
    with pa.ipc.new_stream(str(folder / "dataset.arrow"), schema) as stream:
        for start in range(0, rows, BATCH_ROWS):
            draws = random.random(min(BATCH_ROWS, rows - start))
            lengths = np.interp(draws, QUANTILES, LENGTHS).astype(np.int16)
            offsets = np.append(0, lengths.cumsum()).astype(np.int32)
            ids = random.integers(2, VOCABULARY, offsets[-1], np.int16)
            stream.write_batch(
                pa.record_batch([pa.ListArray.from_arrays(offsets, ids), lengths], schema)
            )
    unset = dict.fromkeys(["_format_columns", "_format_type", "_split"])
    state = {
        "_data_files": [{"filename": "dataset.arrow"}],
        "_fingerprint": "0" * 16,
        "_format_kwargs": {},
        "_output_all_columns": False,
    }
    (folder / "state.json").write_text(json.dumps(state | unset))
    (folder / "dataset_info.json").write_text("{}")
    return (folder / "dataset.arrow").stat().st_size
