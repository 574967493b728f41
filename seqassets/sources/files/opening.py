"""The one place where source files are opened and decompressed."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

from seqassets.errors import SeqassetsError
from seqassets.sources.files import compression
from seqassets.sources.files.source_file import SourceFile
from seqassets.sources.formats import COMPRESSION_SUFFIXES

MATRIX_MARKET = b"%%MatrixMarket"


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
    """An open file's content, decompressed where its first bytes say so."""

    def __init__(self, file: SourceFile, handle: BinaryIO) -> None:
        head = handle.read(16)
        handle.seek(0)
        if not head and file.path.suffix.lower() in COMPRESSION_SUFFIXES:
            raise BadCompression(no_bytes(file, "compressed"))
        self._name = file.name
        self._codec = compression.codec_of(head)
        self._read = compression.reader(self._codec, handle) if self._codec else handle.read

    @property
    def is_compressed(self) -> bool:
        return self._codec is not None

    def read(self, size: int) -> bytes:
        try:
            return self._read(size)
        except compression.ERRORS as error:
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


class KeptOpen:
    """Lends a file to Arrow, which would otherwise close it."""

    closed = False

    def __init__(self, handle: BinaryIO | Decompressed) -> None:
        self.read = handle.read

    def close(self) -> None:
        pass
