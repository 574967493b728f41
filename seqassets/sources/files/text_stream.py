"""Streams a text file in blocks of a few megabytes."""

import codecs
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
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
    has_long_lines,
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


@dataclass
class Block:
    """A few megabytes of a text file."""

    data: bytes
    """UTF-8, with LF for every line end."""
    line: int
    """The number of its first line."""
    last: bool
    _offsets: NDArray[np.int32] | None = field(default=None, init=False)
    _count: int | None = field(default=None, init=False)

    # In Python 3.11, `cached_property` makes the threads that read other files wait.
    @property
    def offsets(self) -> NDArray[np.int32]:
        """Where each line starts, and then where the last one ends."""
        if self._offsets is None:
            self._offsets = line_offsets(self.data)
        return self._offsets

    @property
    def count(self) -> int:
        """The number of whole lines. Short ones are much quicker to count than to find."""
        if self._count is None:
            is_long = has_long_lines(self.data)
            self._count = len(self.offsets) - 1 if is_long else count_line_ends(self.data)
        return self._count

    def without_leading_marks(self) -> "Block":
        """Joined files leave byte-order marks at the starts of lines."""
        if codecs.BOM_UTF8[0] not in self.data:
            return self
        starts = self.offsets[:-1]
        suspects = starts[np.frombuffer(self.data, np.uint8)[starts] == codecs.BOM_UTF8[0]]
        if any(self.data.startswith(codecs.BOM_UTF8, start) for start in suspects.tolist()):
            return Block(_LEADING_MARKS.sub(b"", self.data), self.line, self.last)
        return self

    def lines(self) -> pa.StringArray:
        """The lines with their line ends, not copied."""
        return as_strings(self.data, self.offsets)

    def filled_lines(self) -> tuple[pa.StringArray, NDArray[np.int64]]:
        """The lines that are not blank, and their numbers."""
        lines = self.lines()
        kept = np.flatnonzero(~mask(pc.utf8_is_space(lines)))
        return lines if len(kept) == len(lines) else lines.take(kept), self.line + kept


class _Unread:
    """Text that no block has had yet. It stays in its pieces, so a block costs only one copy."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def append(self, piece: bytes) -> None:
        self._pieces.append(piece)
        self._size += len(piece)

    def prepend(self, piece: bytes) -> None:
        self._pieces.insert(0, piece)
        self._size += len(piece)

    def first(self, size: int) -> bytes:
        parts = []
        for piece in self._pieces:
            parts.append(memoryview(piece)[:size])
            size -= len(parts[-1])
        return b"".join(parts)

    def drop(self, size: int) -> None:
        self._size -= size
        rest = []
        for piece in self._pieces:
            if len(piece) > size:
                rest.append(piece[size:])
            size = max(size - len(piece), 0)
        self._pieces = rest

    def end_of_lines(self) -> int:
        """The size of the whole lines."""
        start = self._size
        for piece in reversed(self._pieces):
            start -= len(piece)
            if end := piece.rfind(b"\n") + 1:
                return start + end
        return 0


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
        self._unread = _Unread()
        self._line = 1
        """The number of the first unread line."""
        self._lines_pushed_back = 0
        self._ended = False

    def peek(self, size: int) -> Block:
        """The first `size` bytes, which stay unread."""
        self._fill(size + 1)
        return Block(self._unread.first(size), 1, len(self._unread) <= size)

    def is_web_page(self) -> bool:
        """Whether the file opens as HTML does, or as a bucket's refusal. Ask before any block."""
        self._fill(1)
        return bool(_WEB_PAGE.match(self._unread.first(_WEB_PAGE_WITHIN)))

    def blocks(self, *, whole_lines: bool = True) -> Iterator[Block]:
        """At least one block. With `whole_lines`, each ends with a line end or is empty."""
        if self.range:
            self._go_to(self.range)
        self._fill(BLOCK_BYTES)
        if self._is_compressed and not self._ended:
            self._pieces = read_ahead(self._pieces)
        while True:
            unread = self._unread
            cut = unread.end_of_lines() if whole_lines else len(unread)
            if self._ended and cut < len(unread):
                unread.append(b"\n")
                cut = len(unread)
            is_last = self._ended and (not self.range or self.range.is_last)
            block = Block(unread.first(cut), self._line, is_last)
            most_lines = max(_BLOCK_LINES, 2 * self._lines_pushed_back)
            if has_more := whole_lines and block.count > most_lines:
                cut = int(block.offsets[most_lines])
                block = Block(block.data[:cut], self._line, last=False)
            unread.drop(cut)
            self._lines_pushed_back = 0
            block = block.without_leading_marks() if whole_lines else block
            if whole_lines and cut > self.file.settings.max_record_bytes:
                numbers = block.line + np.arange(len(block.offsets))
                self.check_sizes(np.diff(block.offsets) - 1, numbers)
            self._line += block.count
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
        self._unread.prepend(tail)
        self._lines_pushed_back = count_line_ends(tail)
        self._line -= self._lines_pushed_back

    def chunk(
        self,
        rows: pa.RecordBatch,
        lines: ArrayLike,
        skipped: Sequence[Skipped] = (),
        *,
        is_tidy: bool = False,
    ) -> Chunk:
        warnings = tuple(self.warnings)
        # The thread that reads ahead may have added one since.
        del self.warnings[: len(warnings)]
        numbers, position = np.asarray(lines, np.int64), self._handle.tell()
        return Chunk(rows, numbers, skipped, warnings, position, is_tidy=is_tidy)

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
        self._unread, self._line, self._ended = _Unread(), range.line, False
        # Only a pass over the whole file can choose another encoding.
        self._pieces = self._decoded(read, BLOCK_BYTES, "utf-8", range.line)

    def _decoded(self, read: Read, size: int, encoding: str | None, line: int) -> Iterator[bytes]:
        pieces = decode(self.file.name, read, size, encoding, self.warnings.append)
        return with_line_feeds(pieces, self.file, line, is_table=self._is_table)

    def _fill(self, size: int) -> None:
        while len(self._unread) < size and not self._ended:
            if (piece := next(self._pieces, None)) is None:
                self._ended = True
            else:
                self._unread.append(piece)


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
