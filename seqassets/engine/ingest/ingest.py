"""Bringing a pipeline's source into the store. Only files that changed are read."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from datetime import UTC, datetime
from functools import partial, reduce
from pathlib import Path
from typing import Any

import pyarrow as pa

from seqassets.engine.ingest.file_pass import LINES_DRAFT, FilePass, FileResult, SchemaWidened
from seqassets.engine.ingest.file_warnings import FileWarnings
from seqassets.engine.ingest.shard_cutter import ShardCutter
from seqassets.engine.ingest.source_checks import (
    check_columns_agree,
    check_malformed,
    check_named_columns_exist,
    check_numbers_agree,
)
from seqassets.engine.progress import Reporter
from seqassets.errors import SeqassetsError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.nodes import SourceNode
from seqassets.sources.chunk import Chunk
from seqassets.sources.files.finding import find_files
from seqassets.sources.files.source_file import (
    SourceFile,
    default_shard_rows,
    may_be_read_in_place,
    one_row_a_file,
)
from seqassets.sources.files.stamps import stamp
from seqassets.sources.reading import columns_in_place, read_file
from seqassets.sources.shaping.schemas import widen
from seqassets.store.durable import write_file
from seqassets.store.hashing import digest, schema_digest
from seqassets.store.layout import MANIFEST, dump_record, read_record
from seqassets.store.lineage.ledger import LINES, LedgerWriter
from seqassets.store.name_lists import name_list_file
from seqassets.store.records import (
    InPlace,
    Recipe,
    Version,
    decode_schema,
    encode_schema,
)
from seqassets.store.versions import lines_file

# Raise this when a reader's rows change. Sources are read again; equal shards are still reused.
_READERS = "2"

Group = Sequence[SourceFile]


class SourceChanged(Exception):
    """A file would have to be read. Its argument is the file's name."""


