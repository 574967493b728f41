"""The grammar of delimited text, record by record. Exact for any input, and not quick."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from seqassets.errors import SeqassetsError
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
