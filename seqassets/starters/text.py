"""A sample of synthetic restaurant descriptions, in the form of the E2E corpus."""

import random
from pathlib import Path

NOTE = (
    "The restaurant descriptions are synthetic, and are split on whitespace so that they need no "
    "spaCy. For Diffusion-LM's own words, install the text extra and remove splitter:."
)

_FACTS = {
    "name": ("The Copper Kettle", "Marigold", "Harbour Lights", "The Old Forge", "Saffron Yard"),
    "food": ("Greek", "Korean", "Mexican", "Polish", "Thai", "vegetarian"),
    "area": ("old town", "harbour", "market square", "station quarter"),
    "price": ("low", "moderate", "high"),
}
_OPENINGS = (
    "{name} serves {food} food in the {area} .",
    "In the {area} , {name} is known for its {food} cooking .",
    "For {food} dishes , try {name} , close to the {area} .",
)
_CLOSINGS = ("Prices are {price} .", "Expect a {price} bill .", "Guests call its prices {price} .")
_RARE = ("bustling", "candlelit", "snug", "airy", "rustic", "elegant", "noisy", "homely")


def write_sample(folder: Path) -> None:
    draw, seen = random.Random(0), set()
    for split, count in (("train", 1000), ("valid", 250)):
        lines: list[str] = []
        while len(lines) < count:
            facts = {name: draw.choice(values) for name, values in _FACTS.items()}
            text = f"{draw.choice(_OPENINGS)} {draw.choice(_CLOSINGS)}".format(**facts)
            # Real text has rare words, so the sample has a few to show what becomes of them.
            if draw.random() < 0.04:
                text += f" The room is {draw.choice(_RARE)} ."
            source = " | ".join(f"{name} : {value}" for name, value in facts.items())
            if text not in seen:
                seen.add(text)
                lines.append(f"{source}||{text}\n")
        (folder / f"synthetic_restaurants_{split}.txt").write_text("".join(lines))