class Ingest:
    """A source's files as they are at one moment, and the version of rows that they give.

    Each file is read by a `FilePass`, whose result is cached under the file's stamp and settings.
    """

    def __init__(self, graph: AssetGraph, node: SourceNode, reporter: Reporter) -> None:
        self._store, self._node, self._reporter = graph.store, node, reporter
        self._source, self._place = node.source, node.place
        self._find = partial(find_files, self._source, graph.folder, self._place, graph.store.root)
        self.files = self._find()
        self.stamps = {file.name: stamp(file) for file in self.files}
        self._named = graph.named_columns(node.asset)
        # Where files' columns are merged, no one file need have any of them.
        self._required = {} if node.source.merge_columns else graph.required_columns(node.asset)
        self._may_write = True
        self._bytes_to_read = math.inf
        self._has_read = False
        self._warnings = FileWarnings(reporter)
        self.created: set[str] = set()
        """The fingerprints of the shards that were new to the store."""

    def run(self) -> Version:
        """Read what changed, publishing raw shards on the way. The version is not yet published."""
        groups = self._groups()
        results = self._read_all(groups, None)
        self._warnings.sum_up()
        warning = check_malformed(results, self._source.max_bad_rows, self._place)
        if warning and self._has_read:
            self._reporter.warn(warning)
        schemas = check_columns_agree(results, self._source, self._place)
        check_numbers_agree(results, self._source, self._place)
        schema = reduce(widen, schemas)
        check_named_columns_exist(schema, self._source, self._place)
        if {schema_digest(other) for other in schemas} != {schema_digest(schema)}:
            results = self._read_all(groups, schema)
            self._warnings.sum_up()
        return self._version(results, schema)

    def dry_run(self, max_bytes: float = math.inf) -> Version:
        """What `run` would give, found without writing anything.

        With `max_bytes` it raises `SourceChanged` rather than read more, or fetch any file.
        """
        self._may_write, self._bytes_to_read = False, max_bytes
        return self.run()

    def cached_version(self) -> Version | None:
        """What `run` would give, if that is known without reading any data."""
        self._bytes_to_read = -1
        try:
            return self.run()
        except SourceChanged:
            return None

    def changed_files(self) -> list[str]:
        """The files that are no longer as they were when this ingest began."""
        # One listing answers for a thousand files on a server.
        files = self._find() if any(file.remote for file in self.files) else self.files
        now = {file.name: stamp(file) for file in files}
        return [name for name, then in self.stamps.items() if now.get(name) != then]

    def last_change(self) -> float | None:
        """When the newest file was last modified, in Unix seconds, as this ingest first saw it."""
        times = (
            file.remote.modified if file.remote else self.stamps[file.name].changed[0] / 1e9
            for file in self.files
        )
        return max(filter(None, times), default=None)

    @property
    def _reading_options(self) -> dict[str, Any]:
        options = {"named": self._named, "required": self._required, "place": self._place}
        return {**options, "merges_columns": self._source.merge_columns}

    def _shard_rows(self, file: SourceFile) -> int:
        return self._source.shard_rows or default_shard_rows(file)

    def _groups(self) -> list[Group]:
        """Each file alone, except that files of one row each are read a shard's worth at a time."""
        groups: list[list[SourceFile]] = []
        for file in self.files:
            last = groups[-1][-1] if groups else None
            alike = last and (last.split, last.settings) == (file.split, file.settings)
            joins = last and alike and one_row_a_file(last) and one_row_a_file(file)
            if joins and len(groups[-1]) < self._shard_rows(file):
                groups[-1].append(file)
            else:
                groups.append([file])
        return list(groups)

    def _read_all(self, groups: list[Group], schema: pa.Schema | None) -> list[FileResult]:
        results: list[FileResult] = []
        shards: Counter[str] = Counter()
        limit = self._source.max_shards
        for group in groups:
            if limit and shards[group[0].split] >= limit and not group[0].settings.split_column:
                continue
            result = self._read_cached(group, shards, None)
            if schema and result.arrow_schema not in (None, encode_schema(schema)):
                result = self._read_cached(group, shards, schema)
            shards.update(shard.manifest.parts[0].split for shard in result.shards)
            results.append(result)
        return results

    def _read_cached(
        self, group: Group, before: Counter[str], schema: pa.Schema | None
    ) -> FileResult:
        first, limit = group[0], self._source.max_shards
        key = [
            _READERS,
            [self.stamps[file.name].model_dump() for file in group],
            first.settings.model_dump(mode="json", exclude_defaults=True),
            [first.split, self._shard_rows(first), limit and [limit, before]],
            [schema and schema_digest(schema), self._path_in_place(first)],
            self._source.merge_columns,
        ]
        path = self._store.cache("readings") / f"{digest(key)}.json"
        if (known := read_record(FileResult, path)) and self._is_still_valid(known):
            return known
        self._bytes_to_read -= sum(self.stamps[file.name].size for file in group)
        if self._bytes_to_read < (math.inf if first.remote else 0):
            raise SourceChanged(first.name)
        self._has_read = True
        try:
            result = self._read(group, before, schema)
        except SchemaWidened as widened:
            result = self._read(group, before, widened.schema)
        for file in group:
            if stamp(file, ask_again=True) != self.stamps[file.name]:
                raise SeqassetsError(
                    f"{file.name} changed while it was being read. Build again once it is complete."
                )
        for warning in result.warnings:
            self._warnings.add(warning, (file.name for file in group))
        if self._may_write:
            write_file(path, dump_record(result))
        return result

    def _is_still_valid(self, known: FileResult) -> bool:
        if known.arrow_schema:
            columns = decode_schema(known.arrow_schema).names
            folded = {name.strip().casefold() for name in columns}
            renaming = {name.casefold() for name in set(known.named) ^ set(self._named)}
            if renaming & folded or not self._required.keys() <= set(columns):
                return False
        folders = (self._store.shard_folder(shard.manifest.fingerprint) for shard in known.shards)
        files = [lines_file(self._store, known.reading), *(path / MANIFEST for path in folders)]
        files += [name_list_file(self._store, key) for key in known.name_lists]
        return all(file.exists() for file in files)

    def _read(self, group: Group, before: Counter[str], schema: pa.Schema | None) -> FileResult:
        total = sum(self.stamps[file.name].size for file in group)
        title = f"{self._node.asset} ({group[0].name})"
        with (
            self._store.scratch() if self._may_write else nullcontext() as scratch,
            self._reporter.progress(title, total, "bytes") as update,
        ):
            done = 0

            def read(file: SourceFile) -> Iterator[Chunk]:
                nonlocal done
                for chunk in read_file(file, schema=schema, **self._reading_options):
                    yield chunk
                    update(done + chunk.position)
                done += self.stamps[file.name].size

            lines = LedgerWriter(scratch / LINES_DRAFT, LINES) if scratch else None
            rows, limit = self._shard_rows(group[0]), self._source.max_shards
            place_of = self._in_place_locator(group[0], schema)
            cutter = ShardCutter(self._store, scratch, lines, rows, limit, before, place_of)
            try:
                return FilePass(group, cutter).run(read, self._named)
            finally:
                self.created |= cutter.created

    def _in_place_locator(
        self, file: SourceFile, schema: pa.Schema | None
    ) -> Callable[[int, pa.Schema], InPlace] | None:
        path = self._path_in_place(file)
        if not path or not (
            columns := columns_in_place(file, schema=schema, **self._reading_options)
        ):
            return None
        return lambda first_row, found: InPlace(
            file=self.stamps[file.name],
            path=path,
            first_row=first_row,
            columns=columns,
            arrow_schema=encode_schema(found),
        )

    def _path_in_place(self, file: SourceFile) -> str | None:
        """Relative to the store where the project's path is relative, so that both can move."""
        if not may_be_read_in_place(file):
            return None
        path = file.path.parent.resolve() / file.path.name
        return (
            str(path) if Path(file.name).is_absolute() else os.path.relpath(path, self._store.root)
        )

    def _version(self, results: list[FileResult], schema: pa.Schema) -> Version:
        shards = [shard for result in results for shard in result.shards]
        readings = [result.reading for result in results]
        named = [file.split for file in self.files if not file.settings.split_column]
        splits = list(dict.fromkeys([*named, *(s for reading in readings for s in reading.rows)]))
        facts = [
            splits,
            [
                [shard.manifest.fingerprint, shard.in_place and shard.in_place.model_dump()]
                for shard in shards
            ],
            [[reading.files, reading.sizes, reading.lines.checksum] for reading in readings],
        ]
        return Version(
            asset=self._node.asset,
            id=digest(facts)[:16],
            created=datetime.now(UTC),
            recipe=Recipe(use="source", code=_READERS),
            settings=self._node.settings,
            input=None,
            input_versions={},
            splits=splits,
            arrow_schema=encode_schema(schema),
            shards=shards,
            readings=readings,
        )
