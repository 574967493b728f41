"""A split as a Hugging Face `Dataset`, mapped from the store's own files wherever that can be."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import datasets
import pyarrow as pa
from datasets.table import InMemoryTable, MemoryMappedTable, Table, concat_tables

from seqassets.store.hashing import digest
from seqassets.store.objects import lasting_file
from seqassets.store.public_folder import is_plain
from seqassets.store.shards.parts import PartFile, PartReader, PieceReader
from seqassets.store.shards.tables import (
    COPIED_BYTES,
    CannotCopy,
    can_map,
    joined_copy,
    selected_bytes,
    selected_table,
)
from seqassets.store.snapshot import Snapshot


def dataset_of(snapshot: Snapshot, split: str) -> datasets.Dataset:
    files, version, folder = snapshot.files_of(split), snapshot.version, snapshot.folder
    if not can_map(files):
        return datasets.Dataset.from_file(str(joined_copy(files)))
    if version and folder and is_plain(version, folder):
        snapshot.check_public_files(split)
        return datasets.load_from_disk(str(_linked((folder / split).iterdir(), folder / split)))
    # Without a fingerprint, `datasets` would copy every row in order to hash it.
    fingerprint = digest([file.part.content for file in files])[:16]
    if any(file.part.is_shared or (file.store.url and not file.in_place) for file in files):
        if all(map(_has_one_selection, files)):
            return _joined_and_selected(files, fingerprint)
        with suppress(CannotCopy):
            if selected_bytes(files) > COPIED_BYTES:
                return datasets.Dataset.from_file(str(joined_copy(files)))
    return datasets.Dataset(snapshot.table(split), fingerprint=fingerprint)


def _has_one_selection(file: PartFile) -> bool:
    """Whether the part's objects have the same rows, as they do if no stage dropped any between."""
    return len({piece.object.index.row_starts[-1] for piece in PartReader(file).pieces}) == 1


def _joined_and_selected(files: Sequence[PartFile], fingerprint: str) -> datasets.Dataset:
    """`datasets` joins mapped files without a copy only before rows are selected from them."""
    parts = files[0].store.storage.each(_joined, files)
    schema, places = files[0].schema(), selected_table(files).columns[0].places
    table = concat_tables([part.select(schema.names) for part in parts])
    indices = None
    if places is not None:
        indices = InMemoryTable(pa.table({"indices": pa.array(places, pa.uint64())}))
    info = datasets.DatasetInfo(features=datasets.Features.from_arrow_schema(schema))
    table = table.replace_schema_metadata(schema.metadata)
    return datasets.Dataset(table, info, indices_table=indices, fingerprint=fingerprint)


def _joined(file: PartFile) -> Table:
    return concat_tables(list(map(_mapped, PartReader(file).pieces)), axis=1)


def _mapped(reader: PieceReader) -> MemoryMappedTable:
    reader.object.check_columns(reader.columns)
    path = lasting_file(reader.object.store, reader.object.file)
    table = MemoryMappedTable.from_file(str(_linked([path], path.parent) / path.name))
    return table.select(reader.names)


def _linked(files: Iterable[Path], folder: Path) -> Path:
    """A folder of links to these files, since `datasets` writes beside the files that it reads."""
    links = Path(datasets.config.HF_DATASETS_CACHE, "seqassets", digest(str(folder.absolute())))
    try:
        links.mkdir(parents=True, exist_ok=True)
        for file in files:
            with suppress(FileExistsError):
                (links / file.name).symlink_to(file.absolute())
    except OSError:
        # A training job's cache is often read-only, and reading alone needs none.
        return folder
    return links
