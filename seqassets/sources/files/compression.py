"""The compressions that a whole file may have, each with its first bytes and its reader."""

import bz2
import lzma
import re
import sys
from collections.abc import Callable
from typing import BinaryIO, cast

from isal import igzip, isal_zlib

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# The stubs of isal declare its error class as an instance.
_ISAL_ERROR = cast(type[Exception], isal_zlib.error)
ERRORS = (OSError, EOFError, _ISAL_ERROR, lzma.LZMAError, zstd.ZstdError)
_MAGIC = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
}
# The most that `zstd --long` writes. By default a reader stops at 27.
_ZSTD_WINDOW_BITS = 31
_PACKED_BYTES = 1 << 16


def codec_of(head: bytes) -> str | None:
    return next((codec for codec, magic in _MAGIC.items() if re.match(magic, head)), None)


def reader(codec: str, handle: BinaryIO) -> Callable[[int], bytes]:
    """A function that gives so many unpacked bytes, and fewer only at the end."""
    if codec == "gzip":
        return igzip.IGzipFile(fileobj=handle, mode="rb").read  # type: ignore[no-untyped-call]
    if codec == "zstd":
        options: dict[int, int] = {zstd.DecompressionParameter.window_log_max: _ZSTD_WINDOW_BITS}
        return zstd.ZstdFile(handle, options=options).read
    return _Streams(handle, bz2.BZ2Decompressor if codec == "bz2" else lzma.LZMADecompressor).read


class _Streams:
    """Compressed streams one after another, with any zeros between or after them.

    `BZ2File` and `LZMAFile` take padding, or damage near a later stream's start, for the end of
    the file, and drop the rest without a word.
    """

    def __init__(
        self, handle: BinaryIO, new: Callable[[], bz2.BZ2Decompressor | lzma.LZMADecompressor]
    ) -> None:
        self._handle, self._new, self._stream = handle, new, new()

    def read(self, size: int) -> bytes:
        parts = []
        while size > 0:
            packed = b""
            if self._stream.eof:
                if not (packed := self._after_padding()):
                    break
                self._stream = self._new()
            elif self._stream.needs_input and not (packed := self._handle.read(_PACKED_BYTES)):
                raise EOFError("it ends too soon")
            parts.append(self._stream.decompress(packed, size))
            size -= len(parts[-1])
        return b"".join(parts)

    def _after_padding(self) -> bytes:
        rest = self._stream.unused_data.lstrip(b"\0")
        while not rest and (block := self._handle.read(_PACKED_BYTES)):
            rest = block.lstrip(b"\0")
        return rest
