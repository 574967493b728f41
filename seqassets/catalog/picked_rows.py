"""Reading a few of a version's rows by position, and finding the columns that tell them apart."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.columns.conversations import holds_conversations
from seqassets.columns.ranges import Numbers, grouped
from seqassets.columns.tokens import is_text
from seqassets.store.lineage.lineage import Lineage
from seqassets.store.shards.parts import PartReader
from seqassets.store.snapshot import Snapshot

_ID_NAME = re.compile(r"(.*[_ -])?(ur[li]|u?u?id|key|name|title|path|member|accession)", re.I)
_CONTENT_NAME = re.compile(r"text|content|sequence|messages|.*smiles.*", re.I)
_LONGEST_ID = 60


def batches_at(
    lineage: Lineage, positions: Numbers, columns: Sequence[str] | None = None
) -> Iterator[pa.RecordBatch]:
    """The rows at these positions, which must rise, in batches of a bounded size."""
    snapshot = Snapshot.of_version(lineage.store, lineage.version)
    files = [file for split in snapshot.splits for file in snapshot.files_of(split)]
    starts = np.cumsum([0, *(file.part.rows for file in files)])
    for number, here in grouped(starts.searchsorted(positions, "right") - 1):
        file, rows = files[number], np.sort(positions[here]) - starts[number]
        for first in range(0, len(rows), file.batch_rows):
            wanted = rows[first : first + file.batch_rows]
            yield PartReader(file, columns, only=wanted).take(wanted)


def rows_at(
    lineage: Lineage, positions: Sequence[int], columns: Sequence[str] | None = None
) -> dict[int, pa.Table]:
    """By its position, each of a few rows as a table."""
    wanted = np.unique(np.array(positions, np.int64))
    tables = map(pa.table, batches_at(lineage, wanted, columns))
    rows = (table.slice(number, 1) for table in tables for number in range(len(table)))
    return dict(zip(wanted.tolist(), rows, strict=True))


def content_column(rows: pa.Table) -> str | None:
    """The text or conversation that a person would read, judged by these few rows."""
    fields = [f for f in rows.schema if is_text(f.type) or holds_conversations(f.type)]

    def rank(field: pa.Field) -> tuple[bool, bool, int]:
        name = field.name
        return bool(_CONTENT_NAME.fullmatch(name)), not _ID_NAME.fullmatch(name), rows[name].nbytes

    return max(fields, key=rank).name if fields else None


def id_columns(rows: pa.Table, count: int, without: str | None = None) -> list[str]:
    """Those that name a row, such as `url`, and then other short texts that vary among these."""
    named, short = [], []
    for name, values in zip(rows.column_names, rows.columns, strict=True):
        if name == without or values.null_count == len(values):
            continue
        if _ID_NAME.fullmatch(name) and (is_text(values.type) or pa.types.is_integer(values.type)):
            named.append(name)
        elif is_text(values.type) and pc.mean(pc.utf8_length(values)).as_py() <= _LONGEST_ID:
            short.append((-len(values.unique()), name))
    named.sort(key=lambda name: name.lower() not in ("url", "id"))
    return [*named, *(name for _, name in sorted(short, key=lambda pair: pair[0]))][:count]
