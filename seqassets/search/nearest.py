"""What `Asset.search` does: choosing the column, and turning queries into rows like its own."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.columns.fingerprints import is_fingerprint, morgan, morgan_options, parse_smiles
from seqassets.columns.ranges import Numbers, grouped
from seqassets.columns.vectors import holds_vectors, unit_vectors
from seqassets.errors import UsageError, suggest
from seqassets.search.scan import Scan
from seqassets.store.shards.parts import PartReader, watch_sources
from seqassets.store.snapshot import Snapshot
from seqassets.wording import counted

_KEPT_SCANS = 4
_scans: dict[object, Scan] = {}


def searched_field(snapshot: Snapshot, column: str | None) -> pa.Field:
    """By default the only column that can be searched, or else the one that its stage made."""
    assert snapshot.schema
    fields = {f.name: f for f in snapshot.schema if is_fingerprint(f) or holds_vectors(f.type)}
    if not fields:
        raise UsageError(
            f"{snapshot.asset} has no column with a vector or a fingerprint for each row. Search "
            "an asset that comes after an embed or a fingerprint stage."
        )
    if column is None:
        own = snapshot.version.settings.get("output") if snapshot.version else None
        sized = [name for name, f in fields.items() if pa.types.is_fixed_size_list(f.type)]
        choices = [own] if isinstance(own, str) and own in fields else sized or list(fields)
        if len(choices) > 1:
            raise UsageError(
                f"{snapshot.asset} can be searched by {' or '.join(choices)}. Choose one, as in "
                f'--column {choices[0]} or column="{choices[0]}".'
            )
        (column,) = choices
    if column not in fields:
        raise UsageError(
            f'{snapshot.asset} has no vectors in "{column}". {suggest(column, fields)}'
        )
    return fields[column]


def nearest(
    snapshot: Snapshot,
    folder: Path | None,
    query: Any,
    k: int,
    split: str,
    column: str | None,
    prompt: str | None,
) -> pa.Table:
    """`folder` is the project's, if the asset was opened through one."""
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
        raise UsageError(f"k is {k!r}. Give a whole number from 1.")
    files, field = snapshot.files_of(split), searched_field(snapshot, column)
    queries, is_several = _listed(query)
    if is_fingerprint(field):
        matrix: NDArray[Any] = np.stack([_packed(each, field) for each in queries])
    else:
        if texts := [each for each in queries if isinstance(each, str)]:
            from seqassets.search.text_queries import vectors_of

            encoded = iter(vectors_of(texts, snapshot, field.name, folder, prompt))
            queries = [next(encoded) if isinstance(each, str) else each for each in queries]
        matrix = _directions(queries)
    key = (snapshot.store, field.name, *(file.part.content for file in files))
    if (scan := _scans.pop(key, None)) is None or scan.watch.changed():
        scan = Scan(files, field)
    _scans[key] = scan
    for old in list(_scans)[:-_KEPT_SCANS]:
        _scans.pop(old, None)
    found = scan.best(matrix, int(k))
    return found if is_several else found.drop_columns("query")


def values_at(snapshot: Snapshot, split: str, rows: Numbers, columns: Sequence[str]) -> pa.Table:
    """These columns of these rows of a split. Only the stored batches that hold them are read."""
    files = snapshot.files_of(split)
    assert snapshot.schema
    for name in columns:
        if name not in (names := snapshot.schema.names):
            raise UsageError(f'{snapshot.asset} has no column "{name}". {suggest(name, names)}')
    starts = np.cumsum([0, *(file.part.rows for file in files)])
    rising, order = np.unique(rows, return_inverse=True)
    if not len(rising):
        return snapshot.schema.empty_table().select(columns)
    if rising[0] < 0 or rising[-1] >= starts[-1]:
        raise UsageError(
            f'The split "{split}" of {snapshot.asset} has {counted(int(starts[-1]), "row")}, '
            f"counted from 0. Choose a row below {starts[-1]:,}."
        )
    batches = []
    with watch_sources(files).unchanged():
        for number, places in grouped(np.searchsorted(starts, rising, "right") - 1):
            own = rising[places] - starts[number]
            batches.append(PartReader(files[number], columns, only=own).take(own))
        return pa.Table.from_batches(batches).take(order).select(columns)


def _listed(query: Any) -> tuple[list[Any], bool]:
    """Each query as text or as a NumPy vector, and whether a list of them was given."""
    query = _plain(query)
    if isinstance(query, str):
        return [query], False
    try:
        items = [_plain(each) for each in query]
        is_several = any(isinstance(each, str) or np.ndim(each) for each in items)
        queries = [
            each if isinstance(each, str) else np.asarray(each, np.float64)
            for each in (items if is_several else [items])
        ]
    except (TypeError, ValueError):
        queries = []
    if not queries or any(not isinstance(q, str) and (q.ndim != 1 or not q.size) for q in queries):
        raise UsageError("A query is text, a vector of numbers, or a list of either. Give one.")
    return queries, is_several


def _plain(value: Any) -> Any:
    if isinstance(value, pa.Scalar):
        return value.as_py()
    # A tensor may be on a GPU, or part of a graph of gradients.
    return value.detach().cpu().double().numpy() if hasattr(value, "detach") else value


def _directions(vectors: list[NDArray[Any]]) -> NDArray[np.float32]:
    if len({len(each) for each in vectors}) > 1:
        raise UsageError("The queries differ in length. Give each as many numbers as a row has.")
    units = unit_vectors(np.stack(vectors))
    if not (has_direction := units.any(axis=1)).all():
        raise UsageError(
            f"Query {has_direction.argmin():,} is all zeros or not finite, so nothing is near it. "
            "Give another."
        )
    return units


def _packed(query: Any, field: pa.Field) -> NDArray[np.uint8]:
    """From a SMILES, a 0 or 1 for each bit, or the bytes of a stored fingerprint."""
    radius, bits = morgan_options(field)
    if isinstance(query, str):
        molecule, problem = parse_smiles(query)
        if problem:
            raise UsageError(f'"{query}" is no SMILES: {problem}. Correct it.')
        return np.asarray(morgan([molecule], radius, bits)[0])
    if len(query) == bits and np.isin(query, (0, 1)).all():
        return np.packbits(query.astype(np.uint8))
    if len(query) == bits // 8 and np.isin(query, range(256)).all():
        return np.asarray(query, np.uint8)
    raise UsageError(f'Search "{field.name}" with a SMILES, or with {bits:,} bits that are 0 or 1.')
