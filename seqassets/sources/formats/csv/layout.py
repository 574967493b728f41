"""Which line of a delimited file is its header, and its columns' names.

Where the file does not show that, the build stops.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from seqassets.errors import SeqassetsError
from seqassets.sources.chunk import Skipped
from seqassets.sources.files.text_stream import TextStream
from seqassets.sources.formats.csv.records import Quoting, Record, check_width, shape
from seqassets.sources.formats.csv.sample import Sample, commonest, take_sample
from seqassets.sources.request import Request, match_key
from seqassets.sources.shaping.casting import MISSING, decimal_mark

_ROWS_COMPARED = 20
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?|NA")
_DECIMAL = re.compile(r"-?\d+([.,]\d+)?")
_YEAR = re.compile(r"(18|19|20)\d\d")
# Kinds of value that differ in every row, so that `shape` does not show them to be alike.
_KINDS = re.compile(
    r"(?P<sequence>[A-Z]{16,}[-\d]*)"
    r"|(?P<molecule>(?=[A-Za-z[].{2})(Cl|Br|[CNOSPFIcnos]|\[[^]]+\]|[-=#()/\\.%\d])+)"
)
_SENTENCE = re.compile(r"\S+\s.*[.!?]|.+[\u3002\uff01\uff1f]", re.DOTALL)
FIGURE = re.compile(r"[-+(\u2212]?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[)%]?")
_RULE = re.compile(r":?[-=]{3,}:?")
_NO_UNIT = re.compile(r"|-|\(\D*\)")
_NO_NUMBER = {*MISSING, "nan", "inf", "-inf"}


@dataclass(frozen=True)
class Layout:
    """A delimited file's delimiter, header and column names."""

    delimiter: str | None
    quoting: Quoting
    names: list[str]
    width: int
    """Cells in a typical record: more than the names where lines end in a delimiter."""
    first_line: int
    """The first line below any titles, comments and header."""
    header: list[str] | None
    heading: Skipped | None
    """A first row that holds units or column names instead of data."""
    decimal: str | None


def find_layout(stream: TextStream, request: Request) -> Layout | None:
    """None for a file that holds nothing."""
    settings, name = request.file.settings, request.file.name
    sample, quoting = take_sample(stream, request)
    if not sample.records:
        return None
    for record in sample.records:
        check_width(record, name)
    if settings.header_line:
        first = sample.records[0]
        if first.line != settings.header_line:
            raise SeqassetsError(
                f"{name}, line {settings.header_line} is blank. "
                f"Set header_line: in {request.place} to the header's line."
            )
    else:
        first = _first_record(sample, request) if settings.names else _find_header(sample, request)
        if sample.body[0].line < first.line:
            stream.warnings.append(
                f"{name}: took line {first.line} for the header, and passed over what is above "
                "it. If that is wrong, set header_line:."
            )
    below = sample.below(first)
    if names := settings.names:
        has_header = bool(settings.header_line) or 2 * sample.matches(first) > len(names)
        _check_count(request, [first, *below], len(names))
    else:
        first, has_header = _with_row_names(sample, request, first), True
        names = _names(stream, request, first, below)
        if below and not settings.header_line and not sample.matches(first):
            _check_unnamed_header(stream, request, names, first, below)
    heading = None
    if has_header and below and _is_units(below[0], below[1:]):
        heading = not_data(below[0].line, "units", below[0].cells)
    elif not has_header and _is_above_numbers(first, below):
        heading = not_data(first.line, "column names", first.cells)
    numbers = [index for index, each in enumerate(names) if request.is_number(each, index + 1)]
    rows = [record.cells for record in (first, *below) if len(record.cells) >= len(names)]
    return Layout(
        sample.delimiter,
        quoting,
        names,
        max(sample.width, len(names)) if sample.delimiter else len(names),
        first.line + has_header * sample.text.count("\n", first.start, first.end),
        first.cells[: len(names)] if has_header else None,
        None if settings.all_rows else heading,
        decimal_mark(cells[index] for cells in rows for index in numbers),
    )


def not_data(line: int, kind: str, cells: Iterable[str]) -> Skipped:
    """A row that a spreadsheet has for its readers."""
    return Skipped(line, f"row of {kind}", ", ".join(filter(None, cells))[:200], malformed=False)


