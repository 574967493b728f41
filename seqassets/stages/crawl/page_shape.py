"""Finding the pages that an extractor would cut short, or take minutes over, by their shape."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

# libxml2 stops at this depth, and trafilatura then gives the text so far as if it were all.
MAX_DEPTH = 256
# The first two characters of tags that are often left open, such as <br>, <li> and <p>.
_OFTEN_OPEN = np.frombuffer(b"brhriminlimeoppasop ", "<u2")
_LOWER_CASE = 0x20
_FORMATTING = re.compile(rb"(?i)<(/?)(?:b|big|code|em|font|i|s|small|strike|strong|tt|u)\b([^<>]*)")

# A step takes trafilatura a few nanoseconds. These are the steps for each element and ancestor, for
# each pair of cells in a table's row, and for each pair of attributes in a tag.
_NESTING_STEPS, _CELL_STEPS, _ATTRIBUTE_STEPS = 200, 2, 3
_MAX_SPAN = 100
# Ordinary texts have thousands of these in a row, and trafilatura seldom deletes one.
_IN_RUNNING_TEXT = {"a", "b", "br", "code", "em", "font", "hr", "i", "span", "strong", "sup", "u"}


class PageShape:
    """Counts over the bytes rule out nearly all pages, which spares them a second parse."""

    def __init__(self, html: pa.Buffer) -> None:
        self._data = np.frombuffer(html, np.uint8)
        self._tags = np.flatnonzero(self._data[:-3] == ord("<"))
        self.tag_count = len(self._tags)

    def is_too_deep(self, *, as_html5: bool) -> bool:
        if not self._may_be_deep():
            return False
        # HTML5 nests these again in each later paragraph, which can take gigabytes.
        if as_html5 and self._formatting_left_open() > MAX_DEPTH:
            return True
        return any("Excessive depth" in error.message for error in self._parsed[1])

    def steps_over(self, limit: int) -> int | None:
        """The work of trafilatura that grows faster than the page, if that is over the limit."""
        if not self._may_take(limit) or (root := self._parsed[0]) is None:
            return None
        steps, depths = 0, {None: 0}
        for element in root.iter("*"):
            depth = depths[element] = depths[element.getparent()] + 1
            steps += _NESTING_STEPS * depth + _ATTRIBUTE_STEPS * len(element.attrib) ** 2
            # The text after a deleted element is joined to all the text before it, which is copied.
            deleted = sum(child.tag not in _IN_RUNNING_TEXT for child in element)
            steps += deleted * sum(len((child.tail or "").strip()) for child in element)
            if element.tag == "table":
                steps += _CELL_STEPS * sum(width**2 for width in _row_widths(element))
        return steps if steps > limit else None

    @cached_property
    def _parsed(self) -> tuple[Any, Any]:
        """The root element, if there is one, and the parser's errors."""
        from lxml import etree

        parser = etree.HTMLParser(encoding="utf-8")
        return etree.fromstring(self._data.tobytes(), parser), parser.error_log

    def _may_take(self, steps: int) -> bool:
        """Whether the worst page with these counts would take so many steps of any one kind."""
        tags, lower, count = self._tags, self._data | _LOWER_CASE, self.tag_count
        ends = np.append(np.flatnonzero(self._data == ord(">")), len(lower))
        ends = ends[ends.searchsorted(tags)]
        # Most of a large page is in its scripts and styles, which hold no text.
        names = lower[tags[:, None] + np.arange(1, 4)].view("S3")[:, 0]
        is_code = np.isin(names, [b"scr", b"sty"])
        texts = (np.append(tags[1:], len(lower)) - ends).clip(0)[~is_code]
        spans = sum(map(lower.tobytes().count, (b"colspan", b"rowspan")))
        return steps < max(
            count * max(_NESTING_STEPS * MAX_DEPTH, _CELL_STEPS * count, int(texts.sum())),
            _CELL_STEPS * _MAX_SPAN**3 * spans**2,
            int((ends - tags).max(initial=0)) ** 2,
        )

    def _may_be_deep(self) -> bool:
        data, tags = self._data, self._tags
        is_end = data[tags + 1] == ord("/")
        first, second = (data[tags + is_end + place] | _LOWER_CASE for place in (1, 2))
        # A name of one letter is the same name whether a space or the tag's end follows it.
        second[second == ord(">")] = ord(" ")
        names = first + (second.astype(np.uint16) << 8)
        counts = (first >= ord("a")) & (first <= ord("z")) & ~np.isin(names, _OFTEN_OPEN)
        steps = np.where(is_end[counts], -1, 1)
        depths = np.cumsum(np.append(0, steps))
        # End tags of other names close nothing, so each name is also counted by itself.
        by_name = np.bincount(np.unique(names[counts], return_inverse=True)[1], steps)
        deepest = max((depths - np.minimum.accumulate(depths)).max(), by_name.clip(0).sum())
        return bool(deepest > MAX_DEPTH // 2)

    def _formatting_left_open(self) -> int:
        """Tags such as <b> that are never closed. HTML5 keeps at most three that are alike."""
        tags = _FORMATTING.findall(self._data.tobytes())
        starts = [attributes for slash, attributes in tags if not slash]
        return min(2 * len(starts) - len(tags), 3 * len(set(starts)))


def _row_widths(table: Any) -> list[int]:
    """In cells, with those that `colspan` and `rowspan` stand for."""
    changes, row = Counter[int](), 0
    for element in _rows_and_cells(table):
        if element.tag == "tr":
            row += 1
        else:
            columns = _span(element, "colspan")
            changes[row] += columns
            changes[row + _span(element, "rowspan")] -= columns
    return list(accumulate(changes[number] for number in range(row + 1)))


def _rows_and_cells(parent: Any) -> Iterator[Any]:
    """In order, and without those of tables in its cells."""
    for element in parent:
        if element.tag in ("tr", "td", "th"):
            yield element
        if element.tag in ("tr", "thead", "tbody", "tfoot"):
            yield from _rows_and_cells(element)


def _span(cell: Any, name: str) -> int:
    digits = cell.get(name, "").lstrip("0")[:4]
    return min(int(digits), _MAX_SPAN) if digits.isdecimal() else 1
