"""sentence-transformers' ONNX back end, in an environment of its own.

It needs an older transformers than seqassets does. Given a model's folder, a file of texts, a file
for the vectors and a batch size, it prints its seconds. Exporting the model is not timed.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def main() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from sentence_transformers import SentenceTransformer

    model, source, target, batch = sys.argv[1:]
    texts = Path(source).read_text().splitlines()
    with tempfile.TemporaryDirectory() as exported:
        SentenceTransformer(model, device="cpu", backend="onnx").save_pretrained(exported)
        started = time.perf_counter()
        encoder = SentenceTransformer(exported, device="cpu", backend="onnx")
        np.save(target, encoder.encode(texts, batch_size=int(batch)))
        print(time.perf_counter() - started)


if __name__ == "__main__":
    main()
