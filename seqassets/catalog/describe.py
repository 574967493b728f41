"""One asset at a glance: its schema, counts and first rows, with token ids decoded."""

from collections import defaultdict
from typing import Any

import pyarrow as pa

from seqassets.store.records import Version
from seqassets.store.snapshot import Snapshot
from seqassets.store.token_columns import TokenInfo, holds_ids, is_list, is_padded
from seqassets.store.tokenizers import StoredTokenizer


def describe(snapshot: Snapshot, split: str | None, row_count: int) -> dict[str, Any]:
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
        "measures": _measure_ranges(version),
        "files": _own_files(version),
        "columns": [_column(field) for field in snapshot.schema or []],
        "split": None,
        "first_rows": [],
        "decoded": [],
    }
    if snapshot.schema is not None:
        split = split or next(name for name, rows in version.split_rows.items() if rows)
        head = _head(snapshot, split, row_count)
        report |= {
            "split": split,
            "first_rows": head.to_pylist(),
            "decoded": decode(snapshot, head),
        }
    return report


def decode(snapshot: Snapshot, rows: pa.Table) -> list[dict[str, str]]:
    """For each row, the text of each column of ids whose tokenizer the store has."""
    texts: list[dict[str, str]] = [{} for _ in range(rows.num_rows)]
    for field in rows.schema:
        name = TokenInfo.of(field).tokenizer
        stored = StoredTokenizer.load(snapshot.store, name) if name else None
        if not (stored and holds_ids(field.type)):
            continue
        backend = stored.backend()
        for text, row in zip(texts, rows.to_pylist(), strict=True):
            ids = row[field.name] or []
            if is_padded(rows.schema, field.name):
                ids = [
                    token for token, real in zip(ids, row["attention_mask"], strict=True) if real
                ]
            text[field.name] = backend.decode(ids, skip_special_tokens=False)
    return texts


def _head(snapshot: Snapshot, split: str, count: int) -> pa.Table:
    batches: list[pa.RecordBatch] = []
    for file in snapshot.files_of(split):
        if (wanted := count - sum(map(len, batches))) <= 0:
            break
        batches += file.table().slice(0, wanted).to_batches()
    return pa.Table.from_batches(batches, snapshot.schema)


def _column(field: pa.Field) -> dict[str, Any]:
    tokens = {key: value for key, value in vars(TokenInfo.of(field)).items() if value is not None}
    return {"name": field.name, "type": type_name(field.type), **tokens}


def type_name(kind: pa.DataType) -> str:
    """As in `float32[768]` and `int32[]`."""
    if is_list(kind):
        return f"{type_name(kind.value_type)}[{getattr(kind, 'list_size', '')}]"
    return f"float{kind.bit_width}" if pa.types.is_floating(kind) else str(kind)


def _measure_ranges(version: Version) -> dict[str, list[float]]:
    found = defaultdict(list)
    for shard in version.shards:
        for name, value in shard.manifest.measures.items():
            found[name].append(value)
    return {name: [min(values), max(values)] for name, values in found.items()}


def _own_files(version: Version) -> dict[str, int]:
    manifests = (shard.manifest for shard in version.shards)
    return {name: file.size for manifest in manifests for name, file in manifest.own_files.items()}
