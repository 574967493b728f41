"""What the tests of prompts share."""

import json
from functools import cache

from transformers import AutoTokenizer

GPT2, ROBERTA, T5 = "openai-community/gpt2", "FacebookAI/roberta-base", "google-t5/t5-small"
EOS = 50256
NESTED = {"input": "instances[0].input", "output": "instances[0].output"}
SEED_TASKS = "prompts/self_instruct/seed_tasks.jsonl"

auto = cache(AutoTokenizer.from_pretrained)


def define(lab, rows, **settings):
    lab.write("a.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows))
    return lab.define("a.jsonl", prompts={"use": "prompt", "tokenizer": GPT2, **settings})


def prompts(lab, rows, **settings):
    """The rows that the stage keeps."""
    define(lab, rows, **settings).build()
    return lab.asset("prompts").arrow().to_pylist()


def task(input="", output="Yes.", instruction="Say it."):
    return {"instruction": instruction, "input": input, "output": output}


def alpaca(instruction, input=None):
    """Written out apart from the stage's own, so that a slip in either shows."""
    paired = "" if input is None else ", paired with an input that provides further context"
    sections = [
        f"Below is an instruction that describes a task{paired}. "
        "Write a response that appropriately completes the request.",
        f"### Instruction:\n{instruction}",
        *([] if input is None else [f"### Input:\n{input}"]),
        "### Response:",
    ]
    return "\n\n".join(sections)
