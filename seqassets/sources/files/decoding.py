"""From a text file's bytes to UTF-8 in which every line ends with a line feed."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.errors import SeqassetsError
from seqassets.sources.files.source_file import SourceFile

_HEAD_BYTES = 512
_SAMPLE_BYTES = 1 << 16
# The library is shown only these parts, since in a table the ASCII would drown them.
_BEYOND_ASCII = re.compile(rb"(?:.{0,8}[\x80-\xff]+)+.{0,8}")
# By its measure, such parts of western text stay under this, and those of other scripts do not.
_MAX_CHAOS = 1.0
_CUT_CHARACTER = re.compile(rb"([\xc0-\xff]|[\xe0-\xff][\x80-\xbf]|[\xf0-\xff][\x80-\xbf]{2})?\Z")
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or a spreadsheet. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel or Word file. Save it as CSV or text",
}

Read = Callable[[int], bytes]
LF, _CR = b"\n\r"
# A mask of this size stays in the processor's cache.
_CACHED_BYTES = 1 << 18
_LONG_LINE_BYTES = 1024
_LINES_TO_JUDGE = 16
# A carriage return alone is a stray one in a file that has this many line feeds for each.
_FEEDS_PER_STRAY = 4


def decode(
    name: str, read: Read, size: int, encoding: str | None, warn: Callable[[str], None]
) -> Iterator[bytes]:
    """The text in pieces of about `size`. At a bad byte it raises `UnicodeError`."""
    raw = read(max(size, _HEAD_BYTES))
    if not raw[:4].isascii():
        from charset_normalizer.utils import identify_sig_or_bom

        encoding = identify_sig_or_bom(raw)[0] or encoding
    _refuse_binary(name, raw[:_HEAD_BYTES], encoding)
    # ASCII reads the same in both encodings, so the choice waits for the first other byte.
    while not encoding and raw.isascii():
        if not raw:
            return
        yield raw
        raw = read(size)
    if not encoding:
        raw += read(_SAMPLE_BYTES)
        if (encoding := _encoding_of(raw)) == "cp1252":
            warn(f"{name} is not UTF-8, and was read as Windows-1252. Set encoding: to confirm it.")
    pieces = chain([raw], iter(partial(read, size), b""))
    try:
        if codecs.lookup(encoding).name == "utf-8":
            yield from _checked_utf8(pieces)
        else:
            yield from map(str.encode, codecs.iterdecode(pieces, encoding))
    except UnicodeDecodeError as error:
        # The caller counts the lines before the bad byte, to name its line.
        yield error.object[: error.start].decode(encoding, "ignore").encode()
        raise


def _checked_utf8(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Whole characters. To decode them and encode them again would take longer than parsing."""
    held = b""
    for piece in pieces:
        data = held + piece
        held = _CUT_CHARACTER.findall(data[-3:])[0]
        data = data.removesuffix(held)
        try:
            as_strings(data, np.array([0, len(data)], np.int32)).validate(full=True)
        except pa.ArrowInvalid:
            # Python's error says where the bad byte is.
            data.decode()
        yield data
    held.decode()


def as_strings(data: bytes, offsets: NDArray[np.int32]) -> pa.StringArray:
    """The parts of the text between these offsets, neither copied nor checked."""
    return pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))


def _encoding_of(raw: bytes) -> str:
    """Windows-1252 where UTF-8 is not possible and charset-normalizer finds that plausible."""
    start = max(len(raw) - len(raw.lstrip(bytes(range(0x80)))) - 8, 0)
    sample = raw[start : start + _SAMPLE_BYTES]
    with suppress(UnicodeDecodeError):
        # A full sample may end in the middle of a character.
        codecs.utf_8_decode(sample, "strict", len(sample) < _SAMPLE_BYTES)
        return "utf-8"
    from charset_normalizer import from_bytes

    parts = b" ".join(_BEYOND_ASCII.findall(sample))
    found = from_bytes(parts, threshold=_MAX_CHAOS, cp_isolation=["cp1252"])
    return "cp1252" if found else "utf-8"


def _refuse_binary(name: str, head: bytes, encoding: str | None) -> None:
    for magic, what in _NOT_TEXT.items():
        if head.startswith(magic):
            raise SeqassetsError(f"{name} is {what}.")
    if encoding is None and b"\0" in head:
        raise SeqassetsError(
            f"{name} holds zero bytes, so it is binary, an archive, or UTF-16 "
            "without a byte-order mark. If it is text, set encoding: to utf-16-le or utf-8."
        )


