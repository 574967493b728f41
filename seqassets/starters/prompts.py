"""A sample of synthetic instructions: small tasks on made-up lists and delivery logs."""

import json
import random
from pathlib import Path

NOTE = (
    "The instructions are synthetic, and distilgpt2's tokenizer is a stand-in. For real use, name "
    "the tokenizer of your model: for MLPerf, EleutherAI/gpt-j-6B."
)

_GOODS = ("apples", "bricks", "candles", "drums", "engines", "flags", "gloves", "hammers", "kites")
_TOWNS = ("Ashford", "Brookside", "Clearwater", "Dunmore", "Eastwick", "Fairview")


def write_sample(folder: Path) -> None:
    draw = random.Random(0)
    tasks = (_first_delivery, _sorting, _sum)
    rows = (tasks[number % len(tasks)](draw) for number in range(300))
    keys = ("instruction", "input", "output")
    lines = [json.dumps(dict(zip(keys, row, strict=True))) for row in rows]
    (folder / "synthetic_instructions.jsonl").write_text("\n".join(lines) + "\n")


def _first_delivery(draw: random.Random) -> tuple[str, str, str]:
    """Some logs are too long, to show what becomes of them."""
    stops = [(draw.choice(_GOODS), draw.choice(_TOWNS)) for _ in range(draw.randint(2, 12))]
    log = " ".join(f"A van took {draw.randint(2, 90)} {goods} to {town}." for goods, town in stops)
    return "Where did the first van go?", log, f"It went to {stops[0][1]}."


def _sorting(draw: random.Random) -> tuple[str, str, str]:
    words = draw.sample(_GOODS, draw.randint(3, 6))
    return "Put these words in alphabetical order.", ", ".join(words), ", ".join(sorted(words))


def _sum(draw: random.Random) -> tuple[str, str, str]:
    first, second = draw.randint(10, 999), draw.randint(10, 999)
    return f"Add {first} and {second}.", "", f"The sum is {first + second}."
