"""The one place where source files are opened and decompressed."""

import lzma
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import pyarrow as pa

from seqassets.errors import SeqassetsError
from seqassets.sources.files.source_file import SourceFile

MATRIX_MARKET = b"%%MatrixMarket"
_COMPRESSIONS = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
}


class BadCompression(SeqassetsError):
    """The fault is in the file's bytes, and not in the way to them."""


@contextmanager
def open_file(file: SourceFile) -> Iterator[BinaryIO]:
    """The file's bytes as they lie on its disk or server."""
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
    """An open file's content, decompressed where its first bytes say so."""

    def __init__(self, file: SourceFile, handle: BinaryIO) -> None:
        head = handle.read(16)
        handle.seek(0)
        self._name = file.name
        self._codec = next((c for c, magic in _COMPRESSIONS.items() if re.match(magic, head)), None)
        self._stream: BinaryIO | lzma.LZMAFile = handle
        if self._codec == "xz":
            self._stream = lzma.LZMAFile(handle)  # noqa: SIM115
        elif self._codec:
            self._stream = pa.CompressedInputStream(KeptOpen(handle), self._codec)

    @property
    def is_compressed(self) -> bool:
        return self._codec is not None

    def read(self, size: int) -> bytes:
        try:
            return self._stream.read(size)
        except (OSError, EOFError, lzma.LZMAError) as error:
            if self._codec is None:
                raise
            raise BadCompression(
                f"{self._name} is a cut-off or damaged {self._codec} file ({error}). "
                "Copy or download it again."
            ) from error


class KeptOpen:
    """Lends a file to Arrow, which would otherwise close it."""

    closed = False

    def __init__(self, handle: BinaryIO | Decompressed) -> None:
        self.read = handle.read

    def close(self) -> None:
        pass
