"""Finds a delimited file's header, and names its columns."""

import re
from dataclasses import dataclass

from seqassets.errors import SeqassetsError
from seqassets.sources.files.text_stream import TextStream
from seqassets.sources.formats.csv.header_signs import (
    is_above_numbers,
    looks_like_data,
    recurs_as_value,
)
from seqassets.sources.formats.csv.records import Record, check_width
from seqassets.sources.formats.csv.sample import Sample, take_sample
from seqassets.sources.formats.csv.units_and_totals import is_units
from seqassets.sources.request import Request, match_key
from seqassets.sources.shaping.casting import MISSING, decimal_mark


@dataclass(frozen=True)
class Layout:
    """A delimited file's delimiter, header and column names."""

    delimiter: str | None
    names: list[str]
    width: int
    """Cells in a typical record: more than the names where lines end in a delimiter."""
    first_line: int
    """The first line that is not a title or a comment."""
    header: list[str] | None
    """The cells on that line, if they are a header."""
    units_line: int | None
    decimal: str | None
    has_quoted_delimiter: bool
    """Whether one of the first rows has the delimiter in a quoted cell of one line."""


def find_layout(stream: TextStream, request: Request) -> Layout | None:
    """None for a file that holds nothing."""
    settings = request.file.settings
    sample = take_sample(stream, request)
    if not sample.records:
        return None
    for record in sample.records:
        check_width(record, request.file.name)
    if settings.header_line:
        first = sample.records[0]
        if first.line != settings.header_line:
            raise SeqassetsError(
                f"{request.file.name}, line {settings.header_line} is blank. "
                f"Set header_line: in {request.place} to the header's line."
            )
    else:
        first = _first_record(sample, request) if settings.names else _header(sample, request)
        _warn_of_titles(stream, sample, first)
    below = [record for record in sample.records if record.line > first.line]
    if settings.names:
        names = settings.names
        has_header = bool(settings.header_line) or _is_named_header(sample, first, len(names))
        _check_count(request, [first, *below], len(names))
        if not has_header:
            _warn_of_comments(stream, request, sample, first)
        if not has_header and is_above_numbers(first, below):
            stream.warnings.append(
                f"{request.file.name}, line {first.line} looks like a header, and was read as a "
                f"row. If names: should replace it, set header_line: {first.line}."
            )
    else:
        first = _with_row_names(stream, request, first, below)
        names, has_header = _names(stream, request, first, below), True
        if not settings.header_line and not sample.matches(first):
            _check_header(stream, request, names, first, below)
    header = first.cells[: len(names)] if has_header else None
    width = sample.width if sample.delimiter and sample.width > len(names) else len(names)
    has_units = has_header and below and is_units(below[0], below[1:])
    numbers = [index for index, name in enumerate(names) if request.is_number(name, index + 1)]
    rows = [record.cells for record in (first, *below) if len(record.cells) >= len(names)]
    decimal = decimal_mark(cells[index] for cells in rows for index in numbers)
    units_line = below[0].line if has_units else None
    lone_lines = (cell for cells in rows for cell in cells if "\n" not in cell)
    is_quoted = any((sample.delimiter or "\n") in cell for cell in lone_lines)
    return Layout(
        sample.delimiter, names, width, first.line, header, units_line, decimal, is_quoted
    )


def _filled(record: Record) -> int:
    """The number of cells, less the empty ones at the end."""
    count = len(record.cells)
    while count and not record.cells[count - 1]:
        count -= 1
    return count


def _is_named_header(sample: Sample, record: Record, count: int) -> bool:
    return 2 * sample.matches(record) > count


def _first_record(sample: Sample, request: Request) -> Record:
    """Where a file with `names:` starts: at a header that repeats them, or below any comments."""
    count = len(request.file.settings.names or ())
    header = sample.best_match
    if header and count > 1 and sample.matches(header) == count:
        return header
    for record in sample.records:
        # A row may start with "#1" or "#tag".
        fits = len(record.cells) == count and not re.match(r"#+(\s|$)", record.cells[0])
        if fits or not sample.is_comment(record):
            return record
    return Record(sample.records[-1].line + 1, 0, 0, [])


def _header(sample: Sample, request: Request) -> Record:
    used = max(map(_filled, sample.body))
    rows = [r for r in sample.body if _filled(r) > 1 or used == 1] or sample.body
    named = min(used, sample.width) - bool(request.file.settings.row_names)
    by_shape = next((r for r in rows if len(r.cells) >= named), rows[0])
    if looks_like_data(by_shape, sample.records):
        # A header may be shorter than its rows, or be written as a comment.
        above = [r for r in sample.records if r.line < by_shape.line and _filled(r) > 1]
        if above and (not sample.is_comment(above[-1]) or len(above[-1].cells) == sample.width):
            by_shape = above[-1]
    elif not sample.matches(by_shape):
        by_shape = _under_group_titles(by_shape, rows)
    by_name = sample.best_match
    if by_name is None or sample.matches(by_name) == sample.matches(by_shape):
        return by_shape
    # Further down, a match is more likely a value that happens to spell a column's name.
    passed = [r for r in rows if by_shape.line <= r.line < by_name.line]
    needed = {match_key(name) for name in request.needed} & {
        match_key(cell) for cell in by_name.cells
    }
    return by_name if not passed or (needed and len(passed) <= 3) else by_shape


