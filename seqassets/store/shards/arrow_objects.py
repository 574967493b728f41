"""Arrow objects, of which any column of any batch can be read and checked without the rest.

An object is an Arrow IPC file with two changes, after which pyarrow opens it both as a file and as
a stream, as `datasets` needs. The magic at its start is taken out, and an index stands before its
footer. The index cuts the batches into extents, and has the checksum of each: for every batch, one
extent for its header and then one for each column.
"""

import json
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice, pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from seqassets.columns.ranges import Numbers
from seqassets.store.cache import caching, read_cached_bytes
from seqassets.store.durable import start_flushing
from seqassets.store.hashing import ColumnHash
from seqassets.store.integrity import has_passed
from seqassets.store.layout import Store
from seqassets.store.objects import checked_file, damaged, local_file
from seqassets.store.records import Extent, StoredFile
from seqassets.store.storage.base import Ranges

TRAILER_MARK = b"SEQINDEX"
"""It follows the stream. Then come eight bytes with the length of the rest of the file."""

_MAGIC_BYTES = 8
_FLUSH_BYTES = 8 << 20

T = TypeVar("T")


class fetched_property(cached_property[T]):
    """A `cached_property` that may wait for a bucket, and so must not hold up other threads."""

    def __set_name__(self, owner: type, name: str) -> None:
        super().__set_name__(owner, name)
        # Before Python 3.12, this is one lock for all instances.
        self.lock = nullcontext()


