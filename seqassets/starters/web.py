"""A WARC file of synthetic web pages, with the faults of a real crawl, and a benchmark of sums."""

import gzip
import html
import json
import random
import uuid
from pathlib import Path

NOTE = (
    "The pages and the benchmark are synthetic, and some pages have faults for the stages to "
    'find. The recipe needs: pip install ".[crawl,language]"'
)

_PAGES, _QUESTIONS = 400, 40
_BLOCKED = "casino.example"
_NAMES = ("Ada", "Boris", "Chen", "Dalia", "Emil", "Farah", "Goran", "Hana", "Ivo", "Juno")
_GOODS = ("apples", "bricks", "candles", "drums", "flags", "gloves", "hammers", "kites", "lamps")
# A sentence takes one phrase of each, so that few runs of words recur.
_PHRASES = (
    "Last spring|This year|On Monday|After dark|Once again|In March|By noon|Until now|Soon|Later",
    "the council|a farmer|our school|the library|two students|the museum|a builder|the choir"
    "|local anglers|the baker|some neighbours|her uncle|the mayor|several nurses",
    "repaired|painted|measured|opened|visited|described|cleaned|bought|sketched|inspected|found"
    "|praised|restored|photographed",
    "a wooden|the oldest|a narrow|that famous|an empty|the second|a modest|another|the ruined"
    "|a handsome|one small|the northern",
    "bridge|chapel|garden|workshop|mill|tower|orchard|barn|theatre|ferry|fountain|cottage|pier",
    "near the|beside the|behind the|close to the|north of the|across from the|beyond the|above the",
    "river|station|harbour|market|forest|castle|canal|quarry|airfield|reservoir|green|hospital",
    "with great care|and wrote about it|to much applause|with borrowed tools|despite heavy rain"
    "|and thanked everyone|without any help|for a wager|ahead of schedule|and went home",
)
_FOREIGN = (
    "Der Fluss stieg in der Nacht, und am Morgen standen {} Felder unter Wasser.",
    "La rivière a monté pendant la nuit, et le matin {} champs étaient sous l'eau.",
    "El río creció durante la noche, y por la mañana había {} campos bajo el agua.",
)


def write_sample(folder: Path) -> None:
    pages, questions = sample()
    # As in Common Crawl, each record is compressed by itself.
    records = (gzip.compress(_record(url, text), mtime=0) for url, text in pages.items())
    (folder / "synthetic_crawl.warc.gz").write_bytes(b"".join(records))
    lines = (f"{json.dumps({'question': question})}\n" for question in questions)
    (folder / "synthetic_benchmark.jsonl").write_text("".join(lines))
    (folder / "blocked_domains.txt").write_text(f"# One domain to a line.\n{_BLOCKED}\n")


def sample() -> tuple[dict[str, str], list[str]]:
    """The text of each page by its URL, and the benchmark's questions."""
    draw = random.Random(0)
    questions = [_question(draw) for _ in range(_QUESTIONS)]
    articles: list[str] = []
    pages = {}
    for number in range(1, _PAGES + 1):
        host, text = "news.example", _article(draw, draw.randint(4, 7))
        if number % 5 == 0:
            text = _faulty_page(draw, number // 5, draw.choice(articles), draw.choice(questions))
        elif number % 50 == 1:
            host = f"www.{_BLOCKED}"
        elif number % 50 == 2:
            text += f"\nSend your own story to {draw.choice(_NAMES).lower()}@{host} before Friday."
        else:
            articles.append(text)
        pages[f"https://{host}/page/{number}"] = text
    return pages, questions


def _record(url: str, text: str) -> bytes:
    paragraphs = "".join(f"<p>{html.escape(line)}</p>\n" for line in text.splitlines())
    response = (
        "HTTP/1.1 200 OK\r\nContent-Type: text/html; charset=utf-8\r\n\r\n"
        "<!doctype html><html><head><title>The Valley News</title></head><body>\n"
        '<nav><a href="/">Home</a> <a href="/weather">Weather</a></nav>\n'
        f"<article>\n{paragraphs}</article>\n<footer>All rights reserved.</footer></body></html>"
    ).encode()
    header = (
        "WARC/1.0\r\nWARC-Type: response\r\nWARC-Date: 2024-01-01T00:00:00Z\r\n"
        f"WARC-Record-ID: <{uuid.uuid5(uuid.NAMESPACE_URL, url).urn}>\r\n"
        f"WARC-Target-URI: {url}\r\n"
        "Content-Type: application/http; msgtype=response\r\n"
        f"Content-Length: {len(response)}\r\n\r\n"
    )
    return header.encode() + response + b"\r\n\r\n"


def _faulty_page(draw: random.Random, number: int, earlier: str, question: str) -> str:
    """The faults take turns."""
    faults = (
        f"Shared by {draw.choice(_NAMES)} from another site.\n{earlier}",
        " ".join([draw.choice(_FOREIGN).format(number)] * 5),
        f"{_article(draw, 2)}\nHere is the puzzle of the week. {question}\n{_article(draw, 2)}",
        f"{_sentence(draw)} {_sentence(draw)} Sign in to read the rest of this story.",
        earlier.replace(" the ", " that ", 1),
        "\n".join([f"Order your {draw.choice(_GOODS)} today, and get the second box free."] * 12),
        f"{_article(draw, 4)}\nLorem ipsum dolor sit amet, and the rest will follow.",
    )
    return faults[number % len(faults)]


def _article(draw: random.Random, paragraphs: int) -> str:
    return "\n".join(" ".join(_sentence(draw) for _ in range(3)) for _ in range(paragraphs))


def _sentence(draw: random.Random) -> str:
    return " ".join(draw.choice(choices.split("|")) for choices in _PHRASES) + "."


def _question(draw: random.Random) -> str:
    (giver, taker), goods = draw.sample(_NAMES, 2), draw.choice(_GOODS)
    return (
        f"{giver} has {draw.randint(50, 99)} {goods} and gives {draw.randint(2, 20)} of them to "
        f"{taker}, who then sells {draw.randint(2, 9)} boxes. How many {goods} does {giver} keep?"
    )
