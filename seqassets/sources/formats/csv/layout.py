"""Finds a delimited file's delimiter and header, and names its columns."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from seqassets.errors import SeqassetsError
from seqassets.sources.files.text_stream import TextStream
from seqassets.sources.formats.csv.quoting import Quoting
from seqassets.sources.formats.csv.records import Record, check_width, shape, split_records
from seqassets.sources.formats.csv.units_and_totals import is_above_numbers, is_units
from seqassets.sources.request import Request, match_key
from seqassets.sources.settings import ReadSettings
from seqassets.sources.shaping.casting import decimal_mark

_SAMPLE_BYTES = 1 << 18
_SAMPLE_RECORDS = 200
_HEADER_WITHIN = 30
_ROWS_COMPARED = 20
_TABLE_SHARE = 0.8
# Rarest in running text first: that is how a tie is settled.
_DELIMITERS = "\t;,|"
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?|NA")
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*\n', re.IGNORECASE)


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


class _Sample:
    """The first records that are not blank, as one delimiter cuts them."""

    def __init__(
        self, text: str, line: int, delimiter: str | None, settings: ReadSettings, wanted: set[str]
    ) -> None:
        self.text, self.delimiter, self._wanted = text, delimiter, wanted
        records = split_records(text, line, delimiter, settings, last=True)
        self.records = [
            record._replace(cells=list(map(str.strip, record.cells)))
            for record in islice((each for each in records if not each.blank), _SAMPLE_RECORDS)
        ]
        has_comments = settings.comments is not False
        self.comments = {r.line for r in self.records if has_comments and r.starts_with_hash}
        self.body = [r for r in self.records if r.cells and r.line not in self.comments]
        self.body = self.body or self.records
        widths = [len(record.cells) for record in self.body]
        self.width = _commonest(widths)
        titles = widths.index(self.width) if widths else 0
        self.share = widths.count(self.width) / (len(widths) - titles) if self.width > 1 else 0
        """Of the records from the first that has the usual width, the share that have it."""
        # Titles count a little, or a delimiter that splits only the last line would be perfect.
        self.regularity = self.share and widths.count(self.width) / (len(widths) - titles / 2)
        candidates = (r for r in self.records[:_HEADER_WITHIN] if wanted and self.matches(r))
        self.named = max(candidates, key=lambda r: (self.matches(r), r.filled > 1), default=None)
        """The first record that has the most of the columns that the project file names."""

    def matches(self, record: Record) -> int:
        return len(self._wanted & {match_key(cell.removeprefix("#")) for cell in record.cells})

    def below(self, record: Record) -> list[Record]:
        return [other for other in self.records if other.line > record.line]

    def is_prose(self, record: Record, row: Record) -> bool:
        """Whether a space follows the delimiter in this record, and not in the row."""
        own, other = (self.text[each.start : each.end] for each in (record, row))
        mark = re.escape(self.delimiter or "\n")
        return f"{self.delimiter} " in own and not re.search(f'^[^"]*{mark} ', other)


def find_layout(stream: TextStream, request: Request) -> Layout | None:
    """None for a file that holds nothing."""
    settings, name = request.file.settings, request.file.name
    sample, quoting = _take_sample(stream, request)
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
        first = _first_record(sample, request) if settings.names else _header(sample, request)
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


def _take_sample(stream: TextStream, request: Request) -> tuple[_Sample, Quoting]:
    settings = request.file.settings
    text, is_whole = _first_lines(stream, settings.header_line or 1)
    # Joined files leave byte-order marks at the starts of lines.
    text, line, delimiter = text.replace("\n\ufeff", "\n"), 1, settings.delimiter
    if (declared := _SEP_LINE.match(text)) and declared[1].isascii():
        delimiter = delimiter or declared[1]
        text, line = text[declared.end() :], 2
    if settings.header_line and settings.header_line > line:
        skip = settings.header_line - line
        text, line = "".join(text.split("\n", skip)[skip:]), settings.header_line
    wanted = {match_key(name) for name in settings.names or request.spellings}
    present = delimiter or [each for each in _DELIMITERS if each in text]
    samples = [_Sample(text, line, each, settings, wanted) for each in present]
    sample = samples[0] if delimiter else _best_delimited(samples, settings)
    sample = sample or _Sample(text, line, None, settings, wanted)
    quoting = Quoting(request, sample.delimiter, sample.width)
    if quoting.learn(text, line, last=is_whole):
        sample = _Sample(text, line, sample.delimiter, quoting.settings, wanted)
    return sample, quoting


def _first_lines(stream: TextStream, header_line: int) -> tuple[str, bool]:
    """Enough whole lines to hold the header, and whether they are the whole file."""
    size = _SAMPLE_BYTES
    while not (block := stream.peek(size)).last:
        lines = block.data.count(b"\n")
        if lines >= header_line + _HEADER_WITHIN or size > stream.file.settings.max_record_bytes:
            if not lines:
                raise stream.too_large(1)
            return block.data[: block.data.rfind(b"\n") + 1].decode(), False
        size *= 4
    return block.data.decode().removesuffix("\n") + "\n", True


def _best_delimited(samples: list[_Sample], settings: ReadSettings) -> _Sample | None:
    """The sample of the delimiter that explains the file best, or None if it has one column."""

    def score(sample: _Sample) -> tuple[int, float, int]:
        named = sample.matches(sample.named) if sample.named and sample.named.filled > 1 else 0
        fit = sample.width == len(settings.names) if settings.names else named
        return fit, sample.regularity, -sum(record.has_stray_quote for record in sample.records)

    if settings.names and len(settings.names) == 1:
        # Commas may be running text, but a tab in every line means that names: is short.
        return next((s for s in samples if s.delimiter == "\t" and s.regularity == 1), None)
    if settings.header_line and not settings.names:
        samples = [sample for sample in samples if sample.records and sample.records[0].cells[1:]]
    if not (best := max(samples, key=score, default=None)) or settings.names or not best.body:
        return best
    if best.named and len(best.named.cells) == 1 and not score(best)[0]:
        return None
    # Under a first line of one cell, running text has a comma in some lines; a table has it in all.
    first = best.body[0]
    is_named_below = score(best)[0] and not best.matches(first)
    if len(first.cells) == 1 and not is_named_below and best.share < _TABLE_SHARE:
        return next(
            (sample for sample in samples if any(r.cells[1:] for r in sample.body[:1])), None
        )
    return best


def _first_record(sample: _Sample, request: Request) -> Record:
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


def _header(sample: _Sample, request: Request) -> Record:
    """The first line that has the named columns, or else the first of full width."""
    usual = _commonest(record.filled for record in sample.body)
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
    if "" in full.cells[1:usual] and rows[1:] and is_above_numbers(rows[1], rows[2:]):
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
    if other.line < full.line - 1 or is_above_numbers(full, below):
        return full
    if len(other.quoted) == len(other.cells) == usual - 1:
        return other
    raise SeqassetsError(
        f"The header of {request.file.name} may be line {other.line} or line {full.line}. "
        f"Set header_line: {other.line} or header_line: {full.line} in {request.place}."
    )


def _with_row_names(sample: _Sample, request: Request, header: Record) -> Record:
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


def _check_unnamed_header(
    stream: TextStream, request: Request, names: list[str], header: Record, below: list[Record]
) -> None:
    """Point to `names:` where nothing in the project file shows that the file has a header."""
    hint = f"If line {header.line} is a row, list the columns with names: in {request.place}"
    for name, setting in request.lacking(names).items():
        raise SeqassetsError(f"{request.missing(name, names, setting)} {hint}.")
    taken = f"took line {header.line} for the header ({', '.join(names)[:80]})"
    remedy = f"{hint}; header_line: {header.line} confirms it."
    alike = _cells_like_those_below(header, below)
    # A number may name a column of numbers. No name is one of its own column's labels or ids.
    words = [times for cell, times in alike.items() if not _NUMBER.fullmatch(cell)]
    if 4 * max(words, default=0) >= max(8, len(below[:_ROWS_COMPARED])):
        raise SeqassetsError(f"{request.file.name} seems to have no header. {remedy}")
    if alike:
        stream.warnings.append(f"{request.file.name}: {taken}. {remedy}")


def _check_count(request: Request, records: list[Record], count: int) -> None:
    records = [record for record in records if record.cells]
    if records and not any(r.filled <= count <= len(r.cells) for r in records):
        raise SeqassetsError(
            f"{request.file.name} has {len(records[0].cells)} cells on line {records[0].line}, "
            f"but names: in {request.place} lists {count}. Name every column, or set delimiter:."
        )


def _cells_like_those_below(record: Record, below: list[Record]) -> Counter[str]:
    """How often each cell comes again in its column, or does so but for its digits."""
    others = [other for other in below[:_ROWS_COMPARED] if other.cells != record.cells]
    pairs = (pair for other in others for pair in zip(record.cells, other.cells, strict=False))
    return Counter(cell for cell, under in pairs if cell and shape(cell) == shape(under))


def _commonest(counts: Iterable[int]) -> int:
    """In a tie the greater, since titles are short."""
    times = Counter(counts)
    return max(times, key=lambda count: (times[count], count), default=0)