def _under_group_titles(record: Record, rows: list[Record]) -> Record:
    """The header, where this record may only name groups of its columns, as merged cells do."""
    under, *rest = [other for other in rows if other.line > record.line] or [record]
    has_gaps = "" in record.cells[1 : _filled(under)]
    is_whole = not any(cell.lower() in MISSING for cell in under.cells[: _filled(under)])
    return under if has_gaps and is_whole and is_above_numbers(under, rest) else record


def _warn_of_titles(stream: TextStream, sample: Sample, first: Record) -> None:
    titles = [record.line for record in sample.body if record.line < first.line]
    if titles:
        stream.warnings.append(
            f"{stream.file.name}: took line {first.line} for the header, and passed over what is "
            f"above it. If that is wrong, set header_line:."
        )


def _warn_of_comments(stream: TextStream, request: Request, sample: Sample, first: Record) -> None:
    """With no header to mark the start, a comment that has a row's cells may be a row."""
    settings = request.file.settings
    above = (record for record in sample.records if record.line < first.line)
    lines = [record.line for record in above if len(record.cells) == len(settings.names or ())]
    if lines and settings.comments is None:
        stream.warnings.append(
            f"{request.file.name}, line {lines[0]} starts with #, and was passed over though it "
            f"has the cells of a row. Set comments: false in {request.place} to read it, or "
            "comments: true to confirm this."
        )


def _with_row_names(
    stream: TextStream, request: Request, header: Record, below: list[Record]
) -> Record:
    """The header, with a cell for the first column if it has none, as when R writes row names."""
    count, row_names = len(header.cells), request.file.settings.row_names
    longer = [record.cells for record in below if len(record.cells) == count + 1]
    if row_names is False or not count or 2 * len(longer) <= len(below):
        return header
    if row_names is None:
        # Empty last cells are more likely a delimiter at the end of each line.
        if 2 * sum(bool(cells[-1]) for cells in longer) <= len(longer):
            return header
        # A writer of row names gives every row one.
        if any(len(record.cells) == count for record in below):
            return header
        stream.warnings.append(
            f"{request.file.name}, line {header.line} has one cell fewer than the rows, so their "
            f"first cells were taken for row names, as R writes them, and are column_1. Set "
            f"row_names: true in {request.place} to confirm this, or name every column with "
            f"names: and header_line: {header.line}."
        )
    return header._replace(cells=["", *header.cells])


def _names(stream: TextStream, request: Request, header: Record, below: list[Record]) -> list[str]:
    if not header.cells:
        raise SeqassetsError(
            f"{request.file.name}, line {header.line} has a quote that is never closed. "
            f"Close it, or set quotes: false in {request.place}."
        )
    count = max(
        [_filled(header), *(_filled(r) for r in below if len(r.cells) == len(header.cells))]
    )
    wanted = {match_key(name) for name in request.spellings}
    cells = header.cells[:count]
    if match_key(cells[0].removeprefix("#")) in wanted:
        cells[0] = cells[0].removeprefix("#").strip()
    names: dict[str, None] = {}
    repeats = []
    for position, cell in enumerate(cells, 1):
        name = cell or f"column_{position}"
        if name in names and match_key(name) not in wanted:
            while name in names:
                name += f"_{position}"
            repeats.append((cell, name))
        elif name in names:
            raise SeqassetsError(
                f'{request.file.name} has two columns "{name}". Rename them with names: and '
                f"header_line: {header.line} in {request.place}."
            )
        names[name] = None
    if repeats:
        (cell, name), others = repeats[0], len(repeats) - 1
        more = f", and {others:,} more gained their positions" if others else ""
        stream.warnings.append(
            f'{request.file.name} repeats "{cell}"; one is now "{name}"{more}. To choose the '
            f"names, set names: and header_line: {header.line} in {request.place}."
        )
    return request.respell(list(names))


def _check_header(
    stream: TextStream, request: Request, names: list[str], header: Record, below: list[Record]
) -> None:
    """Judge a header that nothing in the project file confirms."""
    if not looks_like_data(header, below) and not recurs_as_value(header, below):
        if (
            below
            and not is_above_numbers(header, below)
            and not is_above_numbers(header, below[1:])
        ):
            stream.warnings.append(
                f"{request.file.name}: took line {header.line} for the header "
                f"({', '.join(names)[:80]}). If it is data, list the columns with names: in "
                f"{request.place}; header_line: {header.line} confirms it."
            )
        return
    remedy = (
        f"Line {header.line} looks like data, not a header. List the columns with names: in "
        f"{request.place}, or set header_line: {header.line} if it is a header."
    )
    if absent := list(request.lacking(names)):
        error = request.missing(absent[0], names, request.needed[absent[0]])
        raise SeqassetsError(f"{error} {remedy}")
    raise SeqassetsError(f"{request.file.name} seems to have no header. {remedy}")


def _check_count(request: Request, records: list[Record], count: int) -> None:
    records = [record for record in records if record.cells]
    if records and not any(_filled(r) <= count <= len(r.cells) for r in records):
        raise SeqassetsError(
            f"{request.file.name} has {len(records[0].cells)} cells on line {records[0].line}, "
            f"but names: in {request.place} lists {count}. Name every column, or set delimiter:."
        )
