"""The data files that a version is handed over as."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import yaml

from seqassets.errors import SeqassetsError
from seqassets.store.hashing import ContentHasher, checksum
from seqassets.store.layout import REPAIR, Store
from seqassets.store.public_folder import linked_files
from seqassets.store.records import StoredFile, Version
from seqassets.store.shards.rows import PartFile
from seqassets.store.snapshot import Snapshot

CARD = "README.md"
# The Hub's viewer reads a row group whole, and wants none over 100 MB.
_ROW_GROUP_BYTES = 64_000_000


@dataclass(frozen=True)
class DataFile:
    """A file for the destination. It is made only if it must be sent."""

    name: str
    content: str
    """A hash of what it holds."""
    stored_size: int
    make: Callable[[Path], Path]
    """Given a path that it may write, gives the path of the finished file."""


@dataclass(frozen=True)
class Contents:
    files: list[DataFile]
    splits: dict[str, list[str]]
    """The names of each split's files, in row order, if `load_dataset` can open them."""
    notes: str = ""
    """The text of the asset's own card, whose place ours takes."""

    def moved(self, places: Mapping[str, str]) -> "Contents":
        """The same, with some files under other names."""
        return Contents(
            [replace(file, name=places.get(file.name, file.name)) for file in self.files],
            {split: [places.get(n, n) for n in names] for split, names in self.splits.items()},
            self.notes,
        )


def contents_of(store: Store, version: Version) -> Contents:
    return _as_parquet(store, version) if version.arrow_schema else _as_they_are(store, version)


def _as_parquet(store: Store, version: Version) -> Contents:
    files: list[DataFile] = []
    splits: dict[str, list[str]] = {split: [] for split in version.splits}
    for file in Snapshot.of_version(store, version).files:
        part, names = file.part, splits[file.part.split]
        # With the content in the name, new rows never take the place of those that a card lists.
        names.append(f"data/{part.split}/{len(names):05d}-{part.content[:16]}.parquet")
        files.append(DataFile(names[-1], part.content, part.size, partial(_write_parquet, file)))
    return Contents(files, {split: names for split, names in splits.items() if names})


def _write_parquet(file: PartFile, path: Path) -> Path:
    import pyarrow.parquet as pq

    schema = file.schema()
    hasher = ContentHasher(schema)
    options = {
        "compression": "zstd",
        "write_page_index": True,
        "use_content_defined_chunking": True,
    }
    try:
        with pq.ParquetWriter(path, schema, **options) as writer:
            for batches in _row_groups(file):
                for batch in batches:
                    hasher.update(batch)
                writer.write_table(pa.Table.from_batches(batches))
    except pa.ArrowNotImplementedError as error:
        raise SeqassetsError(
            f"Parquet cannot hold one of the columns ({error}). Leave it out with drop:."
        ) from error
    if hasher.hexdigest() != file.part.content:
        raise SeqassetsError(f"{file.path} no longer holds the rows that were built. {REPAIR}")
    return path


def _row_groups(file: PartFile) -> Iterator[list[pa.RecordBatch]]:
    group: list[pa.RecordBatch] = []
    size = 0
    for batch in (small for stored in file.batches() for small in _within_limit(stored)):
        if group and size + batch.nbytes > _ROW_GROUP_BYTES:
            yield group
            group, size = [], 0
        group.append(batch)
        size += batch.nbytes
    yield group


def _within_limit(batch: pa.RecordBatch) -> list[pa.RecordBatch]:
    if batch.nbytes <= _ROW_GROUP_BYTES or len(batch) == 1:
        return [batch]
    return _within_limit(batch[: len(batch) // 2]) + _within_limit(batch[len(batch) // 2 :])


def _as_they_are(store: Store, version: Version) -> Contents:
    stored = linked_files(store, version)
    own_card = _checked(*stored.pop(CARD)).read_text("utf-8", "replace") if CARD in stored else ""
    files = [
        DataFile(name, file.checksum, file.size, partial(_checked, path, file))
        for name, (path, file) in sorted(stored.items())
    ]
    if version.recipe.use != "export" or not own_card:
        return Contents(files, {}, own_card)
    _, front_matter, text = own_card.split("---\n", 2)
    splits = {
        entry["split"]: [file.name for file in files if fnmatchcase(file.name, entry["path"])]
        for entry in yaml.safe_load(front_matter)["configs"][0]["data_files"]
    }
    return Contents(files, splits, text[text.index("## Columns") :])


def _checked(path: Path, file: StoredFile, *unused: Any) -> Path:
    if not path.exists() or checksum(path) != file.checksum:
        raise SeqassetsError(f"{path} is no longer the file that was built. {REPAIR}")
    return path
