"""Reading one group of files, in whichever process is given the task.

Their rows go to raw shards, and each line's fate to a ledger.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.engine.ingest.grouping import Group
from seqassets.engine.ingest.malformed_limit import EXAMPLES, MalformedLimit
from seqassets.engine.ingest.shard_cutter import ShardCutter
from seqassets.engine.progress import Update
from seqassets.errors import SeqassetsError
from seqassets.sources import ranges
from seqassets.sources.chunk import Chunk, Skipped
from seqassets.sources.files.source_file import SourceFile, has_lines_in_rows
from seqassets.sources.files.stamps import stamp
from seqassets.sources.ranges import FileRange, NotDivisible
from seqassets.sources.reading import file_ranges, read_file
from seqassets.sources.request import Request
from seqassets.sources.shaping.schemas import widen
from seqassets.store.layout import Store
from seqassets.store.lineage.ledger import LINES, LedgerWriter
from seqassets.store.name_lists import save_name_list
from seqassets.store.objects import describe_file, put_object
from seqassets.store.records import (
    SPLIT_NAME,
    InPlace,
    Reading,
    Record,
    Shard,
    SourceStamp,
    StoredFile,
    encode_schema,
)

LINES_DRAFT = "lines.parquet"
_MAX_SPLITS = 32
RangeReader = Callable[["ReadTask", Iterable[FileRange]], Iterator[Iterable[Chunk]]]
"""Gives the chunks of each range of a task's file, in order."""


class FileResult(Record):
    """All that a pass found. It is cached, and stands for the files until they change."""

    reading: Reading
    shards: list[Shard]
    arrow_schema: str | None
    named: list[str]
    """The column names that the project file had given when the files were read."""
    malformed: int
    examples: list[str]
    warnings: list[str]
    name_lists: list[str] = []
    file_schemas: dict[str, str] = {}
    """Where the files of a group differ: by each schema, the first file that has it."""

    @property
    def records(self) -> int:
        return sum([*self.reading.rows.values(), *self.reading.set_aside.values()])


class SchemaWidened(Exception):
    """Later rows have another schema than the one that earlier rows were written with."""

    def __init__(self, schema: pa.Schema, file_schemas: dict[str, str]) -> None:
        self.schema, self.file_schemas = schema, file_schemas


