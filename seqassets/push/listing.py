"""What a destination holds before a push, and its journal of which files a push wrote."""

from collections.abc import Collection, Iterable
from pathlib import PurePosixPath
from typing import Literal

import xxhash
from pydantic import ValidationError, field_validator

from seqassets.errors import SeqassetsError
from seqassets.push.contents import DataFile
from seqassets.push.destinations import NOT_A_FILE, Destination, folder_of
from seqassets.store.records import Record
from seqassets.wording import counted

JOURNAL = ".seqassets-push.json"


class Entry(Record):
    """A file that a push wrote, or was about to write."""

    name: str
    content: str
    size: int | None = None
    """None until the push has finished."""

    @field_validator("name")
    @classmethod
    def _stays_inside(cls, name: str) -> str:
        if (path := PurePosixPath(name)).is_absolute() or ".." in path.parts:
            raise ValueError("it leads out of the destination")
        return name


class Journal(Record):
    """The files that a push wrote. It is written before any of them, and again after the last.

    So after a push that was killed, a name may have two entries, and the file is one of them.
    """

    format: Literal[1] = 1
    asset: str
    entries: list[Entry]

    @staticmethod
    def parse(content: bytes, address: str) -> "Journal":
        try:
            return Journal.model_validate_json(content)
        except ValidationError as error:
            raise SeqassetsError(
                f"{JOURNAL} in {address} is damaged or from a newer release, so the files there "
                "cannot be told from yours. Restore it, upgrade, or push to another place."
            ) from error


def entry_of(name: str, content: bytes) -> Entry:
    return Entry(name=name, content=xxhash.xxh3_128_hexdigest(content), size=len(content))


def staged_name(file: DataFile) -> str:
    """A temporary name for a file, while the card still lists an earlier one of its name."""
    return f"staged/{file.content[:16]}/{file.name}"


class DestinationListing:
    """What lies at a destination, and how much of it an earlier push wrote."""

    def __init__(
        self, destination: Destination, address: str, names: Iterable[str], cards: Collection[str]
    ) -> None:
        """`names` are those that may be written. People edit `cards`, so those are read."""
        self._destination, self._address = destination, address
        self.sizes = destination.sizes([""])
        self._listed = {""}
        self.journal = None
        if JOURNAL in self.sizes:
            self.journal = Journal.parse(destination.read(JOURNAL), address)
        entries = self.journal.entries if self.journal else []
        self.look_at([*names, *(entry.name for entry in entries)])
        self.ours: dict[str, list[Entry]] = {}
        """By name, the entries that the file may be. A file that fits none is not ours."""
        found = {name: entry_of(name, destination.read(name)) for name in self._files(cards)}
        for entry in entries:
            if entry.name in found and entry.content == found[entry.name].content:
                self.ours[entry.name] = [found[entry.name]]
            elif entry.name not in found and self._fits(entry):
                self.ours.setdefault(entry.name, []).append(entry)
        self._whole = {
            each[0].content: name for name, each in self.ours.items() if self._is_whole(each)
        }

    def look_at(self, names: Iterable[str]) -> None:
        """Add to `sizes` whatever lies under these names."""
        if folders := set(map(folder_of, names)) - self._listed:
            self.sizes |= self._destination.sizes(sorted(folders))
            self._listed |= folders

    def has(self, name: str, content: str) -> bool:
        """Whether a finished push left this content under this name."""
        return self._is_whole(entries := self.ours.get(name, [])) and entries[0].content == content

    def may_have_other(self, name: str, content: str) -> bool:
        """Whether the name may hold other content, which a card may list."""
        return any(entry.content != content for entry in self.ours.get(name, []))

    def name_of(self, content: str) -> str | None:
        return self._whole.get(content)

    def refuse_to_overwrite(self, names: Iterable[str]) -> None:
        if taken := [name for name in names if name in self.sizes and name not in self.ours]:
            more = f", and {counted(len(taken) - 1, 'more file')}" if taken[1:] else ""
            raise SeqassetsError(
                f"{self._address} has {taken[0]}{more}, which no push wrote or which was edited "
                "since. Nothing was sent. Move it away, or push to another place."
            )

    def _fits(self, entry: Entry) -> bool:
        return bool(self._files([entry.name])) and entry.size in (None, self.sizes[entry.name])

    def _files(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if self.sizes.get(name, NOT_A_FILE) != NOT_A_FILE]

    @staticmethod
    def _is_whole(entries: list[Entry]) -> bool:
        is_one = len({entry.content for entry in entries}) == 1
        return is_one and any(entry.size is not None for entry in entries)