@dataclass(frozen=True)
class ObjectIndex:
    """What an object holds, and where. It is stored as JSON."""

    names: list[str]
    rows: list[int]
    """Of each batch."""
    edges: list[int]
    """Where each extent starts, and where the last one ends."""
    checksums: list[int]
    hashes: list[ColumnHash] | None = None
    """Each column's part of the content hash. A file of format 1 has none."""

    @cached_property
    def row_starts(self) -> Numbers:
        return np.cumsum([0, *self.rows])

    def lengths_end(self, extent: int) -> int:
        """For a column of lists, a place in its extent by which its nulls and offsets end."""
        rows = self.rows[extent // (len(self.names) + 1)]
        # A row has a bit and at most eight bytes, and each of the two buffers may be padded.
        # A bucket's frame starts here, and packs integers best if it starts with a whole one.
        return min(self.edges[extent] + 8 * (rows // 64 + rows) + 264, self.edges[extent + 1])


class ObjectWriter:
    """Streams batches to a draft of an object."""

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        self.path, self._flushed = path, 0
        self._file = pa.OSFile(str(path), "wb")
        # The file format allows only one dictionary for a column, so these go without a footer.
        self._has_footer = not any(map(_has_dictionary, schema.types))
        new = pa.ipc.new_file if self._has_footer else pa.ipc.new_stream
        self._writer = new(self._file, schema)

    def write(self, batch: pa.RecordBatch) -> None:
        self._writer.write_batch(batch)
        if (end := self._file.tell()) - self._flushed >= _FLUSH_BYTES:
            start_flushing(self.path, self._flushed, end)
            self._flushed = end

    def close(self) -> None:
        """End the draft. It can then be read as a stream."""
        self._writer.close()
        self._file.close()
        if self._has_footer:
            with self.path.open("r+b") as file:
                # The schema's message takes over the room of the magic, so no batch moves.
                head = file.read(_MAGIC_BYTES + 8)[_MAGIC_BYTES:]
                schema = file.read(int.from_bytes(head[4:], "little")) + bytes(_MAGIC_BYTES)
                file.seek(0)
                file.write(head[:4] + len(schema).to_bytes(4, "little") + schema)

    def finish(self, hashes: list[ColumnHash]) -> StoredFile:
        """End the draft, add its index, and describe it."""
        self.close()
        whole = xxhash.xxh3_128()
        index = _index_of(self.path, whole, hashes)
        content = _dumped(index)
        with self.path.open("r+b") as file:
            file.seek(index.edges[-1])
            end_of_stream, footer = file.read(8), file.read()
            head = end_of_stream + TRAILER_MARK + (len(content) + len(footer)).to_bytes(8, "little")
            file.seek(index.edges[-1])
            file.write(trailer := head + content + footer)
        whole.update(trailer)
        start, size = index.edges[-1] + len(head), index.edges[-1] + len(trailer)
        start_flushing(self.path, self._flushed, size)
        place = Extent(start=start, stop=start + len(content), checksum=_short_checksum(content))
        found = StoredFile(name=self.path.name, size=size, checksum=whole.hexdigest(), index=place)
        self.path.replace(self.path.with_name(draft_name(found)))
        return found


def draft_name(file: StoredFile) -> str:
    """The name of an Arrow object's finished draft."""
    return file.key.rpartition("/")[2]


def extent_edges(draft: Path, file: StoredFile) -> list[int]:
    """The offsets at which the ranges that readers ask for start and stop."""
    if not (place := file.index):
        return []
    index = ObjectIndex(**json.loads(_read(draft, place)))
    # Where the lengths of lists are a small share of their column, they can be fetched alone.
    ends = map(index.lengths_end, range(len(index.checksums)))
    extents = zip(pairwise(index.edges), ends, strict=True)
    lengths = [end for (start, stop), end in extents if stop - start > 4 * (end - start)]
    return [*index.edges, *lengths, place.start, place.stop]


class ArrowObject:
    """One stored Arrow file. Columns are given by their numbers in it."""

    def __init__(self, store: Store, file: StoredFile) -> None:
        self.store, self.file = store, file
        self._schema: pa.Schema | None = None

    @fetched_property
    def index(self) -> ObjectIndex:
        if not (place := self.file.index):
            return self._index_of_old_file()
        # A bucket's first answer holds the schema too, so asking for it here saves a request.
        with local_file(self.store, self.file, [(0, 1), (place.start, place.stop)]) as path:
            content = _read(path, place)
        if _short_checksum(content) != place.checksum:
            raise damaged(self.store, self.file)
        return ObjectIndex(**json.loads(content))

    def schema(self) -> pa.Schema:
        return pa.ipc.open_stream(self._mapped(np.array([0]))).schema

    def table(
        self, columns: Sequence[int], batches: Sequence[int] | None = None, *, checked: bool = True
    ) -> pa.Table:
        """These columns, mapped. Given rising `batches`, only the rows in those may be used.

        Unless `checked`, no value may be used before `check` has been called for its batch.
        """
        if batches is None:
            batches = range(len(self.index.rows))
            if checked:
                self.check_columns(columns)
        headers = self._extents(range(batches[-1] + 1), [-1])
        values = self._extents(batches, columns)
        if checked:
            stream = pa.ipc.open_stream(self._mapped(np.union1d(headers, values)))
        else:
            stream = pa.ipc.open_stream(self._mapped(headers, self._ranges(values)))
        return pa.Table.from_batches(islice(stream, len(headers)), stream.schema).select(columns)

    def read_batches(
        self, columns: Sequence[int], batches: range, *, lengths_only: bool = False
    ) -> pa.Table:
        """These columns of just these batches, checked and mapped. No other batch is fetched.

        With `lengths_only`, the columns must be lists, and only their lengths may be used. Those
        are checked as they come from a bucket, but not in a folder.
        """
        edges, starts = self.index.edges, self.index.row_starts
        headers, values = self._extents(batches, [-1]), self._extents(batches, columns)
        checked = headers if lengths_only else np.append(headers, values)
        lengths = [(edges[n], self.index.lengths_end(n)) for n in values] if lengths_only else []
        # The schema stands before the first batch's header, in the same extent.
        content = self._mapped(checked if self._schema else np.union1d(0, checked), lengths)
        schema = self._schema = self._schema or pa.ipc.open_stream(content).schema
        if any(map(_has_dictionary, schema.types)):
            # A batch may use the dictionaries in the header of any earlier one.
            return self.table(columns, batches).slice(starts[batches[0]])
        found = [
            pa.ipc.read_record_batch(content[edges[n] :], schema)
            if n
            else next(pa.ipc.open_stream(content))
            for n in headers
        ]
        return pa.Table.from_batches(found, schema).select(columns)

    def check(self, batches: Iterable[int], columns: Sequence[int]) -> None:
        """Raise `DamagedFile` unless these columns of these batches are as they were written."""
        self._mapped(self._extents(batches, columns))

    def check_columns(self, columns: Sequence[int]) -> None:
        if len(columns) == len(self.index.names):
            # One worker's check of a whole file serves the others.
            with checked_file(self.store, self.file):
                return
        else:
            self.check(range(len(self.index.rows)), columns)

    def size_of(self, columns: Sequence[int]) -> int:
        sizes = np.diff(self.index.edges)
        return int(sizes[self._extents(range(len(self.index.rows)), columns)].sum())

    def _extents(self, batches: Iterable[int], columns: Sequence[int]) -> Numbers:
        """A batch's header counts as its column -1."""
        firsts = np.fromiter(batches, np.int64) * (len(self.index.names) + 1) + 1
        return np.add.outer(firsts, np.array(columns, np.int64)).ravel()

    def _ranges(self, extents: Numbers) -> list[tuple[int, int]]:
        edges = self.index.edges
        return [(edges[n], edges[n + 1]) for n in extents]

    def _mapped(self, checked: Numbers, present: Ranges = ()) -> pa.Buffer:
        """The whole file, in which these extents are checked, and those ranges at least present."""
        edges, checksums = self.index.edges, self.index.checksums
        with local_file(self.store, self.file, [*self._ranges(checked), *present]) as path:
            status = path.stat()
            if status.st_size < edges[-1]:
                raise damaged(self.store, self.file)
            # The mapping outlives the descriptor, so thousands of shards use up no open files.
            with pa.memory_map(str(path)) as source:
                content = source.read_buffer()
            if not has_passed(self.store, status, self.file.checksum):
                state = (status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
                passed = _passed_extents((self.store.opened_at, self.file.key, state), len(edges))
                for n in checked[~passed[checked]]:
                    if xxhash.xxh3_64_intdigest(content[edges[n] : edges[n + 1]]) != checksums[n]:
                        raise damaged(self.store, self.file)
                    passed[n] = True
        return content

    def _index_of_old_file(self) -> ObjectIndex:
        """A file of format 1 is checked whole once, and its index is then kept in the cache."""
        key = self.store.cache("checked") / f"{self.file.checksum}.index"
        if content := read_cached_bytes(self.store, key):
            return ObjectIndex(**json.loads(content))
        with checked_file(self.store, self.file) as path:
            index = _index_of(path, xxhash.xxh3_128(), None)
        with suppress(OSError), caching(self.store, key) as draft:  # A store may be read-only.
            draft.write_bytes(_dumped(index))
        return index


@lru_cache(maxsize=4096)
def _passed_extents(file_state: object, count: int) -> NDArray[np.bool_]:
    """Which extents of a file this process has checked."""
    return np.zeros(count, np.bool_)


def _index_of(path: Path, whole: xxhash.xxh3_128, hashes: list[ColumnHash] | None) -> ObjectIndex:
    """The index of an IPC stream. `whole` is given every byte up to the end of the last batch."""
    with pa.memory_map(str(path)) as source:
        content = source.read_buffer()
    reader = pa.BufferReader(content)
    stream, rows, edges = pa.ipc.open_stream(reader), [], [0]
    for batch in stream:
        # A batch's buffers lie in the order of its columns. An empty column starts at the next.
        starts = [reader.tell()]
        for column in reversed(batch.columns):
            places = (b.address - content.address for b in column.buffers() if b and b.size)
            starts.append(min([starts[-1], *(place for place in places if place >= edges[-1])]))
        rows.append(len(batch))
        edges += reversed(starts)
    checksums = []
    for start, stop in pairwise(edges):
        whole.update(content[start:stop])
        checksums.append(xxhash.xxh3_64_intdigest(content[start:stop]))
    return ObjectIndex(stream.schema.names, rows, edges, checksums, hashes)


def _dumped(index: ObjectIndex) -> bytes:
    fields = {name: getattr(index, name) for name in index.__dataclass_fields__}
    content = json.dumps(fields, separators=(",", ":")).encode()
    # Arrow aligns its footer to eight bytes.
    return content + b" " * (-len(content) % 8)


def _has_dictionary(kind: pa.DataType) -> bool:
    kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    inner = (kind.field(number).type for number in range(kind.num_fields))
    return pa.types.is_dictionary(kind) or any(map(_has_dictionary, inner))


def _short_checksum(content: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(content)


def _read(path: Path, place: Extent) -> bytes:
    with path.open("rb") as file:
        file.seek(place.start)
        return file.read(place.stop - place.start)
