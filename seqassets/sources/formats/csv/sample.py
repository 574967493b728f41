"""The first records of a delimited file, cut by the delimiter that explains them best."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice

from seqassets.sources.files.text_stream import TextStream
from seqassets.sources.formats.csv.records import Quoting, Record, split_records
from seqassets.sources.request import Request, match_key
from seqassets.sources.settings import ReadSettings

_SAMPLE_BYTES = 1 << 18
_SAMPLE_RECORDS = 200
_HEADER_WITHIN = 30
_TABLE_SHARE = 0.8
# Rarest in running text first: that is how a tie is settled.
_DELIMITERS = "\t;,|"
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*\n', re.IGNORECASE)


class Sample:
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
        self.width = commonest(widths)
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


def take_sample(stream: TextStream, request: Request) -> tuple[Sample, Quoting]:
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
    samples = [Sample(text, line, each, settings, wanted) for each in present]
    sample = samples[0] if delimiter else _best_delimited(samples, settings)
    sample = sample or Sample(text, line, None, settings, wanted)
    quoting = Quoting(request, sample.delimiter, sample.width)
    if quoting.learn(text, line, last=is_whole):
        sample = Sample(text, line, sample.delimiter, quoting.settings, wanted)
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


def _best_delimited(samples: list[Sample], settings: ReadSettings) -> Sample | None:
    """The sample of the delimiter that explains the file best, or None if it has one column."""

    def score(sample: Sample) -> tuple[int, float, int]:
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


def commonest(counts: Iterable[int]) -> int:
    """In a tie the greater, since titles are short."""
    times = Counter(counts)
    return max(times, key=lambda count: (times[count], count), default=0)
