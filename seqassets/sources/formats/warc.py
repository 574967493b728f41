"""Web crawls. A row is an HTML page of a WARC file, or the text of one in a WET file.

fastwarc parses each record. The file is cut into records here, because the library's iterator
takes a cut-off file for a whole one, and cannot go on after a broken record without losing others.
"""

import codecs
import re
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from seqassets.errors import SeqassetsError, import_extra
from seqassets.sources.chunk import Chunk, Skipped
from seqassets.sources.files import text_stream
from seqassets.sources.files.opening import Decompressed, no_bytes, open_file, read_ahead
from seqassets.sources.files.source_file import SourceFile, format_by_name
from seqassets.sources.request import Request

if TYPE_CHECKING:
    from fastwarc.warc import WarcRecord

_MOST_RECORDS = 4096
_HEADER_BYTES = 1 << 16
_START = re.compile(rb"WARC/\d\.\d+\r?\n")
_HEADER = re.compile(_START.pattern + rb"(?:[^\r\n][^\n]*\n)*\r?\n")
_LENGTH = re.compile(rb"(?im)^content-length:[ \t]*(\d{1,18})\s*$")
_LINE_ENDS = re.compile(rb"[\r\n]*")
# A record ends with two line ends. Some crawlers count one of them in its length, or write none.
_END = re.compile(rb"\r\n\r\n|[\r\n]*(?:WARC/\d|\Z)")

_HTML_TYPES = ("text/html", "application/xhtml+xml")
_HTML_START = re.compile(rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|!--|\?xml)")
_META_CHARSET = re.compile(
    rb"""(?i)<(?:meta|\?xml)[^<>]*?(?:charset|encoding)\s*=["'\s]*([\w-]+)"""
)
_CHARSET = re.compile(r"""(?i)charset\s*=["'\s]*([\w-]+)""")
# Browsers read these labels as the larger sets, and pages count on it.
_SUPERSETS = {"shift_jis": "cp932", "euc_kr": "cp949", "gbk": "gb18030", "big5": "big5hkscs"}


class _Page(NamedTuple):
    number: int
    url: str | None
    date: str | None
    content: bytes
    """In UTF-8."""


class _NoPage(Exception):
    """Its arguments are the reason for setting the record aside, and what to show of it."""


def read(request: Request) -> Iterator[Chunk]:
    file = request.file
    for module in ("fastwarc", "resiliparse"):
        import_extra(module, "crawl")
    with open_file(file) as handle:
        content = Decompressed(file, handle)
        blocks = read_ahead(iter(partial(content.read, text_stream.BLOCK_BYTES), b""))
        reader = _PageReader(file)
        waiting: list[_Page | Skipped] = []
        size = 0
        with closing(blocks):  # type: ignore[type-var]
            for number, record in _Records(file, blocks):
                page = record if isinstance(record, Skipped) else reader.page(number, record)
                waiting.append(page)
                size += len(page.content) if isinstance(page, _Page) else 0
                if size >= text_stream.BLOCK_BYTES or len(waiting) == _MOST_RECORDS:
                    yield _chunk(waiting, reader.column, handle.tell())
                    waiting, size = [], 0
        yield _chunk(waiting, reader.column, handle.tell())


def _chunk(records: list[_Page | Skipped], column: str, position: int) -> Chunk:
    pages = [record for record in records if isinstance(record, _Page)]
    numbers, *columns = ([page[field] for page in pages] for field in range(len(_Page._fields)))
    return Chunk(
        pa.record_batch(columns, pa.schema(dict.fromkeys(("url", "date", column), pa.string()))),
        np.array(numbers, np.int64),
        [record for record in records if isinstance(record, Skipped)],
        position=position,
    )


