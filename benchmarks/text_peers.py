"""The peers of `text.py`, each as a command: PEER CORPUS OUT TOKENIZER LENGTH."""

import os
import sys
from itertools import chain
from pathlib import Path

CORES = os.cpu_count() or 1


def with_datatrove(corpus: Path, out: Path, tokenizer: str, length: int) -> None:
    """Its token files are cut into blocks as they are read, so it has no packing step."""
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.tokens import DocumentTokenizer

    steps = [
        JsonlReader(str(corpus)),
        DocumentTokenizer(str(out), tokenizer, eos_token="<|endoftext|>", shuffle_documents=False),
    ]
    tasks = len(list(corpus.iterdir()))
    LocalPipelineExecutor(steps, tasks, CORES, logging_dir=str(out / "logs")).run()


def with_datasets(corpus: Path, out: Path, tokenizer: str, length: int) -> None:
    """Tokenising and grouping in one pass, which is quicker than the usual two."""
    from datasets import load_dataset
    from transformers import AutoTokenizer

    auto = AutoTokenizer.from_pretrained(tokenizer)

    def blocks(batch: dict[str, list[str]]) -> dict[str, list[list[int]]]:
        rows = auto(batch["text"], return_attention_mask=False, verbose=False)["input_ids"]
        end = [auto.eos_token_id]
        ids = list(chain.from_iterable(row + end for row in rows))
        return {"input_ids": [ids[n : n + length] for n in range(0, len(ids) - length + 1, length)]}

    files = sorted(map(str, corpus.iterdir()))
    texts = load_dataset("json", data_files=files, split="train", cache_dir=str(out / "cache"))
    texts.map(
        blocks,
        batched=True,
        num_proc=CORES,
        remove_columns=texts.column_names,
        cache_file_name=str(out / "blocks.arrow"),
    )


if __name__ == "__main__":
    peer, corpus, out, tokenizer, length = sys.argv[1:]
    work = {"datatrove": with_datatrove, "datasets.map": with_datasets}[peer]
    work(Path(corpus), Path(out), tokenizer, int(length))
