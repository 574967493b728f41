"""The settings of each of `quality`'s rule sets, and which of them differ outside English.

A limit of null turns its rule off.
"""

from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

from seqassets.stage_api import Settings
from seqassets.stage_api.columns import Numbers
from seqassets.stages.curation.stop_words import main_code, stop_words_of

Share = Annotated[float | None, Field(ge=0, le=1)]
Ratio = Annotated[float | None, Field(ge=0, allow_inf_nan=False)]
Count = Annotated[int | None, Field(ge=0)]


class GopherRepetition(Settings):
    """How much of a page may repeat. The n-grams' limits are shares of its characters."""

    max_duplicate_paragraphs: Share = 0.3
    max_duplicate_paragraph_characters: Share = 0.2
    max_duplicate_lines: Share = 0.3
    max_duplicate_line_characters: Share = 0.2
    max_top_2_gram: Ratio = 0.2
    max_top_3_gram: Ratio = 0.18
    max_top_4_gram: Ratio = 0.16
    max_duplicate_5_grams: Share = 0.15
    max_duplicate_6_grams: Share = 0.14
    max_duplicate_7_grams: Share = 0.13
    max_duplicate_8_grams: Share = 0.12
    max_duplicate_9_grams: Share = 0.11
    max_duplicate_10_grams: Share = 0.1


class Gopher(Settings):
    """What a page's words must be like for it to count as prose."""

    min_words: Count = 50
    max_words: Count = 100_000
    min_word_length: Ratio = 3
    """Of the mean word, in characters."""
    max_word_length: Ratio = 10
    max_hashes: Ratio = 0.1
    """For each word."""
    max_ellipses: Ratio = 0.1
    max_bullet_lines: Share = 0.9
    max_ellipsis_lines: Share = 0.3
    min_alphabetic_words: Share = 0.8
    """The share of words with a letter. A punctuation mark counts as a word without one."""
    min_stop_words: Count = 2
    """How many different ones of `stop_words` must occur."""
    stop_words: list[str] = ["the", "be", "to", "of", "and", "that", "have", "with"]
    stop_words_by_language: dict[str, list[str]] = {}
    """By code, the words of languages that have no list built in. With [], a page needs none."""

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if len(set(self.stop_words)) != len(self.stop_words):
            raise ValueError("stop_words: has a word twice. Remove one")
        lists = [self.stop_words, *filter(None, self.stop_words_by_language.values())]
        if min(len(set(words)) for words in lists) < (self.min_stop_words or 0):
            raise ValueError("no page can have min_stop_words: of so few stop_words. Lower it")
        for name in ("words", "word_length"):
            least, most = getattr(self, f"min_{name}"), getattr(self, f"max_{name}")
            if None not in (least, most) and least > most:
                raise ValueError(f"min_{name}: is above max_{name}:, so no page could pass")
        return self

    def stop_words_for(self, language: str) -> list[str] | None:
        """Those that a page in this language is searched for, or None if they are not known."""
        code, own = main_code(language), self.stop_words_by_language
        for name in (language, *(name for name in own if main_code(name) == code)):
            if name in own:
                return own[name]
        is_given = "stop_words" in self.model_dump(exclude_defaults=True)
        if is_given or code == "en" or not self.min_stop_words:
            return self.stop_words
        return stop_words_of(language) or None


class C4(Settings):
    """Which lines are taken out of a page, and which pages go."""

    max_word_length: Count = 1000
    """A line with a longer word is removed."""
    min_line_words: Count = 3
    citations: bool = True
    """Remove [12], [edit] and [citation needed]."""
    end_punctuation: bool = False
    """Remove lines that do not end like a sentence. C4 does, and FineWeb does not."""
    javascript: bool = True
    """Remove lines with that word."""
    policy: bool = True
    """Remove lines about cookies, a privacy policy or terms of use."""
    lorem_ipsum: bool = True
    """Set aside pages with those words."""
    curly_bracket: bool = True
    """Set aside pages with a {."""
    min_sentences: Count = 5


class FineWeb(Settings):
    """What a page's lines must be like for it not to count as a list or a menu."""

    min_punctuated_lines: Share = 0.12
    max_short_lines: Share = 0.67
    short_line_length: int = Field(30, ge=0, le=1_000_000)
    max_duplicate_line_characters: Share = 0.01
    max_newlines: Ratio = 0.3
    """For each word."""


class Dclm(Settings):
    """Which lines and phrases DCLM takes out of a page, after RefinedWeb, and how much may go."""

    max_uppercase: Share = 0.5
    """A line with a larger share of capitals among its characters is removed."""
    numeric: bool = True
    """Remove lines of nothing but digits."""
    counters: bool = True
    """Remove lines such as "3 likes"."""
    min_line_words: Count = 2
    phrases: bool = True
    """Remove "Sign-in", "Read more..." and "items in cart" from lines of up to ten words."""
    max_removed_words: Share = 0.05
    """A page that loses a larger share of its words is set aside."""


class Writing(NamedTuple):
    """Languages that are written alike."""

    changed: dict[str, dict[str, Any]]
    """By rule set, the defaults that differ from those for English."""
    is_unspaced: bool = False

    def limits(self, name: str, rules: Settings, language: str) -> dict[str, Any]:
        """A rule set's settings for these pages. One that the user changed holds for every page."""
        given = rules.model_dump(exclude_defaults=True)
        limits = rules.model_dump() | self.changed.get(name, {}) | given
        if isinstance(rules, Gopher):
            limits["stop_words"] = rules.stop_words_for(language)
            limits["min_stop_words"] = rules.min_stop_words if limits["stop_words"] else None
            # Korean has spaces, but joins its particles to the word before.
            if self.is_unspaced or main_code(language) == "ko":
                limits["joined_stop_words"] = True
        return limits


# The mean word has under 3 characters in much Korean, and over 10 in much Malayalam. Where one long
# word does the work of several English ones, punctuation is also a larger share of the words.
_WORDS = {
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

WRITINGS = [
    Writing({}),
    Writing({"gopher": _WORDS}),
    Writing(_EAST_ASIAN, is_unspaced=True),
    Writing(_UNPUNCTUATED, is_unspaced=True),
]
# By the number of a writing, its scripts. Thai and its neighbours end sentences with a space.
_SCRIPTS = {
    2: r"\p{Han}\p{Hiragana}\p{Katakana}",
    3: r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}",
}


def writings_of(texts: pa.Array, language: str) -> Numbers:
    """For each page in this language, its place in `WRITINGS`."""
    if main_code(language) == "en":
        return np.zeros(len(texts), np.int64)
    writings, texts = np.ones(len(texts), np.int64), texts.fill_null("")
    lengths = np.asarray(pc.utf8_length(texts))
    for number, scripts in _SCRIPTS.items():
        rest = np.asarray(pc.utf8_length(pc.replace_substring_regex(texts, f"[{scripts}]+", "")))
        writings[4 * (lengths - rest) > lengths] = number
    return writings
