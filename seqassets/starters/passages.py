"""A sample of synthetic travel diaries, each on a subject of its own."""

import random
import textwrap
from pathlib import Path

NOTE = (
    "The books are synthetic. The first build downloads all-MiniLM-L6-v2, which has 90 MB. For "
    "your own books, change path:."
)

_SIGHTS = {
    "coast": ("a lighthouse", "a wrecked schooner", "a colony of seals", "the herring fleet"),
    "desert": ("a dry well", "a caravan of camels", "a sandstorm", "an oasis of date palms"),
    "mountains": ("a glacier", "a shepherd's hut", "an avalanche", "a pair of eagles"),
}
_PEOPLE = ("Mrs. Okafor", "Dr. Lindqvist", "our guide", "the cook", "young Tomas")
_TIMES = ("At dawn", "Before noon", "Late in the day", "Towards midnight")
_SENTENCES = (
    "{time} we came upon {sight}, some {number} miles from our last camp.",
    "It was {person} who first pointed out {sight}.",
    "I spent {number} minutes on a sketch of {sight}, which {person} thought a poor likeness.",
    "{time} {person} told us a long story about {sight}.",
)


def write_sample(folder: Path) -> None:
    draw = random.Random(0)
    (folder / "books").mkdir()
    for region, sights in _SIGHTS.items():
        paragraphs = []
        for day in range(1, 21):
            sight = draw.choice(sights)
            sentences = [
                sentence.format(
                    sight=sight,
                    time=draw.choice(_TIMES),
                    person=draw.choice(_PEOPLE),
                    number=draw.randrange(3, 60),
                )
                for sentence in draw.sample(_SENTENCES, draw.randrange(2, 5))
            ]
            paragraphs.append(textwrap.fill(" ".join([f"Day {day}.", *sentences])))
        (folder / "books" / f"synthetic_{region}.txt").write_text("\n\n".join(paragraphs) + "\n")
