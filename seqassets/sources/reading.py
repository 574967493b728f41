"""Reads any source file: picks its format's reader, and shapes what that yields."""

import importlib
import re
from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np
import pyarrow as pa

from seqassets.errors import SeqassetsError
from seqassets.sources.chunk import Chunk
from seqassets.sources.files.opening import MATRIX_MARKET, Decompressed, open_file
from seqassets.sources.files.source_file import SourceFile, format_by_name
from seqassets.sources.formats import FORMATS, Format
from seqassets.sources.ranges import FileRange, NotDivisible
from seqassets.sources.request import Request
from seqassets.sources.shaping.schemas import conform
from seqassets.sources.shaping.shaper import Shaper

_JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*(\{\s*"|\[\s*["{\[])')


def read_file(file: SourceFile, **asked: Any) -> Iterator[Chunk]:
    """Stream the rows of a file, or of one of its `file_ranges`. `asked` are `Request`'s fields."""
    request = Request(file, **asked)
    format, schema = _format(file, request.place), request.schema
    warnings = file.warnings
    for chunk in Shaper(request, format.open_columns).shape(_reader(format).read(request)):
        rows = chunk.rows if schema is None else conform(chunk.rows, schema, file.name)
        yield replace(chunk, rows=rows, warnings=(*warnings, *chunk.warnings))
        warnings = ()
    if warnings:
        yield Chunk(pa.record_batch([]), np.empty(0, np.int64), warnings=warnings)


def file_ranges(file: SourceFile) -> Iterator[FileRange]:
    """The parts of a file that can be read apart. It may raise `NotDivisible` at any of them."""
    format = _format(file, "source")
    request = Request(file)
    named = [old for _, old in request.selection] + [
        part for parts in file.settings.concat.values() for part in parts
    ]
    # A column's position there depends on the records before it.
    by_position = format.open_columns and any(isinstance(column, int) for column in named)
    if by_position or not hasattr(reader := _reader(format), "ranges"):
        raise NotDivisible
    yield from reader.ranges(request)


def _reader(format: Format) -> ModuleType:
    return importlib.import_module(f"{__package__}.formats.{format.module}")


def _format(file: SourceFile, place: str) -> Format:
    if file.settings.format:
        return FORMATS[file.settings.format]
    with open_file(file) as handle:
        head = Decompressed(file, handle).read(256)
    for format in FORMATS.values():
        if format.magic and head.startswith(format.magic):
            return format
    if head.startswith(MATRIX_MARKET):
        return FORMATS["cells"]
    name = format_by_name(file)
    if not name and _JSON_START.match(head):
        name = "json"
    if name:
        return FORMATS[name]
    raise SeqassetsError(
        f"Cannot tell the format of {file.name}. Set format: in {place} to one of: "
        f"{', '.join(FORMATS)}."
    )
