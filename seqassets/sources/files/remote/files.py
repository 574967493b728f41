"""Files and folders on a server, and what it says of them."""

import hashlib
import os
import re
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import lru_cache, partial
from http import HTTPStatus
from typing import IO, Any, BinaryIO, cast

from seqassets.sources.files.remote.server import Denied, Missing, Server, http_status
from seqassets.sources.secrets import public_url

# What S3 and HTTP, Google and the hub call the mark of a file's content, and its time.
_TAGS = ("ETag", "md5Hash", "crc32c", "blob_id", "xet_hash")
_TIMES = ("LastModified", "Last-Modified", "updated")
_SIGNING = re.compile(r"(?i)x-amz-|x-goog-|.*(token|signature|expires)=|(sig|se|st|policy)=")


@dataclass(frozen=True)
class RemotePath:
    """As much of `pathlib.Path` as finding a source's files needs. It prints without secrets."""

    server: Server
    url: str = field(repr=False)

    def __str__(self) -> str:
        return public_url(self.url)

    def __truediv__(self, name: str) -> "RemotePath":
        return replace(self, url=f"{self.url}/{name}")

    @property
    def parent(self) -> "RemotePath":
        return replace(self, url=self.url.rpartition("/")[0])

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @property
    def identity(self) -> str:
        """A hash of which file this is. A new password or signature leaves it as it is."""
        query = "" if self.server.has_folders else self.url.partition("?")[2]
        return _hash(str(self), *(part for part in query.split("&") if not _SIGNING.match(part)))

    def details(self) -> dict[str, Any]:
        def ask(system: Any) -> dict[str, Any]:
            if not self.server.has_folders:
                return _web_details(system, self.url)
            system.invalidate_cache()
            return dict(system.info(self.url))

        return self.server.request(str(self), ask)

    def stat(self) -> "RemoteFile":
        return RemoteFile.described(self, self.details())

    # Every file of a saved dataset asks for the same few beside it. Each build has a new `Server`,
    # and so new paths.
    @lru_cache(maxsize=8)  # noqa: B019
    def is_file(self) -> bool:
        try:
            return bool(self.details()["type"] == "file")
        # A bucket says "no access" of a missing file to those who may not list it.
        except (Missing, Denied):
            return False

    def iterdir(self) -> list["RemotePath"]:
        """A web server tells nothing of what lies in a folder, nor does one that denies a list."""
        with suppress(Denied):
            if self.server.has_folders:
                found = self.server.request(
                    str(self), lambda s: s.glob(f"{self.url}/*", detail=True)
                )
                return [self / key.rpartition("/")[2] for key in found]
        return []

    @lru_cache(maxsize=4)  # noqa: B019
    def read_bytes(self) -> bytes:
        return self.server.request(str(self), lambda system: bytes(system.cat_file(self.url)))


def _web_details(system: Any, url: str) -> dict[str, Any]:
    """As fsspec's `info`, but from a GET of one byte, since many servers answer HEAD wrongly."""
    try:
        # Any size spares a HEAD request, and a stream makes no use of it.
        first_byte = system.kwargs["headers"] | {"Range": "bytes=0-0"}
        with system.open(url, block_size=0, size=1, headers=first_byte) as stream:
            headers, kind = stream.r.headers, stream.r.content_type
    except Exception as error:
        if http_status(error) != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            raise
        return {"type": "file", "size": 0}
    has_ranges = "Content-Range" in headers
    size = headers.get("Content-Range", headers.get("Content-Length", "")).rpartition("/")[2]
    # The length of an encoded answer is not that of the file.
    is_known = size.isdecimal() and headers.get("Content-Encoding", "identity") == "identity"
    details = {name: headers.get(name) for name in ("ETag", "Last-Modified")}
    details |= {"size": int(size) if is_known else None, "partial": has_ranges and is_known}
    return details | {"type": "file", "mimetype": kind}


# A file is opened several times in a row: to tell its format, and to read it.
@lru_cache(maxsize=1)
def _download(path: RemotePath) -> IO[bytes]:
    def download(system: Any) -> IO[bytes]:
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        system.get_file(path.url, copy)
        copy.flush()
        return copy

    return path.server.request(str(path), download)


@dataclass(frozen=True)
class RemoteFile:
    path: RemotePath
    size: int | None
    mark: str
    """Its ETag or the like; failing that its time, and failing that a hash of its content."""
    modified: float | None
    has_ranges: bool
    """False if its server sends only whole files."""

    @staticmethod
    def described(path: RemotePath, details: dict[str, Any]) -> "RemoteFile":
        """From what fsspec's `info` and listings give."""
        tag = next(filter(None, map(details.get, _TAGS)), None)
        modified = _seconds(next(filter(None, map(details.get, _TIMES)), None))
        mark = str(tag or modified or "").strip('"')
        file = RemoteFile(path, details.get("size"), mark, modified, details.get("partial", True))
        if file.mark:
            return file
        with file.open() as content:
            return replace(file, mark=hashlib.file_digest(cast(Any, content), "sha256").hexdigest())

    @property
    def tag(self) -> int:
        """A number that changes when the content does."""
        return int(_hash(self.path.identity, self.mark)[:15], 16)

    def open(self) -> BinaryIO:
        from seqassets.sources.files.remote.reader import RangeReader

        if self.has_ranges and self.size is not None:
            return cast(BinaryIO, RangeReader(str(self.path), self.size, self._range))
        copy = _download(self.path)
        size = os.fstat(copy.fileno()).st_size
        return cast(BinaryIO, RangeReader(str(self.path), size, partial(_copied_range, copy)))

    def _range(self, start: int, stop: int) -> bytes:
        def fetch(system: Any) -> bytes:
            if len(data := system.cat_file(self.path.url, start=start, end=stop)) != stop - start:
                raise ConnectionError("the server sent another number of bytes than the file has")
            return bytes(data)

        return self.path.server.request(str(self.path), fetch)


def _copied_range(copy: IO[bytes], start: int, stop: int) -> bytes:
    return os.pread(copy.fileno(), stop - start, start)


def _hash(*parts: str | None) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _seconds(moment: datetime | str | None) -> float | None:
    if isinstance(moment, str):
        for parse in (datetime.fromisoformat, parsedate_to_datetime):
            with suppress(ValueError):
                return parse(moment).timestamp()
    return moment.timestamp() if isinstance(moment, datetime) else None
