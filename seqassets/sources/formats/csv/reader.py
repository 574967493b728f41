"""Delimited text. Arrow reads tidy blocks; the rest go record by record, to the same rows."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from seqassets.sources.chunk import Chunk, Skipped
from seqassets.sources.files.decoding import LF
from seqassets.sources.files.text_stream import Block, TextStream, malformed, mask, open_text
from seqassets.sources.formats.csv.layout import FIGURE, Layout, find_layout, not_data
from seqassets.sources.formats.csv.records import check_width, split_records
from seqassets.sources.ranges import FileRange, NotDivisible, line_ranges
from seqassets.sources.request import Request

_QUOTE, _SPACE = b'" '
_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)


@dataclass(frozen=True)
class Parsed:
    """A block's records."""

    columns: list[pa.StringArray]
    """Not trimmed."""
    lines: NDArray[np.int64]
    skipped: list[Skipped]
    quoted: Callable[[], NDArray[np.bool_]] | None
    """Works out, by row and column, whether a cell is quoted. None if no cell is."""
    rest: bytes
    """The start of a record that the next block finishes."""
    has_odd_quotes: bool
    """Whether a quote may be a stray one, or may join lines that are rows."""
    is_tidy: bool


def read(request: Request) -> Iterator[Chunk]:
    with open_text(request.file, request.range, is_table=True) as stream:
        layout = find_layout(stream, request)
        if layout is None:
            return
        request.number_format.decimal_comma = layout.delimiter != ","
        if layout.decimal == "point" or layout.delimiter != ",":
            request.number_format.decimal = layout.decimal
        chunks = _chunks(stream, layout, request)
        yield from chunks if request.file.settings.all_rows else _without_totals(chunks, request)


def ranges(request: Request) -> Iterator[FileRange]:
    return line_ranges(request.file, has_quotes=request.file.settings.quotes is not False)


def _chunks(stream: TextStream, layout: Layout, request: Request) -> Iterator[Chunk]:
    quoting, trim = layout.quoting, request.file.settings.trim
    for block in stream.blocks():
        if skip := min(max(layout.first_line - block.line, 0), block.count):
            block = Block(block.data[block.offsets[skip] :], block.line + skip, block.last)
        parsed = _parse(stream, block, layout)
        if parsed.has_odd_quotes and quoting.learn(
            block.data.decode(), block.line, last=block.last
        ):
            if request.range:
                # The other ranges would not know.
                raise NotDivisible
            parsed = _parse(stream, block, layout)
        if parsed.quoted:
            quoting.note_quoted_rows(block.data)
        if parsed.rest:
            stream.push_back(parsed.rest)
        columns = list(map(_trimmed, parsed.columns))
        kept, others = _find_rows(pa.record_batch(columns, layout.names), parsed.lines, layout)
        if (heading := layout.heading) and heading.line in parsed.lines[kept]:
            kept &= parsed.lines != heading.line
            others.append(heading)
            stream.warnings.append(_taken_for_no_data(heading, request))
        if not trim:
            columns = parsed.columns if trim is False else _with_quoted_space(parsed, columns)
        rows = pa.record_batch(columns, layout.names)
        rows, lines = (
            (rows, parsed.lines) if kept.all() else (rows.filter(kept), parsed.lines[kept])
        )
        yield stream.chunk(rows, lines, parsed.skipped + others, is_tidy=parsed.is_tidy)


def _trimmed(column: pa.StringArray) -> pa.StringArray:
    """The column itself, if no cell has space around it."""
    # Few columns of ids, numbers or molecules hold a space, a control or a byte beyond ASCII.
    codes = np.frombuffer(column.buffers()[2] or b"", np.int8)
    if codes.min(initial=_SPACE + 1) > _SPACE:
        return column
    trimmed = pc.utf8_trim_whitespace(column)
    return column if trimmed.equals(column) else trimmed


def _with_quoted_space(parsed: Parsed, trimmed: list[pa.StringArray]) -> list[pa.StringArray]:
    """Space inside quotes may be meant, as in code, unless the cell is one word."""
    changed = [n for n, column in enumerate(trimmed) if column is not parsed.columns[n]]
    if not (changed and parsed.quoted):
        return trimmed
    quoted, columns = parsed.quoted(), list(trimmed)
    for index in changed:
        is_word = mask(pc.match_substring_regex(trimmed[index], r"^[^\s\pZ]+$"))
        columns[index] = pc.if_else(
            quoted[:, index] & ~is_word, parsed.columns[index], trimmed[index]
        )
    return columns


def _parse(stream: TextStream, block: Block, layout: Layout) -> Parsed:
    return _parse_tidy(stream, block, layout) or _parse_exactly(stream, block, layout)


