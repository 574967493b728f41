"""Leases tell `gc` what a running build or reader still needs.

A lease is a key whose lines each name one thing to keep. Its holder puts it again now and then, so
it lapses by itself once a process on another machine has died.

Nothing is locked. A holder puts its lease, and then looks for a sweep. `gc` puts the mark of its
sweep, and then reads the leases. So either `gc` sees the lease, or the holder sees the sweep and
waits for its end, after which it finds out what is left.
"""

import os
import threading
import time
import uuid
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from math import inf
from pathlib import Path

from seqassets.errors import SeqassetsError
from seqassets.store.layout import Store, has_ended, process_name
from seqassets.store.storage.base import Entry

TERM_SECONDS = 900.0
SWEEP_TERM_SECONDS = 120.0
"""For so long, a `gc` that was killed on another machine keeps builds waiting."""
NOTICE_SECONDS = 3.0
"""In a bucket, `gc` waits this long after its mark. A holder that saw no mark so lately need not
look again, which saves a request at nearly every `hold`."""

_RENEWALS_A_TERM = 15
_POLL_SECONDS = 0.2

EVERYTHING = "*"
"""Held while a source is read, since its shards have no names until then."""

# By store, when this process last began a look that found no sweep.
_found_no_sweep: dict[Store, float] = {}


def version_entry(asset: str, version: str) -> str:
    return f"{asset}@{version}"


class _RenewedKey:
    """A key that a thread puts again and again, until `end` deletes it."""

    def __init__(self, store: Store, folder: str, term: float) -> None:
        self.key = f"{folder}/{process_name()}@{_boot()}-{uuid.uuid4().hex}"
        self._storage, self._term, self._process = store.storage, term, os.getpid()
        self._content: bytes | None = None
        self._lock, self._ended = threading.RLock(), threading.Event()
        self._put_at = self._longest_gap = 0.0

    def put(self, content: bytes) -> None:
        with self._lock:
            if self._ended.is_set():
                return
            started = time.time()
            self._storage.put(self.key, content, durable=False)
            if self._content is None:
                threading.Thread(target=self._renew, daemon=True).start()
            else:
                self._longest_gap = max(self._longest_gap, time.time() - self._put_at)
            self._content, self._put_at = content, started

    @property
    def may_have_lapsed(self) -> bool:
        """Half of the term is kept in hand, for requests that are under way."""
        gap = max(self._longest_gap, time.time() - self._put_at)
        return self._content is not None and gap > self._term / 2

    def end(self) -> None:
        # A forked child must not end what its parent holds.
        if os.getpid() == self._process:
            with self._lock, suppress(OSError, SeqassetsError):
                self._ended.set()
                self._storage.delete([] if self._content is None else [self.key])

    def _renew(self) -> None:
        while not self._ended.wait(self._term / _RENEWALS_A_TERM):
            with self._lock, suppress(OSError, SeqassetsError):
                self.put(self._content or b"")


class Lease:
    """Keeps things from `gc` until `release`, or until its object or its process ends."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._key = _RenewedKey(store, "leases", TERM_SECONDS)
        self._held: set[str] = set()
        self._refused: set[str] = set()
        self._lock = threading.Lock()
        self.release = weakref.finalize(self, self._key.end)

    def hold(self, entries: Iterable[str]) -> None:
        """Keep these fingerprints, objects and versions. `gc` frees none that exists on return."""
        with self._lock:
            new = set(entries) - self._held
            try:
                if new and self._store.exists:
                    self._put(new)
            except OSError:
                # A store that cannot be written can still be read, under the grace period alone.
                self._refused |= new

    def require_kept(self, keys: Iterable[str]) -> None:
        """Call it before a record is put that names these keys, which the lease was to keep.

        A lease lapses while its machine sleeps or is cut off, and cannot grow on a full disk.
        """
        if self._key.may_have_lapsed or self._refused:
            with self._lock:
                self._put(self._refused)
            storage = self._store.storage
            if not all(storage.each(storage.stat, set(keys))):
                raise SeqassetsError(
                    f"gc freed some of this build's work while the build could not write to "
                    f"{self._store.location}. Build again."
                )

    def _put(self, new: set[str]) -> None:
        held = self._held | new
        self._key.put("\n".join(held).encode())
        _wait_for_sweeps(self._store, self._key.key)
        self._held = held


def _wait_for_sweeps(store: Store, own_lease: str) -> None:
    if store.url and 0 <= time.time() - _found_no_sweep.get(store, 0) < NOTICE_SECONDS:
        return
    clock_lead: float | None = None
    while True:
        started = time.time()
        marks = store.storage.list("sweeps")
        if marks and clock_lead is None:
            clock_lead = _clock_lead(store, own_lease)
        now = started + (clock_lead or 0)
        if all(_has_lapsed(mark, now, SWEEP_TERM_SECONDS) for mark in marks):
            _found_no_sweep[store] = started
            return
        time.sleep(_POLL_SECONDS)


def _clock_lead(store: Store, just_put: str) -> float:
    """By at least how many seconds the storage's clock is ahead of this machine's."""
    # Some servers list times more exactly than they give them for one key.
    listed = store.storage.list(just_put.partition("/")[0])
    return next((entry.modified - time.time() for entry in listed if entry.key == just_put), 0)


def _has_lapsed(entry: Entry, now: float, term: float) -> bool:
    process, _, name = entry.key.partition("/")[2].rpartition("@")
    is_old = (age := now - entry.modified) > term
    # Machines that were made from one image may have one host name.
    if not name.startswith(f"{_boot()}-"):
        return is_old
    return has_ended(process, if_unknown=is_old, last_seen=time.time() - age if is_old else inf)


@cache
def _boot() -> str:
    """A name for this machine until it is next started."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
    import psutil

    return str(int(psutil.boot_time()))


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


class Sweep:
    """While it is entered, no lease grows unnoticed, so what no lease holds may be deleted."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._mark = _RenewedKey(store, "sweeps", SWEEP_TERM_SECONDS)
        self.clock_lead = 0.0
        """Add it to this machine's time to compare that with the time of a key."""

    def __enter__(self) -> "Sweep":
        self._mark.put(b"")
        try:
            self.clock_lead = _clock_lead(self._store, self._mark.key) if self._store.url else 0
            storage, now = self._store.storage, time.time() + self.clock_lead
            marks = storage.list("sweeps")
            storage.delete(mark.key for mark in marks if _has_lapsed(mark, now, SWEEP_TERM_SECONDS))
            time.sleep(NOTICE_SECONDS if self._store.url else 0)
        except BaseException:
            self._mark.end()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        self._mark.end()

    def require_unbroken(self) -> None:
        """Call it before each deletion. Builds go ahead once the mark has lapsed."""
        if self._mark.may_have_lapsed:
            raise SeqassetsError(
                f"gc was out of touch with {self._store.location} for too long to go on safely. "
                "Run it again."
            )


def read_leases(store: Store, clock_lead: float = 0) -> tuple[set[str], list[Entry]]:
    """All that live leases hold, and the leases that have lapsed."""
    storage, now = store.storage, time.time() + clock_lead
    leases = storage.list("leases")
    lapsed = [entry for entry in leases if _has_lapsed(entry, now, TERM_SECONDS)]
    contents = storage.each(storage.get, [entry.key for entry in leases if entry not in lapsed])
    held = {line for content in contents for line in (content or b"").decode().splitlines()}
    return held, lapsed
