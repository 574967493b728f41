"""Storage in a bucket. Files are compressed there, and are read through local copies."""

import math
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

import xxhash

from seqassets.store.storage.base import DamagedObject, Entry, Ranges, Storage
from seqassets.store.storage.client import CONNECTIONS, Conflict, request
from seqassets.store.storage.frames import MAGIC, BadFrames, FrameTable, pack, unpack_all
from seqassets.store.storage.local_copies import LocalCopies

T = TypeVar("T")
U = TypeVar("U")

# A request for a file's table takes this much, which nearly always holds all of the table.
_FIRST_BYTES = 16 << 10
_REQUEST_BYTES = 8 << 20
# Fetching this many unwanted bytes costs less than another request does.
_GAP_BYTES = 16 << 10
_FETCHES_AT_ONCE = 8
_LARGE_SHARE = 1 / 16
_TRIES_AFTER_CONFLICT = 8
_REMEMBERED_SECONDS = 2

# By URL, when this process last finished a write there.
_written_at: dict[str, float] = {}


@dataclass
class _Remembered:
    """What is known of the keys under one prefix."""

    listed_at: float = -math.inf
    entries: dict[str, Entry] = field(default_factory=dict)
    contents: dict[str, tuple[Entry, bytes]] = field(default_factory=dict)


