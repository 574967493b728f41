"""The rows of any number of parts as one table."""

import errno
import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from seqassets.columns.gather import Places, SelectedColumn, SelectedTable
from seqassets.errors import SeqassetsError
from seqassets.store.cache import is_cached, write_cached_table
from seqassets.store.hashing import digest
from seqassets.store.shards.arrow_files import map_arrow
from seqassets.store.shards.parts import Columns, PartFile, PartReader, PieceReader
from seqassets.wording import size

COPIED_BYTES = 256 << 20
"""Up to this size, rows that cannot be mapped as they lie are copied into memory."""

# Libraries, threads and allocators need mappings too. A few files always fit in that reserve.
_SPARE_MAPPINGS = 8192
_FEW_FILES = 32
_MAPPING_REMEDY = "Raise the limit with sysctl -w vm.max_map_count=1048576, or raise shard_rows:."
_SHARING_REMEDY = "Read them in batches, or give the stage that made them folder: true."


class CannotCopy(SeqassetsError):
    """The store's cache has no room for a copy of some rows, or cannot be written."""


def selected_table(
    files: Sequence[PartFile], columns: Columns = None, *, checked: bool = True
) -> SelectedTable:
    """The rows, mapped where they lie in their objects. There must be at least one part.

    Unless `checked`, no value may be used before a `RowChecker` has checked its row.
    """
    if not can_map(files):
        return SelectedTable.of(table_of(files, columns))
    schema = files[0].schema(columns)
    chunks: list[list[pa.Array]] = [[] for _ in schema]
    pieces: list[list[PieceReader | int]] = [[] for _ in schema]
    for file in _from_anywhere(files) if checked else ():
        # Workers that need the same files start at different ones, and so share the checks.
        for each in PartReader(file, columns).pieces:
            each.object.check_columns(each.columns)
    for file in files:
        for number, column, piece in _stored_columns(PartReader(file, columns), checked):
            chunks[number] += column.chunks
            pieces[number].append(piece if piece and piece.piece.selection else file.part.rows)
    # Columns that come from the same objects share one array of places.
    places = {key: _places(key) for key in dict.fromkeys(map(tuple, pieces))}
    found = zip(schema.types, chunks, map(tuple, pieces), strict=True)
    return SelectedTable(
        schema, [SelectedColumn(pa.chunked_array(c, kind), places[key]) for kind, c, key in found]
    )


def _from_anywhere(files: Sequence[PartFile]) -> list[PartFile]:
    start = hash(str(os.getpid())) % len(files)
    return [*files[start:], *files[:start]] if len(files) > 1 else []


def _stored_columns(
    reader: PartReader, checked: bool
) -> list[tuple[int, pa.ChunkedArray, PieceReader | None]]:
    """Each column's number in the schema, all that its object has of it, and its piece."""
    if reader.file.in_place:
        return [(number, column, None) for number, column in enumerate(reader.source_rows.columns)]
    numbers = defaultdict(list)
    for number, name in enumerate(reader.schema.names):
        numbers[name].append(number)
    return [
        (numbers[name].pop(0), column, piece)
        for piece in reader.pieces
        for name, column in zip(
            piece.names, piece.object.table(piece.columns, checked=checked).columns, strict=True
        )
    ]


def _places(pieces: Sequence[PieceReader | int]) -> Places | None:
    """Where the rows are in their objects, laid end to end. A number stands for a whole object."""
    if all(isinstance(piece, int) for piece in pieces):
        return None
    counts = [p if isinstance(p, int) else int(p.object.index.row_starts[-1]) for p in pieces]
    found, start, kind = [], 0, np.min_scalar_type(sum(counts))
    for piece, count in zip(pieces, counts, strict=True):
        rows = np.arange(count) if isinstance(piece, int) else piece.read_selection().places
        found.append((rows + start).astype(kind))
        start += count
    return np.concatenate(found)


def table_of(files: Sequence[PartFile], columns: Columns = None) -> pa.Table:
    """The rows as an Arrow table. Columns with a selection are copied, if large to the cache."""
    if not can_map(files):
        # One copy of all the columns serves every reader.
        table = map_arrow(joined_copy(files))
        return table if columns is None else table.select(files[0].schema(columns).names)
    if selected_bytes(files, columns) > COPIED_BYTES:
        with suppress(CannotCopy):
            return map_arrow(joined_copy(files, columns))
    return pa.concat_tables(files[0].store.storage.each(lambda file: file.table(columns), files))


def selected_bytes(files: Sequence[PartFile], columns: Columns = None) -> int:
    """At most how many bytes of these columns have a selection, and so cannot be mapped."""
    readers = (PartReader(file, columns) for file in files if file.part.is_shared)
    pieces = chain.from_iterable(reader.pieces for reader in readers)
    return sum(each.object.size_of(each.columns) for each in pieces if each.piece.selection)


def can_map(files: Sequence[PartFile]) -> bool:
    """Whether this process has room to map all of these parts. Linux allows about 65,000 files."""
    if len(files) <= _FEW_FILES or sys.platform != "linux":
        return True
    # The shards that are read in place from one file share its mapping.
    sources = {file.path for file in files if file.in_place}
    return len(sources) + sum(len(file.part.pieces) for file in files) <= free_mappings()


def free_mappings() -> int:
    limit = int(Path("/proc/sys/vm/max_map_count").read_bytes())
    return limit - Path("/proc/self/maps").read_bytes().count(b"\n") - _SPARE_MAPPINGS


def joined_copy(files: Sequence[PartFile], columns: Columns = None) -> Path:
    """One Arrow file on this machine with the rows of all of these. It is made only once."""
    store, schema = files[0].store.local, files[0].schema(columns)
    # This is not the hash of any part, so `gc` frees the copy once no lease is held.
    name = digest([[file.part.content for file in files], schema.names])
    path = store.private / (key := store.part_cache(name) / "joined.arrow")
    if is_cached(store, key):
        return path
    from filelock import FileLock

    needed = sum(file.part.size for file in files)
    cause, remedy = f"{len(files):,} shards are more than this process can map", _MAPPING_REMEDY
    if can_map(files):
        cause, remedy = "The rows lie among others that were set aside", _SHARING_REMEDY
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # The first worker makes it, and the others wait.
        with FileLock(path.with_suffix(".lock")):
            if not is_cached(store, key):
                if needed > shutil.disk_usage(path.parent).free:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                note = f"{cause}, so up to {size(needed)} are copied to one file, once."
                print(note, remedy, file=sys.stderr)
                batches = (batch for file in files for batch in file.batches(columns=columns))
                write_cached_table(store, key, schema, batches)
    except OSError as error:
        raise CannotCopy(
            f"{cause}, and a copy of their {size(needed)} cannot be written in {path.parent}: "
            f"{error.strerror or error}. {remedy}"
        ) from error
    return path
