"""Writing one shard, and publishing it whole."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from seqassets.errors import SeqassetsError
from seqassets.store.durable import publish_folder, start_flushing
from seqassets.store.hashing import ContentHasher, checksum, schema_digest
from seqassets.store.integrity import hash_and_remember
from seqassets.store.layout import MANIFEST, REPAIR, Store, dump_record
from seqassets.store.records import Manifest, Part, StoredFile, Version
from seqassets.store.shards.rows import copy_fingerprint, part_files

_FLUSH_BYTES = 8 << 20


class PartWriter:
    """Streams one split's rows to an Arrow file. With no folder, it only hashes them."""

    def __init__(self, split: str, schema: pa.Schema, folder: Path | None) -> None:
        self.split, self.schema = split, schema
        self.rows = self.size = self._flushed = 0
        self._hasher = ContentHasher(schema)
        self.path = folder / f"{split}.writing" if folder else None
        if self.path:
            self._file = pa.OSFile(str(self.path), "wb")
            self._stream = pa.ipc.new_stream(self._file, schema)

    def write(self, batch: pa.RecordBatch) -> None:
        if not batch.schema.equals(self.schema):
            raise SeqassetsError(schema_difference(self.schema, batch.schema))
        self._hasher.update(batch)
        if self.path:
            self._stream.write_batch(batch)
            if self._file.tell() - self._flushed >= _FLUSH_BYTES:
                self._start_flushing()
        self.rows += batch.num_rows
        self.size += batch.nbytes

    def finish(self) -> Part:
        part = Part(
            split=self.split,
            rows=self.rows,
            size=self.size,
            content=self._hasher.hexdigest(),
            columns=schema_digest(self.schema),
        )
        if self.path:
            self._stream.close()
            self._start_flushing()
            self._file.close()
            self.path.replace(self.path.with_name(part.file_name))
        return part

    def _start_flushing(self) -> None:
        start, self._flushed = self._flushed, self._file.tell()
        assert self.path
        start_flushing(self.path, start, self._flushed)


def publish_shard(store: Store, folder: Path, fingerprint: str, **facts: Any) -> Manifest:
    """Publish a scratch folder as a shard. If another build was first, gives its manifest."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    files = [freeze_file(path, folder, store) for path in paths]
    manifest = Manifest(fingerprint=fingerprint, files=files, inputs_checked=True, **facts)
    (folder / MANIFEST).write_text(dump_record(manifest), encoding="utf-8")
    final = store.shard_folder(fingerprint)
    if publish_folder(folder, final):
        return manifest
    if first := store.manifest(fingerprint):
        return first
    raise SeqassetsError(f"The shard {final} has lost its manifest. {REPAIR}")


def freeze_file(path: Path, folder: Path, store: Store | None = None) -> StoredFile:
    """Make a file read-only and describe it. With a `store`, that counts as a check of it."""
    # Public folders hold hard links to this file, and an edit there would damage the shard.
    path.chmod(path.stat().st_mode & ~0o222)
    name = path.relative_to(folder).as_posix()
    found = hash_and_remember(store, path) if store else checksum(path)
    return StoredFile(name=name, size=path.stat().st_size, checksum=found)


def copy_rows_in_place(store: Store, version: Version) -> None:
    """Copy the rows that a version reads in place into the store, where they are then read."""
    for shard in version.shards:
        fingerprint = copy_fingerprint(shard)
        if shard.in_place and not store.manifest(fingerprint):
            (file,) = part_files(store, shard)
            with store.scratch() as folder:
                writer = PartWriter(file.part.split, file.schema(), folder)
                for batch in file.batches():
                    writer.write(batch)
                publish_shard(store, folder, fingerprint, parts=[writer.finish()])


def schema_difference(first: pa.Schema, second: pa.Schema) -> str:
    """Say how two schemas that should be one differ."""
    if first.names != second.names:
        detail = f"some have the columns {first.names} and others {second.names}"
    elif pair := next(((a, b) for a, b in zip(first, second, strict=True) if a != b), None):
        detail = f'column "{pair[0].name}" is {pair[0].type} in some and {pair[1].type} in others'
    else:
        detail = "their metadata differs"
    return (
        f"The rows do not share one schema: {detail}. Have the stage give each column an "
        "explicit type, as in pa.array(values, pa.int64())."
    )
