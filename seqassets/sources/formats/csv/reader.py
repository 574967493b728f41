"""Delimited text. Arrow reads tidy blocks; the rest go record by record, to the same rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from seqassets.sources.chunk import Chunk, Skipped
from seqassets.sources.files.decoding import LF
from seqassets.sources.files.line_ranges import line_ranges
from seqassets.sources.files.text_stream import Block, TextStream, malformed, mask, open_text
from seqassets.sources.formats.csv.layout import Layout, find_layout
from seqassets.sources.formats.csv.quote_warnings import Parsed, QuoteWarnings
from seqassets.sources.formats.csv.records import check_width, split_records
from seqassets.sources.formats.csv.units_and_totals import without_units_and_totals
from seqassets.sources.ranges import FileRange
from seqassets.sources.request import Request

_QUOTE = ord('"')


def read(request: Request) -> Iterator[Chunk]:
    with open_text(request.file, request.range) as stream:
        layout = find_layout(stream, request)
        if layout is None:
            return
        request.number_format.decimal_comma = layout.delimiter != ","
        if layout.decimal == "point" or layout.delimiter != ",":
            request.number_format.decimal = layout.decimal
        chunks = _chunks(stream, layout, request)
        keeps_all = request.file.settings.all_rows
        yield from (
            chunks if keeps_all else without_units_and_totals(chunks, layout.units_line, request)
        )


def ranges(request: Request) -> Iterator[FileRange]:
    return line_ranges(request.file, has_quotes=request.file.settings.quotes is not False)


def _chunks(stream: TextStream, layout: Layout, request: Request) -> Iterator[Chunk]:
    quote_warnings = QuoteWarnings(request, layout)
    for block in stream.blocks():
        block = _from_line(block, layout.first_line)
        if layout.header is not None and block.line == layout.first_line:
            block = _below_header(stream, block, layout)
        parsed = _parse_tidy(stream, block, layout) or _parse_exactly(stream, block, layout)
        trimmed = pa.record_batch(list(map(pc.utf8_trim_whitespace, parsed.columns)), layout.names)
        kept, repeats = _find_rows(trimmed, parsed.lines, layout)
        stream.warnings.extend(quote_warnings.find(block, parsed, trimmed, kept))
        keeps_space = request.file.settings.trim is False
        rows = pa.record_batch(parsed.columns, layout.names) if keeps_space else trimmed
        rows = rows if kept.all() else rows.filter(kept)
        yield stream.chunk(rows, parsed.lines[kept], parsed.skipped + repeats)


def _from_line(block: Block, line: int) -> Block:
    if block.line >= line:
        return block
    skip = min(line - block.line, len(block.offsets) - 1)
    return Block(block.data[block.offsets[skip] :], block.line + skip, block.last)


def _below_header(stream: TextStream, block: Block, layout: Layout) -> Block:
    text, settings = block.data.decode(), stream.file.settings
    records = split_records(text, block.line, layout.delimiter, settings, last=block.last)
    if header := next(records, None):
        return _from_line(block, block.line + text.count("\n", 0, header.end))
    stream.push_back(block.data)
    return replace(block, data=b"")


def _parse_tidy(stream: TextStream, block: Block, layout: Layout) -> Parsed | None:
    """None unless every quote wraps a whole cell and every record has the usual cells."""
    settings = stream.file.settings
    # Arrow would end a line at a CR, and would drop the backslashes that escape nothing.
    has_escapes = settings.escape == "backslash" and b"\\" in block.data
    if not block.data or b"\r" in block.data or has_escapes:
        return None
    bounds, quotes = np.arange(len(block.offsets)), None
    if settings.quotes is not False and b'"' in block.data:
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
                quote_char=settings.quotes is not False and '"',
                newlines_in_values=True,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(columns, pa.string())
            ),
        )
    except pa.ArrowInvalid:
        return None
    cells = [column.combine_chunks() for column in table.columns]
    count = len(layout.names)
    if any(pc.not_equal(pc.utf8_trim_whitespace(spare), "").true_count for spare in cells[count:]):
        return None
    if table.num_rows != np.count_nonzero(sizes):
        return None
    stream.check_sizes(sizes, lines)
    stream.push_back(block.data[end:])
    quoted = None if quotes is None else partial(_quoted_cells, block.data, end, quotes, layout)
    return Parsed(cells[:count], lines[sizes > 0], [], bounds, quoted)


def _paired_quotes(data: bytes, delimiter: str | None) -> NDArray[np.intp] | None:
    """Where the quotes are, if they open and close cells by turns."""
    codes = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(codes == _QUOTE)
    borders = np.zeros(256, bool)
    borders[[LF, _QUOTE, ord(delimiter or "\n")]] = True
    # Index -1 is the block's last byte, a line end, just as if it came before the first.
    outside = np.concatenate([codes[quotes[::2] - 1], codes[quotes[1::2] + 1]])
    return quotes if borders[outside].all() else None


def _quoted_cells(
    data: bytes, end: int, quotes: NDArray[np.intp], layout: Layout
) -> NDArray[np.bool_]:
    """By row and column, whether a cell of the tidy records before `end` is quoted."""
    codes = np.frombuffer(data, np.uint8)[:end]
    stops = np.flatnonzero((codes == LF) | (codes == ord(layout.delimiter or "\n")))
    stops = stops[np.searchsorted(quotes, stops) % 2 == 0]
    is_empty_line = (codes[stops] == LF) & (codes[stops - 1] == LF)
    return np.reshape(codes[stops[~is_empty_line] - 1] == _QUOTE, (-1, layout.width))


def _parse_exactly(stream: TextStream, block: Block, layout: Layout) -> Parsed:
    text, settings, count = block.data.decode(), stream.file.settings, len(layout.names)
    rows, lines, quoted, skipped, starts = [], [], [], [], []
    end, backslash_line = 0, 0
    may_be_too_large = len(block.data) > settings.max_record_bytes
    for record in split_records(text, block.line, layout.delimiter, settings, last=block.last):
        line, start, end, cells, *_ = record
        starts.append(line - block.line)
        check_width(record, stream.file.name)
        if may_be_too_large:
            stream.check_sizes([len(text[start:end].encode()) - 1], [line])
        if record.has_backslash_quote:
            backslash_line = backslash_line or line
        if len(cells) == count or (count < len(cells) <= layout.width and _spare(cells, count)):
            rows.append(cells)
            lines.append(line)
            quoted.append(record.quoted)
        elif not record.blank:
            cause = f"expected {count} cells, found {len(cells)}" if cells else "unclosed quote"
            if (last_line := line + text.count("\n", start, end - 1)) > line:
                cause += f" by line {last_line}"
            skipped.append(malformed(line, cause, text[start:end]))
    stream.push_back(text[end:].encode())
    table = pa.array(rows, pa.list_(pa.string()))
    return Parsed(
        [pc.list_element(table, index) for index in range(count)],
        np.array(lines, np.int64),
        skipped,
        np.array([*starts, text.count("\n", 0, end)]),
        partial(_flags, quoted, layout.width) if any(quoted) else None,
        backslash_line,
    )


def _flags(indices: list[Sequence[int]], width: int) -> NDArray[np.bool_]:
    flags = np.zeros((len(indices), width), bool)
    rows = np.repeat(np.arange(len(indices)), list(map(len, indices)))
    flags[rows, list(chain.from_iterable(indices))] = True
    return flags


def _spare(cells: list[str], count: int) -> bool:
    return not any(map(str.strip, cells[count:]))


def _find_rows(
    trimmed: pa.RecordBatch, lines: NDArray[np.int64], layout: Layout
) -> tuple[NDArray[np.bool_], list[Skipped]]:
    """Which records are rows, and the headers that joined files repeat. The rest are blank."""
    kept = ~_rows_equal_to(trimmed, [""] * len(layout.names))
    # In a single column, the header's word may well be a value.
    if not (layout.header and len(layout.header) == len(layout.names) > 1):
        return kept, []
    repeats, value = _rows_equal_to(trimmed, layout.header), layout.header[0]
    skipped = [Skipped(int(line), "repeated header", value, False) for line in lines[repeats]]
    return kept & ~repeats, skipped


def _rows_equal_to(rows: pa.RecordBatch, cells: list[str]) -> NDArray[np.bool_]:
    equal = np.ones(len(rows), bool)
    for column, cell in zip(rows.columns, cells, strict=True):
        equal &= mask(pc.equal(column, cell))
        if not equal.any():
            break
    return equal
