"""An asset's versions: which is current, which came before, and publishing the next."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from seqassets.errors import SeqassetsError
from seqassets.store.durable import point_link, publish_folder
from seqassets.store.hashing import digest
from seqassets.store.history import Commits, Publication
from seqassets.store.layout import REPAIR, DamagedRecord, Store, dump_record, manifest_key
from seqassets.store.objects import lasting_file
from seqassets.store.public_folder import NOTE, check_public_files, is_plain, write_public_folder
from seqassets.store.records import Manifest, Record, Shard, Version
from seqassets.store.shards.parts import copy_fingerprint
from seqassets.store.shards.writer import flat_copy
from seqassets.store.upkeep.leases import Lease

VERSION = "version.json"
DATA = "data"
# This key beside a version's record says that a repair took something, which a build must put back.
_GAPS = "gaps"
_ID = re.compile("[0-9a-f]{16}")


class Draft(Record):
    """The shards that a build is working towards. None stands for one whose input is not built."""

    fingerprints: list[str | None]


@dataclass(frozen=True)
class Versions:
    """The record of one asset in a store. `publish` is the only way that a version gets current.

    A store in a folder also keeps a public folder for each version, and a link to the current one.
    """

    store: Store
    asset: str

    @staticmethod
    def of_all_assets(store: Store) -> list["Versions"]:
        children = store.storage.children
        pipelines = children("assets")
        stages = store.storage.each(children, [f"assets/{pipeline}" for pipeline in pipelines])
        found = zip(pipelines, stages, strict=True)
        return [Versions(store, f"{pipeline}/{stage}") for pipeline, own in found for stage in own]

    def key(self, *names: str) -> str:
        return "/".join(["assets", self.asset, *names])

    @property
    def commits(self) -> Commits:
        return Commits(self.store, self.key())

    @property
    def link(self) -> Path:
        return self.store.root / self.asset

    def data_folder(self, version: str) -> Path:
        """A version's public folder. One of a bucket is there only after `make_plain`."""
        return self.store.private / self.key(version, DATA)

    def history(self) -> list[Publication]:
        return self.commits.history()

    def current_id(self) -> str | None:
        return history[-1].version if (history := self.history()) else None

    def current(self) -> Version | None:
        return self.get(version) if (version := self.current_id()) else None

    def get(self, version: str) -> Version | None:
        return self.store.read(Version, self.key(version, VERSION))

    def require(self, version: str) -> Version:
        if found := self.get(version):
            return found
        raise SeqassetsError(f"Version {version} of {self.asset} has lost its record. {REPAIR}")

    def ids(self) -> list[str]:
        """Every version that was ever current, the latest first. `gc` may have freed some."""
        return list(dict.fromkeys(entry.version for entry in reversed(self.history())))

    def stored(self) -> list[str]:
        """The versions of which anything is left."""
        return list(filter(_ID.fullmatch, self.store.storage.children(self.key())))

    def linked_id(self) -> str | None:
        """The version that the public link leads to. After a crash, that can be an older one."""
        return self.link.readlink().parent.name if self.link.is_symlink() else None

    def pinned(self) -> set[str]:
        return set(self.store.storage.children(self.key("pins")))

    def set_pinned(self, version: str, pinned: bool) -> None:
        """Pinning copies the rows that are read in place, since their source file may change."""
        if pinned:
            self._copy_rows_in_place(self.require(version))
            self.store.storage.put(self.key("pins", version), b"")
        else:
            self.store.storage.delete([self.key("pins", version)])

    def _copy_rows_in_place(self, version: Version) -> None:
        for shard in version.shards:
            if shard.in_place:
                flat_copy(self.store, shard)

    @property
    def draft_key(self) -> str:
        return self.key("draft.json")

    def draft(self) -> Draft | None:
        return self.store.read(Draft, self.draft_key)

    def write_draft(self, draft: Draft) -> None:
        self.store.write(self.draft_key, draft)

    def discard_draft(self) -> None:
        # A read-only bucket refuses even to delete what is not there.
        if self.store.storage.stat(self.draft_key):
            self.store.storage.delete([self.draft_key])

    def is_published(self, version: Version) -> bool:
        """Whether the version is current, complete, and the target of the public link if any."""
        data = self.data_folder(version.id)
        needs_link = not (self.store.url or version.is_in_place)
        if needs_link and not (data.is_dir() and self.link.resolve() == data.resolve()):
            return False
        if not self.is_complete(version.id) or self.current_id() != version.id:
            return False
        return needs_link or not self._has_moved(version)

    def _has_moved(self, version: Version) -> bool:
        """Whether a source's rows lie elsewhere than its record says, or in a touched file."""
        stored = self.get(version.id) if version.recipe.use == "source" else None
        places = [shard.in_place for shard in version.shards]
        return stored is not None and places != [shard.in_place for shard in stored.shards]

    def is_complete(self, version: str) -> bool:
        """Whether the version has its record, and nothing that a repair took is still missing."""
        has_record = self.store.storage.stat(self.key(version, VERSION)) is not None
        return has_record and not self._has_gaps(version)

    def _has_gaps(self, version: str) -> bool:
        return self.store.storage.stat(self.key(version, _GAPS)) is not None

    def publish(
        self, version: Version, is_still_wanted: Callable[[], bool], *, plain: bool
    ) -> bool:
        """Make `version` current. Gives False if it is no longer wanted.

        If `plain`, its folder gets its rows, even where they must be copied for that.
        """
        if self.link.exists() and not self.link.is_symlink():
            raise SeqassetsError(
                f"{self.link} should be a link that seqassets keeps, but is a real file or "
                "folder, as some copying tools leave it. Move it away and build again."
            )
        self.add(version, plain=plain)
        if not self.commits.publish(version.id, is_still_wanted):
            return False
        self.point_link_at(version)
        self.discard_draft()
        return True

    def add(self, version: Version, *, plain: bool) -> None:
        """Store a version's record and its public folder, without making it current."""
        if not self.is_complete(version.id):
            self._write(version)
        elif self._has_moved(version):
            self._move(version.model_copy(update={"created": self.require(version.id).created}))
        self.relink_repaired_files()
        if plain and not self.store.url:
            self.make_plain(version)

    def _move(self, version: Version) -> None:
        """Make the record of a source's version say where the same rows lie now."""
        if version.id in self.pinned():
            self._copy_rows_in_place(version)
        if not (self.store.url or version.is_in_place):
            data = self.data_folder(version.id)
            write_public_folder(self.store, version, data, data, plain=True)
        self.store.write(self.key(version.id, VERSION), version)
        self.store.delete_under(str(self.store.version_cache(self.asset, version.id)))

    def point_link_at(self, version: Version) -> None:
        """Unless a later version has been committed meanwhile, whose build then moves the link."""
        if self.store.url:
            return
        from filelock import FileLock

        with FileLock(self.store.private / self.key("publish.lock")):
            if self.current_id() != version.id:
                return
            if version.is_in_place:
                self.link.unlink(missing_ok=True)
            else:
                point_link(self.link, self.data_folder(version.id))

    def make_plain(self, version: Version) -> Path:
        """The version's public folder. If that lacks its rows, they are written there."""
        data = self.data_folder(version.id)
        try:
            if self.store.url:
                self._fetch_folder(version)
            elif not is_plain(version, data):
                lease = Lease(self.store)
                try:
                    lease.hold(map(copy_fingerprint, version.shards))
                    write_public_folder(self.store, version, data, data, plain=True)
                finally:
                    lease.release()
        except OSError as error:
            raise SeqassetsError(
                f"The rows of {self.asset} cannot be written in {data}: {error.strerror}. "
                "Read them with .dataset() or .arrow(), which need no folder, or build the "
                "stage with folder: true."
            ) from error
        return data

    def checked_path(self, version: Version, name: str) -> Path:
        """A file or subfolder of the plain folder, checked, for another library to read."""
        folder = self.make_plain(version)
        check_public_files(self.store.local, version, folder, folder / name)
        return folder / name

    def _fetch_folder(self, version: Version) -> None:
        """Bring a bucket's objects into the local store, and write the public folder there."""
        from filelock import FileLock

        local, data = self.store.local, self.data_folder(version.id)
        manifests = [shard.manifest for shard in version.shards]
        files = [file for manifest in manifests for file in manifest.own_files.values()]
        files += [file for manifest in manifests for part in manifest.parts for file in part.files]
        by_key = {file.key: file for file in files}
        # After a repair, the same version may lie in other objects.
        done = self.key(version.id, f"fetched-{digest(list(by_key))}")
        if not local.storage.stat(done):
            data.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(data.with_name(".lock")):
                if not local.storage.stat(done):
                    self.store.storage.each(partial(lasting_file, self.store), by_key.values())
                    write_public_folder(local, version, data, data, plain=True)
                    local.storage.put(done, b"")

    def mark_gaps(self, version: str) -> None:
        """Say that a repair takes something from this version, for `relink_repaired_files`."""
        self.store.storage.put(self.key(version, _GAPS), b"")

    def relink_repaired_files(self) -> None:
        """Make whole again each version whose removed files have been rebuilt.

        The same rows may now lie in other objects, so its record is written anew.
        """
        store, storage = self.store, self.store.storage
        for name in filter(self._has_gaps, self.stored()):
            version, data = self.require(name), self.data_folder(name)
            shards = list(storage.each(self._as_rebuilt, version.shards))
            keys = {file.key for shard in shards for file in shard.manifest.needed_files}
            if all(storage.each(storage.stat, keys)) and not self.vouches_wrongly(version):
                version = version.model_copy(update={"shards": shards})
                if not (store.url or version.is_in_place):
                    plain = not (data / NOTE).exists()
                    write_public_folder(store, version, data, data, plain=plain)
                store.write(self.key(name, VERSION), version)
                storage.delete([self.key(name, _GAPS)])

    def vouches_wrongly(self, version: Version) -> bool:
        """In a bucket, plans take the current version's word for its shards unless it has gaps."""
        if not self.store.url or self.current_id() != version.id:
            return False
        keys = [manifest_key(shard.manifest.fingerprint) for shard in version.shards]
        keys += [reading.lines_file.key for reading in version.readings]
        return not all(self.store.storage.each(self.store.storage.stat, keys))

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
        self.commits.replace(sorted(entries, key=lambda e: (e.version == self.linked_id(), e.time)))

    def _write(self, version: Version) -> None:
        if self.store.url:
            self.store.write(self.key(version.id, VERSION), version)
            if self._has_gaps(version.id):
                self.store.storage.delete([self.key(version.id, _GAPS)])
            return
        # The record and the public folder appear together.
        final = self.data_folder(version.id).parent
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
