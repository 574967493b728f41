"""An asset's versions: which is current, which came before, and publishing the next."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from seqassets.errors import SeqassetsError
from seqassets.store.durable import point_link, publish_folder, write_file
from seqassets.store.layout import REPAIR, DamagedRecord, Store, dump_record, read_record
from seqassets.store.public_folder import NOTE, is_plain, write_public_folder
from seqassets.store.records import Manifest, Reading, Record, Shard, Version
from seqassets.store.shards.parts import copy_fingerprint
from seqassets.store.shards.writer import flat_copy
from seqassets.store.upkeep.leases import Lease

VERSION = "version.json"
DATA = "data"
# This file in a version's folder says that a repair removed links, which a build must put back.
_GAPS = "gaps"


class Publication(Record):
    version: str
    time: datetime


class History(Record):
    """The versions in the order published. One appears again if its settings were restored."""

    published: list[Publication] = []


class Draft(Record):
    """The shards that a build is working towards. None stands for one whose input is not built."""

    fingerprints: list[str | None]


def lines_file(store: Store, reading: Reading) -> Path:
    """Where a reading's ledger lies. To read it, use `checked_lines_file`."""
    return store.private / "lines" / reading.lines.name


@dataclass(frozen=True)
class Versions:
    """The record of one asset in a store. `publish` is the only way that a version gets current."""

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

    def require(self, version: str) -> Version:
        if found := self.get(version):
            return found
        raise SeqassetsError(f"Version {version} of {self.asset} has lost its record. {REPAIR}")

    def ids(self) -> list[str]:
        """Every version that was ever current, the latest first. `gc` may have freed some."""
        return list(dict.fromkeys(entry.version for entry in reversed(self.history())))

    def stored(self) -> list[str]:
        """The versions that have a folder."""
        return sorted(path.name for path in self.folder.glob("[0-9a-f]" * 16))

    def linked_id(self) -> str | None:
        """The version that the public link leads to. After a crash, that can be an older one."""
        return self.link.readlink().parent.name if self.link.is_symlink() else None

    def pinned(self) -> set[str]:
        return {path.name for path in (self.folder / "pins").glob("[!.]*")}

    def set_pinned(self, version: str, pinned: bool) -> None:
        """Pinning copies the rows that are read in place, since their source file may change."""
        if pinned:
            for shard in self.require(version).shards:
                if shard.in_place:
                    flat_copy(self.store, shard)
            write_file(self.folder / "pins" / version, "")
        else:
            (self.folder / "pins" / version).unlink(missing_ok=True)

    def draft(self) -> Draft | None:
        return read_record(Draft, self.folder / "draft.json")

    def write_draft(self, draft: Draft) -> None:
        write_file(self.folder / "draft.json", dump_record(draft))

    def discard_draft(self) -> None:
        # On a read-only store, even unlinking what is not there fails.
        if (path := self.folder / "draft.json").exists():
            path.unlink(missing_ok=True)

    def is_published(self, version: Version) -> bool:
        """Whether the version is current, complete, and the target of the public link."""
        data = self.data_folder(version.id)
        linked = version.is_in_place or (data.is_dir() and self.link.resolve() == data.resolve())
        return linked and self.is_complete(version.id) and self.current_id() == version.id

    def is_complete(self, version: str) -> bool:
        """Whether the version has its record, and no link that a repair removed is missing."""
        folder = self.folder / version
        return (folder / VERSION).exists() and not (folder / _GAPS).exists()

    def publish(
        self, version: Version, is_still_wanted: Callable[[], bool], *, plain: bool
    ) -> bool:
        """Make `version` current. Gives False if it is no longer wanted.

        If `plain`, its folder gets its rows, even where they must be copied for that.
        """
        from filelock import FileLock

        if self.link.exists() and not self.link.is_symlink():
            raise SeqassetsError(
                f"{self.link} should be a link that seqassets keeps, but is a real file or "
                "folder, as some copying tools leave it. Move it away and build again."
            )
        self._write_folder(version)
        self.relink_repaired_files()
        if plain:
            self.make_plain(version)
        with FileLock(self.folder / "publish.lock"):
            if not is_still_wanted():
                return False
            if self.current_id() != version.id:
                entry = Publication(version=version.id, time=datetime.now(UTC))
                self._write_history([*self.history(), entry])
            if version.is_in_place:
                self.link.unlink(missing_ok=True)
            else:
                point_link(self.link, self.data_folder(version.id))
            self.discard_draft()
        return True

    def make_plain(self, version: Version) -> Path:
        """The version's public folder. If that holds only a note, its rows are written there."""
        data = self.data_folder(version.id)
        if not is_plain(version, data):
            lease = Lease(self.store)
            try:
                lease.hold(map(copy_fingerprint, version.shards))
                write_public_folder(self.store, version, data, data, plain=True)
            except OSError as error:
                raise SeqassetsError(
                    f"The rows of {self.asset} cannot be written in {data}: {error.strerror}. "
                    "Read them with .dataset() or .arrow(), which need no folder, or build the "
                    "stage with folder: true."
                ) from error
            finally:
                lease.release()
        return data

    def mark_gaps(self, version: str) -> None:
        """Say that a repair takes a file from this version, for `relink_repaired_files`."""
        write_file(self.folder / version / _GAPS, "")

    def relink_repaired_files(self) -> None:
        """Make whole again each version whose removed files have been rebuilt.

        The same rows may now lie in other objects, so its record is written anew.
        """
        for gaps in self.folder.glob(f"*/{_GAPS}"):
            version, data = self.require(gaps.parent.name), gaps.parent / DATA
            shards = [self._as_rebuilt(shard) for shard in version.shards]
            files = (file for shard in shards for file in shard.manifest.needed_files)
            if all(self.store.storage.stat(file.key) for file in files):
                version = version.model_copy(update={"shards": shards})
                write_public_folder(
                    self.store, version, data, data, plain=not (data / NOTE).exists()
                )
                write_file(gaps.parent / VERSION, dump_record(version))
                gaps.unlink(missing_ok=True)

    def _as_rebuilt(self, shard: Shard) -> Shard:
        now = self.store.manifest(shard.manifest.fingerprint)
        is_same = now and _content(now) == _content(shard.manifest)
        return shard.model_copy(update={"manifest": now}) if is_same else shard

    def rewrite_history(self) -> None:
        """Replace a lost history with one made from the versions' own records."""
        entries = []
        for name in self.stored():
            with suppress(DamagedRecord):
                if version := self.get(name):
                    entries.append(Publication(version=name, time=version.created))
        self._write_history(sorted(entries, key=lambda e: (e.version == self.linked_id(), e.time)))

    def _write_history(self, published: list[Publication]) -> None:
        write_file(self.folder / "history.json", dump_record(History(published=published)))

    def _write_folder(self, version: Version) -> None:
        final = self.folder / version.id
        if self.is_complete(version.id):
            return
        with self.store.scratch() as scratch:
            if not version.is_in_place:
                write_public_folder(self.store, version, scratch / DATA, final / DATA, plain=False)
            (scratch / VERSION).write_text(dump_record(version), encoding="utf-8")
            if final.exists() and not self.is_complete(version.id):
                self.store.discard(final)
            publish_folder(scratch, final)


def _content(manifest: Manifest) -> object:
    files = {name: file.checksum for name, file in manifest.own_files.items()}
    return [(part.split, part.content) for part in manifest.parts], files
