"""Writing one shard, and publishing it whole."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from seqassets.errors import SeqassetsError
from seqassets.store.hashing import ContentHasher, schema_digest
from seqassets.store.layout import FORMAT, MANIFEST, DamagedRecord, Store, dump_record, manifest_key
from seqassets.store.objects import describe_file, is_whole, put_object
from seqassets.store.records import Manifest, Part, Piece, Shard
from seqassets.store.shards.arrow_objects import ObjectWriter, draft_name, extent_edges
from seqassets.store.shards.parts import copy_fingerprint, part_files
from seqassets.store.upkeep.leases import Lease

WAITING = "waiting"


class PartWriter:
    """Streams one split's rows to an object's draft. With no folder, it only hashes them."""

    def __init__(self, split: str, schema: pa.Schema, folder: Path | None) -> None:
        self.split, self.schema = split, schema
        self.rows = self.size = 0
        self.hasher = ContentHasher(schema)
        self.object = ObjectWriter(folder / f"{split}.arrow", schema) if folder else None

    def write(self, batch: pa.RecordBatch) -> None:
        if not batch.schema.equals(self.schema):
            raise SeqassetsError(schema_difference(self.schema, batch.schema))
        self.hasher.update(batch)
        if self.object:
            self.object.write(batch)
        self.rows += batch.num_rows
        self.size += batch.nbytes

    def finish(self) -> Part:
        file = self.object.finish(self.hasher.column_hashes()) if self.object else None
        return Part(
            split=self.split,
            rows=self.rows,
            size=self.size,
            content=self.hasher.hexdigest(),
            columns=schema_digest(self.schema),
            pieces=[Piece(object=file)] if file else [],
        )


def publish_shard(
    store: Store, folder: Path, fingerprint: str, parts: list[Part], **facts: Any
) -> Manifest:
    """Store the files of a scratch folder as a shard. If another build was first, gives its own."""
    known = {draft_name(piece.object): piece.object for part in parts for piece in part.pieces}
    drafts = {}
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        name = path.relative_to(folder).as_posix()
        drafts[path] = known.get(name) or describe_file(path, name)
    files = list(drafts.values())
    manifest = Manifest(
        fingerprint=fingerprint,
        format=FORMAT,
        files=files,
        parts=parts,
        inputs_checked=True,
        **facts,
    )
    store.raise_format()
    with _holding(store, manifest) as lease:
        store.storage.each(
            lambda path: put_object(store, path, drafts[path], extent_edges(path, drafts[path])),
            drafts,
        )
        lease.require_kept(file.key for file in manifest.needed_files)
        return _put_manifest(store, manifest)


def _put_manifest(store: Store, manifest: Manifest) -> Manifest:
    name = manifest.fingerprint
    if store.storage.put_if_absent(manifest_key(name), dump_record(manifest).encode()):
        return manifest
    return store.manifest(name) or _put_manifest(store, manifest)


def waiting_key(fingerprint: str) -> str:
    """Where a repair puts the manifest of a shard that names a damaged file."""
    return f"{WAITING}/{fingerprint[:2]}/{fingerprint}/{MANIFEST}"


def fingerprint_in(key: str) -> str | None:
    """The shard whose manifest has this key. None for a file of format 1 that lies beside one."""
    names = key.split("/")
    return names[2] if names[3:] == [MANIFEST] else None


def restored_shard(store: Store, fingerprint: str) -> Manifest | None:
    """The shard, if it only lacked a file that the rebuilding of another has since brought back."""
    with suppress(DamagedRecord):
        if manifest := store.read(Manifest, waiting_key(fingerprint)):
            store.storage.delete([waiting_key(fingerprint)])
            with _holding(store, manifest):
                if all(is_whole(store, file) for file in manifest.needed_files):
                    return _put_manifest(store, manifest)
    return None


@contextmanager
def _holding(store: Store, manifest: Manifest) -> Iterator[Lease]:
    """Until the manifest is in the store, only this keeps `gc` from its objects."""
    lease = Lease(store)
    try:
        lease.hold(file.key for file in manifest.needed_files)
        yield lease
    finally:
        lease.release()


def known_flat_copy(store: Store, shard: Shard) -> Manifest | None:
    """A shard with this one's rows in flat parts, if there is one. It may be this one."""
    is_flat = not (shard.in_place or any(part.is_shared for part in shard.manifest.parts))
    return shard.manifest if is_flat else store.manifest(copy_fingerprint(shard))


def flat_copy(store: Store, shard: Shard, into: Store | None = None) -> Manifest:
    """`known_flat_copy`, which is made if there is none. It may be made in another store."""
    into = into or store
    if known := known_flat_copy(into, shard):
        return known
    with into.scratch() as folder:
        copies = [
            _copied(file.part.split, file.schema(), file.batches(), folder)
            if file.in_place or file.part.is_shared
            else file.part
            for file in part_files(store, shard)
        ]
        return publish_shard(into, folder, copy_fingerprint(shard), copies)


def _copied(split: str, schema: pa.Schema, rows: Iterable[pa.RecordBatch], folder: Path) -> Part:
    writer = PartWriter(split, schema, folder)
    for batch in rows:
        writer.write(batch)
    return writer.finish()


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
