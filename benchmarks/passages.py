"""`chunk` beside `quality`, as whole commands on the same generated pages.

Each also runs on a tenth of the pages, to show whether its memory grows.
"""

import os
from pathlib import Path

import beside_quality
import corpus


def write_pages(folder: Path, size: int) -> None:
    corpus.write_english(folder, size, os.cpu_count() or 1)


def main() -> None:
    parser = beside_quality.option_parser(__doc__)
    parser.add_argument("--tokenizer", default="intfloat/e5-small-v2")
    options = parser.parse_args()
    by_tokens = {"use": "chunk", "tokenizer": options.tokenizer, "size": 200, "overlap": 20}
    stages = {
        "chunk by tokens": by_tokens,
        "chunk by characters": {"use": "chunk", "size": 1000, "overlap": 100},
    }
    beside_quality.compare("Cutting", stages, write_pages, options)


if __name__ == "__main__":
    main()
