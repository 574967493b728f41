"""The files that make up an asset at one moment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from seqassets.columns.gather import SelectedTable
from seqassets.errors import SeqassetsError, UsageError, suggest
from seqassets.store.layout import Store
from seqassets.store.public_folder import data_file_name
from seqassets.store.records import Piece, Shard, Version
from seqassets.store.shards.parts import PartFile, part_files, watch_sources
from seqassets.store.shards.tables import COPIED_BYTES, selected_table, table_of
from seqassets.store.upkeep.leases import hold_for_reading
from seqassets.store.versions import Versions


@dataclass(frozen=True)
class Snapshot:
    """One version, or the finished shards of a draft, as files that readers can map."""

    store: Store
    asset: str
    version: Version | None
    folder: Path | None
    """The public folder. There is none in a bucket, or for rows that are read in place."""
    splits: list[str]
    schema: pa.Schema | None
    files: list[PartFile]

    @staticmethod
    def of_version(store: Store, version: Version) -> "Snapshot":
        folder = Versions(store, version.asset).data_folder(version.id)
        files = [
            _through_own_link(file, folder, number)
            for number, shard in enumerate(version.shards)
            for file in part_files(store, shard)
        ]
        public = None if version.is_in_place or store.url else folder
        return Snapshot(
            store, version.asset, version, public, version.splits, version.row_schema, files
        )

    @staticmethod
    def of_draft(store: Store, asset: str) -> "Snapshot | None":
        """The finished shards of a build that is running, or that stopped short."""
        if not (draft := Versions(store, asset).draft()):
            return None
        hold_for_reading(store, filter(None, draft.fingerprints))
        manifests = store.manifests(filter(None, draft.fingerprints))
        files = [file for m in manifests if m for file in part_files(store, Shard(manifest=m))]
        if not files:
            raise SeqassetsError(f"No rows of {asset} are finished yet. Try again later.")
        splits = list(dict.fromkeys(file.part.split for file in files))
        return Snapshot(store, asset, None, None, splits, files[0].schema(), files)

    def files_of(self, split: str) -> list[PartFile]:
        """The files of a split, in row order. An unknown split is a `UsageError`."""
        if self.schema is None:
            raise holds_files(self.store, self.asset, self.folder)
        if split not in self.splits:
            raise UsageError(f'{self.asset} has no split "{split}". {suggest(split, self.splits)}')
        return [file for file in self.files if file.part.split == split]

    def table(self, split: str) -> pa.Table:
        """The split's rows, as `table_of` gives them."""
        files = self.files_of(split)
        watch = watch_sources(files)
        batches = table_of(files).to_batches() if files else []
        if self._copies_source(split):
            batches = [pa.concat_batches([batch]) for batch in batches]
        watch.check()
        return pa.Table.from_batches(batches, self.schema)

    def unchecked_rows(self, split: str, columns: Sequence[str]) -> SelectedTable:
        """The split's rows where they lie. A `RowChecker` must check each before it is used."""
        if self._copies_source(split):
            return SelectedTable.of(self.table(split))
        return selected_table(self.files_of(split), columns, checked=False)

    def check_public_files(self, name: str) -> None:
        """Check a file or subfolder of the plain folder, before another library reads it."""
        assert self.version
        Versions(self.store, self.asset).checked_path(self.version, name)

    def maps_source(self, split: str) -> bool:
        """Whether `table` maps a user's file, so that its holder must watch for a change."""
        return sum(file.part.size for file in self.files_of(split) if file.in_place) > COPIED_BYTES

    def _copies_source(self, split: str) -> bool:
        """A small source that is read in place is copied, out of reach of a change to it."""
        return any(file.in_place for file in self.files_of(split)) and not self.maps_source(split)


def holds_files(store: Store, asset: str, folder: Path | None) -> UsageError:
    """The error for one who asks an asset of files for rows."""
    way = "Fetch them with seqassets push, or .path." if store.url else f"They are in {folder}."
    return UsageError(f"{asset} holds files, not rows. {way}")


def _through_own_link(file: PartFile, folder: Path, shard: int) -> PartFile:
    """In format 1, a repair could leave a version's link as the only file with its rows."""
    part = file.part
    if file.store.url or part.is_shared or not (part.pieces and part.pieces[0].object.folder):
        return file
    if not (link := folder / part.split / data_file_name(shard, part)).exists():
        return file
    place = {"folder": str(link.parent.relative_to(file.store.private)), "name": link.name}
    pieces = [Piece(object=part.pieces[0].object.model_copy(update=place))]
    return replace(file, part=part.model_copy(update={"pieces": pieces}))
