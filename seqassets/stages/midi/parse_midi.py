from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Literal

import numpy as np
import pyarrow as pa

from seqassets.midi.columns import MUSIC, holds_bytes, parse_column
from seqassets.stage_api import Batch, Column, Output, SeqassetsError, Stage, Task
from seqassets.stage_api.columns import BATCH_BYTES

_WARNINGS = pa.field("warnings", pa.list_(pa.string()))

_Parsed = tuple[Batch, pa.RecordBatch]
"""Input rows that gave a piece, and their new columns."""


class ParseMidi(Stage):
    """One piece of music, as its notes by track and bar."""

    version = 3
    # A file of a few bytes can give a piece of a megabyte.
    batch_rows = 64

    column: Column = MUSIC.name
    flawed: Literal["warn", "keep", "drop"] = "warn"
    as_midigpt: bool = False
    """True reads a track that sets no program as a piano, whatever other tracks chose for it."""

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        if not holds_bytes(kind := schema.field(self.column).type):
            cause = f'The column "{self.column}" holds {kind}, not the bytes of MIDI files.'
            raise SeqassetsError(cause, setting="column")

    def build(self, task: Task, out: Output) -> None:
        read = task.batches(self.batch_rows, [self.column, "member"])
        for _, batches in groupby(read, lambda batch: batch.split):
            for run in _in_runs(self._parsed(batch, out) for batch in batches):
                rows = pa.concat_batches([batch.rows for batch, _ in run])
                origins = np.concatenate([batch.origins for batch, _ in run])
                added = pa.concat_batches([new for _, new in run])
                out.add_columns(run[0][0]._replace(rows=rows, origins=origins), added)

    def _parsed(self, batch: Batch, out: Output) -> _Parsed:
        parsed = parse_column(batch.rows, self.column, as_midigpt=self.as_midigpt)
        members = batch.rows["member"] if "member" in batch.rows.schema.names else None
        for row, reason in parsed.rejects:
            out.set_aside(batch.origins[row : row + 1], reason, members and members[row : row + 1])
        flaws = defaultdict(list)
        for row, warning in parsed.warnings:
            flaws[row].append(warning)
            if self.flawed == "warn":
                out.warn(
                    f'In some files, {warning}. The column "warnings" says in which. On this '
                    "stage, set flawed: drop to set such pieces aside, or flawed: keep to use them."
                )
        out.count("flawed", len(flaws))
        pieces, kept = parsed.pieces, parsed.rows
        if self.flawed == "drop" and flaws:
            shown = pa.array(map("; ".join, flaws.values()), pa.string())
            out.set_aside(batch.origins[list(flaws)], "flawed", shown)
            is_sound = ~np.isin(kept, list(flaws))
            pieces, kept = pieces.filter(is_sound), kept[is_sound]
        out.count("notes", len(pieces["notes"].flatten()))
        warnings = pa.array([flaws.get(row, []) for row in kept.tolist()], _WARNINGS.type)
        if len(kept) < batch.rows.num_rows:
            batch = batch._replace(rows=batch.rows.take(kept), origins=batch.origins[kept])
        return batch, pieces.append_column(_WARNINGS, warnings)


def _in_runs(parts: Iterable[_Parsed]) -> Iterator[list[_Parsed]]:
    """Opening a corpus takes time for each stored batch, so these are made large."""
    run: list[_Parsed] = []
    total = 0
    for batch, added in parts:
        size = batch.rows.nbytes + added.nbytes
        if run and total + size > BATCH_BYTES:
            yield run
            run, total = [], 0
        run.append((batch, added))
        total += size
    yield run
