"""A file on a server as a seekable one, of which one block is in memory."""

import io
import tempfile
from typing import Any

from seqassets.sources.files.remote.server import Server

# A look at a header or at one column should not cost a whole block, so blocks start small.
FIRST_BLOCK_BYTES = 1 << 16
MAX_BLOCK_BYTES = 16 << 20
_EVERYTHING = 1 << 62


class RemoteStream(io.RawIOBase):
    """A failed request is repeated from the byte where it stopped, not from the file's start."""

    def __init__(self, server: Server, url: str, name: str, size: int | None) -> None:
        self._server, self._url, self._name, self._size = server, url, name, size
        self._position = self._block_start = 0
        self._block = b""
        self._file: Any = None
        self._download = _Download(url) if size is None else None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            if self._size is None:
                self._fetch(_EVERYTHING, _EVERYTHING)
            offset += self._size or 0
        self._position = offset + (self._position if whence == io.SEEK_CUR else 0)
        return self._position

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        target, filled = memoryview(buffer).cast("B"), 0
        while filled < len(target) and (ready := self._ready(len(target) - filled)):
            target[filled : filled + len(ready)] = ready
            filled += len(ready)
            self._position += len(ready)
        return filled

    def close(self) -> None:
        for file in filter(None, (self._file, self._download)):
            file.close()
        super().close()

    def _ready(self, wanted: int) -> memoryview:
        """Up to `wanted` bytes from the position on; none only at the end."""
        start, end = self._position, self._block_start + len(self._block)
        if not self._block_start <= start < end:
            ahead = 4 * len(self._block) if start == end else 0
            length = min(max(wanted, ahead, FIRST_BLOCK_BYTES), MAX_BLOCK_BYTES)
            self._block, self._block_start = self._fetch(start, start + length), start
        return memoryview(self._block)[start - self._block_start :][:wanted]

    def _fetch(self, start: int, stop: int) -> bytes:
        if self._size is not None and start >= (stop := min(stop, self._size)):
            return b""
        return self._server.request(self._name, lambda system: self._range(system, start, stop))

    def _range(self, system: Any, start: int, stop: int) -> bytes:
        if self._download:
            data = self._download.read(system, start, stop)
            self._size = self._download.size if self._size is None else self._size
        else:
            try:
                self._file = self._file or self._open(system)
                self._file.seek(start)
                data = self._file.read(stop - start)
            except ValueError:
                # That is how fsspec says that a web server does not serve ranges.
                if self._server.has_folders:
                    raise
                self._download = _Download(self._url)
                return self._range(system, start, stop)
        if self._size is not None and len(data) != max(min(stop, self._size) - start, 0):
            raise ConnectionError("the server sent another number of bytes than the file has")
        return data

    def _open(self, system: Any) -> Any:
        # Unless it is told a size, the web client asks with HEAD and believes the answer.
        known = {} if self._server.has_folders else {"size": self._size}
        return system.open(self._url, cache_type="none", **known)


class _Download:
    """Where a server only sends whole files, what it has sent so far waits in a temporary one."""

    def __init__(self, url: str) -> None:
        self._url, self._kept = url, tempfile.TemporaryFile()  # noqa: SIM115
        self._response: Any = None
        self.size: int | None = None

    def read(self, system: Any, start: int, stop: int) -> bytes:
        try:
            if not self._response:
                # Any size spares a HEAD request, and a stream makes no use of it.
                self._response = system.open(self._url, block_size=0, size=1)
                self._kept.truncate(0)
            self._kept.seek(0, io.SEEK_END)
            while self.size is None and self._kept.tell() < stop:
                if not self._kept.write(self._response.read(MAX_BLOCK_BYTES)):
                    self.size = self._kept.tell()
        except Exception:
            self._hang_up()
            raise
        self._kept.seek(min(start, self._kept.tell()))
        return self._kept.read(stop - start)

    def close(self) -> None:
        self._hang_up()
        self._kept.close()

    def _hang_up(self) -> None:
        if self._response:
            self._response.close()
        self._response = None
