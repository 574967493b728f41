"""A text, shortened to show where it agrees with another and where it does not."""

import re
import unicodedata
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


class Piece(NamedTuple):
    kind: str
    """`plain`, `marked`, or `gap` for a note of what is left out."""
    text: str


def compared(text: str, other: str, ngram: int, *, marks_shared: bool) -> list[Piece]:
    """Marks the words that lie in an n-gram of both texts, or else the words that do not."""
    text = " ".join(text.split())
    words = list(_word_pattern().finditer(text))
    theirs = set(_ngrams(_word_pattern().findall(other), ngram))
    is_shared = [False] * len(words)
    for start, gram in enumerate(_ngrams([word[0] for word in words], ngram)):
        if gram in theirs:
            is_shared[start : start + len(gram)] = [True] * len(gram)
    pieces, done = [], 0
    for shared, pairs in groupby(zip(words, is_shared, strict=True), key=lambda pair: pair[1]):
        run = [word for word, _ in pairs]
        pieces.append(Piece("plain", text[done : run[0].start()]))
        pieces += _folded("marked" if shared == marks_shared else "plain", text, run)
        done = run[-1].end()
    return _shortened([*pieces, Piece("plain", text[done:])])


@cache
def _word_pattern() -> re.Pattern[str]:
    """Nearly the words that the stages compare. `re` has no class for marks or for symbols."""
    kinds = [(chr(code), unicodedata.category(chr(code))) for code in range(0x80, 0x20000)]
    marks = "".join(character for character, kind in kinds if kind.startswith("M"))
    symbols = "".join(character for character, kind in kinds if kind in ("Sm", "Sc", "So"))
    single = rf"(?:(?=\w)[{_UNSPACED}]|[{symbols}]|{_OPERATOR})[{marks}]*"
    return re.compile(rf"{single}|(?:[^\W_{_UNSPACED}][{marks}]*)+")


def _ngrams(words: list[str], size: int) -> list[tuple[str, ...]]:
    """A text shorter than `size` is one n-gram."""
    lower = [unicodedata.normalize("NFKD", word).casefold() for word in words]
    return [tuple(lower[start : start + size]) for start in range(max(len(lower) - size + 1, 1))]


def _folded(kind: str, text: str, run: list[re.Match[str]]) -> list[Piece]:
    """A long run of words loses its middle."""
    kept = _KEPT_AT_EACH_END[kind]
    if len(run) <= 3 * kept:
        return [Piece(kind, text[run[0].start() : run[-1].end()])]
    return [
        Piece(kind, text[run[0].start() : run[kept - 1].end()]),
        Piece("gap", counted(len(run) - 2 * kept, "word")),
        Piece(kind, text[run[-kept].start() : run[-1].end()]),
    ]


def _shortened(pieces: list[Piece]) -> list[Piece]:
    shown: list[Piece] = []
    room = _CHARACTERS
    for piece in (piece for piece in pieces if piece.text):
        if piece.kind != "gap" and len(piece.text) > room:
            start = piece.text[:room].rstrip()
            return [*shown, *[Piece(piece.kind, start)] * bool(start), Piece("gap", "more")]
        shown.append(piece)
        room = max(room - len(piece.text), 0)
    return shown
