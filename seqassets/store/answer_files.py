"""The logs and packs in which answers are kept: reading, checking, mending and copying them.

Both hold each answer as a *record* with its own mark and checksum. So the sound answers of a
damaged file can be picked out of its bytes.
"""

import fcntl
import re
import struct
import uuid
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import starmap
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from seqassets.columns.ranges import Numbers
from seqassets.columns.row_hashes import Hashes
from seqassets.store.cache import is_sealed, read_cached_table, write_cached_table
from seqassets.store.durable import sync
from seqassets.store.layout import Store
from seqassets.store.shards.arrow_files import map_arrow
from seqassets.store.storage.base import DamagedObject

ANSWERS = "answers"

_KEY_BYTES = 16
_PACK = pa.schema({"key": pa.binary(_KEY_BYTES), "record": pa.large_binary()})
_PACK_NAME = re.compile(r".*/[0-9a-f]{32}-(\d+)\.arrow")
# A record is this header, the key and the answer. The header has a mark, their size and checksum.
_HEADER, _MARK = struct.Struct("<4sQQ"), b"\xffANS"


@dataclass
class Pack:
    store: Store
    name: str
    rows: int

    @cached_property
    def table(self) -> pa.Table | None:
        """Mapped from disk. None if the file is missing or fails its checksum."""
        if not self.store.url:
            return read_cached_table(self.store, PurePosixPath(self.name))
        # The cache's own reader would delete a damaged object.
        storage = self.store.storage
        with suppress(FileNotFoundError, DamagedObject), storage.local_file(self.name) as path:
            return map_arrow(path)
        return None

    @property
    def is_sound(self) -> bool:
        return self.table is not None

    def keys(self) -> Hashes:
        assert self.table is not None, "only sound packs are indexed"
        data = self.table["key"].chunk(0).buffers()[1]
        return np.frombuffer(data, "<u8", 2 * self.rows).reshape(-1, 2)

    def take(self, rising: Numbers, column: str) -> pa.Array:
        assert self.table is not None, "only sound packs are indexed"
        return self.table[column].chunk(0).take(rising)


class Log(NamedTuple):
    key: str
    content: bytes
    is_closed: bool
    """Whether nothing can be added to it."""

    @property
    def is_damaged(self) -> bool:
        """A last record that is only cut short is no damage, since a kill can leave one."""
        sound = as_log(sound_answers(self.content))
        if not self.content.startswith(sound):
            return True
        if len(rest := self.content[len(sound) :]) < _HEADER.size:
            return False
        mark, size, _ = _HEADER.unpack_from(rest)
        return bool(mark != _MARK or _HEADER.size + size <= len(rest))


def copy_answers(source: Store, target: Store) -> None:
    """Give the target the logs and the packs that it lacks; of a damaged pack, what is sound."""
    for prefix in _prefixes(source):
        # A log may have grown since an earlier copy.
        logs = [log for log in read_logs(source, prefix) if log.content]
        target.storage.each(lambda log: target.storage.put(log.key, log.content), logs)
        there = {pack.name for pack in list_packs(target, prefix)}
        for key in (pack.name for pack in list_packs(source, prefix) if pack.name not in there):
            if (table := Pack(source, key, 0).table) is not None:
                _write_pack(target, key, table)
            else:
                _log_sound_records(target, key, stored_content(source, key))


def check_answers(store: Store) -> Iterator[tuple[str, int, Callable[[], None] | None]]:
    """Each file's key and size. A damaged one comes with a repair that keeps its sound answers."""

    def repair(key: str) -> None:
        _log_sound_records(store, key, stored_content(store, key))
        store.storage.delete([key])

    for prefix in _prefixes(store):
        for log in read_logs(store, prefix):
            is_damaged = log.is_closed and log.is_damaged
            yield log.key, len(log.content), partial(repair, log.key) if is_damaged else None
        for key in (pack.name for pack in list_packs(store, prefix)):
            content = stored_content(store, key)
            yield key, len(content), None if is_sealed(content) else partial(repair, key)


def _log_sound_records(store: Store, damaged: str, content: bytes) -> None:
    if sound := as_log(sound_answers(content)):
        path = PurePosixPath(damaged)
        store.storage.put(f"{path.parents[1]}/logs/from-{path.stem}", sound)


def stored_content(store: Store, key: str) -> bytes:
    """A log or a pack, never from a local copy. A bucket gives a pack only up to its damage."""
    if not (store.url and _PACK_NAME.fullmatch(key)):
        return store.storage.get(key) or b""
    content = bytearray()
    with suppress(FileNotFoundError, DamagedObject):
        for block in store.storage.blocks(key):
            content += block
    return bytes(content)


def _prefixes(store: Store) -> list[str]:
    return [f"{ANSWERS}/{name}" for name in store.storage.children(ANSWERS)]


def read_logs(store: Store, prefix: str, apart_from: Container[str] = ()) -> Sequence[Log]:
    keys = [e.key for e in store.storage.list(f"{prefix}/logs") if e.key not in apart_from]
    return store.storage.each(partial(_read_log, store), keys)


def _read_log(store: Store, key: str) -> Log:
    if store.url:
        return Log(key, stored_content(store, key), True)
    with suppress(FileNotFoundError), (store.private / key).open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return Log(key, file.read(), False)
        # An empty log may be one whose writer is about to lock it.
        return Log(key, content := file.read(), bool(content))
    return Log(key, b"", False)


def list_packs(store: Store, prefix: str) -> list[Pack]:
    names = (_PACK_NAME.fullmatch(entry.key) for entry in store.storage.list(f"{prefix}/packs"))
    return [Pack(store, name[0], int(name[1])) for name in names if name]


def _write_pack(store: Store, key: str, table: pa.Table) -> None:
    """A pack is sealed as a cached file is, and then synced, since it cannot be made again."""
    write_cached_table(store, PurePosixPath(key), _PACK, table.to_batches())
    if not store.url:
        path = store.private / key
        for each in (path, *path.parents[:3]):
            sync(each)


def _record(key: bytes, answer: bytes) -> bytes:
    body = key + answer
    return _HEADER.pack(_MARK, len(body), xxhash.xxh3_64_intdigest(body)) + body


def sound_answers(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The key and the answer of each sound record, wherever it lies in these bytes."""
    start = 0
    while 0 <= (start := content.find(_MARK, start)) < len(content) - _HEADER.size:
        _, size, checksum = _HEADER.unpack_from(content, start)
        body = content[start + _HEADER.size : start + _HEADER.size + size]
        if xxhash.xxh3_64_intdigest(body) == checksum:
            yield body[:_KEY_BYTES], body[_KEY_BYTES:]
            start += _HEADER.size + size
        else:
            start += 1


def answer_in(record: bytes) -> bytes:
    return record[_HEADER.size + _KEY_BYTES :]


def new_pack(store: Store, prefix: str, answers: Mapping[bytes, bytes]) -> Pack:
    key = f"{prefix}/packs/{uuid.uuid4().hex}-{len(answers)}.arrow"
    records = list(starmap(_record, answers.items()))
    _write_pack(store, key, pa.table([list(answers), records], schema=_PACK))
    return Pack(store, key, len(answers))


def as_log(answers: Iterable[tuple[bytes, bytes]]) -> bytes:
    return b"".join(starmap(_record, answers))
