"""The grammar of delimited text, and what its quotes mean. Exact for any input, and not quick."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from seqassets.errors import SeqassetsError
from seqassets.sources.formats import suffix_of
from seqassets.sources.request import Request
from seqassets.sources.settings import ReadSettings

MAX_COLUMNS = 1_000_000
_ESCAPED = re.compile(r'\\(["\\])|"(")')


class Record(NamedTuple):
    line: int
    start: int
    end: int
    cells: list[str]
    """Not trimmed. Empty where a quote is never closed."""
    quoted: Sequence[int] = ()
    """The indices of the cells that quotes wrap."""
    has_stray_quote: bool = False
    """Whether one of its quotes wraps no whole cell."""
    has_backslash_quote: bool = False
    """Whether it has a stray quote, and one in a quoted cell has a backslash before it."""

    @property
    def blank(self) -> bool:
        return bool(self.cells) and not any(map(str.strip, self.cells))

    @property
    def filled(self) -> int:
        """The number of cells, less the empty ones at the end."""
        count = len(self.cells)
        while count and not self.cells[count - 1]:
            count -= 1
        return count

    @property
    def starts_with_hash(self) -> bool:
        """It does not if a quote comes first."""
        return bool(self.cells) and 0 not in self.quoted[:1] and self.cells[0].startswith("#")


def shape(cell: str) -> str:
    """The cell with 0 for each run of digits, so that numbers, or serial ids, are all alike."""
    return re.sub(r"\d+", "0", cell)


def split_records(
    text: str, line: int, delimiter: str | None, settings: ReadSettings, *, last: bool
) -> Iterator[Record]:
    """The records of whole lines. Unless `last`, stops before one that more text could finish.

    Without a delimiter there is one column. A record is cut no further than one cell past
    `MAX_COLUMNS`: that may only show a wrong delimiter, so `check_width` is left to the caller.
    """
    stop = re.escape(delimiter or "") + r"\n"
    space = rf"(?:(?![{stop}])[^\S\n])*+"
    has_quotes, has_escapes = settings.quotes is not False, settings.escape == "backslash"
    content = r'[^"\\]++|\\[\s\S]|""' if has_escapes else r'[^"]++|""'
    wrapped = re.compile(rf'{space}"((?:{content})*+)("?){space}([{stop}]?)')
    bare = re.compile(rf"([^{stop}]*+)([{stop}])")
    start = 0
    while start < len(text):
        end = line_end = text.index("\n", start) + 1
        first_line = text[start : end - 1]
        if not has_quotes or '"' not in first_line:
            yield Record(line, start, end, first_line.split(delimiter or "\n", MAX_COLUMNS))
            line, start = line + 1, end
            continue
        cells: list[str] = []
        quoted, end, ended_by = [], start, ""
        has_backslash = has_stray_quote = False
        while ended_by != "\n":
            if len(cells) > MAX_COLUMNS:
                end = text.index("\n", end) + 1
                break
            match = wrapped.match(text, end)
            if match and not match[2] and not last:
                return
            if match and '\\"' in match[0]:
                has_backslash = True
            if match and match[2] and match[3]:
                quoted.append(len(cells))
                cell = match[1]
                cells.append(
                    _ESCAPED.sub(r"\1\2", cell) if has_escapes else cell.replace('""', '"')
                )
                end, ended_by = match.end(), match[3]
            elif match and "\n" in match[1]:
                # Only this line is given up, so that a stray quote cannot swallow its neighbours.
                cells, quoted, end, has_stray_quote = [], [], line_end, True
                break
            else:
                # A quote that does not wrap the whole cell is part of the text.
                match = bare.match(text, end)
                assert match
                cells.append(match[1])
                has_stray_quote |= '"' in match[1]
                end, ended_by = match.end(), match[2]
        yield Record(
            line, start, end, cells, quoted, has_stray_quote, has_backslash and has_stray_quote
        )
        line, start = line + text.count("\n", start, end), end


def check_width(record: Record, file_name: str) -> None:
    if len(record.cells) > MAX_COLUMNS:
        raise SeqassetsError(
            f"{file_name}, line {record.line} has more cells than the limit of {MAX_COLUMNS:,} "
            "columns. Look for missing line ends, or for the wrong delimiter: or format:."
        )


class Quoting:
    """A file's settings, with `quotes` and `escape` filled in once its text shows them."""

    def __init__(self, request: Request, delimiter: str | None, width: int) -> None:
        self.settings = request.file.settings
        self._request, self._delimiter, self._width = request, delimiter, width
        # Text seldom holds a tab or a bar, so writers of such files often quote nothing.
        is_tsv = not delimiter and suffix_of(request.file.path) == ".tsv"
        self._may_be_plain = is_tsv or delimiter in ("\t", "|")
        self._has_unwrapped = self._has_backslashes = False

    def note_quoted_rows(self, data: bytes) -> None:
        """Rows with quoted cells were made of this text, so it is late to read it otherwise."""
        self._has_unwrapped = True
        if self.settings.escape is None and not self._has_backslashes and b"\\" in data:
            self._has_backslashes = b"\\\\" in data or b'\\"' in data

    def learn(self, text: str, line: int, *, last: bool) -> bool:
        """Look at more of the file, and say whether that changes how it is read."""
        before = self.settings
        may_escape = before.quotes is not False and before.escape is None and '\\"' in text
        if not may_escape and (before.quotes is not None or '"' not in text):
            return False
        records = list(split_records(text, line, self._delimiter, before, last=last))
        if may_escape and (first := next((r for r in records if r.has_backslash_quote), None)):
            escaped = before.model_copy(update={"escape": "backslash"})
            others = list(split_records(text, line, self._delimiter, escaped, last=last))
            if _count_strays(others) < _count_strays(records):
                if self._has_backslashes:
                    raise SeqassetsError(
                        f"{self._request.file.name}, line {first.line} has a backslash before a "
                        f"quote, as Spark writes. Set escape: backslash in {self._request.place}, "
                        "or escape: quote if backslashes are plain text."
                    )
                self.settings, records = escaped, others
        if before.quotes is None and (quotes := self._wraps_cells(text, records)) is not None:
            self.settings = self.settings.model_copy(update={"quotes": quotes})
        return self.settings.quotes is False or self.settings.escape != before.escape

    def _wraps_cells(self, text: str, records: list[Record]) -> bool | None:
        """Weigh what only a writer that quotes would write against what it never would."""
        if not (self._delimiter or self._may_be_plain):
            return True
        joined: list[Record] = []
        doubtful: list[Record] = []
        wrapped = []
        for record in records:
            if rows := self._rows_within(text[record.start : record.end], record):
                has_ids = any(
                    len(shapes := set(map(shape, column))) == 1 and "0" in shapes.pop()
                    for column in zip(*rows, strict=True)
                )
                is_joined = self._delimiter and (self._may_be_plain or has_ids)
                (joined if is_joined else doubtful).append(record)
            elif record.quoted and len(record.cells) == self._width:
                wrapped.append(record)
        # Quotes around every row are the writer's. Around a few, they may be speech.
        proofs = len(wrapped)
        if 2 * proofs <= len(records):
            proofs = sum(map(self._needs_quotes, wrapped))
        strays = _count_strays(records)
        is_plain = (joined or self._may_be_plain) and len(joined) + strays > 2 * proofs
        if is_plain and not self._has_unwrapped:
            return False
        is_unclear = doubtful and not proofs and (strays or self._may_be_plain)
        if is_unclear or (joined and (is_plain or strays)):
            first = (joined or doubtful)[0]
            end = first.line + text.count("\n", first.start, first.end - 1)
            raise SeqassetsError(
                f"{self._request.file.name}, line {first.line} has a quote that closes on line "
                f"{end}, and each of these lines could be a row. Set quotes: false in "
                f"{self._request.place} if they are rows, or quotes: true if they are one record."
            )
        return True if proofs else None

    def _rows_within(self, text: str, record: Record) -> list[list[str]]:
        """The lines of a record of several, as cells, if each could be a row of its own."""
        if not record.quoted or text.count("\n") < 2:
            return []
        rows = [line.split(self._delimiter or "\t") for line in text.split("\n") if line]
        # A line that starts with a tab is more likely indented code.
        return rows if all(len(row) == self._width and row[0] for row in rows) else []

    def _needs_quotes(self, record: Record) -> bool:
        marks = ('"', "\n", self._delimiter or "\t")
        return any(mark in record.cells[index] for index in record.quoted for mark in marks)


def _count_strays(records: list[Record]) -> int:
    return sum(record.has_stray_quote for record in records)
