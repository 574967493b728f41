"""From a text file's bytes, with any line ends, to UTF-8 with LF."""

import codecs
import math
import re
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.errors import SeqassetsError
from seqassets.sources.files.source_file import SourceFile

LF, _CR = b"\n\r"
_LAST_CHARACTER = re.compile(rb"[\xc0-\xff][\x80-\xbf]*\Z")
_HEAD_BYTES = 512
_SAMPLE_BYTES = 1 << 16
# A mask of this size stays in the processor's cache.
_CACHED_BYTES = 1 << 18
# UTF-32's mark begins with UTF-16's, so it comes first.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or a spreadsheet. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel or Word file. Save it as CSV or text",
}


def decode(
    file: SourceFile, read: Callable[[int], bytes], size: int, warn: Callable[[str], None]
) -> Iterator[bytes]:
    """The text in pieces of about `size` that split no character."""
    head = read(_HEAD_BYTES)
    mark = next(filter(head.startswith, _BYTE_ORDER_MARKS), b"")
    stated = _BYTE_ORDER_MARKS.get(mark, file.settings.encoding)
    _refuse_binary(file, head, stated)
    yield from decode_from(file, read, size, warn, stated, head.removeprefix(mark), 1)


def decode_from(
    file: SourceFile,
    read: Callable[[int], bytes],
    size: int,
    warn: Callable[[str], None],
    stated: str | None,
    head: bytes,
    line: int,
) -> Iterator[bytes]:
    """As `decode`, from the start of this line on. `head` has been read already."""
    to_utf8 = _transcoder(stated) if stated else None
    raw, held = head or read(size), b""
    line_ends = _LineEnds(file, warn)
    while True:
        # ASCII reads the same in both encodings, so the choice waits for the first other byte.
        if not to_utf8 and not raw.isascii():
            raw += (ahead := read(_SAMPLE_BYTES))
            encoding = _detect(raw, is_cut=len(ahead) == _SAMPLE_BYTES)
            to_utf8 = _transcoder(encoding)
            if encoding == "cp1252":
                warn(
                    f"{file.name} is not UTF-8, and was read as Windows-1252. "
                    "Set encoding: to settle this."
                )
        try:
            data = held + (to_utf8(raw) if to_utf8 else raw)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object.count(b"\n", 0, error.start)
            raise SeqassetsError(
                f"{file.name}, line {line} is not {stated or 'UTF-8 or Windows-1252'}. Set "
                "encoding: to the file's encoding, or correct the line if the file mixes two."
            ) from error
        # A CR at the end may be half of a CRLF, and a Ctrl-Z may be DOS's end of file.
        held = data[-1:] if data.endswith((b"\r", b"\x1a")) and raw else b""
        data = line_ends.with_lf(data.removesuffix(held if raw else b"\x1a"), line)
        yield data
        if not raw:
            return
        raw, line = read(size), line + count_line_ends(data)


def count_line_ends(data: bytes) -> int:
    # This is several times as quick as bytes.count.
    return sum(int(np.count_nonzero(is_end)) for _, is_end in _line_ends(data))


def line_offsets(data: bytes) -> NDArray[np.int32]:
    """Where each line starts, and then where the last whole one ends."""
    ends = (np.flatnonzero(is_end) + start + 1 for start, is_end in _line_ends(data))
    return np.concatenate([[0], *ends], dtype=np.int32)


def _line_ends(data: bytes) -> Iterator[tuple[int, NDArray[np.bool_]]]:
    codes = np.frombuffer(data, np.uint8)
    for start in range(0, len(codes), _CACHED_BYTES):
        yield start, codes[start : start + _CACHED_BYTES] == LF


def _transcoder(encoding: str) -> Callable[[bytes], bytes]:
    """A function from each piece to its whole characters in UTF-8. An empty piece is the last."""
    if codecs.lookup(encoding).name == "utf-8":
        return _Utf8Checker()
    decoder = codecs.getincrementaldecoder(encoding)()
    return lambda raw: decoder.decode(raw, final=not raw).encode()


class _Utf8Checker:
    """Arrow checks UTF-8 several times as fast as Python decodes it and encodes it again."""

    _last_character = b""

    def __call__(self, raw: bytes) -> bytes:
        data, self._last_character = self._last_character + raw, b""
        # The piece's last character may lack some bytes, so it waits for the next piece.
        if raw and (last := _LAST_CHARACTER.search(data, max(len(data) - 4, 0))):
            data, self._last_character = data[: last.start()], last[0]
        offsets = pa.py_buffer(np.array([0, len(data)], np.int32))
        try:
            pa.StringArray.from_buffers(1, offsets, pa.py_buffer(data)).validate(full=True)
        except pa.ArrowInvalid:
            data.decode()  # Python's error says where.
        return data


def _detect(sample: bytes, *, is_cut: bool) -> str:
    from charset_normalizer import from_bytes

    if is_cut:  # Its last character may lack some bytes.
        sample = sample.rstrip(bytes(range(0x80, 0xC0)))[:-1]
    # Data need not look like prose, so no encoding is ruled out for giving odd text, and
    # none is preferred because the text names it.
    matches = from_bytes(
        sample, cp_isolation=["utf_8", "cp1252"], threshold=math.inf, preemptive_behaviour=False
    )
    fitting = {name for match in matches for name in match.could_be_from_charset}
    return "cp1252" if fitting == {"cp1252"} else "utf-8"


def _refuse_binary(file: SourceFile, head: bytes, encoding: str | None) -> None:
    for magic, what in _NOT_TEXT.items():
        if head.startswith(magic):
            raise SeqassetsError(f"{file.name} is {what}.")
    if encoding is None and b"\0" in head:
        raise SeqassetsError(
            f"{file.name} holds zero bytes, so it is binary, an archive, or UTF-16 "
            "without a byte-order mark. If it is text, set encoding: to utf-16-le or utf-8."
        )


class _LineEnds:
    """Makes every line end LF, and warns once if a file has both LF and a CR that stands alone."""

    def __init__(self, file: SourceFile, warn: Callable[[str], None]) -> None:
        self._file, self._warn = file, warn
        self._is_settled = file.settings.cr_ends_line is not None
        self._has_lf = False
        self._lone_cr_line = 0

    def with_lf(self, data: bytes, line: int) -> bytes:
        """Convert the next piece of the file, which starts on this line."""
        lone_cr = first_lone_cr(data)
        self._has_lf = self._has_lf or b"\n" in data
        if lone_cr is not None and not self._lone_cr_line:
            self._lone_cr_line = line + data.count(b"\n", 0, lone_cr)
        if self._has_lf and self._lone_cr_line and not self._is_settled:
            self._is_settled = True
            self._warn(
                f"{self._file.name} has line feeds, but line {self._lone_cr_line} has a carriage "
                "return alone, which was read as a line end too. Set cr_ends_line: false to keep "
                "it as text, or cr_ends_line: true to confirm this."
            )
        if lone_cr is None:
            # Deleting one byte is much quicker than replacing two.
            return data.replace(b"\r", b"") if b"\r" in data else data
        data = data.replace(b"\r\n", b"\n")
        return data if self._file.settings.cr_ends_line is False else data.replace(b"\r", b"\n")


def first_lone_cr(data: bytes) -> int | None:
    if b"\r" not in data:
        return None
    codes = np.frombuffer(data, np.uint8)
    is_lone = codes == _CR
    is_lone[:-1] &= codes[1:] != LF
    return int(is_lone.argmax()) if is_lone.any() else None