class _Records:
    """The bytes of each record, with its number from 1. A broken one reaches to the next header."""

    def __init__(self, file: SourceFile, blocks: Iterator[bytes]) -> None:
        self._file, self._blocks, self._unread, self._number = file, blocks, bytearray(), 0

    def __iter__(self) -> Iterator[tuple[int, bytes | Skipped]]:
        self._fill(_HEADER_BYTES)
        if not self._unread:
            raise SeqassetsError(no_bytes(self._file, "WARC"))
        if not _START.search(self._unread, 0, _HEADER_BYTES):
            raise SeqassetsError(
                f"{self._file.name} is not a WARC file: it does not start with a line such as "
                "WARC/1.0. Check format:, or download the file again."
            )
        while self._fill(_HEADER_BYTES) or self._unread:
            if line_ends := _LINE_ENDS.match(self._unread).end():  # type: ignore[union-attr]
                del self._unread[:line_ends]
            else:
                self._number += 1
                yield self._number, self._next()

    def _next(self) -> bytes | Skipped:
        header = _HEADER.match(self._unread, 0, _HEADER_BYTES)
        if not (header and (length := _LENGTH.search(header[0]))):
            is_cut = not header and b"WARC/".startswith(self._unread[:5])
            return self._broken("no WARC header with a Content-Length", is_cut_if_last=is_cut)
        size, limit = header.end() + int(length[1]), self._file.settings.max_record_bytes
        if size > limit:
            self._discard(size)
            return Skipped(self._number, "too large", _too_large(limit))
        self._fill(size + _HEADER_BYTES)
        is_short = len(self._unread) < size
        if is_short or not _END.match(self._unread, size):
            return self._broken("a wrong Content-Length", is_cut_if_last=is_short)
        record = bytes(memoryview(self._unread)[:size])
        del self._unread[:size]
        return record

    def _broken(self, cause: str, *, is_cut_if_last: bool) -> Skipped:
        shown = " ".join(self._unread[:200].decode(errors="replace").split())
        while not (found := _START.search(self._unread, 1)):
            # The next header may start in the last bytes of this block.
            del self._unread[:-16]
            if not self._fill(len(self._unread) + 1):
                break
        if not found and is_cut_if_last:
            raise self._cut_off()
        del self._unread[: found.start() if found else None]
        return Skipped(self._number, "malformed", f"{cause}: {shown}")

    def _fill(self, size: int) -> bool:
        while len(self._unread) < size and (block := next(self._blocks, b"")):
            self._unread += block
        return len(self._unread) >= size

    def _discard(self, size: int) -> None:
        while size > len(self._unread):
            size -= len(self._unread)
            self._unread.clear()
            if not self._fill(1):
                raise self._cut_off()
        del self._unread[:size]

    def _cut_off(self) -> SeqassetsError:
        return SeqassetsError(
            f"{self._file.name} ends in the middle of record {self._number:,}, so it was cut off. "
            "Copy or download it again."
        )


