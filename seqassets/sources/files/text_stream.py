"""Streams a text file in blocks of a few megabytes."""

import codecs
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from seqassets.errors import SeqassetsError
from seqassets.sources.chunk import Chunk, Skipped
from seqassets.sources.files.decoding import (
    Read,
    as_strings,
    count_line_ends,
    decode,
    line_offsets,
    with_line_feeds,
)
from seqassets.sources.files.opening import Decompressed, open_file, read_ahead
from seqassets.sources.files.source_file import SourceFile
from seqassets.sources.formats import suffix_of
from seqassets.sources.ranges import FileRange, NotDivisible

BLOCK_BYTES = 4 << 20
# A malformed line costs a Python object, however short it is.
_BLOCK_LINES = 200_000
_LEADING_MARKS = re.compile(rb"^(\xef\xbb\xbf)+", re.MULTILINE)
_WEB_PAGE = re.compile(
    rb"(?>\s|<\?xml.*?>|<!--.*?-->)*+<(!doctype\s+html|html[\s>]|head[\s>]|Error>\s*<Code>)",
    re.IGNORECASE | re.DOTALL,
)
_WEB_PAGE_WITHIN = 4096
_PEEK_BYTES = 1 << 16


@dataclass(frozen=True)
class Block:
    """A few megabytes of a text file."""

    data: bytes
    """UTF-8, with LF for every line end."""
    line: int
    """The number of its first line."""
    last: bool

    @cached_property
    def offsets(self) -> NDArray[np.int32]:
        """Where each line starts, and then where the last one ends."""
        return line_offsets(self.data)

    def without_leading_marks(self) -> "Block":
        """Joined files leave byte-order marks at the starts of lines."""
        starts = self.offsets[:-1]
        suspects = starts[np.frombuffer(self.data, np.uint8)[starts] == codecs.BOM_UTF8[0]]
        if any(self.data.startswith(codecs.BOM_UTF8, start) for start in suspects.tolist()):
            return replace(self, data=_LEADING_MARKS.sub(b"", self.data))
        return self

    def lines(self) -> pa.StringArray:
        """The lines with their line ends, not copied."""
        return as_strings(self.data, self.offsets)

    def filled_lines(self) -> tuple[pa.StringArray, NDArray[np.int64]]:
        """The lines that are not blank, and their numbers."""
        lines = self.lines()
        kept = np.flatnonzero(~mask(pc.utf8_is_space(lines)))
        return lines if len(kept) == len(lines) else lines.take(kept), self.line + kept


