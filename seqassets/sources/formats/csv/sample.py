"""The first records of a delimited file, and the delimiter that explains them best."""

import re
from collections import Counter
from functools import cached_property
from itertools import islice

from seqassets.sources.files.text_stream import TextStream
from seqassets.sources.formats.csv.records import Record, split_records
from seqassets.sources.request import Request, match_key

_SAMPLE_BYTES = 1 << 18
_SAMPLE_RECORDS = 200
_TABLE_SHARE = 0.8
# Rarest in running text first: that is how a tie is settled.
_DELIMITERS = "\t;,|"
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*\n', re.IGNORECASE)
HEADER_WITHIN = 30


class Sample:
    """The first records that are not blank, as one delimiter cuts them."""

    def __init__(self, text: str, line: int, delimiter: str | None, request: Request) -> None:
        settings = request.file.settings
        self.delimiter = delimiter
        self._has_comments = settings.comments is not False
        self.wanted = {match_key(name) for name in settings.names or request.spellings}
        records = split_records(text, line, delimiter, settings, last=True)
        filled = (record for record in records if not record.blank)
        self.records = [
            Record(*record[:3], list(map(str.strip, record.cells)), *record[4:])
            for record in islice(filled, _SAMPLE_RECORDS)
        ]
        self.body = [r for r in self.records if r.cells and not self.is_comment(r)] or self.records

    def is_comment(self, record: Record) -> bool:
        """Whether the line starts with #, which it does not if a quote comes first."""
        starts_bare = bool(record.cells) and 0 not in record.quoted[:1]
        return self._has_comments and starts_bare and record.cells[0].startswith("#")

    @cached_property
    def width(self) -> int:
        """The commonest number of cells. In a tie the greater, since titles are short."""
        counts = Counter(len(record.cells) for record in self.body)
        return max(counts, key=lambda width: (counts[width], width), default=0)

    @cached_property
    def regularity(self) -> float:
        """The share of records with that number of cells, from the first that has it."""
        widths = [len(record.cells) for record in self.body]
        if self.width < 2:
            return 0
        # Titles count a little, or a delimiter that splits only the last line would be perfect.
        titles = widths.index(self.width)
        return widths.count(self.width) / (len(widths) - titles / 2)

    def matches(self, record: Record) -> int:
        """How many of the columns that the project file names are cells of this record."""
        return len(self.wanted & {match_key(cell.removeprefix("#")) for cell in record.cells})

    @cached_property
    def best_match(self) -> Record | None:
        records = self.records[:HEADER_WITHIN] if self.wanted else []
        best = max(records, key=lambda r: (self.matches(r), len(r.cells) > 1), default=None)
        return best if best and self.matches(best) else None


def take_sample(stream: TextStream, request: Request) -> Sample:
    settings = request.file.settings
    text, line = _first_lines(stream, settings.header_line or 1), 1
    delimiter = settings.delimiter
    if (declared := _SEP_LINE.match(text)) and declared[1].isascii():
        delimiter = delimiter or declared[1]
        text, line = text[declared.end() :], 2
    if settings.header_line and settings.header_line > line:
        skip = settings.header_line - line
        text, line = "".join(text.split("\n", skip)[skip:]), settings.header_line
    if delimiter:
        return Sample(text, line, delimiter, request)
    # Delimiters that the text lacks all cut it alike, and a tie would go to the first of them.
    absent = [candidate for candidate in _DELIMITERS if candidate not in text]
    samples = [Sample(text, line, each, request) for each in _DELIMITERS if each not in absent[1:]]
    return _choose(samples, request) or Sample(text, line, None, request)


def _first_lines(stream: TextStream, header_line: int) -> str:
    size = _SAMPLE_BYTES
    while True:
        block = stream.peek(size)
        if block.last:
            return block.data.decode().removesuffix("\n") + "\n"
        lines = block.data.count(b"\n")
        if lines >= header_line + HEADER_WITHIN or size > stream.file.settings.max_record_bytes:
            if not lines:
                raise stream.too_large(1)
            return block.data[: block.data.rfind(b"\n") + 1].decode()
        size *= 4


def _choose(samples: list[Sample], request: Request) -> Sample | None:
    """The best delimiter's sample, or None for a file of one column."""
    settings = request.file.settings
    if settings.names:
        count = len(settings.names)
        fitting = [sample for sample in samples if sample.width == count]
        if count == 1:
            # Commas may be running text, but a tab in every line means that names: is short.
            return samples[0] if samples[0].regularity == 1 else None
        return max(fitting or samples, key=_score)
    headers = [(sample, record) for sample in samples if (record := sample.best_match)]
    if settings.header_line:
        headers = [(sample, sample.records[0]) for sample in samples if sample.records]
    if headers:
        # A name alone on the first line heads one column, unless it is the title of a table.
        alone = all(len(r.cells) == 1 and s.matches(r) for s in samples for r in s.records[:1])
        split = [
            (sample, record)
            for sample, record in headers
            if len(record.cells) > 1 and (not alone or sample.regularity >= _TABLE_SHARE)
        ]
        best = max(split, key=lambda h: (h[0].matches(h[1]), _score(h[0])), default=None)
        return best and best[0]
    chosen = max(samples, key=_score)
    if not chosen.regularity:
        # Most rows are one cell. If the header is several, they are short rows.
        split_first = (s for s in samples if s.body and len(s.body[0].cells) > 1)
        return next(split_first, None)
    # Under a header of one cell, running text has a comma in some lines; a table has it in all.
    first = next(i for i, record in enumerate(chosen.body) if len(record.cells) > 1)
    rest = [len(record.cells) == chosen.width for record in chosen.body[first:]]
    return None if first and sum(rest) < _TABLE_SHARE * len(rest) else chosen


def _score(sample: Sample) -> tuple[float, int]:
    stray_quotes = len([cell for record in sample.records for cell in record.cells if '"' in cell])
    return sample.regularity, -stray_quotes
