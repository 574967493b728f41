"""Time `prompt` beside one tokenizer call a prompt, as MLPerf's GPT-J dataset class makes them.

The articles are passages of real novels, as many and about as long as those of cnn_eval.json. Each
contender is timed without imports and without loading its tokenizer. The script's time is that of
filling the template and tokenising; seqassets' is that of its stage, with the synced writes.
"""

import argparse
import gzip
import json
import tempfile
from pathlib import Path

import harness
import numpy as np
import torch
from transformers import AutoTokenizer

import seqassets
from seqassets.loaders import SampleLibrary
from seqassets.stages.prompts.text_templates import WITH_INPUT

TOKENIZER = "openai-community/gpt2"
MAX_LENGTH = 1919
# A log-normal length with this median and spread puts about 3% of the prompts over MAX_LENGTH.
MEDIAN_CHARACTERS, SPREAD = 3300, 0.46
SHORT_ROWS_AN_ARTICLE = 75


def articles(count: int) -> list[dict[str, str]]:
    books = sorted(harness.real_data("text/novels").glob("*.txt.gz"))
    text = " ".join(" ".join(gzip.decompress(b.read_bytes()).decode().split()) for b in books)
    lengths = np.random.default_rng(0).lognormal(np.log(MEDIAN_CHARACTERS), SPREAD, count)
    starts = (lengths.cumsum() - lengths) % (len(text) - lengths.max())
    return [
        {
            "instruction": "Summarize the following news article:",
            "input": text[start : start + length],
            "output": text[start : start + 300],
        }
        for start, length in zip(starts.astype(int), lengths.astype(int), strict=True)
    ]


def usual_script(tokenizer: AutoTokenizer, rows: list[dict[str, str]]) -> list[torch.Tensor]:
    options = {"return_tensors": "pt", "truncation": True, "max_length": MAX_LENGTH}
    return [tokenizer(WITH_INPUT.format_map(row), **options).input_ids for row in rows]


def built(folder: Path, rows: Path, **settings: object) -> tuple[Path, harness.Measured]:
    stage = {"use": "prompt", "tokenizer": TOKENIZER, "max_length": MAX_LENGTH, **settings}
    project = harness.define(folder, {"path": str(rows)}, prompts=stage)
    return project, harness.build(project)


def opened(project: Path) -> SampleLibrary:
    """Up to its first and last samples, so that no work hides behind them."""
    library = SampleLibrary(seqassets.open(project).asset("p/prompts"))
    library.batch([0, library.count - 1])
    return library


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=13_368)
    count = parser.parse_args().rows
    rows = articles(count)
    script, reference = harness.timed(usual_script, AutoTokenizer.from_pretrained(TOKENIZER), rows)
    table = [["One tokenizer call a prompt", f"{script:.2f}", "1.0", ""]]

    def add(name: str, seconds: float, note: str = "") -> None:
        table.append([name, f"{seconds:.3f}", f"{script / seconds:.1f}", note])

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (source := folder / "articles.json").write_text(json.dumps(rows))
        variants = {
            "template: mlperf": {"template": "mlperf"},
            "truncation: input": {},
            "truncation: input, labels": {"truncation": "input", "labels": True},
        }
        for number, (title, settings) in enumerate(variants.items()):
            _, whole = built(folder / str(number), source, **settings)
            stage = whole.asset("p/prompts")
            note = f"{stage['counts']['truncated']:,} cut; whole command {whole.seconds:.1f} s"
            add(f"prompt, {title}", stage["seconds"], note)
            if not number:
                (few := folder / "few.json").write_text(json.dumps(rows[: count // 10]))
                harness.headline(
                    f"{count:,} MLPerf prompts",
                    f"{stage['seconds']:.2f} s",
                    peers={"one call a prompt": script / stage["seconds"]},
                    limit=harness.writing_limit(whole),
                    whole=whole,
                    tenth=built(folder / "few", few, **settings)[1],
                )

        seconds, library = harness.timed(opened, folder / "0/seqassets.yaml")
        pairs = zip(library.source_encoded_input_ids, reference, strict=True)
        if not all(torch.equal(ours, theirs) for ours, theirs in pairs):
            raise SystemExit("The library's ids differ from the script's.")
        add(f"Opening SampleLibrary, {count:,} rows", seconds, "all ids equal the script's")

        many = range(count * SHORT_ROWS_AN_ARTICLE)
        (source := folder / "short.csv").write_text("\n".join(["input", *map(str, many)]))
        project, _ = built(folder / "short", source, template="Count from {input}.")
        seconds, library = harness.timed(opened, project)
        table.append([f"Opening SampleLibrary, {library.count:,} rows", f"{seconds:.3f}", "", ""])
    tokens = sum(ids.numel() for ids in reference)
    title = f"{count:,} prompts of {tokens / count:,.0f} tokens on average"
    harness.report(title, ["", "Seconds", "x script", ""], table)


if __name__ == "__main__":
    main()
