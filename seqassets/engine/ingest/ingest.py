"""Bringing a pipeline's source into the store. Only files that changed are read."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property, partial, reduce
from itertools import chain
from pathlib import Path, PurePath

import pyarrow as pa

from seqassets.engine.execution.shared_workers import SharedWorkers
from seqassets.engine.ingest.grouping import Group, advise_grouping, group_files
from seqassets.engine.ingest.malformed_limit import MalformedLimit
from seqassets.engine.ingest.parallel import read_all
from seqassets.engine.ingest.read_task import FileResult, ReadTask
from seqassets.engine.ingest.shard_cutter import raw_fingerprint
from seqassets.engine.ingest.source_checks import FileWarnings, checked_schemas
from seqassets.engine.progress import Reporter
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.nodes import SourceNode
from seqassets.sources.files.finding import find_files
from seqassets.sources.files.source_file import (
    SourceFile,
    default_shard_rows,
    may_be_read_in_place,
)
from seqassets.sources.files.stamps import stamp
from seqassets.sources.shaping.schemas import class_names, widen
from seqassets.store.cache import read_cached_record
from seqassets.store.hashing import digest, schema_digest
from seqassets.store.layout import manifest_key
from seqassets.store.name_lists import name_list_place
from seqassets.store.presence import missing_keys
from seqassets.store.records import Recipe, Record, Version, decode_schema, encode_schema
from seqassets.store.versions import Versions

# Raise this when a reader's rows change. Sources are read again; equal shards are still reused.
READER_VERSION = "3"


class SourceChanged(Exception):
    """A file would have to be read. Its argument is the file's name."""


class _LastResults(Record):
    """The cached results that a source's last reading used, by their names. They save a bucket a
    request for each file."""

    results: dict[str, FileResult] = {}


