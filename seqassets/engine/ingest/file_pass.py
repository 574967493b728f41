"""One pass over a source file: its rows go to raw shards, and each line's fate to a ledger."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.engine.ingest.malformed_limit import EXAMPLES
from seqassets.engine.ingest.shard_cutter import ShardCutter
from seqassets.errors import SeqassetsError
from seqassets.sources.chunk import Chunk, Skipped
from seqassets.sources.files.source_file import SourceFile
from seqassets.sources.files.stamps import stamp
from seqassets.sources.shaping.schemas import widen
from seqassets.store.durable import move_file
from seqassets.store.name_lists import save_name_list
from seqassets.store.records import SPLIT_NAME, Reading, Record, Shard, StoredFile, encode_schema
from seqassets.store.shards.writer import freeze_file
from seqassets.store.versions import lines_file

LINES_DRAFT = "lines.parquet"
_MAX_SPLITS = 32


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
            move_file(cutter.scratch / LINES_DRAFT, lines_file(cutter.store, reading))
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
        sealed = freeze_file(self._cutter.scratch / LINES_DRAFT, self._cutter.scratch)
        return sealed.model_copy(update={"name": f"{sealed.checksum}.parquet"})
