"""Time the labelling of conversations beside TRL's preparation of them, as whole commands.

Each conversation has two to four exchanges, and every message is another stretch of words from real
novels. Both commands read one JSON Lines file, use SmolLM2's template, may use every core, and
leave ids and labels on the disk. The results are then compared, row by row.
"""

import argparse
import gzip
import json
import random
import sys
import tempfile
from pathlib import Path

import harness
import numpy as np
import pyarrow as pa
from transformers import AutoTokenizer

import seqassets
from seqassets.columns.tokens import IGNORED_LABEL, flatten

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORDS = {"user": (4, 20), "assistant": (8, 50)}


def write_conversations(path: Path, count: int) -> Path:
    books = sorted(harness.real_data("text/novels").glob("*.txt.gz"))
    words = [word for book in books for word in gzip.decompress(book.read_bytes()).decode().split()]
    draw = random.Random(0)

    def message(role: str) -> dict[str, str]:
        start = draw.randrange(len(words) - 100)
        said = words[start : start + draw.randint(*WORDS[role])]
        return {"role": role, "content": " ".join(said)}

    with path.open("w") as file:
        for _ in range(count):
            messages = [message(role) for _ in range(draw.randint(2, 4)) for role in WORDS]
            print(json.dumps({"messages": messages}), file=file)
    return path


def built(folder: Path, source: Path) -> harness.Measured:
    stage = {"use": "prompt", "tokenizer": TOKENIZER, "template": "chat", "labels": True}
    return harness.build(harness.define(folder, {"path": str(source)}, labelled=stage))


def compare(ours: pa.Table, files: list[str], line_break: int) -> int:
    """The number of ids. TRL also labels the line break after each answer's end token."""
    theirs = pa.concat_tables(pa.ipc.open_stream(pa.memory_map(name)).read_all() for name in files)
    (ids, labels), (their_ids, their_labels) = (
        [flatten(table[name].combine_chunks()) for name in ("input_ids", "labels")]
        for table in (ours, theirs)
    )
    if not all(map(np.array_equal, ids, their_ids)):
        raise SystemExit("The ids differ from TRL's.")
    wanted = np.where(their_labels[0] == line_break, IGNORED_LABEL, their_labels[0])
    if not np.array_equal(labels[0], wanted):
        raise SystemExit("The labels differ from TRL's.")
    return len(ids[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    count = parser.parse_args().rows
    # This also downloads the tokenizer, so that neither command does.
    [line_break] = AutoTokenizer.from_pretrained(TOKENIZER).encode("\n")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tenth = built(folder / "few", write_conversations(folder / "few.jsonl", count // 10))
        source = write_conversations(folder / "chats.jsonl", count)
        whole = built(folder / "all", source)
        script = str(Path(__file__).with_name("chat_peer.py"))
        peer = harness.run([sys.executable, script, TOKENIZER, str(source), str(folder / "trl")])
        ours = seqassets.open(folder / "all/seqassets.yaml").asset("p/labelled").arrow()
        tokens = compare(ours, json.loads(peer.output.splitlines()[-1]), line_break)
    table = [
        [title, f"{run.seconds:.1f}", f"{peer.seconds / run.seconds:.1f}", f"{run.heap >> 20:,}"]
        for title, run in (("TRL's SFTTrainer", peer), ("seqassets build", whole))
    ]
    title = f"{count:,} conversations of {tokens / count:,.0f} tokens, with equal ids and labels"
    harness.report(title, ["Whole command", "Seconds", "x TRL", "Heap, MB"], table)
    harness.headline(
        f"Labelling {count:,} conversations",
        f"{count / whole.seconds:,.0f} a second",
        peers={"TRL": peer.seconds / whole.seconds},
        whole=whole,
        tenth=tenth,
    )


if __name__ == "__main__":
    main()
