"""Answers that cost time or money, kept by the hash of their request. They are data, not cache.

An answer goes to a *log* as it arrives. Logs are later joined into *packs*, which are Arrow files
that `KeyedRows` finds rows in. A pack is stored before its logs are deleted, so whoever reads the
logs first and then lists the packs misses nothing.
"""

import fcntl
import os
import re
import struct
import threading
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import IO

import numpy as np
import pyarrow as pa
import xxhash

from seqassets.columns.ranges import Numbers
from seqassets.columns.row_hashes import Hashes
from seqassets.store.cache import read_cached_table, write_cached_table
from seqassets.store.durable import sync
from seqassets.store.layout import Store
from seqassets.store.shards.keyed_rows import KeyedPart, KeyedRows

ANSWERS = "answers"

_PACK = pa.schema({"key": pa.binary(16), "answer": pa.large_binary()})
_PACK_NAME = re.compile(r".*/[0-9a-f]{32}-(\d+)\.arrow")
# A log's record is this header, the key and the answer. The header has their size and checksum.
_HEADER = struct.Struct("<QQ")
# Logged answers are held in memory, until one of these limits makes a pack of them.
_MOST_ANSWERS, _MOST_BYTES, _MOST_LOGS = 16_384, 16 << 20, 512
# Below this share of a limit, answers stay in their logs, so small builds make no small packs.
_LEAST_SHARE = 1 / 16
_SECONDS_BETWEEN_SYNCS = 1


