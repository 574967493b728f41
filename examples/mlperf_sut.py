"""A small system under test: LoadGen asks for samples, and distilgpt2 continues them.

    pip install ".[loadgen]"
    seqassets init prompts && seqassets build
    python examples/mlperf_sut.py prompts/samples --accuracy

These runs are far shorter than MLPerf's rules ask, so their results are not valid submissions.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import seqassets
from seqassets.errors import import_extra
from seqassets.loaders import SampleLibrary

BATCH_SIZE = 8


class SystemUnderTest:
    def __init__(self, library: SampleLibrary, model: str, new_tokens: int) -> None:
        self.loadgen = import_extra("mlperf_loadgen", "loadgen")
        self.library, self.new_tokens = library, new_tokens
        self.model = AutoModelForCausalLM.from_pretrained(model).eval()

    def issue(self, samples: list) -> None:
        """Samples of like length go together, so that little of a batch is padding."""
        ids = self.library.source_encoded_input_ids
        samples = sorted(samples, key=lambda sample: ids[sample.index].shape[1])
        for start in range(0, len(samples), BATCH_SIZE):
            group = samples[start : start + BATCH_SIZE]
            # LoadGen reads each answer through its address, so the arrays must outlive the call.
            answers = self.generate([sample.index for sample in group])
            self.loadgen.QuerySamplesComplete(
                [
                    self.loadgen.QuerySampleResponse(sample.id, answer.ctypes.data, answer.nbytes)
                    for sample, answer in zip(group, answers, strict=True)
                ]
            )

    @torch.inference_mode()
    def generate(self, indices: list[int]) -> np.ndarray:
        # distilgpt2 has 1,024 positions to GPT-J's 2,048, so it sees only the end of a long prompt.
        room = self.model.config.max_position_embeddings - self.new_tokens
        batch = {name: rows[:, -room:] for name, rows in self.library.batch(indices).items()}
        end = self.model.config.eos_token_id
        whole = self.model.generate(
            **batch, max_new_tokens=self.new_tokens, do_sample=False, pad_token_id=end
        )
        return whole[:, batch["input_ids"].shape[1] :].contiguous().numpy()

    def run_offline(self, accuracy: bool, logs: Path) -> None:
        loadgen = self.loadgen
        settings = loadgen.TestSettings()
        settings.scenario = loadgen.TestScenario.Offline
        modes = loadgen.TestMode
        settings.mode = modes.AccuracyOnly if accuracy else modes.PerformanceOnly
        settings.min_duration_ms, settings.min_query_count = 0, 20
        logs.mkdir(parents=True, exist_ok=True)
        log_settings = loadgen.LogSettings()
        log_settings.log_output.outdir = str(logs)
        log_settings.enable_trace = False
        sut = loadgen.ConstructSUT(self.issue, lambda: None)
        loadgen.StartTestWithLogSettings(sut, self.library.qsl, settings, log_settings)
        loadgen.DestroyQSL(self.library.qsl)
        loadgen.DestroySUT(sut)


def write_answers(library: SampleLibrary, model: str, logs: Path) -> Path:
    """Decode the accuracy log, and put each answer beside its target for a scorer."""
    tokenizer, path = AutoTokenizer.from_pretrained(model), logs / "answers.jsonl"
    entries = json.loads((logs / "mlperf_log_accuracy.json").read_text())
    with path.open("w") as file:
        for entry in sorted(entries, key=lambda entry: entry["qsl_idx"]):
            index, ids = entry["qsl_idx"], np.frombuffer(bytes.fromhex(entry["data"]), np.int64)
            answer = tokenizer.decode(ids.tolist(), skip_special_tokens=True)
            row = {"qsl_idx": index, "answer": answer, "target": library.targets[index]}
            print(json.dumps(row), file=file)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("asset", help="an asset that the prompt stage made")
    parser.add_argument("-f", "--file", default="seqassets.yaml")
    parser.add_argument(
        "--accuracy", action="store_true", help="answer each sample once, and log it"
    )
    parser.add_argument("--count", type=int, help="use only the first COUNT samples")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--new-tokens", type=int, default=16)
    parser.add_argument("--logs", type=Path, default=Path("mlperf_logs"))
    options = parser.parse_args()
    asset = seqassets.open(options.file).asset(options.asset)
    library = SampleLibrary(asset, total_count_override=options.count)
    system = SystemUnderTest(library, options.model, options.new_tokens)
    system.run_offline(options.accuracy, options.logs)
    if options.accuracy:
        print(f"Wrote {write_answers(library, options.model, options.logs)}")
    else:
        print((options.logs / "mlperf_log_summary.txt").read_text())


if __name__ == "__main__":
    try:
        main()
    except seqassets.SeqassetsError as error:
        sys.exit(str(error))
