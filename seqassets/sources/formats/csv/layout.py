"""Finds a delimited file's header, and names its columns."""

import re
from dataclasses import dataclass

from seqassets.errors import SeqassetsError
from seqassets.sources.files.text_stream import TextStream
from seqassets.sources.formats.csv.records import Record
from seqassets.sources.formats.csv.sample import Sample, is_comment, take_sample
from seqassets.sources.formats.csv.units_and_totals import is_units
from seqassets.sources.request import Request, match_key
from seqassets.sources.shaping.casting import MISSING, decimal_mark

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_SMILES = re.compile(r"(?=.{3})(Cl|Br|[CNOSPF]|[cnos]|\[[^]]+\]|[-=#()/\\.%\d])+")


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


def find_layout(stream: TextStream, request: Request) -> Layout | None:
    """None for a file that holds nothing."""
    settings = request.file.settings
    sample = take_sample(stream, request)
    if not sample.records:
        return None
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
        if not has_header and _is_above_numbers(first, below):
            stream.warnings.append(
                f"{request.file.name}, line {first.line} looks like a header, and was read as a "
                f"row. If names: should replace it, set header_line: {first.line}."
            )
    else:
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
    return Layout(sample.delimiter, names, width, first.line, header, units_line, decimal)


def _filled(record: Record) -> int:
    """The number of cells, less the empty ones at the end."""
    return max((index for index, cell in enumerate(record.cells, 1) if cell), default=0)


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
        if fits or not is_comment(record):
            return record
    return Record(sample.records[-1].line + 1, 0, 0, [])


def _header(sample: Sample, request: Request) -> Record:
    used = max(map(_filled, sample.body))
    rows = [r for r in sample.body if _filled(r) > 1 or used == 1] or sample.body
    by_shape = next((r for r in rows if len(r.cells) >= min(used, sample.width)), rows[0])
    if _looks_like_data(by_shape, sample.records):
        # A header may be shorter than its rows, or be written as a comment.
        above = [r for r in sample.records if r.line < by_shape.line and _filled(r) > 1]
        if above and (not is_comment(above[-1]) or len(above[-1].cells) == sample.width):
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
    return under if has_gaps and is_whole and _is_above_numbers(under, rest) else record


def _warn_of_titles(stream: TextStream, sample: Sample, first: Record) -> None:
    titles = [record.line for record in sample.body if record.line < first.line]
    if titles:
        stream.warnings.append(
            f"{stream.file.name}: took line {first.line} for the header, and passed over what is "
            f"above it. If that is wrong, set header_line:."
        )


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
    for position, cell in enumerate(cells, 1):
        name = cell or f"column_{position}"
        if name in names and match_key(name) not in wanted:
            while name in names:
                name += f"_{position}"
            stream.warnings.append(f'{request.file.name} repeats "{cell}"; one is now "{name}".')
        elif name in names:
            raise SeqassetsError(
                f'{request.file.name} has two columns "{name}". Rename them with names: and '
                f"header_line: {header.line} in {request.place}."
            )
        names[name] = None
    return request.respell(list(names))


def _check_header(
    stream: TextStream, request: Request, names: list[str], header: Record, below: list[Record]
) -> None:
    """Judge a header that nothing in the project file confirms."""
    if not _looks_like_data(header, below) and not _recurs_as_value(header, below):
        if (
            below
            and not _is_above_numbers(header, below)
            and not _is_above_numbers(header, below[1:])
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
    if absent := [name for name in request.needed if name not in names]:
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


def _is_above_numbers(record: Record, below: list[Record]) -> bool:
    """Whether the record has no number, and a word of it stands over a column of them."""
    if any(map(_NUMBER.fullmatch, record.cells)):
        return False
    columns = zip(*(other.cells for other in below), strict=False)
    pairs = zip(record.cells, columns, strict=False)
    return any(cell and all(map(_NUMBER.fullmatch, column)) for cell, column in pairs)


def _recurs_as_value(record: Record, below: list[Record]) -> bool:
    """Whether a cell is also a value of its column, in a row that otherwise differs."""
    for other in below:
        same = [a == b for a, b in zip(record.cells, other.cells, strict=False) if a and b]
        if any(same) and not all(same) and not other.cells[0].startswith("\ufeff"):
            return True
    return False


def _looks_like_data(record: Record, others: list[Record]) -> bool:
    """Whether a cell is of one kind with the cell below it: number, molecule or serial id."""
    below = next((other.cells for other in others if other.line > record.line), [])
    for cell, under in zip(record.cells, below, strict=False):
        if any(kind.fullmatch(cell) and kind.fullmatch(under) for kind in (_NUMBER, _SMILES)):
            return True
        if (shape := re.sub(r"\d+", "0", cell)) != cell and shape == re.sub(r"\d+", "0", under):
            return True
    return False
