"""A file on a server as a seekable one. Importing fsspec takes a while, so this stands apart."""

from collections.abc import Callable

from fsspec.spec import AbstractBufferedFile

BLOCK_BYTES = 4 << 20
# Parquet reads several columns side by side, and each needs a block.
_BLOCKS_KEPT = 16


class RangeReader(AbstractBufferedFile):  # type: ignore[misc]
    """fsspec's own files would show a client's errors, and the credentials in them."""

    def __init__(self, name: str, size: int, fetch: Callable[[int, int], bytes]) -> None:
        self._fetch = fetch
        cache = {"cache_type": "blockcache", "cache_options": {"maxblocks": _BLOCKS_KEPT}}
        super().__init__(None, name, block_size=BLOCK_BYTES, size=size, **cache)

    def _fetch_range(self, start: int, end: int) -> bytes:
        end = min(end, self.size)
        return self._fetch(start, end) if start < end else b""