class Ingest:
    """A source's files as they are at one moment, and the version of rows that they give.

    Each file, or group of small files, is read by a `ReadTask`. Its result is cached under the
    files' stamps and settings.
    """

    def __init__(
        self,
        graph: AssetGraph,
        node: SourceNode,
        reporter: Reporter,
        workers: SharedWorkers | None = None,
    ) -> None:
        self._workers = workers
        self._store, self._node, self._reporter = graph.store, node, reporter
        self._source, self._place = node.source, node.place
        self._find = partial(find_files, self._source, graph.folder, self._place, graph.store.root)
        self.files = self._find()
        self.stamps = {file.name: stamp(file) for file in self.files}
        self._named = graph.named_columns(node.asset)
        # Where files' columns are merged, no one file need have any of them.
        self._required = {} if node.source.merge_columns else graph.required_columns(node.asset)
        self._limit = MalformedLimit(node.source.max_bad_rows, node.place, self.files)
        self._may_write = True
        self._bytes_to_read = math.inf
        self._has_read = False
        self._advice: str | None = None
        self._warnings = FileWarnings(reporter.warn)
        self._used: dict[str, FileResult] = {}
        self.created: set[str] = set()
        """The fingerprints of the shards that were new to the store."""

    def run(self) -> Version:
        """Read what changed, publishing raw shards on the way. The version is not yet published."""
        groups = group_files(self.files, self.stamps, self._source)
        self._advice = advise_grouping(groups, self.stamps, self._source, self._place)
        results = self._results(groups, None)
        self._warnings.sum_up()
        warning = self._limit.judge(
            sum(result.malformed for result in results),
            sum(result.records for result in results),
            [example for result in results for example in result.examples],
        )
        if warning and self._has_read:
            self._reporter.warn(warning)
        schemas = checked_schemas(results, self._source, self._place)
        schema = reduce(widen, schemas)
        if {schema_digest(other) for other in schemas} != {schema_digest(schema)}:
            results = self._results(groups, schema)
            self._warnings.sum_up()
        if self._store.url and self._may_write and self._used != self._last_results:
            with suppress(OSError):  # A store may be read-only.
                self._store.write(str(self._last_results_key), _LastResults(results=self._used))
        return self._version(results, schema, warning)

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

    def _results(self, groups: Sequence[Group], schema: pa.Schema | None) -> list[FileResult]:
        """What reading the groups gives. With a `schema`, all their rows have that one."""
        if not (limit := self._source.max_shards):
            return self._in_schema(groups, Counter(), schema)
        # Where each file stops depends on those before it, so they are read one at a time.
        results: list[FileResult] = []
        shards: Counter[str] = Counter()
        for group in groups:
            if shards[group[0].split] < limit or group[0].settings.split_column:
                results += self._in_schema([group], shards, schema)
                shards.update(shard.manifest.parts[0].split for shard in results[-1].shards)
        return results

    def _in_schema(
        self, groups: Sequence[Group], before: Counter[str], schema: pa.Schema | None
    ) -> list[FileResult]:
        results = self._cached_or_read([self._task(group, before, None) for group in groups])
        fitting = (None, schema and encode_schema(schema))
        unfit = [n for n, own in enumerate(results) if schema and own.arrow_schema not in fitting]
        tasks = [self._task(groups[n], before, schema) for n in unfit]
        for place, number in enumerate(unfit):
            own = class_names(decode_schema(str(results[number].arrow_schema)))
            if any(names != class_names(schema).get(key) for key, names in own.items()):
                # Its class numbers change, so its rows cannot be read in place.
                tasks[place] = replace(tasks[place], path_in_place=None)
        for number, result in zip(unfit, self._cached_or_read(tasks), strict=True):
            results[number] = result
        return results

    def _task(self, group: Group, before: Counter[str], schema: pa.Schema | None) -> ReadTask:
        options = {"named": self._named, "required": self._required, "place": self._place}
        return ReadTask(
            store=self._store,
            # What finding a file warns of can change while the file does not, so is not cached.
            files=[replace(file, warnings=()) for file in group],
            stamps=[self.stamps[file.name] for file in group],
            options={**options, "merges_columns": self._source.merge_columns},
            schema=schema,
            shard_rows=self._source.shard_rows or default_shard_rows(group[0]),
            max_shards=self._source.max_shards,
            shards_before=before,
            path_in_place=self._path_in_place(group[0]) if len(group) == 1 else None,
            may_write=self._may_write,
            limit=self._limit,
        )

    def _cached_or_read(self, tasks: Sequence[ReadTask]) -> list[FileResult]:
        keys = list(map(self._cache_key, tasks))
        results = self._cached(keys)
        if due := {n: task for n, task in enumerate(tasks) if n not in results}:
            self._allow_reading(list(due.values()))
            first, *others = (file for task in due.values() for file in task.files)
            more = f" and {len(others):,} more" if others else ""
            title = f"{self._node.asset} ({first.name}{more})"
            total = sum(task.size for task in due.values())
            with (
                self._reporter.progress(title, total, "bytes") as update,
                closing(read_all(list(due.values()), self._workers, update)) as read,
            ):
                for (number, task), result in zip(due.items(), read, strict=True):
                    self._keep(task, result, keys[number])
                    results[number] = result
        self._used.update((key.stem, results[number]) for number, key in enumerate(keys))
        return [results[number] for number in range(len(tasks))]

    def _cached(self, keys: Sequence[PurePath]) -> dict[int, FileResult]:
        """The cached results that still hold, by their places among `keys`."""
        store, last = self._store, self._last_results
        found = store.storage.each(
            lambda key: last.get(key.stem) or read_cached_record(store, FileResult, key), keys
        )
        fitting = {n: result for n, result in enumerate(found) if result and self._fits(result)}
        needed = {number: self._keys_needed_by(result) for number, result in fitting.items()}
        missing = missing_keys(Versions(store, self._node.asset), chain(*needed.values()))
        return {n: result for n, result in fitting.items() if missing.isdisjoint(needed[n])}

    @property
    def _last_results_key(self) -> PurePath:
        return PurePath(f"cache/sources/{self._node.pipeline}.json")

    @cached_property
    def _last_results(self) -> dict[str, FileResult]:
        store, key = self._store, self._last_results_key
        last = read_cached_record(store, _LastResults, key) if store.url else None
        return last.results if last else {}

    def _allow_reading(self, tasks: Sequence[ReadTask]) -> None:
        for task in tasks:
            self._bytes_to_read -= task.size
            if self._bytes_to_read < (math.inf if task.files[0].remote else 0):
                raise SourceChanged(task.files[0].name)
        for file in () if self._has_read else self.files:
            self._warnings.add(file.warnings, [file.name])
        self._has_read = True
        if self._advice:
            self._reporter.warn(self._advice)

    def _keep(self, task: ReadTask, result: FileResult, key: PurePath) -> None:
        self.created |= task.created
        self._warnings.add(result.warnings, result.reading.files)
        if self._may_write:
            self._store.write(str(key), result)

    def _cache_key(self, task: ReadTask) -> PurePath:
        first, limit = task.files[0], task.max_shards
        key = [
            READER_VERSION,
            [each.model_dump() for each in task.stamps],
            first.settings.model_dump(mode="json", exclude_defaults=True),
            [first.split, task.shard_rows, limit and [limit, task.shards_before]],
            [task.schema and schema_digest(task.schema), task.path_in_place],
            self._source.merge_columns,
        ]
        return self._store.cache("readings") / f"{digest(key)}.json"

    def _fits(self, known: FileResult) -> bool:
        """Whether it suits the columns that the project file names now."""
        if known.arrow_schema:
            columns = decode_schema(known.arrow_schema).names
            folded = {name.strip().casefold() for name in columns}
            changed = set(known.named) ^ set(self._named)
            # These files state their columns, so naming one as it is spelled changes nothing.
            if all(name.endswith((".parquet", ".arrow")) for name in known.reading.files):
                changed -= set(self._named) & set(columns)
            renaming = {name.casefold() for name in changed}
            if renaming & folded or not self._required.keys() <= set(columns):
                return False
        return True

    def _keys_needed_by(self, known: FileResult) -> list[str]:
        manifests = [manifest_key(shard.manifest.fingerprint) for shard in known.shards]
        return [*manifests, known.reading.lines_file.key, *map(name_list_place, known.name_lists)]

    def _path_in_place(self, file: SourceFile) -> str | None:
        """Relative to the store where the project's path is relative, so that both can move."""
        # Those who read a bucket have no way to this machine's files.
        if self._store.url or not may_be_read_in_place(file):
            return None
        path = file.path.parent.resolve() / file.path.name
        return (
            str(path) if Path(file.name).is_absolute() else os.path.relpath(path, self._store.root)
        )

    def _version(
        self, results: list[FileResult], schema: pa.Schema, malformed: str | None
    ) -> Version:
        shards = [shard for result in results for shard in result.shards]
        readings = [result.reading for result in results]
        named = [file.split for file in self.files if not file.settings.split_column]
        splits = list(dict.fromkeys([*named, *(s for reading in readings for s in reading.rows)]))
        facts = [
            splits,
            # The id says nothing of where rows lie, so it is the same in every store. For rows
            # that are copied, it is the one that earlier releases gave.
            [[raw_fingerprint(shard.manifest.parts[0]), None] for shard in shards],
            [[reading.files, reading.sizes, reading.lines.checksum] for reading in readings],
        ]
        warnings = [malformed] if malformed else []
        gathered = FileWarnings(warnings.append)
        for file in self.files:
            gathered.add(file.warnings, [file.name])
        for result in results:
            gathered.add(result.warnings, result.reading.files)
        gathered.sum_up()
        if warnings:
            # A version never changes, so a warning that was settled must give another version.
            facts.append(gathered.kinds)
        return Version(
            asset=self._node.asset,
            id=digest(facts)[:16],
            created=datetime.now(UTC),
            recipe=Recipe(use="source", code=READER_VERSION),
            settings=self._node.settings,
            input=None,
            input_versions={},
            splits=splits,
            arrow_schema=encode_schema(schema),
            shards=shards,
            readings=readings,
            engine_warnings=warnings,
        )
