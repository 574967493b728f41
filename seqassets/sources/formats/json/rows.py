"""Gathers a file's records into chunks, under types that only ever widen."""

import json
import math
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
from numpy.typing import ArrayLike

from seqassets.columns.cells import COUNT_COLUMNS, FILTER_PASS
from seqassets.sources.chunk import Chunk, Skipped
from seqassets.sources.files.text_stream import TextStream, malformed
from seqassets.sources.formats.json import limits
from seqassets.sources.formats.json.values import (
    NAN,
    as_array,
    by_key,
    cells_in_lists,
    infer_type,
    is_json_type,
    parsed,
)
from seqassets.sources.request import Request, match_key
from seqassets.sources.shaping.schemas import inexact, widen_type
from seqassets.sources.shaping.shaper import needs_one_kind


class _Row(NamedTuple):
    line: int
    members: dict[str, Any]
    size: int


def item_names(names: list[str] | None, count: int) -> list[str]:
    """The columns for the items of a record that is an array."""
    return names or ["text", *(f"column_{position}" for position in range(2, count + 1))]


class RowBuilder:
    """Takes parsed records with `add`, and gives them back as chunks with `flush`."""

    def __init__(self, request: Request, stream: TextStream) -> None:
        self._request, self._stream, self._file = request, stream, request.file
        self.types: dict[str, pa.DataType] = {}
        self.is_encoded_twice = False
        """Whether the first record is a string that holds records, so that others may be too."""
        self.only_object: dict[str, Any] | None = None
        """The file's first record, for as long as it is an object and no other has come."""
        self._is_first = True
        self._empty_run = 0
        self._cells = limits.CellCounter(request)
        self._used = pa.struct([])
        self._rows: list[_Row] = []
        self._skipped: list[Skipped] = []
        self._is_nested: dict[str, bool] = {}
        """For each key that must have one kind of value, whether that is lists or objects."""

    def add(self, line: int, value: Any, record: str) -> None:
        """Take a record's value; `record` is its text."""
        if isinstance(value, str) and (inner := self._records_within(value)):
            for each in inner:
                self.add(line, each, json.dumps(each))
            return
        limits.check_depth(self._file, line, value, record)
        self.only_object = value if self._is_first and isinstance(value, dict) else None
        self._is_first = False
        self._empty_run = self._empty_run + 1 if value in ({}, [], None) else 0
        if self._empty_run:
            limits.check_empty_run(self._file, line, self._empty_run)
            self._skipped.append(Skipped(line, "empty", record.strip()[:200], malformed=False))
        elif cause := self._fault(value, record):
            self.refuse(line, cause, record)
        else:
            self._rows.append(_Row(line, self._members(value), len(record)))

    def refuse(self, line: int, cause: str, record: str) -> None:
        self.only_object, self._is_first = None, False
        self._skipped.append(malformed(line, cause, record))

    def flush(self) -> Iterator[Chunk]:
        self._set_aside_other_kinds()
        rows, skipped = self._rows, sorted(self._skipped, key=lambda record: record.line)
        self._rows, self._skipped = [], []
        columns = by_key(row.members for row in rows)
        self._widen(columns)
        cells = self._cells_in_lists(columns)
        self._cells.add(len(rows), sum(row.size for row in rows), cells, self._used)
        yield from self._chunks(rows, skipped, cells)

    def tidy_chunk(self, rows: pa.RecordBatch, lines: ArrayLike, size: int) -> Chunk:
        """A chunk of rows that Arrow parsed from `size` bytes, under `types`."""
        self.only_object, self._empty_run = None, 0
        self._cells.add(len(rows), size, 0, self._used)
        return self._stream.chunk(rows, lines, is_tidy=True)

    def _fault(self, value: Any, record: str) -> str | None:
        names = self._file.settings.names
        if not isinstance(value, dict | str | list):
            return "not an object, a string or an array that starts with one"
        if isinstance(value, list) and names and len(value) > len(names):
            return f"{len(value):,} items, but names: has {len(names)}"
        if isinstance(value, list) and not names and not isinstance(value[0], str):
            return "an array that does not start with a string needs names:"
        if ("\\ud" in record or "\\uD" in record) and _has_half_a_character(value):
            return "half of a surrogate pair"
        return None

    def _records_within(self, text: str) -> list[dict[str, Any]]:
        """The objects that a string holds, in a file that was encoded twice."""
        may_be = self.is_encoded_twice or self._is_first
        if not may_be or self._request.declared_types("text"):
            return []
        inner = parsed(text)
        records = inner if isinstance(inner, list) else [inner]
        if not records or not all(isinstance(record, dict) for record in records):
            return []
        # Strings of JSON are text to a project that asks for text, unless they hold some.
        lacks_text = "text" in self._request.needed and "text" not in map(match_key, records[0])
        if self._is_first and lacks_text:
            return []
        self.is_encoded_twice = True
        return records

    def _members(self, value: Any) -> dict[str, Any]:
        if isinstance(value, dict):
            return value
        if isinstance(value, str):
            return {"text": value}
        limits.check_keys(self._file, len(value), None)
        names = item_names(self._file.settings.names, len(value))
        return dict.fromkeys(names) | dict(zip(names, value, strict=False))

    def _set_aside_other_kinds(self) -> None:
        """A stage cannot take both text and lists, so the commoner in the first records stays."""
        for key in dict.fromkeys(key for row in self._rows for key in row.members):
            if not needs_one_kind(self._request, key):
                continue
            values = [row.members.get(key) for row in self._rows]
            kinds = [None if v is None or v is NAN else type(v) in (list, dict) for v in values]
            counts = Counter(kind for kind in kinds if kind is not None)
            if not counts:
                continue
            is_nested = self._is_nested.setdefault(key, counts[True] > counts[False])
            if counts[not is_nested]:
                usual = ("a single value", "a list or an object")
                cause = f'"{key}" holds {usual[not is_nested]}, and elsewhere {usual[is_nested]}'
                rows, self._rows = self._rows, []
                for row, kind, value in zip(rows, kinds, values, strict=True):
                    if kind is (not is_nested):
                        self.refuse(row.line, cause, json.dumps(value, ensure_ascii=False))
                    else:
                        self._rows.append(row)

    def _widen(self, columns: dict[str, list[Any]]) -> None:
        limits.check_keys(self._file, len(self.types.keys() | columns.keys()), None)
        for key, values in columns.items():
            known = self.types[key] if key in self.types else self._final_type(key)
            if known != pa.json_() and "string" not in self._request.declared_types(key):
                check_keys = partial(limits.check_keys, self._file, column=key)
                known = widen_type(known, infer_type(values, check_keys, key))
                check_keys(limits.count_keys(known))
            if known == pa.json_() and self._request.declared_types(key):
                # The cast to the declared type sets aside the values that do not fit.
                known = pa.string()
            self.types[key] = known
        uses = self._request.uses(list(self.types))
        self._used = pa.struct(
            (key, kind)
            for (key, kind), is_used in zip(self.types.items(), uses, strict=True)
            # `columns:` never drops a cell's counts.
            if is_used or key in (FILTER_PASS, *COUNT_COLUMNS)
        )

    def _final_type(self, key: str) -> pa.DataType:
        """What a key is known to end up as. Starting there keeps the spelling of mixed values."""
        request, settings = self._request, self._file.settings
        names, declared = request.match_keys(key), request.declared_types(key)
        fields = [field for field in request.schema or () if match_key(field.name) in names]
        exact = [field for field in fields if field.name == key]
        kind = pa.null()
        if "string" in declared:
            kind = pa.string()
        elif fields and not declared and key not in settings.concat:
            kind = (exact or fields)[0].type
        # A schema widened across formats may hold types that JSON's values do not make.
        if not is_json_type(kind):
            return pa.null()
        return pa.list_(kind) if match_key(settings.explode or "") in names - {""} else kind

    def _cells_in_lists(self, columns: dict[str, list[Any]]) -> int:
        return sum(cells_in_lists(columns.get(field.name, []), field.type) for field in self._used)

    def _chunks(self, rows: list[_Row], skipped: list[Skipped], in_lists: int) -> Iterator[Chunk]:
        cells = len(rows) * limits.width(self._used) + in_lists
        if len(rows) == 1:
            self._cells.check_record(rows[0].line, cells, self._used)
        if len(rows) <= 1 or cells <= limits.CELLS_PER_CHUNK:
            # The keys that `columns:` leaves out keep their names and positions, at no cost.
            columns = dict.fromkeys(self.types, pa.nulls(len(rows)))
            columns |= {field.name: self._column(rows, field) for field in self._used}
            yield self._stream.chunk(pa.record_batch(columns), [row.line for row in rows], skipped)
            return
        half = len(rows) // 2
        before = sum(record.line < rows[half].line for record in skipped)
        for part, between in (rows[:half], skipped[:before]), (rows[half:], skipped[before:]):
            in_lists = self._cells_in_lists(by_key(row.members for row in part))
            yield from self._chunks(part, between, in_lists)

    def _column(self, rows: list[_Row], field: pa.Field) -> pa.Array:
        key, kind = field.name, field.type
        values = [row.members.get(key) for row in rows]
        if self._request.declared_types(key) & {"float32", "float64"} and NAN in values:
            # The column will be cast to floats, whatever else it holds.
            values = [math.nan if value is NAN else value for value in values]
            kind = widen_type(kind, pa.float64())
        try:
            return as_array(values, kind)
        except pa.ArrowInvalid as error:
            raise inexact(self._file.name, key, str(error)) from error


def _has_half_a_character(value: Any) -> bool:
    try:
        json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        return True
    return False
