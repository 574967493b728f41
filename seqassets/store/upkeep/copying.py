"""Copying a whole store to a folder or a bucket, with its versions, their order and its pins."""

import shutil
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from seqassets.errors import SeqassetsError, UsageError
from seqassets.store.answer_files import copy_answers
from seqassets.store.history import Publication
from seqassets.store.layout import PRIVATE, Store, manifest_key
from seqassets.store.objects import checked_file, put_object
from seqassets.store.public_folder import is_plain
from seqassets.store.records import LINES_FOLDER, OBJECTS, StoredFile, Version
from seqassets.store.shards.arrow_objects import extent_edges
from seqassets.store.shards.in_place import SourceHasChanged
from seqassets.store.shards.writer import fingerprint_in, flat_copy
from seqassets.store.upkeep.leases import blocking_gc
from seqassets.store.versions import Draft, Versions

# Small keys that are copied as they are. The cached ones spare the next build from reading sources
# and checking rows again.
_OTHER_PREFIXES = ("tokenizers", "name_lists", "runs", "cache/readings", "cache/fastokens")
_FINDINGS = "cache/versions"
# Each file on its way takes its size on the local disk.
_FILES_AT_ONCE = 8


@dataclass(frozen=True)
class _Asset:
    """One asset's record, as it was when the copy began."""

    name: str
    history: list[Publication]
    pins: set[str]
    draft: Draft | None
    versions: list[Version]


class StoreCopy:
    """Sends what the target lacks, so a copy that was cut short can be run again.

    Builds may go on in the source meanwhile. As a context manager, it keeps `gc` from both stores.
    """

    def __init__(self, source: Store, target: Store, warn: Callable[[str], None]) -> None:
        _check_places(source, target)
        self._source, self._target, self._warn = source, target, warn
        self._leases = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as leases:
            leases.enter_context(blocking_gc(self._source))
            self._assets = _read_assets(self._source)
            self._target.check_format()
            for asset in self._assets:
                self._require_same_past(asset)
            self._target.create()
            leases.enter_context(blocking_gc(self._target))
            self._find_missing()
            self._leases = leases.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._leases.close()

    @property
    def size(self) -> int:
        """The bytes that are to be sent, before any compression."""
        return sum(file.size for file in self._files)

    def run(self, on_bytes: Callable[[int], None]) -> dict[str, Any]:
        """Files go first and commits last, so the target never names what it does not have."""
        source, target, done = self._source, self._target, 0
        each, turns = (target if target.url else source).storage.each, threading.Lock()

        def send(file: StoredFile) -> None:
            nonlocal done
            self._copy_file(file)
            with turns:
                on_bytes(done := done + file.size)

        target.raise_format()
        # Also between folders, one file is then copied while another is synced.
        with ThreadPoolExecutor(_FILES_AT_ONCE) as threads:
            list(threads.map(send, self._files))
        each(self._copy_key, self._keys)
        copy_answers(source, target)
        for asset in self._assets:
            self._add_versions(asset)
        for asset in self._assets:
            self._commit(asset)
        return {
            "destination": target.location,
            "assets": len(self._assets),
            "versions": sum(len(asset.versions) for asset in self._assets),
            "files": len(self._files),
            "bytes": self.size,
        }

    def _find_missing(self) -> None:
        source, storage = self._source, self._source.storage
        prefixes = (OBJECTS, LINES_FOLDER, "shards", _FINDINGS, *_OTHER_PREFIXES)
        there = {entry.key for prefix in prefixes for entry in self._target.storage.list(prefix)}
        fingerprints = filter(None, (fingerprint_in(entry.key) for entry in storage.list("shards")))
        stored = list(filter(None, source.manifests(fingerprints)))
        versions = [version for asset in self._assets for version in asset.versions]
        manifests = [shard.manifest for version in versions for shard in version.shards]
        # Where a repair of format 1 left two records of one file, the shard's own is the true one.
        files = [file for manifest in (*manifests, *stored) for file in manifest.needed_files]
        files += [reading.lines_file for version in versions for reading in version.readings]
        self._files = list({file.key: file for file in files if file.key not in there}.values())
        keys = [manifest_key(manifest.fingerprint) for manifest in stored]
        keys += [entry.key for prefix in _OTHER_PREFIXES for entry in storage.list(prefix)]
        keys += [entry.key for entry in storage.list(_FINDINGS) if entry.key.endswith(".json")]
        self._keys = [key for key in keys if key not in there]

    def _copy_file(self, file: StoredFile) -> None:
        with self._target.scratch() as folder:
            with checked_file(self._source, file) as path:
                # With a hard link, damage to one store would be damage to both.
                draft = Path(shutil.copyfile(path, folder / "object"))
            put_object(self._target, draft, file, extent_edges(draft, file))

    def _copy_key(self, key: str) -> None:
        if (content := self._source.storage.get(key)) is not None:
            self._target.storage.put_if_absent(key, content)

    def _add_versions(self, asset: _Asset) -> None:
        source, target = Versions(self._source, asset.name), Versions(self._target, asset.name)
        for version in asset.versions:
            self._copy_rows_in_place(version)
            folder = source.data_folder(version.id)
            target.add(version, plain=not self._source.url and is_plain(version, folder))
            if version.id in asset.pins:
                target.store.storage.put(target.key("pins", version.id), b"")

    def _copy_rows_in_place(self, version: Version) -> None:
        """The copy must stand without the files that the source reads in place."""
        try:
            for shard in version.shards:
                if shard.in_place:
                    flat_copy(self._source, shard, self._target)
        except SourceHasChanged:
            self._warn(
                f"Version {version.id} of {version.asset} is copied without its rows, since the "
                "file in which it reads them has changed."
            )

    def _commit(self, asset: _Asset) -> None:
        target = Versions(self._target, asset.name)
        while self._require_same_past(asset) != asset.history:
            target.commits.replace(asset.history)
        if current := target.current():
            target.point_link_at(current)
        if asset.draft:
            target.write_draft(asset.draft)

    def _require_same_past(self, asset: _Asset) -> list[Publication]:
        """The asset's history in the target, which must be a start of that in the source."""
        theirs = Versions(self._target, asset.name).history()
        if theirs != asset.history[: len(theirs)]:
            raise UsageError(
                f"{self._target.location} has published versions of {asset.name} that this store "
                "has not, and a copy would hide them. Copy to an empty place."
            )
        return theirs


def _read_assets(store: Store) -> list[_Asset]:
    # Every history is read before any list of versions, so each version that one needs is listed.
    histories = [(versions, versions.history()) for versions in Versions.of_all_assets(store)]
    assets = []
    for versions, history in histories:
        needed = {*(entry.version for entry in history[-1:]), *(pins := versions.pinned())}
        others = (versions.get(name) for name in versions.stored() if name not in needed)
        found = [*map(versions.require, sorted(needed)), *filter(None, others)]
        assets.append(_Asset(versions.asset, history, pins, versions.draft(), found))
    return assets


def _check_places(source: Store, target: Store) -> None:
    if not source.exists:
        raise SeqassetsError(f"There is no store at {source.location} yet. Run: seqassets build")
    own, other = f"{source.location}/", f"{target.location}/"
    if other == own or other.startswith(f"{own}{PRIVATE}/"):
        raise UsageError(f"{target.location} is this store's own place. Name another.")
    root = target.root
    is_taken = root.is_file() or (root.is_dir() and any(root.iterdir()))
    if not target.url and is_taken and not target.private.is_dir():
        raise UsageError(f"{root} holds something that is not a store. Name an empty folder.")