def _names(stream: TextStream, request: Request, header: Record, below: list[Record]) -> list[str]:
    if not header.cells:
        raise SeqassetsError(
            f"{request.file.name}, line {header.line} has a quote that is never closed. "
            f"Close it, or set quotes: false in {request.place}."
        )
    count = max(r.filled for r in (header, *below) if len(r.cells) == len(header.cells))
    wanted = {match_key(name) for name in request.spellings}
    cells = header.cells[:count]
    if match_key(cells[0].removeprefix("#")) in wanted:
        cells[0] = cells[0].removeprefix("#").strip()
    remedy = f"names: and header_line: {header.line} in {request.place}"
    names: dict[str, None] = {}
    repeats = []
    for position, cell in enumerate(cells, 1):
        name = cell or f"column_{position}"
        if name in names and match_key(name) in wanted:
            raise SeqassetsError(
                f'{request.file.name} has two columns "{name}". Rename them with {remedy}.'
            )
        if name in names:
            while name in names:
                name += f"_{position}"
            repeats.append((cell, name))
        names[name] = None
    if repeats:
        (cell, name), others = repeats[0], len(repeats) - 1
        more = f", and {others:,} more gained their positions" if others else ""
        stream.warnings.append(
            f'{request.file.name} repeats "{cell}"; one is now "{name}"{more}. To choose the '
            f"names, set {remedy}."
        )
    return request.respell(list(names))


def _check_count(request: Request, records: list[Record], count: int) -> None:
    records = [record for record in records if record.cells]
    if records and not any(r.filled <= count <= len(r.cells) for r in records):
        raise SeqassetsError(
            f"{request.file.name} has {len(records[0].cells)} cells on line {records[0].line}, "
            f"but names: in {request.place} lists {count}. Name every column, or set delimiter:."
        )


def _first_record(sample: Sample, request: Request) -> Record:
    """Where a file with `names:` starts: at a header that repeats them, or below any comments."""
    settings = request.file.settings
    count = len(settings.names or ())
    if sample.named and 1 < count == sample.matches(sample.named):
        return sample.named
    for record in sample.records:
        fits = len(record.cells) == count
        # A row may start with "#1" or "#tag".
        if record.line not in sample.comments or (fits and re.match(r"#+[^#\s]", record.cells[0])):
            return record
        if fits and settings.comments is None and not sample.is_prose(record, sample.body[0]):
            raise SeqassetsError(
                f"{request.file.name}, line {record.line} starts with #, but has the cells of a "
                f"row. Set comments: false in {request.place} if it is a row, or comments: true."
            )
    return Record(sample.records[-1].line + 1, 0, 0, [])


def _find_header(sample: Sample, request: Request) -> Record:
    """The first line that has the named columns, or else the first of full width."""
    usual = commonest(record.filled for record in sample.body)
    least = usual - bool(request.file.settings.row_names)
    rows = [record for record in sample.body if record.filled >= least]
    full, named = rows[0], sample.named
    if named and sample.matches(named) > sample.matches(full):
        # Further down, a match is more likely a value that happens to spell a column's name.
        passed = sum(record.line < named.line for record in rows)
        is_needed = set(map(match_key, request.needed)) & set(map(match_key, named.cells))
        if not passed or (is_needed and passed <= 3):
            return named
    if sample.matches(full):
        return full
    # Merged cells that name groups of columns leave gaps.
    if "" in full.cells[1:usual] and rows[1:] and _is_above_numbers(rows[1], rows[2:]):
        return rows[1]
    # The line above may be a header too: one that lacks a cell, or is written as a comment.
    above = [record for record in sample.records if record.line < full.line and record.filled > 1]
    if not above or sample.is_prose(above[-1], full):
        return full
    other, below = above[-1], sample.below(full)
    if other.line in sample.comments and len(other.cells) != sample.width:
        return full
    if _cells_like_those_below(full, below):
        return other
    if other.line < full.line - 1 or _is_above_numbers(full, below):
        return full
    if len(other.quoted) == len(other.cells) == usual - 1:
        return other
    raise SeqassetsError(
        f"The header of {request.file.name} may be line {other.line} or line {full.line}. "
        f"Set header_line: {other.line} or header_line: {full.line} in {request.place}."
    )


def _with_row_names(sample: Sample, request: Request, header: Record) -> Record:
    """The header, with a cell for the first column if it has none, as when R writes row names."""
    count, row_names = len(header.cells), request.file.settings.row_names
    below = sample.below(header)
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
        # R quotes its names. Otherwise the rows must be numbered, or be those of a matrix.
        labels = [cells[0] for cells in longer]
        is_quoted = len(header.quoted) == count and all(0 in r.quoted for r in below)
        is_numbered = labels == [str(number) for number in range(1, len(labels) + 1)]
        is_matrix = not sample.matches(header._replace(cells=header.cells[:1])) and all(
            _NUMBER.fullmatch(cell) for cells in longer for cell in cells[1:]
        )
        if len(set(labels)) < len(labels) or not (is_quoted or is_numbered or is_matrix):
            raise SeqassetsError(
                f"{request.file.name}, line {header.line} has one cell fewer than the rows. Set "
                f"row_names: true in {request.place} if their first cells are row names, as R "
                f"writes them. Otherwise list every column with names: and set header_line: "
                f"{header.line}."
            )
    return header._replace(cells=["", *header.cells])


