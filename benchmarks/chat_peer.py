"""Label conversations as TRL does: load the file, and have `SFTTrainer` prepare it on all cores.

Usage: chat_peer.py TOKENIZER FILE FOLDER. The prepared rows stay in the cache under FOLDER, and
the last line printed lists their files.
"""

import json
import os
import sys

import datasets
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM
from trl import SFTConfig, SFTTrainer


def main() -> None:
    name, file, folder = sys.argv[1:]
    tokenizer = AutoTokenizer.from_pretrained(name)
    # The trainer needs a model, and one this small takes no time to make.
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), num_hidden_layers=1, **shape))
    settings = SFTConfig(
        folder,
        assistant_only_loss=True,
        # Cutting rows would take TRL two more passes, and none here is too long.
        max_length=None,
        dataset_num_proc=len(os.sched_getaffinity(0)),
        use_cpu=True,
        bf16=False,
        report_to="none",
    )
    rows = datasets.load_dataset("json", data_files=file, split="train", cache_dir=folder)
    trainer = SFTTrainer(model, settings, train_dataset=rows, processing_class=tokenizer)
    print(json.dumps([found["filename"] for found in trainer.train_dataset.cache_files]))


if __name__ == "__main__":
    main()