def _parse_tidy(stream: TextStream, block: Block, layout: Layout) -> Parsed | None:
    """None unless every quote wraps a whole cell and every record has the usual cells."""
    settings = layout.quoting.settings
    # Arrow would end a line at a CR, and would drop the backslashes that escape nothing.
    has_escapes = settings.escape == "backslash" and b"\\" in block.data
    if not block.data or b"\r" in block.data or has_escapes:
        return None
    quotes, bounds, end = None, None, len(block.data)
    if settings.quotes is not False and b'"' in block.data:
        quotes = _paired_quotes(block.data, layout.delimiter)
        if quotes is None:
            return None
        bounds = np.flatnonzero(np.searchsorted(quotes, block.offsets) % 2 == 0)
        end = int(block.offsets[bounds[-1]])
    # A quote left open may be a stray one, which only the exact grammar can tell.
    if not end or (end < len(block.data) and block.last):
        return None
    if (cells := _read_cells(pa.py_buffer(block.data)[:end], layout)) is None:
        return None
    if len(cells[0]) == block.count:
        # Each line is a record, and the stream has checked the sizes of lines.
        lines = np.arange(block.line, block.line + block.count)
    else:
        bounds = np.arange(block.count + 1) if bounds is None else bounds
        sizes, lines = np.diff(block.offsets[bounds]) - 1, block.line + bounds[:-1]
        if len(cells[0]) != np.count_nonzero(sizes):
            return None
        stream.check_sizes(sizes, lines)
        lines = lines[sizes > 0]
    quoted = None if quotes is None else partial(_quoted_cells, block.data, end, quotes, layout)
    joins_lines = settings.quotes is None and bounds is not None and len(bounds) <= block.count
    return Parsed(cells, lines, [], quoted, block.data[end:], joins_lines, is_tidy=True)


def _read_cells(text: pa.Buffer, layout: Layout) -> list[pa.StringArray] | None:
    """The columns, unless a record has too few cells or too many."""
    names = [str(index) for index in range(layout.width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(text) + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter or "\x1f",
                quote_char=layout.quoting.settings.quotes is not False and '"',
                newlines_in_values=True,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.string())
            ),
        )
    except pa.ArrowInvalid:
        return None
    # `combine_chunks` copies even a single chunk.
    cells = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
    count = len(layout.names)
    if any(pc.not_equal(pc.utf8_trim_whitespace(spare), "").true_count for spare in cells[count:]):
        return None
    return cells[:count]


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
    text, settings, count = block.data.decode(), layout.quoting.settings, len(layout.names)
    rows, lines, quoted, skipped, end = [], [], [], [], 0
    may_be_too_large = len(block.data) > settings.max_record_bytes
    for record in split_records(text, block.line, layout.delimiter, settings, last=block.last):
        line, start, end, cells, *_ = record
        check_width(record, stream.file.name)
        if may_be_too_large:
            stream.check_sizes([len(text[start:end].encode()) - 1], [line])
        if record.has_backslash_quote and settings.escape is None:
            cause = "a backslash before a quote, but the file does not escape quotes so"
            skipped.append(malformed(line, cause, text[start:end]))
        elif count <= len(cells) <= layout.width and not "".join(cells[count:]).strip():
            rows.append(cells)
            lines.append(line)
            quoted.append(record.quoted)
        elif not record.blank:
            cause = f"expected {count} cells, found {len(cells)}" if cells else "unclosed quote"
            if (last_line := line + text.count("\n", start, end - 1)) > line:
                cause += f" by line {last_line}"
            skipped.append(malformed(line, cause, text[start:end]))
    table = pa.array(rows, pa.list_(pa.string()))
    return Parsed(
        [pc.list_element(table, index) for index in range(count)],
        np.array(lines, np.int64),
        skipped,
        partial(_flags, quoted, layout.width) if any(quoted) else None,
        text[end:].encode(),
        has_odd_quotes='"' in text,
        is_tidy=False,
    )


def _flags(indices: list[Sequence[int]], width: int) -> NDArray[np.bool_]:
    flags = np.zeros((len(indices), width), bool)
    rows = np.repeat(np.arange(len(indices)), list(map(len, indices)))
    flags[rows, list(chain.from_iterable(indices))] = True
    return flags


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


def _without_totals(chunks: Iterator[Chunk], request: Request) -> Iterator[Chunk]:
    """A row that reads like a total waits, since it is one only if no other follows."""
    waiting: Chunk | None = None
    for chunk in chunks:
        if len(chunk.lines):
            if waiting:
                yield waiting
            waiting = None
            cells = [cell for column in chunk.rows.columns if (cell := column[-1].as_py().strip())]
            if cells[1:] and _TOTAL.fullmatch(cells[0]) and all(map(FIGURE.fullmatch, cells[1:])):
                waiting = Chunk(chunk.rows[-1:], chunk.lines[-1:], position=chunk.position)
                chunk = replace(chunk, rows=chunk.rows[:-1], lines=chunk.lines[:-1])
        yield chunk
    if waiting and request.range and not request.range.is_last:
        raise NotDivisible
    if waiting:
        total = not_data(int(waiting.lines[0]), "totals", cells)
        warnings = [_taken_for_no_data(total, request)]
        yield Chunk(waiting.rows[:0], waiting.lines[:0], [total], warnings, waiting.position)


def _taken_for_no_data(row: Skipped, request: Request) -> str:
    return (
        f"{request.file.name}, line {row.line} looks like a {row.reason}, and was set aside. If it "
        f"is data, set all_rows: true in {request.place}."
    )
