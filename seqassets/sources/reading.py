"""Reads any source file: picks its format's reader, and shapes what that yields."""

import importlib
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from types import ModuleType

import numpy as np
import pyarrow as pa

from seqassets.errors import SeqassetsError
from seqassets.sources.chunk import Chunk
from seqassets.sources.files.opening import MATRIX_MARKET, Decompressed, open_file
from seqassets.sources.files.source_file import SourceFile, format_by_name
from seqassets.sources.formats import FORMATS, Format
from seqassets.sources.partition_columns import read_with_partition
from seqassets.sources.ranges import FileRange, NotDivisible
from seqassets.sources.request import Request
from seqassets.sources.shaping.schemas import conform
from seqassets.sources.shaping.shaper import Shaper

_JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*(\{\s*"|\[\s*["{\[])')


def read_file(
    file: SourceFile,
    *,
    named: Collection[str] = (),
    required: Mapping[str, str] = {},
    schema: pa.Schema | None = None,
    place: str = "source",
    merges_columns: bool = False,
    range: FileRange | None = None,
) -> Iterator[Chunk]:
    """Stream the rows of a file, or of one of its `file_ranges`.

    A column that matches one of `named` takes that spelling. `required` maps each column that must
    exist to the place that asks for it. Chunks may differ in schema unless `schema` is given.
    """
    request = Request(file, named, required, schema, place, merges_columns, range)
    format = _format(file, place)
    request, chunks = read_with_partition(_reader(format).read, request)
    warnings = file.warnings
    for chunk in Shaper(request, format.open_columns).shape(chunks):
        rows = chunk.rows if schema is None else conform(chunk.rows, schema, file.name)
        yield replace(chunk, rows=rows, warnings=(*warnings, *chunk.warnings))
        warnings = ()
    if warnings:
        yield Chunk(pa.record_batch([]), np.empty(0, np.int64), warnings=warnings)


def file_ranges(file: SourceFile) -> Iterator[FileRange]:
    """The parts of a file that can be read apart. It may raise `NotDivisible` at any of them."""
    format = _format(file, "source")
    request = Request(file, (), {}, None, "source")
    named = [old for _, old in request.selection] + [
        part for parts in file.settings.concat.values() for part in parts
    ]
    # A column's position there depends on the records before it.
    by_position = format.open_columns and any(isinstance(column, int) for column in named)
    if by_position or not hasattr(reader := _reader(format), "ranges"):
        raise NotDivisible
    yield from reader.ranges(request)


def columns_in_place(
    file: SourceFile,
    *,
    named: Collection[str],
    required: Mapping[str, str],
    schema: pa.Schema | None,
    place: str,
    merges_columns: bool,
) -> list[int] | None:
    """The indices of the columns that `read_file` gives, if they can be read in place."""
    from seqassets.sources.formats import arrow

    return arrow.columns_in_place(Request(file, named, required, schema, place, merges_columns))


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
