"""What the start of a delimited file says of how to read it, and its columns' names."""

from dataclasses import dataclass

from seqassets.errors import SeqassetsError
from seqassets.sources.files.text_stream import TextStream
from seqassets.sources.formats.csv.header import (
    check_unnamed_header,
    find_header,
    first_record,
    with_row_names,
)
from seqassets.sources.formats.csv.quoting import Quoting
from seqassets.sources.formats.csv.records import Record, check_width
from seqassets.sources.formats.csv.sample import take_sample
from seqassets.sources.formats.csv.units_and_totals import is_above_numbers, is_units
from seqassets.sources.request import Request, match_key
from seqassets.sources.shaping.casting import decimal_mark


@dataclass(frozen=True)
class Layout:
    """A delimited file's delimiter, header and column names."""

    delimiter: str | None
    quoting: Quoting
    names: list[str]
    width: int
    """Cells in a typical record: more than the names where lines end in a delimiter."""
    first_line: int
    """The first line that is not a title or a comment."""
    header: list[str] | None
    """The cells on that line, if they are a header."""
    heading: dict[int, str]
    """By its line, what a first row holds instead of data: `units` or `column names`."""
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
        first = first_record(sample, request) if settings.names else find_header(sample, request)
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
        first, has_header = with_row_names(sample, request, first), True
        names = _names(stream, request, first, below)
        if below and not settings.header_line and not sample.matches(first):
            check_unnamed_header(stream, request, names, first, below)
    heading = {}
    if has_header and below and is_units(below[0], below[1:]):
        heading[below[0].line] = "units"
    elif not has_header and is_above_numbers(first, below):
        heading[first.line] = "column names"
    numbers = [index for index, each in enumerate(names) if request.is_number(each, index + 1)]
    rows = [record.cells for record in (first, *below) if len(record.cells) >= len(names)]
    return Layout(
        sample.delimiter,
        quoting,
        names,
        max(sample.width, len(names)) if sample.delimiter else len(names),
        first.line,
        first.cells[: len(names)] if has_header else None,
        heading,
        decimal_mark(cells[index] for cells in rows for index in numbers),
    )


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
