import json
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch

from seqassets import SeqassetsError, UsageError
from seqassets.loaders import SampleLibrary
from seqassets.store.shards.parts import PartFile
from seqassets_tests.lab import Lab
from seqassets_tests.stages.prompts.building import EOS, GPT2, alpaca, auto, task

EXAMPLE = Path(__file__).parents[2] / "examples/mlperf_sut.py"
WORDS = ["cat", "dog", "tree", "house", "river", "stone", "book", "horse", "bread", "ship"]
# Even distilgpt2 goes on with a word that has been repeated often enough.
ROWS = [task(f" {word}" * (12 + n), f" {word} {word}") for n, word in enumerate(WORDS)]
TEXTS = [alpaca("Say it.", row["input"]) for row in ROWS]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("library"))
    lab.write("a.json", json.dumps(ROWS))
    stage = {"use": "prompt", "input": "raw", "tokenizer": GPT2}
    lab.define(
        {"path": "a.json", "shard_rows": 4},
        samples={**stage, "template": "mlperf"},
        echo={**stage, "template": "Repeat:{input}"},
        unanswered={**stage, "fields": {"output": None}},
        labelled={**stage, "labels": True},
        padded={"use": "pack", "mode": "pad", "length": 100},
    ).build()
    return lab


@pytest.mark.parametrize("stage", ["samples", "labelled", "padded"])
def test_it_has_the_benchmark_s_members_and_never_gives_the_answer_away(built, stage):
    library = SampleLibrary(built.asset(stage))
    assert (library.count, library.perf_count) == (10, 10)
    assert list(library.sources) == TEXTS and library.sources[-3:] == TEXTS[-3:]
    assert list(library.targets) == [row["output"] for row in ROWS]
    for index, text in enumerate(TEXTS):
        expected = auto(GPT2)(text, return_tensors="pt")
        torch.testing.assert_close(library.source_encoded_input_ids[index], expected["input_ids"])
        mask = library.source_encoded_attn_masks[np.int64(index)]
        torch.testing.assert_close(mask, expected["attention_mask"])


def test_a_batch_is_padded_on_the_left_with_the_end_token(built):
    library, order = SampleLibrary(built.asset("samples")), [7, 0, 7, 9]
    batch, rows = library.batch(order), auto(GPT2)([TEXTS[n] for n in order])["input_ids"]
    gaps = [len(rows[-1]) - len(row) for row in rows]
    pairs = list(zip(gaps, rows, strict=True))
    assert batch["input_ids"].tolist() == [[EOS] * gap + row for gap, row in pairs]
    assert batch["attention_mask"].tolist() == [[0] * gap + [1] * len(row) for gap, row in pairs]
    assert batch["input_ids"].dtype == batch["attention_mask"].dtype == torch.int64
    assert library.batch([])["input_ids"].shape == (0, 0)


def test_loading_holds_samples_in_memory_and_unloading_frees_them(built):
    library = SampleLibrary(built.asset("samples"))
    library.LoadSamplesToRam([2, 5])
    held = weakref.ref(library.source_encoded_input_ids[5])
    assert held() is library.source_encoded_input_ids[5]
    library.UnloadSamplesFromRam([5, 6])
    assert held() is None
    assert library.source_encoded_input_ids[5].tolist() == [auto(GPT2).encode(TEXTS[5])]


def test_opening_reads_no_file_and_a_sample_reads_only_its_own(built, monkeypatch):
    opened, table = [], PartFile.table
    monkeypatch.setattr(PartFile, "table", lambda *given: opened.append(given) or table(*given))
    library = SampleLibrary(built.asset("samples"))
    assert (len(library.sources), opened) == (10, [])
    assert library.sources[8:] == TEXTS[8:] and len(opened) == 1


@pytest.mark.parametrize(
    ("total", "perf", "expected"), [(0, 0, (10, 10)), (4, None, (4, 4)), (None, 3, (10, 3))]
)
def test_overrides(built, total, perf, expected):
    library = SampleLibrary(built.asset("samples"), "train", total, perf)
    assert (library.count, library.perf_count) == expected
    with pytest.raises(IndexError, match=f"no sample {library.count}"):
        library.batch([library.count])


@pytest.mark.parametrize(
    ("total", "perf", "message"),
    [
        (11, None, "total_count_override is 11. .* 1 to 10"),
        (-1, None, "total_count_override is -1"),
        (2.5, None, "total_count_override is 2.5"),
        (True, None, "total_count_override is True"),
        (4, 5, "perf_count_override is 5. .* 1 to 4"),
    ],
)
def test_an_impossible_override_is_named(built, total, perf, message):
    with pytest.raises(UsageError, match=message):
        SampleLibrary(built.asset("samples"), "train", total, perf)


def test_what_is_missing_is_named(built, monkeypatch):
    with pytest.raises(UsageError, match='p/raw has no column "prompt"'):
        SampleLibrary(built.asset("raw"))
    library = SampleLibrary(built.asset("unanswered"))
    with pytest.raises(UsageError, match=r"fields: \{output: COLUMN\}"):
        library.targets[0]
    monkeypatch.setitem(sys.modules, "mlperf_loadgen", None)
    with pytest.raises(SeqassetsError, match=r'pip install ".\[loadgen\]"'):
        _ = library.qsl


def run_example(lab, logs, *options):
    pytest.importorskip("mlperf_loadgen", reason="LoadGen has no wheel for some platforms")
    command = [sys.executable, EXAMPLE, "p/echo", "--new-tokens", "2", "--logs", logs, *options]
    done = subprocess.run(command, cwd=lab.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "No errors encountered during test" in (logs / "mlperf_log_summary.txt").read_text()
    return done.stdout


@pytest.mark.slow
def test_loadgen_s_accuracy_log_decodes_to_the_targets(built, tmp_path):
    run_example(built, tmp_path, "--accuracy")
    log = json.loads((tmp_path / "mlperf_log_accuracy.json").read_text())
    ids = {entry["qsl_idx"]: np.frombuffer(bytes.fromhex(entry["data"]), "<i8") for entry in log}
    library = SampleLibrary(built.asset("echo"))
    assert len(log) == library.count
    assert [auto(GPT2).decode(ids[index]) for index in range(len(log))] == list(library.targets)
    answers = [json.loads(line) for line in (tmp_path / "answers.jsonl").read_text().splitlines()]
    assert [row["answer"] for row in answers] == [row["target"] for row in answers] != []


@pytest.mark.slow
def test_loadgen_s_performance_run_is_valid(built, tmp_path):
    summary = run_example(built, tmp_path, "--count", "6")
    assert "Scenario : Offline" in summary and "PerformanceOnly" in summary
    assert "Result is : VALID" in summary and "performance_sample_count : 6" in summary


def test_only_so_many_files_stay_mapped(built, monkeypatch):
    monkeypatch.setattr("seqassets.loaders.sample_library._MAPPED_FILES", 2)
    library = SampleLibrary(built.asset("samples"))
    for index in (0, 9, 5, 1, 8):
        assert library.sources[index] == TEXTS[index]
        assert len(library._tables) <= 2
