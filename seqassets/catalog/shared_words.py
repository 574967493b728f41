"""A text, shortened to show where it agrees with another and where it does not."""

import re
import unicodedata
from bisect import bisect_left
from collections import defaultdict, deque
from functools import cache
from itertools import groupby
from typing import NamedTuple

from seqassets.wording import counted

# Thai, Lao, Burmese, Khmer, Japanese and Chinese have no spaces, so each character is a word.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30ff\u3400-\u9fff"
# A hyphen inside a word is no operator.
_OPERATOR = r"[+*/=<>^%&|~]|(?<![^\W\d])-|-(?![^\W\d])"
_KEPT_AT_EACH_END = {"plain": 10, "marked": 40}
_CHARACTERS = 1200
_SPACES = re.compile(r"\s+", re.ASCII)
_SEQUENCE = re.compile(r"[A-Za-z*-]{20,}")
_IN_PLACE, _MOVED, _REPEATED, _ABSENT = range(4)
_CHANGES = {_MOVED: "moved", _REPEATED: "repeated"}


class Piece(NamedTuple):
    kind: str
    """`plain`, `marked`, or `gap` for a note of what is left out."""
    text: str
    change: str = ""
    """For marked words that the other text has too: `moved` or `repeated`."""


def compared(text: str, other: str, ngram: int, *, marks_shared: bool) -> list[Piece]:
    """Marks the words that lie in an n-gram of both texts, or else all that are not in place."""
    text = _SPACES.sub(" ", text).strip()
    # A protein is one long word, whose letters are then compared.
    is_sequence = all(map(_SEQUENCE.fullmatch, (text, other.strip())))
    pattern = re.compile(r"\S") if is_sequence else _word_pattern()
    words = list(pattern.finditer(text))
    own = _ngrams([word[0] for word in words], ngram)
    fates = _fates(own, _ngrams(pattern.findall(other), ngram))
    if marks_shared:
        fates = [_ABSENT if fate == _ABSENT else _IN_PLACE for fate in fates]
    # A word takes the best fate of the n-grams that it lies in.
    of_words = [min(fates[max(at - ngram + 1, 0) : at + 1]) for at in range(len(words))]
    pieces, done = [], 0
    for fate, pairs in groupby(zip(words, of_words, strict=True), key=lambda pair: pair[1]):
        run = [word for word, _ in pairs]
        pieces.append(Piece("plain", text[done : run[0].start()]))
        kind = "marked" if (fate == _IN_PLACE) == marks_shared else "plain"
        pieces += _folded(
            kind, _CHANGES.get(fate, ""), text, run, "letter" if is_sequence else "word"
        )
        done = run[-1].end()
    return _shortened([*pieces, Piece("plain", text[done:])])


def _fates(own: list[tuple[str, ...]], theirs: list[tuple[str, ...]]) -> list[int]:
    """Each n-gram is paired with an unused copy. The longest run of pairs in order is in place."""
    unused: dict[tuple[str, ...], deque[int]] = defaultdict(deque)
    for place, gram in enumerate(theirs):
        unused[gram].append(place)
    fates = [_REPEATED if gram in unused else _ABSENT for gram in own]
    # For each length of run: the lowest place in the other text at which one ends, and its n-gram.
    ends: list[int] = []
    lasts, before = [-1], {}
    for number, gram in enumerate(own):
        if places := unused.get(gram):
            fates[number] = _MOVED
            length = bisect_left(ends, place := places.popleft())
            ends[length : length + 1], lasts[length + 1 : length + 2] = [place], [number]
            before[number] = lasts[length]
    number = lasts[-1]
    while number >= 0:
        fates[number], number = _IN_PLACE, before[number]
    return fates


@cache
def _word_pattern() -> re.Pattern[str]:
    """Nearly the words that the stages compare. `re` has no class for marks or for symbols."""
    kinds = [(chr(code), unicodedata.category(chr(code))) for code in range(0x80, 0x20000)]
    marks = "".join(character for character, kind in kinds if kind.startswith("M"))
    symbols = "".join(character for character, kind in kinds if kind in ("Sm", "Sc", "So"))
    # A mark must not divide a flag, or an emoji with its skin tone and the emoji joined to it.
    flag, tail = "[\U0001f1e6-\U0001f1ff]{2}", f"[{marks}\U0001f3fb-\U0001f3ff]|\u200d[{symbols}]"
    single = rf"(?:(?=\w)[{_UNSPACED}]|{flag}|[{symbols}]|{_OPERATOR})(?:{tail})*"
    return re.compile(rf"{single}|(?:[^\W_{_UNSPACED}][{marks}]*)+")


def _ngrams(words: list[str], size: int) -> list[tuple[str, ...]]:
    """A text shorter than `size` is one n-gram."""
    lower = [unicodedata.normalize("NFKD", word).casefold() for word in words]
    return [tuple(lower[start : start + size]) for start in range(max(len(lower) - size + 1, 1))]


def _folded(kind: str, change: str, text: str, run: list[re.Match[str]], unit: str) -> list[Piece]:
    """A long run of words loses its middle."""
    kept = _KEPT_AT_EACH_END[kind]
    if len(run) <= 3 * kept:
        return [Piece(kind, text[run[0].start() : run[-1].end()], change)]
    return [
        Piece(kind, text[run[0].start() : run[kept - 1].end()], change),
        Piece("gap", counted(len(run) - 2 * kept, unit)),
        Piece(kind, text[run[-kept].start() : run[-1].end()], change),
    ]


def _shortened(pieces: list[Piece]) -> list[Piece]:
    shown: list[Piece] = []
    room = _CHARACTERS
    for piece in (piece for piece in pieces if piece.text):
        if piece.kind != "gap" and len(piece.text) > room:
            start = piece.text[:room].rstrip()
            return [*shown, *[piece._replace(text=start)] * bool(start), Piece("gap", "more")]
        shown.append(piece)
        room = max(room - len(piece.text), 0)
    return shown