def with_line_feeds(
    pieces: Iterable[bytes], file: SourceFile, line: int, *, is_table: bool
) -> Iterator[bytes]:
    """The pieces of UTF-8 that start on this line, with LF for each line end."""
    cr_ends_line, held, strays = file.settings.cr_ends_line, None, 0
    try:
        for piece in pieces:
            data = piece.removeprefix(codecs.BOM_UTF8) if held is None else held + piece
            # A CR at the end may be part of a CRLF, and a Ctrl-Z may be DOS's end of file.
            held = data[-3:][len(data[-3:].rstrip(b"\r\x1a")) :]
            data = data.removesuffix(held)
            if not has_lone_cr(data):
                # Deleting one byte is much quicker than replacing two.
                data = data.replace(b"\r", b"") if b"\r" in data else data
            else:
                # Python's csv module writes two CRs and an LF on Windows, unless told otherwise.
                data = re.sub(rb"\r\r?\n", b"\n", data)
                strays += data.count(b"\r")
                if cr_ends_line is None and _cr_ends_lines(file, data, line, strays, is_table):
                    cr_ends_line = True
                data = data.replace(b"\r", b"\n") if cr_ends_line else data
            yield data
            line += count_line_ends(data)
    except UnicodeError as error:
        raise SeqassetsError(
            f"{file.name}, line {line} is not {file.settings.encoding or 'UTF-8 or Windows-1252'}. "
            "Set encoding: to the file's encoding, such as cp1251 or shift_jis, or correct the "
            "line if the file mixes two."
        ) from error
    yield (held or b"").removesuffix(b"\x1a").replace(b"\r", b"\n")


def _cr_ends_lines(file: SourceFile, data: bytes, line: int, count: int, is_table: bool) -> bool:
    """Judge the `count` lone CRs of a file, up to the end of this piece that starts on `line`."""
    feeds = line - 1 + count_line_ends(data)
    if not count or (feeds and (count == 1 or feeds >= _FEEDS_PER_STRAY * count)):
        return False
    first = line + data.count(b"\n", 0, data.find(b"\r"))
    # A table's cells may hold either character, so the end of its header decides.
    if is_table or (first == 1 and feeds <= 1):
        return first == 1
    raise SeqassetsError(
        f"{file.name} has two kinds of line end: line feeds, and a carriage return alone, as on "
        f"line {first}. Set cr_ends_line: true if both end a line, or cr_ends_line: false to keep "
        "carriage returns as text."
    )


def has_lone_cr(data: bytes) -> bool:
    if b"\r" not in data:
        return False
    codes = np.frombuffer(data, np.uint8)
    is_lone = codes == _CR
    is_lone[:-1] &= codes[1:] != LF
    return bool(is_lone.any())


def count_line_ends(data: bytes) -> int:
    return count_byte(data, LF)


def count_byte(data: bytes | memoryview, byte: int) -> int:
    # This is several times as quick as bytes.count.
    return sum(int(np.count_nonzero(is_byte)) for _, is_byte in _masks(data, byte))


def has_long_lines(data: bytes) -> bool:
    """Whether a search from each line to the next is quicker than a mask of every byte."""
    return data.count(LF, 0, _LINES_TO_JUDGE * _LONG_LINE_BYTES) < _LINES_TO_JUDGE


def line_offsets(data: bytes) -> NDArray[np.int32]:
    """Where each line starts, and then where the last whole one ends."""
    if has_long_lines(data):
        return np.fromiter(_line_starts(data), np.int32)
    ends = (np.flatnonzero(is_end) + (start + 1) for start, is_end in _masks(data, LF))
    return np.concatenate([[0], *ends], dtype=np.int32)


def _line_starts(data: bytes) -> Iterator[int]:
    yield (start := 0)
    while start := data.find(LF, start) + 1:
        yield start


def _masks(data: bytes | memoryview, byte: int) -> Iterator[tuple[int, NDArray[np.bool_]]]:
    codes = np.frombuffer(data, np.uint8)
    for start in range(0, len(codes), _CACHED_BYTES):
        yield start, codes[start : start + _CACHED_BYTES] == byte
