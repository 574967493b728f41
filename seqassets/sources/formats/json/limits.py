"""Limits on JSON whose rows could not be opened, or would take far more room than its text."""

from bisect import bisect
from typing import Any

import numpy as np
import pyarrow as pa

from seqassets.errors import SeqassetsError
from seqassets.sources.files.source_file import SourceFile
from seqassets.sources.request import Request

# Arrow hands no deeper schema to DuckDB or to `datasets`.
_MAX_DEPTH = 63
# pyarrow reads no deeper Parquet file, where a list takes two levels.
_MAX_PARQUET_DEPTH = 99
_MAX_KEYS = 2_000
_MAX_EMPTY_RUN = 1_000_000
# Both of these grow with `max_record_bytes`.
_MAX_CONTAINERS = 4_000_000
_MAX_CELLS = 50_000_000
_MAX_CELLS_PER_BYTE = 25
CELLS_PER_CHUNK = 16_000_000


def too_deep(file: SourceFile, line: int) -> SeqassetsError:
    return SeqassetsError(
        f"{file.name}, line {line} is nested deeper than the limit of {_MAX_DEPTH} levels, or of "
        f"{_MAX_PARQUET_DEPTH} with each array counted twice. Flatten it."
    )


def check_depth(file: SourceFile, line: int, value: Any, record: str) -> None:
    if 2 * (record.count("[") + record.count("{")) > _MAX_PARQUET_DEPTH and _is_deep(value, 1, 1):
        raise too_deep(file, line)


def _is_deep(value: Any, depth: int, parquet_depth: int) -> bool:
    if type(value) not in (dict, list):
        return False
    items = value.values() if type(value) is dict else value
    inner = (item for item in items if type(item) in (dict, list))
    is_over = depth > _MAX_DEPTH or parquet_depth > _MAX_PARQUET_DEPTH
    return is_over or any(
        _is_deep(v, depth + 1, parquet_depth + 1 + (type(v) is list)) for v in inner
    )


def check_keys(file: SourceFile, count: int, column: str | None) -> None:
    if count > _MAX_KEYS:
        where = f' in "{column}"' if column else ""
        remedy = f"Set types: {{{column}: string}}" if column else "Make each a record"
        raise SeqassetsError(
            f"{file.name} has more than the limit of {_MAX_KEYS:,} different keys{where}, so they "
            f"are probably data and not columns. {remedy}."
        )


def check_empty_run(file: SourceFile, line: int, count: int) -> None:
    if count > _MAX_EMPTY_RUN:
        raise SeqassetsError(
            f"{file.name} has more than the limit of {_MAX_EMPTY_RUN:,} empty records in a row, "
            f"up to line {line}. Remove them."
        )


def check_containers(file: SourceFile, data: bytes, line: int) -> None:
    """Refuse a record of too many arrays and objects, before parsing spends memory on each.

    `data` starts between records, on `line`. Its last record may be unfinished.
    """
    limit = _scaled(_MAX_CONTAINERS, file)
    if len(data) <= 2 * limit or data.count(b"[") + data.count(b"{") <= limit:
        return
    text = np.frombuffer(data.replace(b"\\\\", b"  ").replace(b'\\"', b"  "), np.uint8)
    is_bracket = np.zeros(len(text), bool)
    for bracket in b"[]{}":
        is_bracket |= text == bracket
    is_bracket &= ~np.logical_xor.accumulate(text == ord('"'))
    brackets = text[is_bracket]
    steps = np.where((brackets == ord("[")) | (brackets == ord("{")), np.int8(1), np.int8(-1))
    # A record of n containers is still open after each of its first 2n - 1 brackets.
    is_open = np.cumsum(steps, dtype=np.int8) > 0
    if (first := is_open.tobytes().find(b"\1" * 2 * limit)) >= 0:
        start = bisect(range(len(text)), first, key=lambda n: int(np.count_nonzero(is_bracket[:n])))
        line += data.count(b"\n", 0, start)
        raise SeqassetsError(
            f"{file.name}, line {line} starts a record with more than the limit of {limit:,} "
            "arrays and objects. If one of its keys holds the records, name that key with "
            "records:. Otherwise raise max_record_bytes:, with which this limit grows."
        )


class CellCounter:
    """Refuses rows that are nearly all nulls. Each object has a cell for every key of its kind."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._limit = _scaled(_MAX_CELLS, request.file)
        self._rows = self._bytes = self._cells_in_lists = 0

    def add(self, rows: int, size: int, cells_in_lists: int, columns: pa.StructType) -> None:
        """Count rows that came from `size` bytes. A new key gives earlier rows a cell too."""
        self._rows += rows
        self._bytes += size
        self._cells_in_lists += cells_in_lists
        cells = self._rows * width(columns) + self._cells_in_lists
        if cells > max(self._limit, _MAX_CELLS_PER_BYTE * self._bytes):
            raise self._too_sparse(
                f"{self._request.file.name} would make more than the limit of {self._limit:,} "
                f"cells and {_MAX_CELLS_PER_BYTE} for each of its bytes",
                columns,
            )

    def check_record(self, line: int, cells: int, columns: pa.StructType) -> None:
        if cells > self._limit:
            raise self._too_sparse(
                f"{self._request.file.name}, line {line} would make more than the limit of "
                f"{self._limit:,} cells",
                columns,
            )

    def _too_sparse(self, problem: str, columns: pa.StructType) -> SeqassetsError:
        widest = max(columns, key=lambda field: count_keys(field.type))
        is_nested = count_keys(widest.type) > columns.num_fields
        as_text = f", or set types: {{{widest.name}: string}}" if is_nested else ""
        return SeqassetsError(
            f"{problem}, because it has {count_keys(columns):,} different keys and each that an "
            f"object lacks is stored as a null. Keep the keys that you need with columns: in "
            f"{self._request.place}{as_text}."
        )


def is_surely_dense(text: pa.Buffer, rows: int, columns: pa.StructType) -> bool:
    """Whether these unparsed records make few enough cells for one chunk, and for their size."""
    cells = rows * width(columns)
    if (item := _widest_item(columns)) > 1:
        data = text.to_pybytes()
        cells += item * (data.count(b"{") + data.count(b"null") - rows)
    return bool(cells <= min(CELLS_PER_CHUNK, _MAX_CELLS_PER_BYTE * len(text)))


def width(kind: pa.DataType) -> int:
    """The cells that a value takes, even a null one, without the items of its lists."""
    return sum(width(field.type) for field in kind) if pa.types.is_struct(kind) else 1


def count_keys(kind: pa.DataType) -> int:
    inner = (kind.field(index).type for index in range(kind.num_fields))
    return sum(map(count_keys, inner)) + (kind.num_fields if pa.types.is_struct(kind) else 0)


def _widest_item(kind: pa.DataType) -> int:
    own = width(kind.value_type) if pa.types.is_list(kind) else 0
    return max([own, *(_widest_item(kind.field(index).type) for index in range(kind.num_fields))])


def _scaled(limit: int, file: SourceFile) -> int:
    default: int = type(file.settings).model_fields["max_record_bytes"].default
    return max(limit, limit * file.settings.max_record_bytes // default)