class FilePass:
    """Reads a file, or a group of files, once from start to end."""

    def __init__(self, files: Sequence[SourceFile], cutter: ShardCutter) -> None:
        self._files, self._cutter = files, cutter
        self._schema: pa.Schema | None = None
        self._first_file = 0
        self._set_aside: Counter[str] = Counter()
        self._malformed = 0
        self._examples: list[str] = []
        self._warnings: dict[str, None] = {}
        self._name_lists: list[str] = []

    def run(self, read: Callable[[SourceFile], Iterator[Chunk]], named: list[str]) -> FileResult:
        chunks = ((n, chunk) for n, file in enumerate(self._files) for chunk in read(file))
        for number, chunk in chunks:
            file = self._files[number]
            self._warnings.update(dict.fromkeys(chunk.warnings))
            self._keep_name_lists(chunk)
            skipped = list(chunk.skipped)
            if chunk.rows.num_rows:
                self._check_schema(number, chunk, chunks)
                if file.settings.split_column:
                    skipped += self._route(chunk, number, file.settings.split_column)
                elif chunk.split:
                    self._cutter.add(chunk.split, chunk.rows, number, chunk.lines)
                else:
                    taken = self._cutter.add(file.split, chunk.rows, number, chunk.lines)
                    if self._cutter.is_full(file.split):
                        self._skip(number, [s for s in skipped if s.line < chunk.lines[taken - 1]])
                        break
            self._skip(number, skipped)
        return self._result(named)

    def _keep_name_lists(self, chunk: Chunk) -> None:
        """Before the rows, so that no published shard refers to a list that the store lacks."""
        self._name_lists += chunk.name_lists
        if self._cutter.scratch:
            for names in chunk.name_lists.values():
                save_name_list(self._cutter.store, names)

    def _check_schema(self, number: int, chunk: Chunk, later: Iterator[tuple[int, Chunk]]) -> None:
        if self._schema is None:
            self._schema, self._first_file = chunk.rows.schema, number
        if chunk.rows.schema.equals(self._schema, check_metadata=number != self._first_file):
            return
        # Look at all the rest now, so that the second pass is the last.
        by_file = {self._first_file: self._schema}
        for each, found in chain([(number, chunk)], later):
            if found.rows.num_rows:
                by_file[each] = widen(by_file.get(each, found.rows.schema), found.rows.schema)
        file_schemas: dict[str, str] = {}
        for each, schema in by_file.items():
            file_schemas.setdefault(encode_schema(schema), self._files[each].name)
        raise SchemaWidened(reduce(widen, by_file.values()), file_schemas)

    def _route(self, chunk: Chunk, number: int, column: str) -> list[Skipped]:
        """Send each row to the split that it names, and give back those that name none."""
        names = pc.utf8_trim_whitespace(chunk.rows[column].cast(pa.string())).fill_null("")
        skipped = []
        for split in names.unique().to_pylist():
            here = pc.equal(names, split)
            lines = chunk.lines[here.to_numpy(zero_copy_only=False)]
            if SPLIT_NAME.fullmatch(split):
                self._cutter.add(split, chunk.rows.filter(here), number, lines)
            else:
                cause = f'"{split[:60]}" in the column {column} cannot name a split'
                fate = ("malformed", cause, True) if split else ("empty", f"no {column}", False)
                skipped += [Skipped(line, *fate) for line in lines.tolist()]
            if len(self._cutter.rows) > _MAX_SPLITS:
                raise SeqassetsError(
                    f'{self._files[number].name}: the column "{column}" has over {_MAX_SPLITS} '
                    "values. Set split_column: to one that holds names such as train and test."
                )
        return skipped

    def _skip(self, number: int, skipped: Sequence[Skipped]) -> None:
        self._set_aside.update(record.reason for record in skipped)
        malformed = [record for record in skipped if record.malformed]
        self._malformed += len(malformed)
        for record in malformed[: EXAMPLES - len(self._examples)]:
            self._examples.append(f"{self._files[number].name}, line {record.line}: {record.value}")
        if skipped and self._cutter.lines:
            self._cutter.lines.add(
                len(skipped),
                file=number,
                line=np.array([record.line for record in skipped]),
                reason=[record.reason for record in skipped],
                value=[record.value for record in skipped],
            )

    def _result(self, named: list[str]) -> FileResult:
        cutter = self._cutter
        shards = cutter.finish()
        reading = Reading(
            files=[file.name for file in self._files],
            sizes=[stamp(file).size for file in self._files],
            lines=self._seal_lines(),
            rows={split: rows for split, rows in cutter.rows.items() if rows},
            shard_count=len(shards),
            set_aside=dict(self._set_aside),
        )
        if cutter.scratch:
            put_object(cutter.store, cutter.scratch / LINES_DRAFT, reading.lines_file)
        return FileResult(
            reading=reading,
            shards=shards,
            arrow_schema=None if self._schema is None else encode_schema(self._schema),
            named=named,
            malformed=self._malformed,
            examples=self._examples,
            warnings=list(self._warnings),
            name_lists=self._name_lists,
        )

    def _seal_lines(self) -> StoredFile:
        if not (self._cutter.lines and self._cutter.scratch):
            return StoredFile(name="", size=0, checksum="")
        self._cutter.lines.close()
        sealed = describe_file(self._cutter.scratch / LINES_DRAFT, LINES_DRAFT)
        return sealed.model_copy(update={"name": f"{sealed.checksum}.parquet"})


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

    def run(self, report: Update, read_ranges: RangeReader | None = None) -> FileResult:
        """Read the files, and publish their shards. `report` is told the share that is done."""
        result = None
        if self.may_divide:
            with suppress(NotDivisible):
                result = self._read(report, read_ranges or ReadTask._read_ranges_here)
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

    def _read_ranges_here(self, parts: Iterable[FileRange]) -> Iterator[Iterable[Chunk]]:
        return map(self.read_range, parts)

    def _read(self, report: Update, read_ranges: RangeReader | None) -> FileResult:
        sizes, total, done = (each.size for each in self.stamps), max(self.size, 1), 0

        def read(file: SourceFile) -> Iterator[Chunk]:
            nonlocal done
            if read_ranges:
                chunks = self._joined(read_ranges)
            else:
                chunks = read_file(file, schema=self.schema, **self.options)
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
                counts_lines=all(map(has_lines_in_rows, self.files)),
                created=self.created,
            )
            try:
                with closing(cutter):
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
        if not (path := self.path_in_place):
            return None
        from seqassets.sources.formats.arrow import columns_in_place

        columns = columns_in_place(Request(self.files[0], schema=self.schema, **self.options))
        if not columns:
            return None
        return lambda first_row, found: InPlace(
            file=self.stamps[0],
            path=path,
            first_row=first_row,
            columns=columns,
            arrow_schema=encode_schema(found),
        )