class TextStream:
    """An open text file. Its reader takes blocks, and hands back what it cannot finish yet.

    With a `range`, the blocks are that range's, and `peek` still shows the start of the file.
    """

    def __init__(
        self, file: SourceFile, handle: BinaryIO, range: FileRange | None, *, is_table: bool
    ) -> None:
        self.file, self.range = file, range
        self.warnings: list[str] = []
        self._handle, self._is_table = handle, is_table
        content = Decompressed(file, handle)
        size = min(BLOCK_BYTES, _PEEK_BYTES) if range else BLOCK_BYTES
        self._pieces = self._decoded(content.read, size, file.settings.encoding, 1)
        self._is_compressed = content.is_compressed
        self._unread = b""
        self._line = 1
        """The number of the first unread line."""
        self._lines_pushed_back = 0
        self._ended = False

    def peek(self, size: int) -> Block:
        """The first `size` bytes, which stay unread."""
        self._fill(size + 1)
        return Block(self._unread[:size], 1, len(self._unread) <= size)

    def is_web_page(self) -> bool:
        """Whether the file opens as HTML does, or as a bucket's refusal. Ask before any block."""
        self._fill(1)
        return bool(_WEB_PAGE.match(self._unread, 0, _WEB_PAGE_WITHIN))

    def blocks(self, *, whole_lines: bool = True) -> Iterator[Block]:
        """At least one block. With `whole_lines`, each ends with a line end or is empty."""
        if self.range:
            self._go_to(self.range)
        self._fill(BLOCK_BYTES)
        if self._is_compressed and not self._ended:
            self._pieces = read_ahead(self._pieces)
        while True:
            data = self._unread
            if whole_lines and self._ended and data and not data.endswith(b"\n"):
                data += b"\n"
            cut = data.rfind(b"\n") + 1 if whole_lines else len(data)
            is_last = self._ended and (not self.range or self.range.is_last)
            block = Block(data[:cut], self._line, is_last)
            most_lines = max(_BLOCK_LINES, 2 * self._lines_pushed_back)
            if has_more := whole_lines and len(block.offsets) > most_lines + 1:
                cut = int(block.offsets[most_lines])
                block = Block(data[:cut], self._line, last=False)
            self._unread, self._lines_pushed_back = data[cut:], 0
            block = block.without_leading_marks() if whole_lines else block
            if whole_lines and cut > self.file.settings.max_record_bytes:
                numbers = block.line + np.arange(len(block.offsets))
                self.check_sizes(np.diff(block.offsets) - 1, numbers)
            self._line += len(block.offsets) - 1
            yield block
            if has_more:
                continue
            if self._ended and self._unread and not block.last:
                raise NotDivisible
            if self._ended:
                return
            if len(self._unread) > self.file.settings.max_record_bytes + 1:
                raise self.too_large(self._line)
            # Doubling keeps a long record from being scanned once for every block of it.
            self._fill(len(self._unread) + max(len(self._unread), BLOCK_BYTES))

    def push_back(self, tail: bytes) -> None:
        """Put a block's unfinished last record at the start of the next block."""
        self._unread = tail + self._unread
        self._lines_pushed_back = count_line_ends(tail)
        self._line -= self._lines_pushed_back

    def chunk(
        self, rows: pa.RecordBatch, lines: ArrayLike, skipped: Sequence[Skipped] = ()
    ) -> Chunk:
        warnings = tuple(self.warnings)
        # The thread that reads ahead may have added one since.
        del self.warnings[: len(warnings)]
        return Chunk(rows, np.asarray(lines, np.int64), skipped, warnings, self._handle.tell())

    def check_sizes(self, sizes: ArrayLike, lines: ArrayLike) -> None:
        over = np.flatnonzero(np.asarray(sizes) > self.file.settings.max_record_bytes)
        if len(over):
            raise self.too_large(np.asarray(lines)[over[0]])

    def too_large(self, line: int) -> SeqassetsError:
        limit = self.file.settings.max_record_bytes
        size = f"{limit >> 20} MB" if limit % (1 << 20) == 0 else f"{limit:,} bytes"
        return SeqassetsError(
            f"{self.file.name}, line {line} starts a record over the limit of {size}. Look for "
            "an unclosed quote or the wrong format:, or raise max_record_bytes:."
        )

    def _go_to(self, range: FileRange) -> None:
        def read(size: int) -> bytes:
            return self._handle.read(min(size, range.stop - self._handle.tell()))

        self._handle.seek(range.start)
        self._unread, self._line, self._ended = b"", range.line, False
        # Only a pass over the whole file can choose another encoding.
        self._pieces = self._decoded(read, BLOCK_BYTES, "utf-8", range.line)

    def _decoded(self, read: Read, size: int, encoding: str | None, line: int) -> Iterator[bytes]:
        pieces = decode(self.file.name, read, size, encoding, self.warnings.append)
        return with_line_feeds(pieces, self.file, line, is_table=self._is_table)

    def _fill(self, size: int) -> None:
        parts, held = [self._unread], len(self._unread)
        while held < size and not self._ended:
            if (piece := next(self._pieces, None)) is None:
                self._ended = True
            else:
                parts.append(piece)
                held += len(piece)
        self._unread = b"".join(parts)


@contextmanager
def open_text(
    file: SourceFile,
    range: FileRange | None = None,
    *,
    takes_html: bool = False,
    is_table: bool = False,
) -> Iterator[TextStream]:
    """Open a file of any text format.

    A failed download often leaves a web page under the data's name. That is an error, unless the
    reader `takes_html` and the settings or the suffix show that it is meant.
    """
    with open_file(file) as handle:
        stream = TextStream(file, handle, range, is_table=is_table)
        is_meant = file.settings.format or suffix_of(file.path) in (".html", ".htm", ".xhtml")
        if stream.is_web_page() and not (takes_html and is_meant):
            other = ", or set format: text if its HTML is the data" if takes_html else ""
            raise SeqassetsError(
                f"{file.name} is a web page. Download the raw file instead{other}."
            )
        yield stream


def mask(condition: pa.BooleanArray) -> NDArray[np.bool_]:
    """An Arrow condition as a NumPy one; null is false."""
    return np.asarray(condition.fill_null(False).to_numpy(zero_copy_only=False), bool)


def malformed(line: int, cause: str, record: str) -> Skipped:
    value = f"{cause}: {record[:300].strip()}"
    return Skipped(int(line), "malformed", value if len(value) <= 200 else value[:197] + "...")
