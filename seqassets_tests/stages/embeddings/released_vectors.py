"""Writes a project with a stage for each kind of result, as an earlier release built it.

    python -m seqassets_tests.stages.embeddings.released_vectors 0.2.0 PYTHON

`PYTHON` is an interpreter that has that release. The processor must be fast in bfloat16.
"""

import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForSequenceClassification

from seqassets_tests.lab import Lab
from seqassets_tests.stages.embeddings.test_embed import save_model_of_alike_vectors
from seqassets_tests.tiny_models import save_tiny_model, tiny_model

# Eight rows. Three are longer than 8 tokens, and two start with the prompt.
TEXTS = ["CCO", "Q:CN", "CCCCCCCCO", "c1ccccc1", "NCC", "Q:OCO", "CC(=O)NCC", "O"]
STAGES = {
    "plain": {"model": "plain"},
    "trusted": {"model": "plain", "trust_remote_code": True},
    "halved": {"model": "plain", "precision": "bfloat16", "dtype": "float16"},
    "inaccurate": {"model": "alike", "precision": "bfloat16"},
    "cut": {"model": "short"},
    "uncut": {"model": "short", "pooling": "mean"},
    "unscaled": {"model": "unit"},
    "scaled": {"model": "unit", "normalize": True},
    "prompted": {"model": "prompt"},
}
SINCE_0_2 = {
    "own": {"model": "unit", "pooling": "model"},
    "own_cut": {"model": "short", "pooling": "model"},
    "inner": {"model": "unit", "layer": 1},
    "classes": {"use": "classify", "model": "classifier"},
}


def write_models(lab):
    plain = save_tiny_model("bert", lab.folder / "plain")
    save_model_of_alike_vectors(lab.folder / "alike")
    classifier = tiny_model("bert", auto=AutoModelForSequenceClassification)
    classifier.save_pretrained(lab.folder / "classifier")
    weights = load_file(plain / "model.safetensors")
    weights["bert.encoder.layer.0.adapter.weight"] = torch.ones(2)
    save_file(weights, shutil.copytree(plain, lab.folder / "adapted") / "model.safetensors")
    for name in "short", "unit", "prompt":
        shutil.copytree(plain, lab.folder / name)
        kinds = {"": "Transformer", "1_Pooling": "Pooling"}
        kinds |= {"2_Normalize": "Normalize"} if name == "unit" else {}
        modules = [{"path": p, "type": f"sentence_transformers.models.{kinds[p]}"} for p in kinds]
        lab.write(f"{name}/modules.json", json.dumps(modules))
        lab.write(f"{name}/1_Pooling/config.json", '{"pooling_mode_mean_tokens": true}')
    lab.write("short/sentence_bert_config.json", '{"max_seq_length": 8}')
    prompts = {"prompts": {"query": "Q:"}, "default_prompt_name": "query"}
    lab.write("prompt/config_sentence_transformers.json", json.dumps(prompts))


def write(lab, release, python):
    write_models(lab)
    lab.write_rows("texts.jsonl", [{"text": text} for text in TEXTS])
    pairs = [{"input_ids": [5, 6, 7 + n], "token_type_ids": [0, 0, n % 2]} for n in range(4)]
    lab.write_rows("pairs.jsonl", pairs)
    stages = {"ids": {"use": "tokenize", "column": "text", "tokenizer": "plain"}}
    for name, settings in (STAGES | ({} if release == "0.1.0" else SINCE_0_2)).items():
        stages[name] = {"use": "embed", "input": "ids"} | settings
    typed = {"use": "embed", "model": "plain"}
    adapted = {"use": "embed", "model": "adapted", "input": "raw"}
    lab.define_all(
        p={"source": {"path": "texts.jsonl"}, "stages": stages},
        pairs={"source": {"path": "pairs.jsonl"}, "stages": {"typed": typed, "adapted": adapted}},
    )
    subprocess.run([python, "-m", "seqassets", "build"], cwd=lab.folder, check=True)
    for name in "cache", "leases", "scratch", "dagster":
        shutil.rmtree(lab.store / ".seqassets" / name)


if __name__ == "__main__":
    release, python = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        write(Lab(folder), release, python)
        with tarfile.open(Path(__file__).with_name(f"vectors-{release}.tar.xz"), "w:xz") as archive:
            archive.add(folder, ".")
