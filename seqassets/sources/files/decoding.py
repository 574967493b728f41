"""From a text file's bytes to UTF-8."""

import codecs
import io
import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from seqassets.errors import SeqassetsError

_HEAD_BYTES = 512
_SAMPLE_BYTES = 1 << 16
# Text of this length stays in the processor's cache while it is decoded and encoded again.
_CACHED_CHARACTERS = 1 << 14
# The library is shown only these parts, since in a table the ASCII would drown them.
_BEYOND_ASCII = re.compile(rb"(?:.{0,8}[\x80-\xff]+)+.{0,8}")
# By its measure, such parts of western text stay under this, and those of other scripts do not.
_MAX_CHAOS = 1.0
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or a spreadsheet. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel or Word file. Save it as CSV or text",
}

Read = Callable[[int], bytes]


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
    text = io.TextIOWrapper(_Unread(raw, read), encoding, "surrogateescape", newline="")
    step = min(size, _CACHED_CHARACTERS)
    while True:
        parts: list[bytes] = []
        try:
            for piece in islice(iter(partial(text.read, step), ""), size // step):
                parts.append(piece.encode())
        except UnicodeEncodeError as error:
            # The caller counts the lines before the bad byte, to name its line.
            yield b"".join([*parts, error.object[: error.start].encode()])
            raise
        if not parts:
            return
        yield b"".join(parts)


def _encoding_of(raw: bytes) -> str:
    """Windows-1252 where that is plausible and UTF-8 is not possible."""
    start = max(len(raw) - len(raw.lstrip(bytes(range(0x80)))) - 8, 0)
    sample = raw[start : start + _SAMPLE_BYTES]
    with suppress(UnicodeDecodeError):
        # A full sample may end in the middle of a character.
        codecs.getincrementaldecoder("utf-8")().decode(sample, len(sample) < _SAMPLE_BYTES)
        return "utf-8"
    from charset_normalizer import from_bytes

    match = from_bytes(
        b" ".join(_BEYOND_ASCII.findall(sample)),
        cp_isolation=["cp1252"],
        threshold=math.inf,
        preemptive_behaviour=False,
    ).best()
    return "cp1252" if match and match.chaos < _MAX_CHAOS else "utf-8"


def _refuse_binary(name: str, head: bytes, encoding: str | None) -> None:
    for magic, what in _NOT_TEXT.items():
        if head.startswith(magic):
            raise SeqassetsError(f"{name} is {what}.")
    if encoding is None and b"\0" in head:
        raise SeqassetsError(
            f"{name} holds zero bytes, so it is binary, an archive, or UTF-16 "
            "without a byte-order mark. If it is text, set encoding: to utf-16-le or utf-8."
        )


class _Unread(io.BytesIO):
    """The bytes that were read ahead, and then the rest of the file."""

    def __init__(self, ahead: bytes, read: Read) -> None:
        super().__init__(ahead)
        self._read = read

    def read1(self, size: Any = -1) -> bytes:
        return super().read1(size) or self._read(size)
