"""The stages that edit text beside `quality`, as whole commands on the same generated pages.

Every page gets a menu and a footer that many share, and one in ten an e-mail and an IP address.
Each stage also runs on a tenth of the pages, to show whether its memory grows.
"""

import json
import os
from pathlib import Path

import beside_quality
import corpus

SITES = 1000


def write_pages(folder: Path, size: int) -> None:
    for path in corpus.write_english(folder, size, os.cpu_count() or 1):
        with path.open() as plain, path.with_suffix(".new").open("w") as framed:
            for number, line in enumerate(plain):
                row, site = json.loads(line), number % SITES
                contact = f"Write to reader{number}@mail.org, or see 8.8.{site % 256}.8 today.\n"
                footer = f"{contact * (number % 10 == 0)}All of site {site} is under copyright."
                row["text"] = f"Home | News | About us\n{row['text']}\n{footer}"
                print(json.dumps(row, ensure_ascii=False), file=framed)
        path.with_suffix(".new").replace(path)


def main() -> None:
    options = beside_quality.option_parser(__doc__).parse_args()
    stages = {use: {"use": use} for use in ("dedupe_lines", "mask")}
    beside_quality.compare("Editing", stages, write_pages, options)


if __name__ == "__main__":
    main()
