"""From bytes in any encoding, with any line ends, to UTF-8 with LF."""

import codecs
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from seqassets.errors import SeqassetsError
from seqassets.sources.files.source_file import SourceFile

LF, _CR = b"\n\r"
_HEAD_BYTES = 512
_EVIDENCE_BYTES = 1 << 16
_MARKS = {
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


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    try:
        return error.object[error.start : error.end].decode("cp1252"), error.end
    except UnicodeDecodeError:
        raise error from None


codecs.register_error("seqassets.cp1252", _as_windows_1252)


def count_line_ends(data: bytes) -> int:
    # Several times as quick as bytes.count.
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == LF))


def _is_utf8(data: bytes) -> bool:
    # Several times as quick as decoding and encoding again.
    offsets = pa.py_buffer(np.array([0, len(data)], np.int64))
    try:
        pa.LargeStringArray.from_buffers(1, offsets, pa.py_buffer(data)).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _with_lf(data: bytes) -> bytes:
    # Deleting one byte is much quicker than replacing two, and right when no CR stands alone.
    codes = np.frombuffer(data, np.uint8)
    if codes[-1] != _CR and not ((codes[:-1] == _CR) & (codes[1:] != LF)).any():
        return data.replace(b"\r", b"")
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


class Decoder:
    def __init__(
        self, file: SourceFile, read: Callable[[int], bytes], warn: Callable[[str], None]
    ) -> None:
        self._file, self._read, self._warn = file, read, warn
        self._encoding = file.settings.encoding
        self._guessing = False
        self._decoder: codecs.IncrementalDecoder | None = None
        self._line = 1

    def pieces(self, size: int) -> Iterator[tuple[bytes, int]]:
        """The text in pieces that split no character, each with its count of line ends."""
        raw = self._start(self._read(_HEAD_BYTES)) or self._read(size)
        held = b""
        while True:
            data = held + self._decode(raw)
            # A CR at the end may be half of a CRLF, and a Ctrl-Z may be DOS's end of file.
            held = data[-1:] if data.endswith((b"\r", b"\x1a")) and raw else b""
            data = data.removesuffix(held if raw else b"\x1a")
            if b"\r" in data:
                data = _with_lf(data)
            line_ends = count_line_ends(data)
            self._line += line_ends
            yield data, line_ends
            if not raw:
                return
            raw = self._read(size)

    def _start(self, head: bytes) -> bytes:
        """Refuse what is not text, and obey a byte-order mark."""
        for mark, encoding in _MARKS.items():
            if head.startswith(mark):
                self._encoding = encoding
                return head.removeprefix(mark)
        for magic, what in _NOT_TEXT.items():
            if head.startswith(magic):
                raise SeqassetsError(f"{self._file.name} is {what}.")
        if self._encoding is None and b"\0" in head:
            raise SeqassetsError(
                f"{self._file.name} holds zero bytes, so it is binary, an archive, or UTF-16 "
                "without a byte-order mark. If it is text, set encoding: to utf-16-le or utf-8."
            )
        return head

    def _decode(self, raw: bytes) -> bytes:
        if self._decoder is None:
            if self._encoding in (None, "utf-8") and raw.isascii():
                return raw
            if self._encoding is None:
                raw += self._read(_EVIDENCE_BYTES)
                self._guess(raw)
            self._decoder = codecs.getincrementaldecoder(self._encoding or "utf-8")()
        state = self._decoder.getstate()
        if self._encoding == "utf-8" and not state[0] and _is_utf8(raw):
            return raw
        try:
            return self._decoder.decode(raw, final=not raw).encode()
        except UnicodeError as error:
            line = self._line
            if isinstance(error, UnicodeDecodeError):
                line += error.object.count(b"\n", 0, error.start)
            can_mend = self._encoding == "utf-8" and self._decoder.errors == "strict"
            if not (self._guessing and can_mend):
                expected = "UTF-8 or Windows-1252" if self._guessing else self._encoding
                raise SeqassetsError(
                    f"{self._file.name}, line {line} is not {expected}. "
                    "Set encoding: to the file's encoding."
                ) from error
            self._warn_of_guess(f"has bytes that are not UTF-8, first on line {line}; they were")
            self._decoder.setstate(state)
            self._decoder.errors = "seqassets.cp1252"
            return self._decode(raw)

    def _guess(self, raw: bytes) -> None:
        """UTF-8, unless most of what is not ASCII is not UTF-8 either."""
        text = codecs.getincrementaldecoder("utf-8")("replace").decode(raw)
        invalid = text.count("\ufffd") - raw.count("\ufffd".encode())
        valid = len(text) - len(text.encode("ascii", "ignore")) - invalid
        self._guessing = True
        self._encoding = "cp1252" if invalid > valid else "utf-8"
        if invalid > valid:
            self._warn_of_guess("is not UTF-8, and was")

    def _warn_of_guess(self, finding: str) -> None:
        self._warn(
            f"{self._file.name} {finding} read as Windows-1252. Set encoding: to settle this."
        )
