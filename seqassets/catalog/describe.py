"""One asset at a glance: its schema, counts and first rows, with token ids decoded."""

from collections import defaultdict
from typing import Any

import pyarrow as pa

from seqassets.catalog.passages import Passage, music_passages, passages
from seqassets.catalog.scores import readable_cells
from seqassets.catalog.shares import shares_of
from seqassets.columns.tokens import TokenInfo, holds_ids, is_list, is_text
from seqassets.errors import UsageError
from seqassets.store.file_names import public_names
from seqassets.store.records import Version
from seqassets.store.shards.parts import read_ranges
from seqassets.store.snapshot import Snapshot
from seqassets.store.tokenizers import StoredTokenizer
from seqassets.wording import abridged, counted

# Of a longer value, people are shown only so many ids or bytes. A Python list of all is huge.
_LONGEST = 1 << 16


def describe(
    snapshot: Snapshot,
    split: str | None,
    row_count: int,
    first: int = 0,
    *,
    as_stored: bool = False,
) -> dict[str, Any]:
    """`first_rows` has music in words and huge values cut, or with `as_stored` all as it is."""
    version = snapshot.version
    assert version, "only a whole version is described"
    report = {
        "asset": version.asset,
        "version": version.id,
        "path": snapshot.folder and str(snapshot.folder),
        "shards": len(version.shards),
        "rows": version.rows,
        "bytes": version.size,
        "splits": version.split_rows,
        "set_aside": version.set_aside,
        "unselected": version.unselected,
        "counts": version.counts,
        "shares": shares_of(version.counts),
        "measures": _measure_ranges(version),
        "files": {name: file.size for name, _, file in public_names(version)},
        "columns": [_column(field) for field in snapshot.schema or []],
        "split": None,
        "first_row": first,
        "first_rows": [],
        "decoded": [],
        "passages": [],
    }
    if snapshot.schema is not None:
        split, head = rows_from(snapshot, split, first, row_count)
        texts = decode(snapshot, head, whole=as_stored)
        report |= {
            "split": split,
            "first_rows": head.to_pylist()
            if as_stored
            else [readable_row(head.slice(number, 1)) for number in range(len(head))],
            "decoded": [
                {name: "".join(piece["text"] for piece in found) for name, found in row.items()}
                for row in texts
            ],
            "passages": texts,
        }
    return report


def decode(
    snapshot: Snapshot, rows: pa.Table, *, whole: bool = False
) -> list[dict[str, list[Passage]]]:
    """For each row, the text of each column of ids whose tokenizer the store has.

    Music has no text, so it is summed up in words. Without `whole`, a huge row is cut.
    """
    texts = [music_passages(rows.slice(number, 1)) for number in range(rows.num_rows)]
    for field in rows.schema:
        name = TokenInfo.of(field).tokenizer
        stored = StoredTokenizer.load(snapshot.store, name) if name else None
        if not (stored and holds_ids(field.type)):
            continue
        backend = stored.backend()
        for number, text in enumerate(texts):
            row, lengths = _values(rows.slice(number, 1), whole=whole)
            text[field.name] = passages(backend, rows.schema, field.name, row)
            if length := lengths.get(field.name):
                rest = f" ...(and {length - _LONGEST:,} more ids)"
                text[field.name].append(Passage(text=rest, labelled=False, cut_after=False))
    return texts


def readable_row(row: pa.Table) -> dict[str, Any]:
    """A table's one row, with music in words and huge values cut."""
    values, lengths = _values(row, whole=False)
    cut = {name: abridged(values[name], items=length) for name, length in lengths.items()}
    return values | cut | readable_cells(row)


def _values(row: pa.Table, *, whole: bool) -> tuple[dict[str, Any], dict[str, int]]:
    """The values of a table's first row, and the true length of each list that was cut."""
    values, lengths = {}, {}
    for name, column in zip(row.column_names, row.columns, strict=True):
        value = column[0]
        may_cut = value.is_valid and not whole
        if may_cut and is_list(column.type) and len(value) > _LONGEST:
            values[name], lengths[name] = value.values[:_LONGEST].to_pylist(), len(value)
        elif may_cut and is_text(column.type) and len(value.as_buffer()) > _LONGEST:
            values[name] = str(value.as_buffer()[:_LONGEST], "utf-8", "ignore")
        else:
            values[name] = value.as_py()
    return values, lengths


def rows_from(
    snapshot: Snapshot, split: str | None, first: int, count: int
) -> tuple[str, pa.Table]:
    """A split, by default the first that has rows, and up to `count` of its rows from `first`."""
    filled = {file.part.split for file in snapshot.files}
    split = split or next((name for name in snapshot.splits if name in filled), "train")
    files = snapshot.files_of(split)
    if first and first >= (total := sum(file.part.rows for file in files)):
        raise UsageError(
            f'The split "{split}" of {snapshot.asset} has {counted(total, "row")}, counted from 0. '
            f"Choose a row below {total:,}."
        )
    batches: list[pa.RecordBatch] = []
    for file in files:
        if (wanted := count - sum(map(len, batches))) <= 0:
            break
        if first < file.part.rows:
            batches += read_ranges(file, [range(first, first + wanted)])[0].to_batches()
        first = max(0, first - file.part.rows)
    return split, pa.Table.from_batches(batches, snapshot.schema)


def _column(field: pa.Field) -> dict[str, Any]:
    return {"name": field.name, "type": type_name(field.type), **TokenInfo.of(field).known()}


def type_name(kind: pa.DataType) -> str:
    """As in `float32[768]` and `int32[]`."""
    if is_list(kind):
        return f"{type_name(kind.value_type)}[{getattr(kind, 'list_size', '')}]"
    if isinstance(kind, pa.JsonType):
        return "json"
    if pa.types.is_struct(kind):
        return "{" + ", ".join(f"{part.name}: {type_name(part.type)}" for part in kind) + "}"
    return f"float{kind.bit_width}" if pa.types.is_floating(kind) else str(kind)


def _measure_ranges(version: Version) -> dict[str, list[float]]:
    found = defaultdict(list)
    for shard in version.shards:
        for name, value in shard.manifest.measures.items():
            found[name].append(value)
    return {name: [min(values), max(values)] for name, values in found.items()}
