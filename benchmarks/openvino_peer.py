"""The whole script that an expert would write to embed rows of ids with OpenVINO.

The arguments are a precision and a folder. The folder has `ids.parquet`, and the model as
`converted.xml`: it was converted beforehand, so the script imports neither torch nor transformers.
Rows are sorted into batches of one exact length, and each core takes batches of its own. The
script writes and syncs `vectors.parquet`, and prints its seconds without imports and compiling.
"""

import os
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from embed_peers import exact_length_batches, in_order

# Where this package cannot be imported, OpenVINO takes a stub that sends nothing.
sys.modules["openvino_telemetry"] = None
import openvino as ov  # noqa: E402


def convert(folder: Path) -> None:
    """Once for each model, which is in the folder's `model`."""
    import torch
    from transformers import AutoModel

    class Pooled(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = AutoModel.from_pretrained(folder / "model")

        def forward(self, ids: torch.Tensor) -> torch.Tensor:
            # A traced model would build a mask, which these batches do not need.
            self.model._create_attention_masks = lambda **_: (None, None)
            return self.model(ids, use_cache=False)[0].mean(1)

    example = torch.full((2, 9), 5)
    with warnings.catch_warnings(action="ignore"):
        converted = ov.convert_model(Pooled().eval(), example_input=example, input=[-1, -1])
    ov.save_model(converted, folder / "converted.xml", compress_to_fp16=False)


def main() -> None:
    precision, folder = sys.argv[1], Path(sys.argv[2])
    hints = {"INFERENCE_PRECISION_HINT": {"float32": "f32", "bfloat16": "bf16"}[precision]}
    streams = {"NUM_STREAMS": str(len(os.sched_getaffinity(0)))}
    queue = ov.AsyncInferQueue(ov.compile_model(folder / "converted.xml", "CPU", hints | streams))
    started, found = time.perf_counter(), []
    queue.set_callback(
        lambda done, numbers: found.append((numbers, done.get_output_tensor().data.copy()))
    )
    table = pq.ParquetFile(folder / "ids.parquet").read()
    for numbers, ids in exact_length_batches(table["input_ids"].to_pylist()):
        queue.start_async([ids], numbers)
    queue.wait_all()
    vectors = in_order(found)
    column = pa.FixedSizeListArray.from_arrays(np.ravel(vectors), vectors.shape[1])
    with (folder / "vectors.parquet").open("wb") as file:
        pq.write_table(table.append_column("embedding", column), file, use_dictionary=False)
        file.flush()
        os.fsync(file.fileno())
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main()
