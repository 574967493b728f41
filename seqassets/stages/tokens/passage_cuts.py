"""Where one text is cut into passages. Places count characters, as Python's slices do."""

import re
import unicodedata
from collections.abc import Callable, Iterator

from seqassets.stages.tokens.passage_sizes import LONGEST_WORD, Ruler

Span = tuple[int, int]

_CLOSING = r"\"')\]_*\u2019\u201d\u00bb\u300d\u300f\uff09"
_STOP = r".!?\u2026\u061f\u0964"
_UNSPACED_STOP = r"\u3002\uff01\uff1f"
_ABBREVIATIONS = ("[A-Z]", "Mr|Ms|Dr|St|Mt|vs", r"Mrs|Fig|Rev|e\.g|i\.e", "Prof|Capt")
_NO_ABBREVIATION = "".join(rf"(?<!\b(?:{words})\.)" for words in _ABBREVIATIONS)
# These are the ends of a paragraph, a sentence and a line, the most preferred first.
# Each finds the last one in a range, and needs to see two characters beyond it.
_ENDS = [
    re.compile(f"(?s).*{pattern}").match
    for pattern in (
        r"\n(?=[ \t\r]*\n)",
        rf"[{_STOP}{_UNSPACED_STOP}](?:(?<=[{_UNSPACED_STOP}])[{_CLOSING}]*(?=[^{_CLOSING}].)"
        rf"|{_NO_ABBREVIATION}[{_CLOSING}]*(?=\s+[^\sa-z]))",
        r"\n(?=.)",
    )
]
_LAST_WORD_END = re.compile(r"(?s).*\S(?=\s)").match
_SPACE, _VISIBLE = re.compile(r"\s").search, re.compile(r"\S").search


class CharacterTooLarge(Exception):
    """One character has more tokens than a passage may. It is the argument."""


class Cutter:
    """Cuts a text into passages that start and end with no space, and leave out only spaces."""

    def __init__(self, text: str, ruler: Ruler, size: int, overlap: int) -> None:
        self._text, self._ruler, self._size, self._overlap = text, ruler, size, overlap
        self._stop = len(text.rstrip())

    def spans(self, excess: Callable[[Span], int] | None = None) -> Iterator[Span]:
        """Each passage's start and end. `excess` says how far one is really over the size."""
        start, covered = self._visible_from(0), 0
        while covered < self._stop:
            before = self._ruler.size_before(start)
            end = self._end(start, covered, before, self._ruler.place_after(before + self._size))
            while excess and (over := excess((start, end))) > 0:
                if end - start == 1:
                    raise CharacterTooLarge(self._text[start])
                limit = start + (end - start) * self._size // (self._size + over)
                end = self._end(start, covered, before, limit)
            if end > covered:
                yield start, end
                start, covered = self._next_start(start, end), end
            else:  # The overlap leaves no room for anything new, so this passage goes without it.
                start = self._visible_from(covered)

    def _end(self, start: int, covered: int, before: int, limit: int) -> int:
        """The best end up to `limit`, for a passage that has the size `before` ahead of it."""
        text, ruler, limit = self._text, self._ruler, max(limit, start + 1)
        if limit >= self._stop:
            return self._stop
        # A good end is worth up to half of the room that the overlap leaves.
        earliest = max(ruler.place_after(before + (self._size + self._overlap) // 2) - 1, start)
        for last_end in _ENDS:
            if found := last_end(text, earliest, limit + 2):
                end = found.end()
                break
        else:
            end = self._word_end(max(start, covered), limit)
        while text[end - 1].isspace():
            end -= 1
        return end

    def _word_end(self, start: int, limit: int) -> int:
        """The end of the last whole word, unless what comes after it has to be divided anyway."""
        text, ruler = self._text, self._ruler
        if found := _LAST_WORD_END(text, start, limit + 1):
            end = found.end()
            reach = ruler.place_after(ruler.size_before(self._visible_from(end)) + self._size)
            if reach >= self._stop or _SPACE(text, limit, reach + 1):
                return end
        # An accent stays with its letter.
        while limit > start + 1 and unicodedata.category(text[limit])[0] == "M":
            limit -= 1
        return limit

    def _next_start(self, start: int, end: int) -> int:
        """The earliest start of a word within the overlap, or any place in a run with no words."""
        text, ruler = self._text, self._ruler
        if self._overlap:
            place = max(ruler.place_after(ruler.size_before(end) - self._overlap), start + 1)
            if space := _SPACE(text, place - 1, min(end, place + LONGEST_WORD)):
                return self._visible_from(space.end())
            ends_word = text[end : end + 1].isspace()
            if not (ends_word and _SPACE(text, max(end - LONGEST_WORD, 0), end)):
                return self._visible_from(min(place, end))
        return self._visible_from(end)

    def _visible_from(self, place: int) -> int:
        found = _VISIBLE(self._text, place)
        return found.start() if found else self._stop
