"""Files and folders on a server, and what it says of them."""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import lru_cache
from typing import Any, BinaryIO, cast

from seqassets.sources.files.remote.server import Denied, Missing, Server
from seqassets.sources.files.remote.stream import RemoteStream
from seqassets.sources.files.remote.web import web_details
from seqassets.sources.secrets import public_url

# What S3 and HTTP, Google and the hub call the mark of a file's content, and its time.
_TAGS = ("ETag", "md5Hash", "crc32c", "blob_id")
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
                return web_details(system, self.url)
            system.invalidate_cache()
            return dict(system.info(self.url))

        return self.server.request(str(self), ask)

    def stat(self) -> "RemoteFile":
        return RemoteFile.described(self, self.details())

    def is_file(self) -> bool:
        return _is_file(self)

    def names(self) -> list[str]:
        """The names of what lies in this folder. A web server tells none."""
        if not self.server.has_folders:
            return []
        found = self.server.request(str(self), lambda s: s.glob(f"{self.url}/*", detail=True))
        return [key.rpartition("/")[2] for key in found]

    def read_bytes(self) -> bytes:
        return _read_bytes(self)


# Every file of a saved dataset asks for the same few beside it. Each build has a new `Server`, and
# so new paths.
@lru_cache(maxsize=8)
def _is_file(path: RemotePath) -> bool:
    try:
        return bool(path.details()["type"] == "file")
    # A bucket says "no access" of a missing file to those who may not list it.
    except (Missing, Denied):
        return False


@lru_cache(maxsize=4)
def _read_bytes(path: RemotePath) -> bytes:
    return path.server.request(str(path), lambda system: bytes(system.cat_file(path.url)))


@dataclass(frozen=True)
class RemoteFile:
    path: RemotePath
    size: int | None
    mark: str | None
    """Its ETag or the like; failing that, its time."""
    modified: float | None

    @staticmethod
    def described(path: RemotePath, details: dict[str, Any]) -> "RemoteFile":
        """From what fsspec's `info` and listings give."""
        tag = next(filter(None, map(details.get, _TAGS)), None)
        modified = _seconds(next(filter(None, map(details.get, _TIMES)), None))
        mark = str(tag).strip('"') if tag else modified and str(modified)
        return RemoteFile(path, details.get("size"), mark or None, modified)

    @property
    def tag(self) -> int:
        """A number that changes when the content does."""
        return int(_hash(self.path.identity, self.mark)[:15], 16)

    def open(self) -> BinaryIO:
        path = self.path
        return cast(BinaryIO, RemoteStream(path.server, path.url, str(path), self.size))


def _hash(*parts: str | None) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _seconds(moment: datetime | str | None) -> float | None:
    if isinstance(moment, str):
        for parse in (datetime.fromisoformat, parsedate_to_datetime):
            with suppress(ValueError):
                return parse(moment).timestamp()
    return moment.timestamp() if isinstance(moment, datetime) else None