@dataclass(frozen=True)
class BucketStorage(Storage):
    url: str
    """The store's, as messages show it."""
    prefix: str
    """What stands between the URL and a key."""
    _remembered: dict[str, _Remembered] = field(default_factory=dict, compare=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return BucketStorage, (self.url, self.prefix)

    def name(self, key: str) -> str:
        return f"{self.url}/{self.prefix}/{key}"

    def get(self, key: str) -> bytes | None:
        if not (known := self._known(key)):
            return self._get(key)
        if not (entry := known.entries.get(key)):
            return None
        then, content = known.contents.get(key, (None, None))
        if then != entry and (content := self._get(key)) is not None:
            known.contents[key] = entry, content
        return content

    def _get(self, key: str) -> bytes | None:
        try:
            content = self._fetch(key)
            return unpack_all(content) if content.startswith(MAGIC) else content
        except FileNotFoundError:
            return None
        except BadFrames:
            raise self._damaged(key) from None

    def put(self, key: str, content: bytes, *, durable: bool = True) -> None:
        self._write(key, lambda fs: fs.pipe_file(self.name(key), content))

    def put_if_absent(self, key: str, content: bytes) -> bool:
        import tenacity

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Conflict),
            wait=tenacity.wait_random_exponential(0.1),
            stop=tenacity.stop_after_attempt(_TRIES_AFTER_CONFLICT),
            reraise=True,
        )
        try:
            name = self.name(key)
            retrying(self._write, key, lambda fs: fs.pipe_file(name, content, mode="create"))
        except FileExistsError:
            return False
        return True

    def put_file(
        self, key: str, draft: Path, cuts: Iterable[int] = (), *, durable: bool = True
    ) -> None:
        packed = draft.with_name(f".{draft.name}.packed")
        try:
            table = pack(draft, packed, cuts)
            self._write(key, lambda fs: fs.put_file(str(packed), self.name(key)))
        finally:
            packed.unlink(missing_ok=True)
        copies = LocalCopies.of_this_process()
        copies.adopt(_copy_name(table), draft)
        copies.write(self._table_name(key), table.header)

    @contextmanager
    def local_file(self, key: str, ranges: Ranges | None = None) -> Iterator[Path]:
        copies = LocalCopies.of_this_process()
        # A table that was kept is out of date if the key has been put again, so it gets one retry.
        for header in (copies.read(self._table_name(key)), None):
            try:
                start = header or self._fetch_start(key, is_whole=ranges is None)
                table = FrameTable.read(start)
            except BadFrames:
                continue
            if not header:
                copies.write(self._table_name(key), table.header)
            name, frames = _copy_name(table), table.frames_in(ranges)
            # A copy that is in use is never evicted, and that of a streamed file always would be.
            # So each part of a file that is large for the cache gets a copy of its own.
            if 0 < len(frames) < len(table.checksums) and table.size > copies.limit * _LARGE_SHARE:
                name += f"-{frames[-1]}"
            with copies.using(name) as descriptor:
                try:
                    self._fill(key, table, name, descriptor, frames, start)
                except BadFrames:
                    continue
                yield copies.folder / name
                return
        raise self._damaged(key)

    def blocks(self, key: str) -> Iterator[memoryview]:
        try:
            start = self._fetch_start(key, is_whole=True)
            table = FrameTable.read(start)
            for run in _runs(table, table.frames_in(None)):
                first, stop = int(table.packed[run[0]]), int(table.packed[run[-1] + 1])
                packed = start[first:] if stop <= len(start) else self._fetch(key, first, stop)
                yield from (memoryview(table.unpack(frame, packed, first)) for frame in run)
        except BadFrames:
            raise self._damaged(key) from None

    def stat(self, key: str) -> Entry | None:
        if known := self._known(key):
            return known.entries.get(key)
        with suppress(FileNotFoundError):
            details = request(self.url, lambda fs: fs.info(self.name(key)))
            return _entry(key, details) if details["type"] == "file" else None
        return None

    def list(self, prefix: str) -> Sequence[Entry]:
        if known := self._known(f"{prefix}/"):
            return [entry for key, entry in known.entries.items() if key.startswith(f"{prefix}/")]
        return self._list(prefix)

    def _list(self, prefix: str) -> Sequence[Entry]:
        # Given the whole path, the clients follow an empty answer with two more requests.
        top, start = self.name("").removesuffix("/"), len(self.name("").partition("://")[2])
        found = request(self.url, lambda fs: fs.find(top, prefix=f"{prefix}/", detail=True))
        files = ((path, details) for path, details in found.items() if not path.endswith("/"))
        return sorted(_entry(path[start:], details) for path, details in files)

    def children(self, prefix: str) -> Sequence[str]:
        # A listing by folders will not do, since SeaweedFS goes on showing those that are empty.
        return sorted({e.key[len(prefix) + 1 :].partition("/")[0] for e in self.list(prefix)})

    def delete(self, keys: Iterable[str]) -> None:
        self.each(self._delete, keys)

    def each(self, function: Callable[[T], U], items: Iterable[T]) -> Sequence[U]:
        return _at_once(function, items, CONNECTIONS)

    @contextmanager
    def remembering(self, prefixes: Collection[str]) -> Iterator[None]:
        new = {prefix: _Remembered() for prefix in prefixes if prefix not in self._remembered}
        self._remembered.update(new)
        try:
            yield
        finally:
            for prefix in new:
                self._remembered.pop(prefix, None)

    def _known(self, key: str) -> _Remembered | None:
        """The listing that covers a key, if it lies under a prefix that is remembered."""
        for prefix, known in tuple(self._remembered.items()):
            if key.startswith(f"{prefix}/"):
                now = time.monotonic()
                if known.listed_at <= max(now - _REMEMBERED_SECONDS, _written_at.get(self.url, 0)):
                    known.entries = {entry.key: entry for entry in self._list(prefix)}
                    known.listed_at = now
                return known
        return None

    def _write(self, key: str, ask: Callable[[Any], object]) -> None:
        try:
            request(self.url, ask, writes=True)
        finally:
            _written_at[self.url] = time.monotonic()
            for known in tuple(self._remembered.values()):
                known.contents.pop(key, None)

    def _delete(self, key: str) -> None:
        # The clients' bulk `rm` reads names as globs, and does not report a key that was refused.
        with suppress(FileNotFoundError):
            self._write(key, lambda fs: fs.rm_file(self.name(key)))
        LocalCopies.of_this_process().remove(self._table_name(key))

    def _fetch(self, key: str, start: int | None = None, stop: int | None = None) -> bytes:
        try:
            return bytes(
                request(self.url, lambda fs: fs.cat_file(self.name(key), start=start, end=stop))
            )
        except EOFError:
            return b""
        except FileNotFoundError:
            raise FileNotFoundError(self.name(key)) from None

    def _fetch_start(self, key: str, *, is_whole: bool) -> bytes:
        """The first bytes of a packed file, which hold its table at least."""
        start = self._fetch(key, 0, _REQUEST_BYTES if is_whole else _FIRST_BYTES)
        size = FrameTable.header_size(start)
        return start if size <= len(start) else self._fetch(key, 0, size)

    def _fill(
        self,
        key: str,
        table: FrameTable,
        name: str,
        descriptor: int,
        frames: Sequence[int],
        start: bytes,
    ) -> None:
        """Make the copy hold these frames. Checksums tell what it holds, so it mends itself."""
        status = os.fstat(descriptor)
        checked = _checked_frames(name, _state(status))
        if status.st_size != table.size:
            os.ftruncate(descriptor, table.size)
        missing = [n for n in frames if n not in checked and not table.is_in(descriptor, n)]
        if missing:
            size = sum(int(table.plain[frame + 1] - table.plain[frame]) for frame in missing)
            LocalCopies.of_this_process().make_room(size)
            at_hand = [frame for frame in missing if table.packed[frame + 1] <= len(start)]
            _write_frames(table, descriptor, at_hand, start, 0)
            runs = _runs(table, missing[len(at_hand) :])
            _at_once(partial(self._fetch_frames, key, table, descriptor), runs, _FETCHES_AT_ONCE)
            status = os.fstat(descriptor)
        _checked_frames(name, _state(status)).update(checked, frames)

    def _fetch_frames(
        self, key: str, table: FrameTable, descriptor: int, frames: Sequence[int]
    ) -> None:
        start, stop = int(table.packed[frames[0]]), int(table.packed[frames[-1] + 1])
        _write_frames(table, descriptor, frames, self._fetch(key, start, stop), start)

    def _table_name(self, key: str) -> str:
        # Two servers may each have a bucket of this name.
        place = f"{os.environ.get('AWS_ENDPOINT_URL')} {self.name(key)}"
        return f"{xxhash.xxh3_128_hexdigest(place.encode())}.table"

    def _damaged(self, key: str) -> DamagedObject:
        return DamagedObject(
            f"{self.name(key)} is damaged: it fails its checksum. "
            "Run seqassets verify --repair, and build again."
        )


