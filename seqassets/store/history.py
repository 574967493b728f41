"""The order in which an asset's versions were published, kept as numbered commits.

Each commit holds the whole history, and the highest number counts. A writer commits by creating the
next number only if it is absent. Of two writers one loses, reads the other's, and tries again.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from seqassets.store.layout import Store, dump_record
from seqassets.store.records import Record

# A listing of a folder may miss names that come or go while it runs, so a few old ones stay.
_COMMITS_KEPT = 8


class Publication(Record):
    version: str
    time: datetime


class History(Record):
    """The versions in the order published. One appears again if its settings were restored."""

    published: list[Publication] = []


@dataclass(frozen=True)
class Commits:
    """The commits under one asset's prefix."""

    store: Store
    prefix: str

    def newest_key(self) -> str:
        return self._key(self._newest_number())

    def next_key(self) -> str:
        return self._key(self._newest_number() + 1)

    def history(self) -> list[Publication]:
        return self._newest()[1]

    def publish(self, version: str, is_still_wanted: Callable[[], bool]) -> bool:
        """Make the version the last one published. Gives False if it is no longer wanted."""
        entry = None
        while True:
            number, published = self._newest()
            # Only this shows that a put has won. Its answer may have been lost, or it may have
            # come so late that its number had been used and deleted.
            if entry in published:
                return True
            if not is_still_wanted():
                return False
            if published and published[-1].version == version:
                return True
            entry = Publication(version=version, time=datetime.now(UTC))
            self._commit(number + 1, [*published, entry])

    def replace(self, published: list[Publication]) -> None:
        """Commit a history that does not follow from the last, unless another writer is first."""
        self._commit(self._newest_number() + 1, published)

    def _newest(self) -> tuple[int, list[Publication]]:
        number = self._newest_number()
        while not (history := self.store.read(History, self._key(number))):
            # The commit may have been deleted since the listing, after many later ones.
            if number == (number := self._newest_number()):
                return number, []
        return number, history.published

    def _commit(self, number: int, published: list[Publication]) -> None:
        self.store.raise_format()
        storage, content = self.store.storage, dump_record(History(published=published))
        if storage.put_if_absent(self._key(number), content.encode()) and number >= _COMMITS_KEPT:
            with suppress(OSError):  # Some buckets let a build add keys, and not delete them.
                storage.delete([self._key(number - _COMMITS_KEPT)])

    def _newest_number(self) -> int:
        names = self.store.storage.children(f"{self.prefix}/commits")
        stems = (name.removesuffix(".json") for name in names)
        return max((int(stem) for stem in stems if stem.isdecimal()), default=0)

    def _key(self, number: int) -> str:
        """Format 1 kept the history in one file, which counts as commit 0."""
        name = f"commits/{number:010d}.json" if number else "history.json"
        return f"{self.prefix}/{name}"
