"""An asset's versions: which is current, which came before, and publishing the next."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from seqassets.errors import SeqassetsError
from seqassets.store.durable import point_link, publish_folder, write_file
from seqassets.store.layout import Store, read_record
from seqassets.store.public_folder import write_public_folder
from seqassets.store.records import Reading, Record, Version

VERSION = "version.json"
DATA = "data"


class Publication(Record):
    version: str
    time: datetime


class History(Record):
    """The last entry is the current version. One can appear twice, if settings were put back."""

    published: list[Publication] = []


class Draft(Record):
    """The shards that a build is working towards. One that cannot be named yet is None."""

    fingerprints: list[str | None]


def lines_file(store: Store, reading: Reading) -> Path:
    return store.private / "lines" / reading.lines.name


@dataclass(frozen=True)
class Versions:
    store: Store
    asset: str

    @staticmethod
    def of_all_assets(store: Store) -> list["Versions"]:
        folders = sorted(store.asset_folder("").glob("*/*"))
        return [Versions(store, f"{folder.parent.name}/{folder.name}") for folder in folders]

    @property
    def folder(self) -> Path:
        return self.store.asset_folder(self.asset)

    @property
    def link(self) -> Path:
        return self.store.root / self.asset

    def data_folder(self, version: str) -> Path:
        return self.folder / version / DATA

    def history(self) -> list[Publication]:
        return (read_record(History, self.folder / "history.json") or History()).published

    def current_id(self) -> str | None:
        return history[-1].version if (history := self.history()) else None

    def current(self) -> Version | None:
        return self.get(version) if (version := self.current_id()) else None

    def get(self, version: str) -> Version | None:
        return read_record(Version, self.folder / version / VERSION)

    def ids(self) -> list[str]:
        """Every version that was ever current, the latest first."""
        return list(dict.fromkeys(entry.version for entry in reversed(self.history())))

    def pinned(self) -> set[str]:
        return {path.name for path in (self.folder / "pins").glob("[!.]*")}

    def set_pinned(self, version: str, pinned: bool) -> None:
        if pinned:
            write_file(self.folder / "pins" / version, "")
        else:
            (self.folder / "pins" / version).unlink(missing_ok=True)

    def draft(self) -> Draft | None:
        return read_record(Draft, self.folder / "draft.json")

    def write_draft(self, draft: Draft) -> None:
        write_file(self.folder / "draft.json", draft.model_dump_json())

    def discard_draft(self) -> None:
        (self.folder / "draft.json").unlink(missing_ok=True)

    def is_published(self, version: Version) -> bool:
        data = self.data_folder(version.id)
        linked = version.is_in_place or (data.is_dir() and self.link.resolve() == data.resolve())
        return linked and self.current_id() == version.id and data.parent.is_dir()

    def publish(self, version: Version, is_still_wanted: Callable[[], bool]) -> bool:
        """Make `version` current, copying no data, unless a newer plan has overtaken it."""
        from filelock import FileLock

        if self.link.exists() and not self.link.is_symlink():
            raise SeqassetsError(
                f"{self.link} should be a link that seqassets keeps, but is a real file or "
                "folder, as some copying tools leave it. Move it away and build again."
            )
        self._write_folder(version)
        with FileLock(self.folder / "publish.lock"):
            if not is_still_wanted():
                return False
            if self.current_id() != version.id:
                entry = Publication(version=version.id, time=datetime.now(UTC))
                history = History(published=[*self.history(), entry])
                write_file(self.folder / "history.json", history.model_dump_json())
            if version.is_in_place:
                self.link.unlink(missing_ok=True)
            else:
                point_link(self.link, self.data_folder(version.id))
            self.discard_draft()
        return True

    def _write_folder(self, version: Version) -> None:
        final = self.folder / version.id
        if final.exists():
            return
        with self.store.scratch() as draft:
            if not version.is_in_place:
                write_public_folder(self.store, version, draft / DATA, final / DATA)
            (draft / VERSION).write_text(version.model_dump_json(), encoding="utf-8")
            publish_folder(draft, final)