def _copy_name(table: FrameTable) -> str:
    """A copy is named by the checksums of its frames, so it never mixes the bytes of two files."""
    return xxhash.xxh3_128_hexdigest(table.header)


def _state(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_ctime_ns, status.st_blocks


@lru_cache(maxsize=4096)
def _checked_frames(copy: str, state: tuple[int, ...]) -> set[int]:
    """The frames that this process has found in a copy, while its file was in this state."""
    return set()


def _runs(table: FrameTable, frames: Sequence[int]) -> Iterator[Sequence[int]]:
    """The frames in groups, each of which is fetched by one request."""
    run: list[int] = []
    for frame in frames:
        if run and (
            table.packed[frame] - table.packed[run[-1] + 1] > _GAP_BYTES
            or table.packed[frame + 1] - table.packed[run[0]] > _REQUEST_BYTES
        ):
            yield run
            run = []
        run.append(frame)
    if run:
        yield run


def _write_frames(
    table: FrameTable, descriptor: int, frames: Sequence[int], packed: bytes, offset: int
) -> None:
    for frame in frames:
        plain, position = memoryview(table.unpack(frame, packed, offset)), int(table.plain[frame])
        # A disk that fills up takes a part of the bytes, and only the next write fails.
        while plain:
            count = os.pwrite(descriptor, plain, position)
            plain, position = plain[count:], position + count


def _at_once(function: Callable[[T], U], items: Iterable[T], most: int) -> Sequence[U]:
    if len(items := list(items)) < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(min(most, len(items))) as threads:
        return list(threads.map(function, items))


def _entry(key: str, details: dict[str, Any]) -> Entry:
    modified: datetime = details.get("LastModified") or details["mtime"]
    return Entry(key, int(details["size"]), modified.timestamp())
