"""datatrove's side of crawl.py, as a whole command: JOB INPUT OUTPUT WORKERS [DOMAINS]."""

import sys
from pathlib import Path

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.extractors import Trafilatura
from datatrove.pipeline.extractors.base import BaseExtractor
from datatrove.pipeline.filters import URLFilter
from datatrove.pipeline.readers import JsonlReader, WarcReader
from datatrove.pipeline.writers import JsonlWriter


class Resiliparse(BaseExtractor):
    """datatrove has no step for this extractor."""

    def __init__(self) -> None:
        super().__init__(timeout=60)

    def extract(self, text: str) -> str:
        from resiliparse.extract.html2text import extract_plain_text

        return extract_plain_text(text, main_content=True, alt_texts=False)


class ListedDomains(URLFilter):
    """It reads the list in each task, as datatrove does its own, and fetches nothing."""

    def __init__(self, domains: str) -> None:
        from tldextract import TLDExtract

        super().__init__(use_integrated_lists=False)
        self.tldextractor = TLDExtract(suffix_list_urls=(), cache_dir=None)
        self.domains = domains

    def download_data(self) -> None:
        if not self.block_listed_domains:
            self.block_listed_domains = set(Path(self.domains).read_text().split())


def main(job: str, source: str, output: str, workers: str, domains: str = "") -> None:
    if job == "url_filter":
        steps = [JsonlReader(source), ListedDomains(domains)]
    else:
        # Its default of one second would drop pages on a busy machine.
        slow = Trafilatura(deduplicate=False, timeout=60)
        steps = [WarcReader(source), slow if job == "trafilatura" else Resiliparse()]
    steps.append(JsonlWriter(f"{output}/rows", compression=None))
    count = int(workers)
    LocalPipelineExecutor(steps, count, count, f"{output}/logs", start_method="fork").run()


if __name__ == "__main__":
    main(*sys.argv[1:])
