"""The grammar of delimited text, record by record. Exact for any input, and not quick."""

import re
from collections.abc import Iterator
from typing import NamedTuple


class Record(NamedTuple):
    line: int
    start: int
    end: int
    cells: list[str]
    """Not trimmed. Empty where a quote is never closed."""

    @property
    def blank(self) -> bool:
        return bool(self.cells) and not any(map(str.strip, self.cells))


def split_records(
    text: str, line: int, delimiter: str | None, *, quotes: bool, last: bool
) -> Iterator[Record]:
    """The records of whole lines. Unless `last`, stops before one that more text could finish.

    Without a delimiter there is one column.
    """
    stop = re.escape(delimiter or "") + r"\n"
    space = rf"(?:(?![{stop}])[^\S\n])*+"
    quoted = re.compile(rf'{space}"((?:[^"]++|"")*+)("?){space}([{stop}]?)')
    bare = re.compile(rf"([^{stop}]*+)([{stop}])")
    start = 0
    while start < len(text):
        end = line_end = text.index("\n", start) + 1
        first_line = text[start : end - 1]
        if not quotes or '"' not in first_line:
            yield Record(line, start, end, first_line.split(delimiter or "\n"))
            line, start = line + 1, end
            continue
        cells, end, ended_by = [], start, ""
        while ended_by != "\n":
            match = quoted.match(text, end)
            if match and not match[2] and not last:
                return
            if match and match[2] and match[3]:
                cells.append(match[1].replace('""', '"'))
                end, ended_by = match.end(), match[3]
            elif match and "\n" in match[1]:
                # Only this line is given up, so that a stray quote cannot swallow its neighbours.
                cells, end = [], line_end
                break
            else:
                # A quote that does not wrap the whole cell is part of the text.
                match = bare.match(text, end)
                assert match
                cells.append(match[1])
                end, ended_by = match.end(), match[2]
        yield Record(line, start, end, cells)
        line, start = line + text.count("\n", start, end), end
