"""Which of `quality`'s limits hold for a page that is not in English."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from seqassets.stage_api import Settings


class Writing(NamedTuple):
    """Languages that are written alike."""

    changed: dict[str, dict[str, Any]]
    """By rule set, the defaults that differ from those for English."""
    is_unspaced: bool = False

    def limits(self, name: str, rules: Settings) -> dict[str, Any]:
        """A rule set's settings for these pages. One that the user changed holds for every page."""
        given = rules.model_dump(exclude_defaults=True)
        changed = dict(self.changed.get(name, {}))
        if "stop_words" in given:
            changed.pop("min_stop_words", None)
        return rules.model_dump() | changed | given


# The mean word has under 3 characters in much Korean, and over 10 in much Malayalam. Where one long
# word does the work of several English ones, punctuation is also a larger share of the words.
_WORDS = {
    "min_stop_words": None,
    "min_word_length": None,
    "max_word_length": None,
    "min_alphabetic_words": 0.65,
}
_EAST_ASIAN: dict[str, dict[str, Any]] = {
    "gopher": _WORDS,
    "c4": {"max_word_length": None},
    "fineweb": {"short_line_length": 10},
}
_UNPUNCTUATED: dict[str, dict[str, Any]] = {
    "gopher": _WORDS,
    "c4": {"max_word_length": None, "min_sentences": None},
    "fineweb": {"min_punctuated_lines": None},
}

ENGLISH = Writing({})
WRITINGS = [
    ENGLISH,
    Writing({"gopher": _WORDS}),
    Writing(_EAST_ASIAN, is_unspaced=True),
    Writing(_UNPUNCTUATED, is_unspaced=True),
]
# By the number of a writing, its scripts. Thai and its neighbours end sentences with a space.
_SCRIPTS = {
    2: r"\p{Han}\p{Hiragana}\p{Katakana}",
    3: r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}",
}


def writings_of(texts: pa.Array, languages: pa.Array) -> NDArray[np.int8]:
    """For each page, its place in `WRITINGS`. A page of no known language counts as English."""
    is_english = pc.match_substring_regex(languages, r"(?i)^(en|eng|english)?($|[-_])")
    writings = np.asarray(pc.invert(is_english.fill_null(True))).astype(np.int8)
    others = np.flatnonzero(writings)
    texts = texts.take(others).fill_null("")
    lengths = np.asarray(pc.utf8_length(texts))
    for number, scripts in _SCRIPTS.items():
        rest = np.asarray(pc.utf8_length(pc.replace_substring_regex(texts, f"[{scripts}]+", "")))
        writings[others[4 * (lengths - rest) > lengths]] = number
    return writings