class _PageReader:
    """Turns records into pages. The first response or conversion says which kind the file holds."""

    def __init__(self, file: SourceFile) -> None:
        self._limit = file.settings.max_record_bytes
        self._kind = "conversion" if format_by_name(file) == "wet" else None

    @property
    def column(self) -> str:
        return "text" if self._kind == "conversion" else "html"

    def page(self, number: int, data: bytes) -> _Page | Skipped:
        url = None
        try:
            record = _parsed(data)
            # Some releases of wget put the address in angle brackets.
            url = (record.headers.get("WARC-Target-URI") or "").strip("<>") or None
            kind = (record.headers.get("WARC-Type") or "").lower()
            if kind in ("response", "conversion"):
                self._kind = self._kind or kind
            if kind != self._kind:
                raise _NoPage("not a page", f"a {kind} record")
            if kind == "response":
                content = self._html(record, data)
            else:
                content = _as_utf8(record.reader.read(), record.headers.get("Content-Type"))
            if not content or content.isspace():
                raise _NoPage("empty", "no content")
        except (_NoPage, OSError) as error:
            reason, cause = error.args if isinstance(error, _NoPage) else ("malformed", str(error))
            value = f"{cause}: {url[:200]}" if url else cause
            return Skipped(number, reason, value, reason in ("malformed", "too large"))
        return _Page(number, url, record.headers.get("WARC-Date"), content)

    def _html(self, record: "WarcRecord", data: bytes) -> bytes:
        if not record.is_http:
            raise _NoPage("not HTML", record.headers.get("Content-Type") or "not HTTP")
        record.parse_http("none", _HEADER_BYTES, quirks_mode=True)
        headers = record.http_headers
        if headers is None or headers.status_code is None:
            raise _NoPage("malformed", "no HTTP status")
        if headers.status_code != 200:
            raise _NoPage("not status 200", str(headers.status_code))
        declared = headers.get("Content-Type")
        # A crawler that has looked at the content knows better than the server.
        kind = record.headers.get("WARC-Identified-Payload-Type") or declared
        if kind and not kind.strip().lower().startswith(_HTML_TYPES):
            raise _NoPage("not HTML", kind)
        body = record.reader.read()
        # Some crawlers store the decoded body under the headers of the encoded one.
        is_encoded = "Transfer-Encoding" in headers or "Content-Encoding" in headers
        if is_encoded and not body[:1024].removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"<"):
            body = self._decoded(data, (headers.get("Content-Encoding") or "").strip().lower())
        if len(body) > self._limit:
            raise _NoPage("too large", _too_large(self._limit))
        if not kind and not _HTML_START.match(body):
            raise _NoPage("not HTML", "no Content-Type")
        return _as_utf8(body, declared)

    def _decoded(self, data: bytes, encoding: str) -> bytes:
        """The body without its chunking and compression, or enough to show that it is too large."""
        record = _parsed(data)
        record.parse_http("all" if encoding in ("br", "zstd") else "transfer", _HEADER_BYTES, True)
        body = b"".join(_up_to(record, self._limit))
        if encoding not in ("gzip", "x-gzip", "deflate") or body.startswith(b"<"):
            return body
        # fastwarc would miss the end of a cut-off stream, and refuse deflate without its header.
        for window_bits in (zlib.MAX_WBITS | 32, -zlib.MAX_WBITS):
            with suppress(zlib.error):
                stream = zlib.decompressobj(window_bits)
                page = stream.decompress(body, self._limit + 1)
                if stream.eof or len(page) > self._limit or "WARC-Truncated" in record.headers:
                    return page
        raise _NoPage("malformed", f"a cut-off or damaged {encoding} body")


def _parsed(data: bytes) -> "WarcRecord":
    from fastwarc.warc import WarcRecord

    return WarcRecord.from_bytes(data)


def _up_to(record: "WarcRecord", limit: int) -> Iterator[bytes]:
    while limit >= 0 and (block := record.reader.read(1 << 20)):
        limit -= len(block)
        yield block


def _too_large(limit: int) -> str:
    return f"over {limit:,} bytes; raise max_record_bytes to read it"


def _as_utf8(body: bytes, content_type: str | None) -> bytes:
    """Servers often name a wrong charset, but text in another is hardly ever valid UTF-8."""
    if body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return body.decode("utf-16", "replace").encode()
    # ISO-2022-JP and UTF-16 can pass for UTF-8, but have escapes or zero bytes.
    may_be_utf8 = b"\x1b$" not in body if b"\x1b" in body else b"\0" not in body[:2]
    if may_be_utf8:
        with suppress(UnicodeDecodeError):
            body.decode()
            return body.removeprefix(codecs.BOM_UTF8)
    for encoding in _charsets(body, content_type, may_be_utf8):
        with suppress(LookupError):
            text = body.decode(_SUPERSETS.get(encoding, encoding), "replace")
            # A few bad bytes, as at the end of a page that the crawler cut, are shown as U+FFFD.
            beyond_ascii = len(text) - len(text.encode("ascii", "ignore"))
            if 2 * text.count("\ufffd") <= beyond_ascii:
                return text.removeprefix("\ufeff").encode()
    raise _NoPage("malformed", "not text in any charset")


def _charsets(body: bytes, content_type: str | None, may_be_utf8: bool) -> Iterator[str]:
    """Those to try, in order: UTF-8, the server's, the page's own, and a guess from its bytes."""
    from resiliparse.parse.encoding import detect_encoding, map_encoding_to_html5

    if may_be_utf8:
        yield "utf-8"
    labels = _CHARSET.findall(content_type or "")
    labels += map(bytes.decode, _META_CHARSET.findall(body, 0, _HEADER_BYTES)[:1])
    yield from filter(None, (map_encoding_to_html5(label, False) for label in labels))
    yield detect_encoding(body) or "utf-8"
