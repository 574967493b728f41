"""The record, kept at a destination, of which files there a push wrote."""

from pathlib import PurePosixPath
from typing import Literal

from pydantic import ValidationError, field_validator

from seqassets.errors import SeqassetsError
from seqassets.store.records import Record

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
    """It is written before any other file, and again after the last.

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
