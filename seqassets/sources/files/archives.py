"""The files inside zip and tar archives, one at a time and in bounded memory."""

import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import BinaryIO, NamedTuple, cast

from seqassets.errors import SeqassetsError
from seqassets.sources.files.opening import Decompressed

_HEADER_BYTES = 16 << 20
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError)


class BadMember(Exception):
    """One member cannot be read, and the others still can."""


class Member(NamedTuple):
    name: str
    read: Callable[[int], bytes]
    """Gives at most this many of its bytes, until the next member is asked for."""


def zip_members(handle: BinaryIO, name: str) -> Iterator[Member]:
    """All but the folders, in the archive's order."""
    try:
        archive = zipfile.ZipFile(handle)
    except _ZIP_ERRORS as error:
        raise _damaged(name, "zip", error) from error
    with archive:
        for entry in archive.infolist():
            if not entry.filename.endswith("/"):
                yield Member(entry.filename, partial(_unzip, archive, entry))


def _unzip(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, size: int) -> bytes:
    if entry.flag_bits & 1:
        raise BadMember("it is encrypted; unpack the archive")
    # zipfile expands bzip2 and LZMA without limit, whatever size is asked for.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise BadMember("it is not compressed with deflate; unpack the archive")
    try:
        with archive.open(entry) as member:
            return member.read(size)
    except _ZIP_ERRORS as error:
        raise BadMember(f"it is damaged ({error})") from error


def tar_members(stream: Decompressed, name: str) -> Iterator[Member]:
    """All but the folders, in the archive's order. It reads forwards only."""
    limited = _LimitedReader(stream)
    try:
        with tarfile.open(fileobj=cast(BinaryIO, limited), mode="r|", errors="replace") as archive:
            while entry := archive.next():
                vars(archive)["members"].clear()  # It would keep every header.
                limited.limit = archive.offset + _HEADER_BYTES
                if not entry.isdir():
                    yield Member(entry.name, partial(_untar, archive, entry))
            # tarfile takes a garbled header for the end of the archive.
            limited.may_end = True
            rest = iter(partial(archive.fileobj.read, 1 << 20), b"")
            if any(block.strip(b"\0") for block in rest):
                raise tarfile.ReadError("it goes on after its last readable file")
    except (tarfile.TarError, ValueError, RecursionError) as error:
        raise _damaged(name, "tar", error) from error


def _untar(archive: tarfile.TarFile, entry: tarfile.TarInfo, size: int) -> bytes:
    member = archive.extractfile(entry) if entry.isfile() else None
    if member is None:
        raise BadMember("it is a link or a device, not a file")
    try:
        return member.read(min(size, entry.size))
    except tarfile.TarError as error:
        raise BadMember(str(error)) from error


class _LimitedReader:
    """tarfile believes any size: it holds a header of gigabytes, and skips on past the end."""

    def __init__(self, stream: Decompressed) -> None:
        self._stream = stream
        self.position, self.limit = 0, _HEADER_BYTES
        self.may_end = False

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self.position += len(data)
        if self.may_end:
            return data
        if not data:
            raise tarfile.ReadError("it ends too soon")
        if self.position > self.limit:
            raise tarfile.ReadError("a header is too long")
        return data


def _damaged(name: str, kind: str, cause: Exception) -> SeqassetsError:
    return SeqassetsError(
        f"{name} is a cut-off or damaged {kind} archive ({cause}). Copy or download it again."
    )
