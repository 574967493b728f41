"""Delimited text. Arrow reads tidy blocks; the rest go record by record, to the same rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from seqassets.sources.chunk import Chunk, Skipped
from seqassets.sources.files.decoding import LF
from seqassets.sources.files.text_stream import Block, TextStream, malformed, mask, open_text
from seqassets.sources.formats.csv.layout import Layout, find_layout
from seqassets.sources.formats.csv.records import split_records
from seqassets.sources.formats.csv.units_and_totals import without_units_and_totals
from seqassets.sources.request import Request

_QUOTE = ord('"')


def read(request: Request) -> Iterator[Chunk]:
    with open_text(request.file) as stream:
        layout = find_layout(stream, request)
        if layout is None:
            return
        request.number_format.decimal_comma = layout.delimiter != ","
        if layout.decimal == "point" or layout.delimiter != ",":
            request.number_format.decimal = layout.decimal
        chunks = _chunks(stream, layout)
        keeps_all = request.file.settings.all_rows
        yield from (
            chunks if keeps_all else without_units_and_totals(chunks, layout.units_line, request)
        )


def _chunks(stream: TextStream, layout: Layout) -> Iterator[Chunk]:
    for block in stream.blocks():
        block = _from_line(block, layout.first_line)
        if layout.header is not None and block.line == layout.first_line:
            block = _below_header(stream, block, layout)
        chunk = _parse_tidy(stream, block, layout) or _parse_exactly(stream, block, layout)
        yield _drop_non_rows(chunk, layout)


def _from_line(block: Block, line: int) -> Block:
    if block.line >= line:
        return block
    skip = min(line - block.line, len(block.offsets) - 1)
    return Block(block.data[block.offsets[skip] :], block.line + skip, block.last)


def _below_header(stream: TextStream, block: Block, layout: Layout) -> Block:
    text, quotes = block.data.decode(), stream.file.settings.quotes
    records = split_records(text, block.line, layout.delimiter, quotes=quotes, last=block.last)
    if header := next(records, None):
        return _from_line(block, block.line + text.count("\n", 0, header.end))
    stream.push_back(block.data)
    return replace(block, data=b"")


def _parse_tidy(stream: TextStream, block: Block, layout: Layout) -> Chunk | None:
    """None unless every quote wraps a whole cell and every record has the usual cells."""
    settings = stream.file.settings
    if not block.data:
        return None
    bounds = np.arange(len(block.offsets))
    if settings.quotes and b'"' in block.data:
        quotes = _paired_quotes(block.data, layout.delimiter)
        if quotes is None:
            return None
        bounds = bounds[np.searchsorted(quotes, block.offsets) % 2 == 0]
    offsets = block.offsets[bounds]
    end, sizes, lines = int(offsets[-1]), np.diff(offsets) - 1, block.line + bounds[:-1]
    # A quote left open may be a stray one, which only the exact grammar can tell.
    if not end or (end < len(block.data) and block.last):
        return None
    columns = [str(index) for index in range(layout.width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(block.data)[:end]),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=end + 1, column_names=columns),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter or "\x1f",
                quote_char=settings.quotes and '"',
                newlines_in_values=True,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(columns, pa.string())
            ),
        )
    except pa.ArrowInvalid:
        return None
    cells = [pc.utf8_trim_whitespace(column).combine_chunks() for column in table.columns]
    count = len(layout.names)
    if any(pc.not_equal(spare, "").true_count for spare in cells[count:]):
        return None
    if table.num_rows != np.count_nonzero(sizes):
        return None
    stream.check_sizes(sizes, lines)
    stream.push_back(block.data[end:])
    return stream.chunk(pa.record_batch(cells[:count], layout.names), lines[sizes > 0])


def _paired_quotes(data: bytes, delimiter: str | None) -> NDArray[np.intp] | None:
    """Where the quotes are, if they open and close cells by turns."""
    codes = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(codes == _QUOTE)
    borders = np.zeros(256, bool)
    borders[[LF, _QUOTE, ord(delimiter or "\n")]] = True
    # Index -1 is the block's last byte, a line end, just as if it came before the first.
    outside = np.concatenate([codes[quotes[::2] - 1], codes[quotes[1::2] + 1]])
    return quotes if borders[outside].all() else None


def _parse_exactly(stream: TextStream, block: Block, layout: Layout) -> Chunk:
    text, settings, count = block.data.decode(), stream.file.settings, len(layout.names)
    rows, lines, skipped, end = [], [], [], 0
    may_be_too_large = len(block.data) > settings.max_record_bytes
    for record in split_records(
        text, block.line, layout.delimiter, quotes=settings.quotes, last=block.last
    ):
        line, start, end, cells = record
        if may_be_too_large:
            stream.check_sizes([len(text[start:end].encode()) - 1], [line])
        if len(cells) == count or (count < len(cells) <= layout.width and _spare(cells, count)):
            rows.append(cells)
            lines.append(line)
        elif not record.blank:
            cause = f"expected {count} cells, found {len(cells)}" if cells else "unclosed quote"
            if (last_line := line + text.count("\n", start, end - 1)) > line:
                cause += f" by line {last_line}"
            skipped.append(malformed(line, cause, text[start:end]))
    stream.push_back(text[end:].encode())
    table = pa.array(rows, pa.list_(pa.string()))
    columns = [pc.utf8_trim_whitespace(pc.list_element(table, index)) for index in range(count)]
    return stream.chunk(pa.record_batch(columns, layout.names), lines, skipped)


def _spare(cells: list[str], count: int) -> bool:
    return not any(map(str.strip, cells[count:]))


def _drop_non_rows(chunk: Chunk, layout: Layout) -> Chunk:
    """Drop blank rows, and set aside the header where joined files repeat it."""
    dropped = _rows_equal_to(chunk.rows, [""] * len(layout.names))
    skipped = list(chunk.skipped)
    # In a single column, the header's word may well be a value.
    if layout.header and len(layout.header) == len(layout.names) > 1:
        repeats = _rows_equal_to(chunk.rows, layout.header)
        value = layout.header[0]
        skipped += [Skipped(int(n), "repeated header", value, False) for n in chunk.lines[repeats]]
        dropped |= repeats
    if not dropped.any():
        return chunk
    rows = chunk.rows.filter(~dropped)
    return replace(chunk, rows=rows, lines=chunk.lines[~dropped], skipped=skipped)


def _rows_equal_to(rows: pa.RecordBatch, cells: list[str]) -> NDArray[np.bool_]:
    equal = np.ones(len(rows), bool)
    for column, cell in zip(rows.columns, cells, strict=True):
        equal &= mask(pc.equal(column, cell))
        if not equal.any():
            break
    return equal