class KeptAnswers:
    """The answers under one name, such as a model's. Any thread may use it."""

    def __init__(self, store: Store, name: str) -> None:
        folder = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:100]
        self.store, self._prefix = store, f"{ANSWERS}/{folder}"
        self._index_cache = store.cache(ANSWERS) / folder
        self._adding, self._packing = threading.Lock(), threading.Lock()
        self._logged: dict[bytes, bytes] = {}
        self._logged_bytes = 0
        self._logs: list[str] = []
        """The logs that can be deleted once `_logged` is in a pack."""
        self._open_log: IO[bytes] | None = None
        self._synced_at = 0.0
        logs = _logs(store, self._prefix)
        for key, (content, is_closed) in zip(
            logs, store.storage.each(self._read_log, logs), strict=True
        ):
            self._logged.update(_records(content))
            self._logged_bytes += len(content)
            self._logs += [key] * is_closed
        self._stored = KeyedRows(store, _packs(store, self._prefix), self._index_cache)
        self._added: list[KeyedRows] = []
        """The packs made since, in runs that each have an index."""

    def find(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """The answer for each key of 16 bytes, if one is kept."""
        hashes = np.frombuffer(b"".join(keys), "<u8").reshape(-1, 2)
        with self._packing:
            found = list(map(self._logged.get, keys))
            for packed in (self._stored, *self._added):
                numbers = packed.find(hashes)
                if len(hits := np.flatnonzero(numbers >= 0)):
                    answers = packed.take(numbers[hits], "answer").to_pylist()
                    for place, answer in zip(hits.tolist(), answers, strict=True):
                        found[place] = answer
        return found

    def add(self, answers: Mapping[bytes, bytes]) -> None:
        """Once this returns, killing the process cannot lose them."""
        records = (key + answer for key, answer in answers.items())
        content = b"".join(_HEADER.pack(len(r), xxhash.xxh3_64_intdigest(r)) + r for r in records)
        logs = []
        if self.store.url:
            logs.append(self._new_log())
            self.store.storage.put(logs[0], content)
        with self._adding:
            if not logs:
                self._append(content)
            self._logs += logs
            self._logged.update(answers)
            self._logged_bytes += len(content)

    def tidy(self) -> None:
        """Call it often while answers arrive. It bounds memory, and what a power cut can lose."""
        with self._packing:
            if self._fullness() >= 1:
                self._pack()
            elif self._open_log and time.monotonic() - self._synced_at > _SECONDS_BETWEEN_SYNCS:
                self._synced_at = time.monotonic()
                os.fsync(self._open_log.fileno())

    def close(self) -> None:
        """Sync and close the log. More answers may be added afterwards."""
        with self._packing:
            if self._fullness() >= _LEAST_SHARE:
                self._pack()
            with self._adding:
                log, self._open_log = self._open_log, None
            if log:
                with log:
                    os.fsync(log.fileno())

    def _fullness(self) -> float:
        shares = len(self._logged) / _MOST_ANSWERS, self._logged_bytes / _MOST_BYTES
        return max(*shares, len(self._logs) / _MOST_LOGS)

    def _new_log(self) -> str:
        self.store.create()
        return f"{self._prefix}/logs/{uuid.uuid4().hex}"

    def _append(self, content: bytes) -> None:
        if not self._open_log:
            key = self._new_log()
            self.store.storage.put(key, b"")
            self._open_log = (self.store.private / key).open("ab")
            # The lock tells other processes that the log may still grow.
            fcntl.flock(self._open_log, fcntl.LOCK_EX)
            self._logs.append(key)
        self._open_log.write(content)
        self._open_log.flush()

    def _read_log(self, key: str) -> tuple[bytes, bool]:
        """Its content, and whether nothing can be added to it."""
        if self.store.url:
            return self.store.storage.get(key) or b"", True
        with suppress(FileNotFoundError), (self.store.private / key).open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return file.read(), False
            # An empty log may be one whose writer is about to lock it.
            return (content := file.read()), bool(content)
        return b"", False

    def _pack(self) -> None:
        with self._adding:
            answers, logs, self._logs = dict(self._logged), self._logs, []
            log, self._open_log, self._logged_bytes = self._open_log, None, 0
        if log:
            log.close()
        if answers:
            table = pa.table([list(answers), list(answers.values())], schema=_PACK)
            key = f"{self._prefix}/packs/{uuid.uuid4().hex}-{len(answers)}.arrow"
            _write_pack(self.store, key, table)
            # Runs of equal length are joined, so there are few, and no key is sorted often.
            run: list[KeyedPart] = [_Pack(self.store, key, len(answers))]
            while self._added and len(self._added[-1].parts) <= len(run):
                run = [*self._added.pop().parts, *run]
            self._added.append(KeyedRows(self.store, run, self._index_cache))
        with self._adding:
            self._logged = {k: answer for k, answer in self._logged.items() if k not in answers}
        self.store.storage.delete(logs)


@dataclass
class _Pack:
    store: Store
    name: str
    rows: int

    @cached_property
    def table(self) -> pa.Table | None:
        """Mapped from disk. None if the file is missing or fails its checksum."""
        return read_cached_table(self.store, PurePosixPath(self.name))

    @property
    def is_sound(self) -> bool:
        return self.table is not None

    def keys(self) -> Hashes:
        if self.table is None:
            return np.zeros((self.rows, 2), np.uint64)
        data = self.table["key"].chunk(0).buffers()[1]
        return np.frombuffer(data, "<u8", 2 * self.rows).reshape(-1, 2)

    def take(self, rising: Numbers, column: str) -> pa.Array:
        assert self.table is not None, "only a sound pack's rows are found"
        return self.table[column].chunk(0).take(rising)


def copy_answers(source: Store, target: Store) -> None:
    """Give the target the logs and the sound packs that it lacks."""

    def copy_log(key: str) -> None:
        # A log may have grown since an earlier copy.
        if content := source.storage.get(key):
            target.storage.put(key, content)

    for name in source.storage.children(ANSWERS):
        prefix = f"{ANSWERS}/{name}"
        (target if target.url else source).storage.each(copy_log, _logs(source, prefix))
        there = {pack.name for pack in _packs(target, prefix)}
        for key in (pack.name for pack in _packs(source, prefix) if pack.name not in there):
            if (table := read_cached_table(source, PurePosixPath(key))) is not None:
                _write_pack(target, key, table)


def _logs(store: Store, prefix: str) -> list[str]:
    return [entry.key for entry in store.storage.list(f"{prefix}/logs")]


def _packs(store: Store, prefix: str) -> list[_Pack]:
    names = (_PACK_NAME.fullmatch(entry.key) for entry in store.storage.list(f"{prefix}/packs"))
    return [_Pack(store, name[0], int(name[1])) for name in names if name]


def _write_pack(store: Store, key: str, table: pa.Table) -> None:
    """A pack is sealed as a cached file is, and then synced, since it cannot be made again."""
    write_cached_table(store, PurePosixPath(key), _PACK, table.to_batches())
    if not store.url:
        path = store.private / key
        for each in (path, *path.parents[:3]):
            sync(each)


def _records(log: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each key and answer, up to the first record that is cut short or damaged."""
    start = 0
    while start + _HEADER.size < len(log):
        size, checksum = _HEADER.unpack_from(log, start)
        start += _HEADER.size
        record = log[start : start + size]
        if xxhash.xxh3_64_intdigest(record) != checksum:
            return
        yield record[:16], record[16:]
        start += size
