import re
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from seqassets.stage_api import Limit, Output, Stage, Task, TextColumn, import_extra

# libxml2 stops at this depth, and trafilatura then gives the text so far as if it were all.
_MAX_DEPTH = 256
# The first two characters of tags that are often left open, such as <br>, <li> and <p>.
_OFTEN_OPEN = np.frombuffer(b"brhriminlimeoppasop>p ", "<u2")
_LOWER_CASE = 0x20
_FORMATTING = re.compile(rb"(?i)<(/?)(?:b|big|code|em|font|i|s|small|strike|strong|tt|u)\b([^<>]*)")


class Extract(Stage):
    """One row of the input, with the main text of its page in the place of the HTML."""

    version = 1

    column: TextColumn
    output: str = "text"
    extractor: Literal["trafilatura", "resiliparse"] = "trafilatura"
    max_bytes: int = Field(8 << 20, ge=1)
    max_tags: int = Field(50_000, ge=1)
    """These bound the work on a page. A limit on time would give other rows on another machine."""

    def prepare(self) -> None:
        import_extra("lxml", "crawl")
        # trafilatura imports a downloader, which warns that it cannot use SOCKS proxies.
        with warnings.catch_warnings(action="ignore"):
            import_extra(self.extractor, "crawl")

    def build(self, task: Task, out: Output) -> None:
        for batch in task.batches(columns=[self.column]):
            batch = out.keep_filled(batch, self.column)
            texts = []
            for origin, page in zip(batch.origins, batch.rows[self.column], strict=True):
                try:
                    texts.append(self._text_of(page))
                except _NoText as problem:
                    reason, shown = problem.args
                    out.set_aside([origin], reason, [shown])
                    texts.append("")
                task.report((origin + 1) / task.row_count)
            found = pa.record_batch({self.output: pa.array(filter(None, texts), pa.string())})
            kept = batch.filter(pa.array(map(bool, texts), pa.bool_()))
            out.add_columns(kept, found, without=[self.column])

    def reject_limits(self, schema: pa.Schema) -> Sequence[Limit]:
        return [
            Limit("too_large", f"max_{unit}", most, f"the page's {unit}", figure=rf"(\S+) {unit}")
            for unit, most in (("bytes", self.max_bytes), ("tags", self.max_tags))
        ]

    def _text_of(self, page: pa.StringScalar) -> str:
        data = np.frombuffer(page.as_buffer(), np.uint8)
        if len(data) > self.max_bytes:
            raise _NoText("too_large", f"{len(data):,} bytes, over max_bytes")
        tags = np.flatnonzero(data[:-3] == ord("<"))
        if _may_be_deep(data, tags) and self._is_too_deep(data.tobytes()):
            raise _NoText("too_deep", f"elements are nested over {_MAX_DEPTH} deep")
        if len(tags) > self.max_tags:
            raise _NoText("too_large", f"{len(tags):,} tags, over max_tags")
        html, extract = page.as_py(), self._extract
        try:
            text = extract(html)
        except MemoryError:
            raise
        # The libraries raise errors of many kinds on the pages that they cannot handle.
        except Exception as error:
            raise _NoText("unreadable", f"{type(error).__name__}: {error}"[:200]) from error
        if not text or text.isspace():
            raise _NoText("no_text", f"{len(data):,} bytes of HTML")
        return text

    def _is_too_deep(self, html: bytes) -> bool:
        from lxml import etree

        # resiliparse nests these again in each later paragraph, which can take gigabytes.
        if self.extractor == "resiliparse" and _formatting_left_open(html) > _MAX_DEPTH:
            return True
        parser = etree.HTMLParser(encoding="utf-8")
        etree.fromstring(html, parser)
        return any("Excessive depth" in error.message for error in parser.error_log)

    @cached_property
    def _extract(self) -> Callable[[str], str | None]:
        if self.extractor == "resiliparse":
            from resiliparse.extract.html2text import extract_plain_text

            return partial(extract_plain_text, main_content=True, alt_texts=False)
        import trafilatura
        from trafilatura.settings import Extractor

        from seqassets.stages.crawl import quick_rules

        quick_rules.install()
        # Its `deduplicate` stays off, since it would make a text depend on the pages before it.
        return partial(trafilatura.extract, options=Extractor(precision=True, comments=False))


class _NoText(Exception):
    """Its arguments are the reason for setting the page aside, and what to show of it."""


def _may_be_deep(data: np.ndarray, tags: np.ndarray) -> bool:
    """A rough count of open tags, which spares nearly all pages a second parse."""
    is_end = data[tags + 1] == ord("/")
    first, second = (data[tags + is_end + place] | _LOWER_CASE for place in (1, 2))
    names = first + (second.astype(np.uint16) << 8)
    counts = (first >= ord("a")) & (first <= ord("z")) & ~np.isin(names, _OFTEN_OPEN)
    steps = np.where(is_end[counts], -1, 1)
    depths = np.cumsum(np.append(0, steps))
    # End tags of other names close nothing, so each name is also counted by itself.
    left_open = np.bincount(np.unique(names[counts], return_inverse=True)[1], steps).clip(0).sum()
    return bool(max((depths - np.minimum.accumulate(depths)).max(), left_open) > _MAX_DEPTH // 2)


def _formatting_left_open(html: bytes) -> int:
    """Tags such as <b> that are never closed. HTML5 keeps at most three that are alike."""
    tags = _FORMATTING.findall(html)
    starts = [attributes for slash, attributes in tags if not slash]
    return min(2 * len(starts) - len(tags), 3 * len(set(starts)))
