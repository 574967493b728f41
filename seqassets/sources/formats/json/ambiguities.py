"""Warnings about JSON that can be read, but perhaps not as its owner means it."""

import re
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from seqassets.sources.files.source_file import format_by_name
from seqassets.sources.formats.json.values import has_mix, parsed, walk
from seqassets.sources.request import Request
from seqassets.sources.shaping.schemas import spelled_as_json

# How an encoded string starts if it holds an object, or an array of them.
ENCODED_TWICE = r'^"(\s|\\[nrt]|\[)*\{(\s|\\[nrt])*\\"'


class Ambiguities:
    """Gives each of a file's warnings once, at the first record that shows its cause."""

    def __init__(self, request: Request, warnings: list[str]) -> None:
        self._request, self._warnings = request, warnings
        self._name, self._place = request.file.name, request.place
        self._mixed: set[str] = set()
        self.watches_arrays = True
        self.watches_strings = not request.declared_types("text")

    def check_array(self, line: int, items: list[Any]) -> None:
        if self.watches_arrays and len(items) > 1:
            self.watches_arrays = False
            # With no suffix to tell the format, `names:` alone would make the file CSV.
            format = "" if format_by_name(self._request.file) else "format: json and "
            self._warnings.append(
                f"{self._name}, line {line} is an array of {len(items):,} items, and only the "
                f"first item of each array was read. Set {format}names: in {self._place} to a "
                "name for each item."
            )

    def check_string(self, line: int, text: str, record: str) -> None:
        if self.watches_strings and re.match(ENCODED_TWICE, record.lstrip()) and parsed(text):
            self.watches_strings = False
            self._warnings.append(
                f"{self._name}, line {line} is a string that holds JSON, and was read as text. If "
                "the records were encoded twice, decode the file once, as `jq -r .` does for "
                f"lines. If it is meant as text, set types: {{text: string}} in {self._place}."
            )

    def check_column(self, key: str, kind: pa.DataType, rows: Iterable[tuple[int, Any]]) -> None:
        """`rows` has each line with its value of the key, some of which `has_mix`."""
        if key in self._mixed or self._request.declared_types(key):
            return
        self._mixed.add(key)
        line, path = next(
            (line, path)
            for line, value in rows
            for values, inner, path in walk([value], kind, key)
            if has_mix(values, inner)
        )
        where = f"{self._name}, line {line}"
        self._warnings.append(spelled_as_json(where, path, key, self._place))

    def check_only_record(self, record: dict[str, Any]) -> None:
        """Warn if a file's one object is mostly lists and objects, which may be the records."""
        request, needed = self._request, self._request.needed.keys()
        if (needed or request.selection) and needed <= set(request.respell(list(record))):
            # The project file asks for this object's own keys, so it is meant as a row.
            return
        sizes = {key: len(str(value)) for key, value in record.items()}
        nested = [key for key, value in record.items() if value and type(value) in (dict, list)]
        lists = [
            key
            for key in nested
            if type(record[key]) is list and type(record[key][0]) in (dict, list, str)
        ]
        has_objects = any(type(record[key][0]) is dict and len(record[key]) > 1 for key in lists)
        if not has_objects and 2 * sum(sizes[key] for key in nested) <= sum(sizes.values()):
            return
        if key := max(lists, key=sizes.__getitem__, default=None):
            remedy = f'If "{key}" holds the records, set records: {key} in {self._place}'
        else:
            remedy = "If it holds many records, write each on a line of its own"
        self._warnings.append(
            f"{self._name} is one object, so it gave one row. {remedy}. If one row is right, "
            f"list the keys to keep with columns: in {self._place}."
        )
