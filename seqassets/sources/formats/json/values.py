"""From parsed JSON values to Arrow rows, under types that only ever widen."""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from seqassets.errors import SeqassetsError
from seqassets.sources.chunk import Chunk, Skipped
from seqassets.sources.files.text_stream import TextStream, malformed
from seqassets.sources.request import Request, match_key
from seqassets.sources.shaping.schemas import as_json_text, inexact, widen_type

MAX_DEPTH = 64
_MAX_KEYS = 2_000
_SCALARS = {str: pa.string(), bool: pa.bool_(), float: pa.float64(), type(None): pa.null()}


def too_deep(file_name: str, line: int) -> SeqassetsError:
    return SeqassetsError(
        f"{file_name}, line {line} is nested deeper than the limit of {MAX_DEPTH}. Flatten it."
    )


class RowBuilder:
    """Gathers one file's records into chunks."""

    def __init__(self, request: Request, stream: TextStream) -> None:
        self._request, self._stream = request, stream
        self.types: dict[str, pa.DataType] = {}
        self._rows: list[dict[str, Any]] = []
        self._lines: list[int] = []
        self._skipped: list[Skipped] = []

    def add(self, line: int, value: Any, record: str) -> None:
        """Take a record's value; `record` is its text."""
        if record.count("[") + record.count("{") > MAX_DEPTH and _is_too_deep(value):
            raise too_deep(self._request.file.name, line)
        text = value[0] if isinstance(value, list) and value else value
        if value in ({}, [], None):
            self._skipped.append(Skipped(line, "empty", record.strip()[:200], malformed=False))
        elif not isinstance(value, dict) and not isinstance(text, str):
            self.refuse(line, "not an object, a string or an array that starts with one", record)
        elif ("\\ud" in record or "\\uD" in record) and _has_half_a_character(value):
            self.refuse(line, "half of a surrogate pair", record)
        else:
            self._rows.append(value if isinstance(value, dict) else {"text": text})
            self._lines.append(line)

    def refuse(self, line: int, cause: str, record: str) -> None:
        self._skipped.append(malformed(line, cause, record))

    def flush(self) -> Chunk:
        by_key = _by_key(self._rows)
        self._check_keys(len(self.types.keys() | by_key.keys()), None)
        for key, values in by_key.items():
            known = self.types[key] if key in self.types else self._final_type(key)
            if known != pa.string():
                known = widen_type(known, self._infer(values, key))
                self._check_keys(_count_keys(known), key)
            self.types[key] = known
        columns = {key: self._column(key, kind) for key, kind in self.types.items()}
        chunk = self._stream.chunk(pa.record_batch(columns), self._lines, self._skipped)
        self._rows, self._lines, self._skipped = [], [], []
        return chunk

    def _final_type(self, key: str) -> pa.DataType:
        """What a key is known to end up as. Starting there keeps the spelling of mixed values."""
        request, settings = self._request, self._request.file.settings
        names = {match_key(key)} | {
            match_key(n) for o, n in request.renamed.items() if match_key(o) == match_key(key)
        }
        declared = [kind for name, kind in settings.types.items() if match_key(name) in names]
        fields = [field for field in request.schema or () if match_key(field.name) in names]
        exact = [field for field in fields if field.name == key]
        kind = pa.null()
        if "string" in declared:
            kind = pa.string()
        elif fields and not declared and key not in settings.concat:
            kind = (exact or fields)[0].type
        # A schema widened across formats may hold types that JSON's values do not make.
        if not _is_json_type(kind):
            return pa.null()
        return pa.list_(kind) if match_key(settings.explode or "") in names - {""} else kind

    def _infer(self, values: list[Any], column: str) -> pa.DataType:
        result = pa.null()
        kinds = set(map(type, values))
        for kind in kinds:
            same: list[Any] = values if len(kinds) == 1 else [v for v in values if type(v) is kind]
            if kind is dict:
                by_key = _by_key(same)
                self._check_keys(len(by_key), column)
                found = pa.struct({key: self._infer(v, column) for key, v in by_key.items()})
            elif kind is list:
                found = pa.list_(self._infer([item for items in same for item in items], column))
            elif kind is int:
                found = pa.int64() if min(same) >= -(2**63) and max(same) < 2**63 else pa.string()
            else:
                found = _SCALARS[kind]
            result = widen_type(result, found)
        return result

    def _check_keys(self, count: int, column: str | None) -> None:
        if count > _MAX_KEYS:
            where = f' in "{column}"' if column else ""
            remedy = f"Set types: {{{column}: string}}" if column else "Make each a record"
            raise SeqassetsError(
                f"{self._request.file.name} has more than the limit of {_MAX_KEYS:,} different "
                f"keys{where}, so they are probably data and not columns. {remedy}."
            )

    def _column(self, key: str, kind: pa.DataType) -> pa.Array:
        values = [row.get(key) for row in self._rows]
        try:
            if kind == pa.string() or pa.types.is_nested(kind):
                values = _with_json_text(values, kind)
            return pa.array(values, kind)
        except pa.ArrowInvalid as error:
            raise inexact(self._request.file.name, key, str(error)) from error


def _by_key(objects: Iterable[dict[str, Any]]) -> dict[str, list[Any]]:
    by_key = defaultdict(list)
    for members in objects:
        for key, value in members.items():
            by_key[key].append(value)
    return by_key


def _with_json_text(values: list[Any], kind: pa.DataType) -> list[Any]:
    """The values, with JSON's spelling wherever the type has text."""
    if kind == pa.string():
        return list(map(as_json_text, values))
    if pa.types.is_list(kind):
        items = iter(_with_json_text([item for v in values if v for item in v], kind.value_type))
        return [value and [next(items) for _ in value] for value in values]
    if pa.types.is_struct(kind):
        objects = [value for value in values if value]
        for field in kind:
            members = _with_json_text([value.get(field.name) for value in objects], field.type)
            for value, member in zip(objects, members, strict=True):
                value[field.name] = member
    return values


def _count_keys(kind: pa.DataType) -> int:
    inner = (kind.field(index).type for index in range(kind.num_fields))
    return sum(map(_count_keys, inner)) + (kind.num_fields if pa.types.is_struct(kind) else 0)


def _is_json_type(kind: pa.DataType) -> bool:
    if pa.types.is_list(kind) or pa.types.is_struct(kind):
        return all(_is_json_type(kind.field(index).type) for index in range(kind.num_fields))
    return bool(kind == pa.int64() or kind in _SCALARS.values())


def _is_too_deep(value: Any) -> bool:
    level = [value] if type(value) in (dict, list) else []
    for _ in range(MAX_DEPTH):
        members = (v.values() if type(v) is dict else v for v in level)
        level = [item for items in members for item in items if type(item) in (dict, list)]
    return bool(level)


def _has_half_a_character(value: Any) -> bool:
    try:
        json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        return True
    return False