def _check_unnamed_header(
    stream: TextStream, request: Request, names: list[str], header: Record, below: list[Record]
) -> None:
    """Point to `names:` where nothing in the project file shows that the file has a header."""
    hint = f"If line {header.line} is a row, list the columns with names: in {request.place}"
    for name, setting in request.lacking(names).items():
        raise SeqassetsError(f"{request.missing(name, names, setting)} {hint}.")
    if not (alike := _cells_like_those_below(header, below)):
        return
    # Numbers can name columns. No column is named by one of its own labels, ids or sentences.
    words = header._replace(cells=["" if _NUMBER.fullmatch(c) else c for c in header.cells])
    plainly_alike = [cell for cell, is_plain in alike.items() if is_plain]
    may_be_names = all(map(_NUMBER.fullmatch, plainly_alike)) and (
        _is_above_numbers(words, below) or _is_series(header, below[:_ROWS_COMPARED])
    )
    remedy = f"{hint}; header_line: {header.line} confirms it."
    if plainly_alike and not may_be_names:
        raise SeqassetsError(f"{request.file.name} seems to have no header. {remedy}")
    taken = f"took line {header.line} for the header ({', '.join(names)[:80]})"
    stream.warnings.append(f"{request.file.name}: {taken}. {remedy}")


def _cells_like_those_below(record: Record, below: list[Record]) -> dict[str, bool]:
    """The cells that are of a kind with any in their column, and whether that is past chance."""
    rows = [other.cells for other in below if other.cells != record.cells]
    alike = {}
    for index, cell in enumerate(record.cells):
        column = [row[index] for row in rows if index < len(row)]
        kinds = [_kind(under, index) for under in column[:_ROWS_COMPARED]]
        if cell and (times := kinds.count(_kind(cell, index)) or column.count(cell)):
            alike[cell] = 4 * times >= max(8, len(kinds)) or column.count(cell) > 1
    return alike


def _kind(cell: str, column: int) -> str:
    if match := _KINDS.fullmatch(cell):
        return f"<{match.lastgroup}>"
    # A survey's header has sentences too, but it starts with a time or an id.
    return "<sentence>" if column == 0 and _SENTENCE.fullmatch(cell) else shape(cell)


def _is_series(header: Record, below: list[Record]) -> bool:
    """Whether its numbers stand side by side in order, as doses do, or are a year over others."""
    places = [n for n, cell in enumerate(header.cells) if _DECIMAL.fullmatch(cell)]
    if len(places) < 2:
        column = [row.cells[n] for n in places for row in (header, *below) if row.cells[n:]]
        years = list(map(_YEAR.fullmatch, column))
        return any(years[:1]) and not all(years)
    numbers = [float(header.cells[n].replace(",", ".")) for n in places]
    rising = sorted(set(numbers))
    is_ordered = numbers == rising or (len(numbers) > 2 and numbers == rising[::-1])
    return is_ordered and places[-1] - places[0] < len(places)


def _is_above_numbers(record: Record, below: Sequence[Record]) -> bool:
    """Whether the record has no number, and a word of it stands over a column of them."""
    if any(map(FIGURE.fullmatch, record.cells)):
        return False
    columns = zip(*(row.cells for row in below if len(row.cells) == len(record.cells)), strict=True)
    return any(
        cell.lower() not in {*_NO_NUMBER, "-", "?"} and all(map(FIGURE.fullmatch, column))
        for cell, column in zip(record.cells, columns, strict=False)
    )


def _is_units(record: Record, below: Sequence[Record]) -> bool:
    """Whether it has words over the columns of numbers and nothing over the rest, or is a rule."""
    filled = [cell for cell in record.cells if cell]
    if len(filled) > 1 and all(map(_RULE.fullmatch, filled)):
        return True
    rows = [other.cells for other in below if len(other.cells) == len(record.cells)]
    if len(record.cells) < 2 or len(rows) < 2 or any(map(FIGURE.fullmatch, filled)):
        return False
    over_numbers = []
    for cell, column in zip(record.cells, zip(*rows, strict=True), strict=True):
        values = [value for value in column if value.lower() not in MISSING]
        if values and all(map(FIGURE.fullmatch, values)):
            over_numbers.append(cell.lower())
        elif not _NO_UNIT.fullmatch(cell):
            return False
    return not _NO_NUMBER.issuperset(over_numbers)
