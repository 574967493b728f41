"""Rows that are read where they lie, in a source's Arrow file, which anyone may change."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

import pyarrow as pa

from seqassets import _rows
from seqassets.errors import SeqassetsError
from seqassets.store.hashing import content_hash
from seqassets.store.records import InPlace, Part, SourceStamp, decode_schema
from seqassets.store.shards.arrow_files import open_batches
from seqassets.wording import printable

_REMEDY = "Build again for a new version; with copy: true in the source, old ones stay readable."


class SourceHasChanged(SeqassetsError):
    """A file that is read in place no longer holds a version's rows."""


class SourceWatch:
    """Notices later changes to these sources. Rows read before a `check` are right."""

    def __init__(self, places: Iterable[tuple[Path, InPlace]]) -> None:
        names = {path: place.file.name for path, place in places}
        self._seen = {path: (name, _stamp_if_any(path, name)) for path, name in names.items()}

    def changed(self, only: Iterable[Path | None] | None = None) -> list[str]:
        """The names of the files that changed."""
        paths = self._seen.keys() if only is None else filter(None, self._seen.keys() & only)
        seen = ((path, *self._seen[path]) for path in paths)
        return [name for path, name, then in seen if _stamp_if_any(path, name) != then]

    def check(self, only: Iterable[Path | None] | None = None) -> None:
        for name in self.changed(only):
            raise SeqassetsError(_changed_while_read(name))

    @contextmanager
    def unchanged(self, only: Iterable[Path | None] | None = None) -> Iterator[None]:
        """Check before and after the block. If the block fails, a change is the cause."""
        paths = None if only is None or not self._seen else set(only)
        self.check(paths)
        try:
            yield
        except Exception:
            self.check(paths)
            raise
        self.check(paths)


def _stamp_if_any(path: Path, name: str) -> SourceStamp | None:
    with suppress(OSError):
        return stamp_of(path, name)
    return None


def map_source(path: Path, name: str) -> pa.MemoryMappedFile:
    """Map a user's file. If it is cut short meanwhile, the process ends with a message."""
    source = pa.memory_map(str(path))
    mapped = source.read_buffer()
    source.seek(0)
    _rows.guard_mapping(
        mapped.address, mapped.size, f"Error: {printable(_changed_while_read(name))}\n"
    )
    return source


def _changed_while_read(name: str) -> str:
    return f"{name} changed while its rows were being read in place. {_REMEDY}"


def stamp_of(path: Path, name: str) -> SourceStamp:
    status = path.stat()
    changed = (status.st_mtime_ns, status.st_ctime_ns)
    return SourceStamp(name=name, size=status.st_size, changed=changed)


def rows_in_place(path: Path, place: InPlace, part: Part) -> pa.Table:
    """A raw shard's rows from its source file, if that still holds them."""
    try:
        stamp = stamp_of(path, place.file.name)
        rows = _mapped_source(path, stamp).slice(place.first_row, part.rows).select(place.columns)
        table = pa.table(rows.columns, schema=decode_schema(place.arrow_schema))
        if stamp == place.file:
            return table
        # Copying or touching the file changes its stamp but no row, so compare the content.
        table.validate(full=True)
        if content_hash(table) == part.content:
            return table
        cause = "has changed"
    except FileNotFoundError:
        cause = f"is no longer at {path}"
    except (OSError, IndexError, pa.ArrowException):
        cause = "has changed"
    raise SourceHasChanged(
        f"{place.file.name} {cause}, and this version of raw reads its rows from there. {_REMEDY}"
    )


@lru_cache(maxsize=4)
def _mapped_source(path: Path, stamp: SourceStamp) -> pa.Table:
    """Cached, since one file may hold hundreds of shards and mapping it walks all its batches."""
    with map_source(path, stamp.name) as source:
        schema, batches = open_batches(source)
        return pa.Table.from_batches(batches, schema)
