"""Reading one group of files into raw shards, in whichever process is given the task."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pyarrow as pa

from seqassets.engine.ingest.file_pass import LINES_DRAFT, FilePass, FileResult, SchemaWidened
from seqassets.engine.ingest.grouping import Group
from seqassets.engine.ingest.malformed_limit import MalformedLimit
from seqassets.engine.ingest.shard_cutter import ShardCutter
from seqassets.engine.progress import Update
from seqassets.errors import SeqassetsError
from seqassets.sources import ranges
from seqassets.sources.chunk import Chunk
from seqassets.sources.files.source_file import SourceFile
from seqassets.sources.files.stamps import stamp
from seqassets.sources.ranges import FileRange, NotDivisible
from seqassets.sources.reading import columns_in_place, file_ranges, read_file
from seqassets.store.layout import Store
from seqassets.store.lineage.ledger import LINES, LedgerWriter
from seqassets.store.records import InPlace, SourceStamp, encode_schema

RangeReader = Callable[["ReadTask", Iterable[FileRange]], Iterator[Iterable[Chunk]]]
"""Gives the chunks of each range of a task's file, in order."""


def read_ranges_here(task: "ReadTask", parts: Iterable[FileRange]) -> Iterator[Iterable[Chunk]]:
    return map(task.read_range, parts)


@dataclass(frozen=True)
class ReadTask:
    """All that reading a group of files needs, small enough to send to a worker.

    A large file is read range by range even in one process. Its chunks are then the same however
    many workers there are, and with them every shard, ledger and version id.
    """

    store: Store
    files: Group
    stamps: list[SourceStamp]
    options: dict[str, Any]
    """The arguments of `read_file` that all of a source's files share."""
    schema: pa.Schema | None
    shard_rows: int
    max_shards: int | None
    shards_before: Counter[str]
    path_in_place: str | None
    may_write: bool
    limit: MalformedLimit
    created: set[str] = field(default_factory=set)
    """`run` adds to it the fingerprints of the shards that were new to the store."""

    @property
    def size(self) -> int:
        return sum(each.size for each in self.stamps)

    @property
    def may_divide(self) -> bool:
        return len(self.files) == 1 and self.size > 2 * ranges.RANGE_BYTES and not self.max_shards

    def run(self, report: Update, read_ranges: RangeReader = read_ranges_here) -> FileResult:
        """Read the files, and publish their shards. `report` is told the share that is done."""
        result = None
        if self.may_divide:
            with suppress(NotDivisible):
                result = self._read(report, read_ranges)
        result = result or self._read(report, None)
        self.check_unchanged(ask_again=True)
        return result

    def for_worker(self) -> "ReadTask":
        return replace(self, limit=self.limit.for_worker(), created=set())

    def read_range(self, part: FileRange) -> Iterator[Chunk]:
        return read_file(self.files[0], schema=self.schema, range=part, **self.options)

    def check_unchanged(self, *, ask_again: bool = False) -> None:
        for file, then in zip(self.files, self.stamps, strict=True):
            if stamp(file, ask_again=ask_again) != then:
                raise SeqassetsError(
                    f"{file.name} changed while it was being read. Build again once it is complete."
                )

    def _read(self, report: Update, read_ranges: RangeReader | None) -> FileResult:
        sizes, total, done = (each.size for each in self.stamps), max(self.size, 1), 0

        def read(file: SourceFile) -> Iterator[Chunk]:
            nonlocal done
            whole = partial(read_file, file, schema=self.schema, **self.options)
            chunks = self._joined(read_ranges) if read_ranges else whole()
            for chunk in self.limit.watch(file.name, chunks):
                yield chunk
                report((done + chunk.position) / total)
            done += next(sizes)

        with self.store.scratch() if self.may_write else nullcontext() as scratch:
            cutter = ShardCutter(
                self.store,
                scratch,
                LedgerWriter(scratch / LINES_DRAFT, LINES) if scratch else None,
                self.shard_rows,
                self.max_shards,
                self.shards_before,
                self._in_place_locator(),
                created=self.created,
            )
            try:
                return FilePass(self.files, cutter).run(read, self.options["named"])
            except SchemaWidened as widened:
                wider, file_schemas = replace(self, schema=widened.schema), widened.file_schemas
        return wider._read(report, read_ranges).model_copy(update={"file_schemas": file_schemas})

    def _joined(self, read_ranges: RangeReader) -> Iterator[Chunk]:
        """The chunks of all ranges."""
        for chunks in read_ranges(self, file_ranges(self.files[0])):
            try:
                yield from chunks
            except SeqassetsError as error:
                # A range may lack what the file has, such as a column. A whole pass will tell.
                raise NotDivisible from error

    def _in_place_locator(self) -> Callable[[int, pa.Schema], InPlace] | None:
        path = self.path_in_place
        columns = path and columns_in_place(self.files[0], schema=self.schema, **self.options)
        if not (path and columns):
            return None
        return lambda first_row, found: InPlace(
            file=self.stamps[0],
            path=path,
            first_row=first_row,
            columns=columns,
            arrow_schema=encode_schema(found),
        )
