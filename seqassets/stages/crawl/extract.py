import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Annotated, Literal

import pyarrow as pa
from pydantic import Field

from seqassets.stage_api import Limit, OnlyFor, Output, Stage, Task, TextColumn, import_extra
from seqassets.stages.crawl.page_shape import MAX_DEPTH, PageShape


class Extract(Stage):
    """One row of the input, with the main text of its page in the place of the HTML."""

    version = 1

    column: TextColumn
    output: str = "text"
    extractor: Literal["trafilatura", "resiliparse"] = "trafilatura"
    max_bytes: int = Field(8 << 20, ge=1)
    max_tags: int = Field(50_000, ge=1)
    max_steps: Annotated[int, OnlyFor("extractor", "trafilatura")] = Field(10**9, ge=1)
    """These bound the work on a page. A limit on time would give other rows on another machine."""

    def libraries(self) -> Sequence[str]:
        return [self.extractor]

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
        limits = {"bytes": self.max_bytes, "tags": self.max_tags, "steps": self.max_steps}
        return [
            Limit("too_large", f"max_{unit}", most, f"the page's {unit}", figure=rf"(\S+) {unit}")
            for unit, most in limits.items()
        ]

    def _text_of(self, page: pa.StringScalar) -> str:
        self._require_limits(page.as_buffer())
        html, extract = page.as_py(), self._extract
        try:
            text = extract(html)
        except MemoryError:
            raise
        # The libraries raise errors of many kinds on the pages that they cannot handle.
        except Exception as error:
            raise _NoText("unreadable", f"{type(error).__name__}: {error}"[:200]) from error
        if not text or text.isspace():
            raise _NoText("no_text", f"{len(page.as_buffer()):,} bytes of HTML")
        return text

    def _require_limits(self, html: pa.Buffer) -> None:
        if len(html) > self.max_bytes:
            raise _NoText("too_large", f"{len(html):,} bytes, over max_bytes")
        shape = PageShape(html)
        if shape.is_too_deep(as_html5=self.extractor == "resiliparse"):
            raise _NoText("too_deep", f"elements are nested over {MAX_DEPTH} deep")
        if shape.tag_count > self.max_tags:
            raise _NoText("too_large", f"{shape.tag_count:,} tags, over max_tags")
        if self.extractor == "trafilatura" and (steps := shape.steps_over(self.max_steps)):
            raise _NoText("too_large", f"{steps:,} steps, over max_steps")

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
