"""The one place where source files are opened and decompressed."""

import bz2
import lzma
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import BinaryIO, TypeVar, cast

from isal import igzip, isal_zlib

from seqassets.errors import SeqassetsError
from seqassets.sources.files.source_file import SourceFile
from seqassets.sources.formats import COMPRESSION_SUFFIXES

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MATRIX_MARKET = b"%%MatrixMarket"
# The stubs of isal declare its error class as an instance.
_ISAL_ERROR = cast(type[Exception], isal_zlib.error)
_ERRORS = (OSError, EOFError, _ISAL_ERROR, lzma.LZMAError, zstd.ZstdError)
_MAGIC = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
}
# The most that `zstd --long` writes. By default a reader stops at 27.
_ZSTD_WINDOW_BITS = 31
_PACKED_BYTES = 1 << 16
T = TypeVar("T")


class BadCompression(SeqassetsError):
    """The fault is in the file's bytes, and not in the way to them."""


@contextmanager
def open_file(file: SourceFile) -> Iterator[BinaryIO]:
    """The file's bytes from its disk or server, not decompressed."""
    try:
        with file.remote.open() if file.remote else file.path.open("rb") as handle:
            if handle.read(64).startswith(b"version https://git-lfs"):
                raise SeqassetsError(
                    f"{file.name} is a Git LFS pointer, not the data. Run: git lfs pull"
                )
            handle.seek(0)
            yield handle
    except OSError as error:
        raise SeqassetsError(f"Cannot read {file.name}: {error.strerror or error}.") from error


class Decompressed:
    """An open file's content from its start, decompressed where its first bytes say so."""

    # Arrow asks this of a stream, and closes it. The file stays open for its owner.
    closed = False

    def __init__(self, file: SourceFile, handle: BinaryIO) -> None:
        handle.seek(0)
        head = handle.read(16)
        handle.seek(0)
        if not head and file.path.suffix.lower() in COMPRESSION_SUFFIXES:
            raise BadCompression(no_bytes(file, "compressed"))
        self._name = file.name
        self._codec = next((name for name, magic in _MAGIC.items() if re.match(magic, head)), None)
        self._read = _reader(self._codec, handle) if self._codec else handle.read
        self.is_compressed = self._codec is not None

    def close(self) -> None:
        pass

    def read(self, size: int) -> bytes:
        try:
            return self._read(size)
        except _ERRORS as error:
            if self._codec is None:
                raise
            # zstd has one class for all its errors.
            if self._codec == "zstd" and "memory" in str(error):
                raise SeqassetsError(
                    f"{self._name} needs more memory to unpack than there is, or than the limit "
                    f"of 2 GB ({error}). Unpack it, or compress it with a smaller --long."
                ) from error
            raise BadCompression(
                f"{self._name} is a cut-off or damaged {self._codec} file ({error}). "
                "Copy or download it again."
            ) from error


@contextmanager
def unpacked_copy(file: SourceFile, content: Decompressed) -> Iterator[BinaryIO]:
    """The content in a temporary file, for a format that is read from its end or in pieces."""
    with tempfile.NamedTemporaryFile() as copy:
        try:
            while block := content.read(1 << 20):
                copy.write(block)
            copy.seek(0)
        except OSError as error:
            raise SeqassetsError(
                f"{file.name} is read from a copy in {tempfile.gettempdir()}, and copying it "
                f"failed: {error.strerror}. Set TMPDIR to a folder with more room."
            ) from error
        yield cast(BinaryIO, copy)


@contextmanager
def open_unpacked(file: SourceFile) -> Iterator[BinaryIO]:
    """The file's content as a seekable file, whether or not it is compressed as a whole."""
    with open_file(file) as handle:
        content = Decompressed(file, handle)
        if content.is_compressed:
            with unpacked_copy(file, content) as copy:
                yield copy
        else:
            yield handle


def no_bytes(file: SourceFile, kind: str) -> str:
    return (
        f"{file.name} has no bytes, and even a {kind} file without rows has some, so it was cut "
        "off. Copy or download it again, or delete it."
    )


def _reader(codec: str, handle: BinaryIO) -> Callable[[int], bytes]:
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


def read_ahead(items: Iterator[T]) -> Iterator[T]:
    """This pays where `items` spends its time outside Python, as in inflating or decoding."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
