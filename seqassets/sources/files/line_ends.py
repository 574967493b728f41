"""Finding the line ends of text, and making every one a line feed."""

import codecs
import re
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from seqassets.errors import SeqassetsError
from seqassets.sources.files.source_file import SourceFile

LF, _CR = b"\n\r"
# A mask of this size stays in the processor's cache.
_CACHED_BYTES = 1 << 18
# A carriage return alone is a stray one in a file that has this many line feeds for each.
_FEEDS_PER_STRAY = 4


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
