"""Leases tell `gc` what a running build or reader still needs.

A lease is a file of lines, each naming one thing to keep. Its holder touches it now and then, so it
lapses by itself once a process on another machine has died.
"""

import os
import threading
import time
import uuid
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from seqassets.store.layout import Store, has_ended, process_name

TERM_SECONDS = 900.0
_RENEWALS_A_TERM = 15

EVERYTHING = "*"
"""Held while a source is read, since its shards have no names until then."""


def version_entry(asset: str, version: str) -> str:
    return f"{asset}@{version}"


class Lease:
    """Keeps shards and versions from `gc` until `release`, or its object or process ends."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._path = store.private / "leases" / f"{process_name()}@{uuid.uuid4().hex}"
        self._held: set[str] = set()
        self._ended = threading.Event()
        self.release = weakref.finalize(self, _end, self._path, self._ended, os.getpid())

    def hold(self, entries: Iterable[str]) -> None:
        """Keep these fingerprints and versions. `gc` will free none that exists on return."""
        if not (new := set(entries) - self._held) or not self._store.exists:
            return
        # A store that cannot be written or locked can still be read, under the grace period alone.
        with suppress(OSError, NotImplementedError), sweep_lock(self._store):
            self._path.parent.mkdir(exist_ok=True)
            # A process that was suspended for a whole term may have lost its file.
            lines = new if self._path.exists() else new | self._held
            with self._path.open("a") as file:
                file.writelines(f"{line}\n" for line in lines)
            if not self._held:
                threading.Thread(target=_renew, args=(self._path, self._ended), daemon=True).start()
            self._held |= new


@contextmanager
def blocking_gc(store: Store) -> Iterator[None]:
    """While the block runs, `gc` frees nothing."""
    lease = Lease(store)
    lease.hold([EVERYTHING])
    try:
        yield
    finally:
        lease.release()


def hold_for_reading(store: Store, entries: Iterable[str]) -> None:
    """Hold these until the process ends, since datasets and workers may outlive an `Asset`."""
    _readers_lease(store, os.getpid()).hold(entries)


@cache
def _readers_lease(store: Store, process: int) -> Lease:
    return Lease(store)


@contextmanager
def sweep_lock(store: Store) -> Iterator[None]:
    """The lock that keeps leases from growing while `gc` decides what to free."""
    from filelock import FileLock

    with FileLock(store.private / "leases.lock"):
        yield


def read_leases(store: Store) -> tuple[set[str], list[Path]]:
    """All that live leases hold, and the files of those that have lapsed."""
    held: set[str] = set()
    lapsed = []
    for path in (store.private / "leases").glob("*@*@*"):
        with suppress(FileNotFoundError):
            is_overdue = time.time() - path.stat().st_mtime > TERM_SECONDS
            if has_ended(path.name.rpartition("@")[0], if_unknown=is_overdue):
                lapsed.append(path)
            else:
                held.update(path.read_text().split())
    return held, lapsed


def _renew(path: Path, ended: threading.Event) -> None:
    while not ended.wait(TERM_SECONDS / _RENEWALS_A_TERM):
        with suppress(OSError):
            os.utime(path)


def _end(path: Path, ended: threading.Event, holder: int) -> None:
    # A forked child must not end its parent's lease.
    if os.getpid() == holder:
        ended.set()
        with suppress(OSError):
            path.unlink()
