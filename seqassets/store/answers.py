"""Answers that cost time or money, kept by the hash of their request. They are data, not cache.

An answer goes to a *log* as it arrives. Logs are later joined into *packs*, which are Arrow files
that `KeyedRows` finds rows in. A pack is stored before its logs are deleted, so whoever reads the
logs first and then lists the packs misses nothing.
"""

import fcntl
import os
import re
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from itertools import chain, compress
from operator import attrgetter
from typing import IO

import numpy as np

from seqassets.store.answer_files import (
    ANSWERS,
    Pack,
    answer_in,
    as_log,
    list_packs,
    new_pack,
    read_logs,
    sound_answers,
    stored_content,
)
from seqassets.store.layout import Store
from seqassets.store.shards.keyed_rows import KeyedPart, KeyedRows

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
        self._rescued: dict[bytes, bytes] = {}
        """The sound answers of damaged files. These files stay as they are, for `verify`."""
        self._logged_by_others: dict[bytes, bytes] = {}
        self.has_damage = False
        for log in read_logs(store, self._prefix):
            if log.is_damaged:
                self._rescue(log.content)
            else:
                self._logged.update(sound_answers(log.content))
                self._logged_bytes += len(log.content)
                self._logs += [log.key] * log.is_closed
        self._known_packs: set[str] = set()
        self._stored = KeyedRows(store, self._unknown_packs(), self._index_cache)
        self._added: list[KeyedRows] = []
        """The packs made since, in runs that each have an index."""

    def catch_up(self) -> None:
        """Learn what other processes have kept since this one last looked."""
        with self._packing:
            logs = read_logs(self.store, self._prefix, apart_from=set(self._logs))
            self._logged_by_others = dict(chain(*(sound_answers(log.content) for log in logs)))
            if packs := self._unknown_packs():
                self._index(packs)

    def find(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """The answer for each key of 16 bytes, if one is kept."""
        hashes = np.frombuffer(b"".join(keys), "<u8").reshape(-1, 2)
        with self._packing:
            found = list(map(self._logged.get, keys))
            for more in filter(None, (self._logged_by_others, self._rescued)):
                found = list(map(more.get, keys, found))
            for packed in (self._stored, *self._added):
                numbers = packed.find(hashes)
                if len(hits := np.flatnonzero(numbers >= 0)):
                    records = packed.take(numbers[hits], "record").to_pylist()
                    for place, record in zip(hits.tolist(), records, strict=True):
                        found[place] = answer_in(record)
        return found

    def add(self, answers: Mapping[bytes, bytes]) -> None:
        """Once this returns, killing the process cannot lose them."""
        content, logs = as_log(answers.items()), []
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

    def _unknown_packs(self) -> list[Pack]:
        """The sound ones among the packs that were not seen before."""
        packs = [p for p in list_packs(self.store, self._prefix) if p.name not in self._known_packs]
        self._known_packs.update(pack.name for pack in packs)
        are_sound = self.store.storage.each(attrgetter("is_sound"), packs)
        for pack in (pack for pack in packs if not pack.is_sound):
            self._rescue(stored_content(self.store, pack.name))
        return list(compress(packs, are_sound))

    def _index(self, run: Sequence[KeyedPart]) -> None:
        """Runs of equal length are joined, so there are few, and no key is sorted often."""
        while self._added and len(self._added[-1].parts) <= len(run):
            run = [*self._added.pop().parts, *run]
        self._added.append(KeyedRows(self.store, run, self._index_cache))

    def _rescue(self, content: bytes) -> None:
        self._rescued.update(sound_answers(content))
        self.has_damage = True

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

    def _pack(self) -> None:
        with self._adding:
            answers, logs, self._logs = dict(self._logged), self._logs, []
            log, self._open_log, self._logged_bytes = self._open_log, None, 0
        if log:
            log.close()
        if answers:
            pack = new_pack(self.store, self._prefix, answers)
            self._known_packs.add(pack.name)
            self._index([pack])
        with self._adding:
            self._logged = {k: answer for k, answer in self._logged.items() if k not in answers}
        self.store.storage.delete(logs)
