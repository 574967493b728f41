"""The data files that a version is handed over as."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import yaml

from seqassets.columns.cells import GENE_POSITIONS
from seqassets.errors import SeqassetsError
from seqassets.stages.exports.card import (
    GENE_LISTS_FOLDER,
    GENE_LISTS_NOTE,
    gene_list_keys,
    loadable_split_names,
)
from seqassets.store.file_names import numbered_name
from seqassets.store.integrity import check_file
from seqassets.store.layout import Store
from seqassets.store.name_lists import load_name_list
from seqassets.store.objects import link_or_copy, read_object
from seqassets.store.public_folder import linked_files
from seqassets.store.records import Version
from seqassets.store.shards.parts import PartFile
from seqassets.store.snapshot import Snapshot
from seqassets.store.versions import Versions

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
    """Text for the card, such as that of the asset's own card, whose place ours takes."""
    own_header: Mapping[str, Any] = field(default_factory=dict)
    """The front matter of an export's own card, which says how to parse its files."""

    @property
    def front_matter(self) -> dict[str, Any]:
        """What `load_dataset` needs to find in the card."""
        if not self.splits:
            return {}
        names = loadable_split_names(self.splits)
        files = [{"split": names[split], "path": paths} for split, paths in self.splits.items()]
        (config,) = self.own_header.get("configs", [{"config_name": "default"}])
        return {**self.own_header, "configs": [config | {"data_files": files}]}

    def moved(self, places: Mapping[str, str]) -> "Contents":
        """The same, with some files under other names."""
        return Contents(
            [replace(file, name=places.get(file.name, file.name)) for file in self.files],
            {split: [places.get(n, n) for n in names] for split, names in self.splits.items()},
            self.notes,
            self.own_header,
        )


def contents_of(store: Store, version: Version) -> Contents:
    return _as_parquet(store, version) if version.arrow_schema else _as_they_are(store, version)


def _as_parquet(store: Store, version: Version) -> Contents:
    files: list[DataFile] = []
    splits: dict[str, list[str]] = {split: [] for split in version.splits}
    stored = Snapshot.of_version(store, version).files
    counts = Counter(file.part.split for file in stored)
    for file in stored:
        part, names = file.part, splits[file.part.split]
        # With the content in the name, new rows never take the place of those that a card lists.
        number = numbered_name(len(names), counts[part.split])
        names.append(f"data/{part.split}/{number}-{part.content[:16]}.parquet")
        files.append(DataFile(names[-1], part.content, part.size, partial(_write_parquet, file)))
    gene_lists = _gene_lists(store, version, stored)
    filled = {split: names for split, names in splits.items() if names}
    return Contents([*files, *gene_lists], filled, GENE_LISTS_NOTE if gene_lists else "")


def _gene_lists(store: Store, version: Version, stored: list[PartFile]) -> list[DataFile]:
    """Rows of cells name their genes by their positions in lists, which the store keeps."""
    schema: pa.Schema = version.row_schema
    files = []
    if GENE_POSITIONS in schema.names:
        for key in sorted(set[str]().union(*(gene_list_keys(file.table()) for file in stored))):
            text = json.dumps(load_name_list(store, key)).encode()
            name = f"{GENE_LISTS_FOLDER}/{key}.json"
            files.append(DataFile(name, key, len(text), partial(_write_bytes, text)))
    return files


def _write_bytes(content: bytes, path: Path) -> Path:
    path.write_bytes(content)
    return path


def _write_parquet(file: PartFile, path: Path) -> Path:
    import pyarrow.parquet as pq

    schema = file.schema()
    options = {
        "compression": "zstd",
        "write_page_index": True,
        "use_content_defined_chunking": True,
    }
    try:
        with pq.ParquetWriter(path, schema, **options) as writer:
            for batches in _row_groups(file):
                writer.write_table(pa.Table.from_batches(batches))
    except pa.ArrowNotImplementedError as error:
        raise SeqassetsError(
            f"Parquet cannot hold one of the columns ({error}). Leave it out with drop:."
        ) from error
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
    # The version's own links are read, so it stays whole whatever becomes of the shards.
    folder = Versions(store, version.asset).data_folder(version.id)
    stored = linked_files(store, version, folder)

    def checked(name: str, free_path: Path) -> Path:
        if store.url:
            return link_or_copy(store, stored[name], free_path)
        return check_file(store, folder / name, stored[name].checksum)

    own_card = read_object(store, stored[CARD]).decode("utf-8", "replace") if CARD in stored else ""
    files = [
        DataFile(name, file.checksum, file.size, partial(checked, name))
        for name, file in sorted(stored.items())
        if name != CARD
    ]
    if version.recipe.use != "export" or not own_card:
        return Contents(files, {}, own_card)
    front_matter, text = own_card.split("\n---\n", 1)
    header = yaml.safe_load(front_matter)
    splits = {
        entry["split"]: [file.name for file in files if fnmatchcase(file.name, entry["path"])]
        for entry in header["configs"][0]["data_files"]
    }
    return Contents(files, splits, text[text.index("## Columns") :], header)
