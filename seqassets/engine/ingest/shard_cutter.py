"""Cutting the rows of a source into raw shards, as they stream by."""

import shutil
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.store.hashing import digest
from seqassets.store.layout import Store
from seqassets.store.lineage.ledger import LedgerWriter
from seqassets.store.lineage.line_ranges import line_count_values
from seqassets.store.records import InPlace, Manifest, Part, Shard
from seqassets.store.shards.writer import PartWriter, publish_shard

SHARD_BYTES = 512_000_000
_SMALL_BATCH_BYTES = 1 << 20


def raw_fingerprint(part: Part, *, in_place: bool = False) -> str:
    """A raw shard is named by its rows, so an edit elsewhere in the file leaves it as it is."""
    return digest(["in place" if in_place else "raw", part.split, part.content])


@dataclass
class _OpenShard:
    writer: PartWriter
    folder: Path | None
    started: float = field(default_factory=time.perf_counter)
    rows: int = 0
    size: int = 0
    waiting: list[pa.RecordBatch] = field(default_factory=list)

    def add(self, batch: pa.RecordBatch) -> None:
        self.waiting.append(batch)
        self.rows += batch.num_rows
        self.size += batch.nbytes
        # Files of one row each would otherwise give batches of one row each.
        if self.size - self.writer.size >= _SMALL_BATCH_BYTES or not self.writer.object:
            self.flush()

    def flush(self) -> None:
        if self.waiting:
            several = len(self.waiting) > 1
            self.writer.write(pa.concat_batches(self.waiting) if several else self.waiting[0])
        self.waiting, self.size = [], self.writer.size


@dataclass
class ShardCutter:
    """Collects a file's rows into raw shards, and publishes each as it fills.

    A thread publishes a shard while the next one fills, since that is mostly a wait for the disk.
    With no `scratch` folder it writes nothing, and only works out their fingerprints.
    """

    store: Store
    scratch: Path | None
    lines: LedgerWriter | None
    shard_rows: int
    max_shards: int | None
    shards_before: Counter[str]
    """By split, the shards that earlier files gave."""
    place_of: Callable[[int, pa.Schema], InPlace] | None = None
    """For a file that is read in place: where the rows from this one on lie."""
    counts_lines: bool = False
    """Whether the line breaks in a row's text are those of its file."""
    rows: Counter[str] = field(default_factory=Counter)
    created: set[str] = field(default_factory=set)
    _rows_closed: int = 0
    _open: dict[str, _OpenShard] = field(default_factory=dict)
    _closed: dict[str, list[Future[Shard]]] = field(default_factory=dict)
    _publisher: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))
    _last_closed: Future[Shard] | None = None

    def is_full(self, split: str) -> bool:
        count = self.shards_before[split] + len(self._closed.get(split, []))
        return self.max_shards is not None and count >= self.max_shards

    def add(self, split: str, batch: pa.RecordBatch, file: int, lines: NDArray[np.int64]) -> int:
        """Take as many of the rows as `max_shards` allows, and say how many that was."""
        start = 0
        while start < batch.num_rows and not self.is_full(split):
            shard = self._open.get(split) or self._start(split, batch.schema)
            taken = batch.slice(start, self.shard_rows - shard.rows)
            shard.add(taken)
            start += taken.num_rows
            if shard.rows == self.shard_rows or shard.size >= SHARD_BYTES:
                self._close(split)
        if self.lines and start:
            numbers = np.arange(self.rows[split], self.rows[split] + start)
            values = line_count_values(batch[:start]) if self.counts_lines else None
            self.lines.add(
                start, file=file, line=lines[:start], split=split, row=numbers, value=values
            )
        self.rows[split] += start
        return start

    def finish(self) -> list[Shard]:
        for split in list(self._open):
            self._close(split)
        return [shard.result() for shards in self._closed.values() for shard in shards]

    def close(self) -> None:
        """Wait for the shard that is being published, before its scratch folder goes."""
        self._publisher.shutdown()

    def _start(self, split: str, schema: pa.Schema) -> _OpenShard:
        number = len(self._closed.setdefault(split, []))
        folder = self.scratch / f"{split}-{number}" if self.scratch else None
        if folder:
            folder.mkdir()
        self._open[split] = _OpenShard(
            PartWriter(split, schema, None if self.place_of else folder), folder
        )
        return self._open[split]

    def _close(self, split: str) -> None:
        shard = self._open.pop(split)
        shard.flush()
        if self._last_closed:
            # This raises its error, and keeps a slow store from falling ever further behind.
            self._last_closed.result()
        self._last_closed = self._publisher.submit(self._publish, shard, self._rows_closed)
        self._closed[split].append(self._last_closed)
        self._rows_closed += shard.rows

    def _publish(self, shard: _OpenShard, first_row: int) -> Shard:
        part = shard.writer.finish()
        fingerprint = raw_fingerprint(part, in_place=bool(self.place_of))
        manifest = self.store.manifest(fingerprint)
        if shard.folder and manifest:
            shutil.rmtree(shard.folder)
        elif shard.folder:
            seconds = time.perf_counter() - shard.started
            manifest = publish_shard(self.store, shard.folder, fingerprint, [part], seconds=seconds)
            self.created.add(fingerprint)
        manifest = manifest or Manifest(fingerprint=fingerprint, parts=[part])
        place = self.place_of(first_row, shard.writer.schema) if self.place_of else None
        return Shard(manifest=manifest, in_place=place)
