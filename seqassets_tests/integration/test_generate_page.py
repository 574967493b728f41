"""The project of docs/generate.md, against `transformers serve` with a small model."""

import json
import math
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import transformers
import yaml
from trl import DPOConfig

from seqassets_tests.lab import wait_until
from seqassets_tests.manual import blocks
from seqassets_tests.stages.prompts.building import auto
from seqassets_tests.stages.prompts.chat_styles import SMOL

PROBLEMS = ["What is 2 + 3?", "Name a prime number.", "What is half of 18?", "Spell cat."]


@pytest.fixture
def url(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [Path(sys.executable).with_name("transformers"), "serve", SMOL, "--device", "cpu"]
    command += ["--dtype", "float32", "--host", "127.0.0.1", "--port", str(port)]
    environment = os.environ | {"HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    with (tmp_path / "server.log").open("w") as log:
        server = psutil.Popen(command, env=environment, stdout=log, stderr=subprocess.STDOUT)

    def is_listening():
        assert server.poll() is None, (tmp_path / "server.log").read_text()
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_until(is_listening, 600)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in (*server.children(recursive=True), server):
                process.kill()
        server.wait()


def only(texts):
    """Options that make the model say one of these texts, each of which is as likely as the others.

    This server ignores `response_format`, and so small a model follows no instruction. The bias is
    so large that it rounds away the model's own preferences.
    """
    tokenizer = auto(SMOL)
    start = tokenizer.encode("<|im_start|>assistant\n")
    whole = [[*start, *tokenizer.encode(text), tokenizer.eos_token_id] for text in texts]
    steps = {tuple(ids[:end]) for ids in whole for end in range(len(start) + 1, len(ids) + 1)}
    bias = [[list(step), 1e12] for step in sorted(steps)]
    return {"generation_config": json.dumps({"sequence_bias": bias, "do_sample": True})}


def test_four_answers_are_graded_and_trl_trains_on_the_best_and_worst(lab, url, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-key-of-the-tests")
    project = yaml.safe_load(blocks("docs/generate.md", "yaml")[0])
    stages = project["pipelines"]["tutor"]["stages"]
    answers = [f"It is {number}." for number in range(10, 100)]
    grades = [json.dumps({"grade": grade}) for grade in range(1, 6)]
    stages["answers"] |= {"url": url, "model": SMOL, "options": only(answers)}
    stages["graded"] |= {"url": url, "model": SMOL, "options": only(grades), "temperature": 1.0}
    lab.define_all(**project["pipelines"])
    lab.write_rows("problems.jsonl", [{"problem": problem} for problem in PROBLEMS])
    lab.build()

    graded = lab.rows("tutor/graded")
    assert [(row["problem"], row["sample"]) for row in graded] == [
        (problem, sample) for problem in PROBLEMS for sample in range(4)
    ]
    assert all(row["answer"] in answers and 1 <= row["grade"] <= 5 for row in graded)
    assert lab.project._version("tutor/answers").counts["completion_tokens"] >= 16 * 6
    expected = []
    for first in range(0, len(graded), 4):
        best, worst = (pick(graded[first:][:4], key=lambda r: r["grade"]) for pick in (max, min))
        if best["grade"] > worst["grade"]:
            expected.append([f"{row['answer']}<|im_end|>\n" for row in (best, worst)])
    pairs = [[row["chosen_ids"], row["rejected_ids"]] for row in lab.rows("tutor/pairs")]
    # All four problems get four equal grades less than once in a hundred million runs.
    assert pairs and [list(map(auto(SMOL).decode, pair)) for pair in pairs] == expected

    page = {}
    exec(blocks("docs/generate.md", "python")[0], page)
    monkeypatch.chdir(lab.folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype="float32")
    before = model.model.norm.weight.detach().clone()
    config = DPOConfig(
        "trained",
        max_steps=1,
        per_device_train_batch_size=2,
        learning_rate=1e-3,
        save_strategy="no",
        report_to="none",
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
    )
    # The model starts as its own reference, so the first loss is that of no preference.
    assert page["train"](model, config).training_loss == pytest.approx(math.log(2), abs=0.01)
    assert not before.equal(model.model.norm.weight)
