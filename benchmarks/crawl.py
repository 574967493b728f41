"""WARC files to text, and a list of millions of domains, as whole commands beside datatrove."""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import harness
import numpy as np
from fastwarc.warc import ArchiveIterator, WarcRecordType
from isal import igzip

import seqassets

FILES = WORKERS = os.cpu_count() or 1
PEER = str(Path(__file__).with_name("crawl_peer.py"))


def write_crawl(folder: Path, pages: int) -> Path:
    """100 real pages again and again, under new addresses, with Common Crawl's headers."""
    with harness.real_data("text/warc/articles.warc.gz").open("rb") as file:
        records = ArchiveIterator(file, WarcRecordType.response, parse_http=False)
        blocks = [record.reader.read() for record in records]
    folder.mkdir()
    for part, numbers in enumerate(np.array_split(np.arange(pages), FILES)):
        with (folder / f"{part}.warc.gz").open("wb") as file:
            for number in numbers:
                block = blocks[number % len(blocks)]
                header = (
                    f"WARC/1.0\r\nWARC-Type: response\r\nWARC-Record-ID: <urn:page:{number}>\r\n"
                    f"WARC-Target-URI: https://example.org/{number}\r\n"
                    "WARC-Date: 2024-01-01T00:00:00Z\r\nWARC-Identified-Payload-Type: text/html\r\n"
                    "Content-Type: application/http; msgtype=response\r\n"
                    f"Content-Length: {len(block)}\r\n\r\n"
                )
                file.write(igzip.compress(header.encode() + block + b"\r\n\r\n"))
    return folder


def write_urls(folder: Path, count: int, domains: int) -> Path:
    """One in ten is below a listed domain."""
    folder.mkdir()
    sites = np.random.default_rng(0).integers(10 * domains, size=count)
    for part, own in enumerate(np.array_split(sites, FILES)):
        with (folder / f"{part}.jsonl").open("w") as file:
            for n, site in enumerate(own.tolist()):
                url = f"https://www.site-{site}.com/news/{part}/story-{n}"
                file.write(f'{{"url": "{url}", "text": "A page."}}\n')
    return folder


def build(source: Path, stage: dict[str, Any]) -> tuple[harness.Measured, dict[str, str]]:
    with tempfile.TemporaryDirectory() as name:
        project = harness.define(Path(name), {"path": str(source)}, done=stage)
        whole = harness.build(project, "--workers", str(WORKERS))
        rows = seqassets.open(project).asset("p/done").arrow("train")
        return whole, dict(zip(rows["url"].to_pylist(), rows["text"].to_pylist(), strict=True))


def compare(
    job: str, unit: str, count: int, sources: list[Path], stage: dict[str, Any], *more: str
) -> None:
    """`sources` are the whole input and a tenth of it."""
    (whole, rows), (tenth, _) = (build(source, stage) for source in sources)
    with tempfile.TemporaryDirectory() as output:
        name = stage.get("extractor", stage["use"])
        peer = harness.run(
            [sys.executable, PEER, name, str(sources[0]), output, str(WORKERS), *more]
        )
        files = Path(output, "rows").iterdir()
        theirs = (json.loads(line) for file in files for line in file.read_bytes().splitlines())
        assert rows == {row["metadata"]["url"]: row["text"] for row in theirs}, "the rows differ"
    harness.headline(
        job,
        f"{count / whole.seconds:,.0f} {unit}/s",
        peers={"datatrove": peer.seconds / whole.seconds},
        whole=whole,
        tenth=tenth,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=4000)
    parser.add_argument("--urls", type=int, default=1_000_000)
    parser.add_argument("--domains", type=int, default=4_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        crawls = [write_crawl(folder / f"crawl{n}", options.pages // n) for n in (1, 10)]
        for extractor in ("trafilatura", "resiliparse"):
            stage = {"use": "extract", "column": "html", "extractor": extractor}
            compare(f"WARC to text, {extractor}", "pages", options.pages, crawls, stage)
        listed = folder / "domains.txt"
        with listed.open("w") as file:
            file.writelines(f"site-{number}.com\n" for number in range(options.domains))
        urls = [
            write_urls(folder / f"urls{n}", options.urls // n, options.domains) for n in (1, 10)
        ]
        stage = {"use": "url_filter", "column": "url", "domains": str(listed)}
        job = f"url_filter, {options.domains:,} domains"
        compare(job, "URLs", options.urls, urls, stage, str(listed))


if __name__ == "__main__":
    main()
