"""How far apart the places in a text are, in characters or in tokens."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.stage_api import PretrainedTokenizer
from seqassets.stage_api.columns import Numbers

LONGEST_WORD = 32
"""A longer run of characters is no word, but a sequence or a script that has no spaces."""

_WORDS_AT_ONCE = 1 << 18


class Ruler:
    """Measures a text in characters."""

    def size_before(self, place: int) -> int:
        return place

    def place_after(self, size: int) -> int:
        """The last place that has no more than `size` before it. It may lie past the end."""
        return size


class TokenRuler(Ruler):
    """Measures a text by the tokens of its words, which within a word are spread evenly.

    This is an estimate, since a passage's first word loses its space and a cut can divide a word.
    """

    def __init__(self, places: Numbers, sizes: Numbers) -> None:
        """Both rise from 0: where each word starts, and the tokens before it; then the totals."""
        # A memoryview gives plain ints, which `bisect` compares far faster than NumPy's.
        self._places, self._sizes = places.data, sizes.data
        self._words = len(places) - 1

    def size_before(self, place: int) -> int:
        places, sizes = self._places, self._sizes
        word = bisect_right(places, place) - 1
        if word == self._words or (length := places[word + 1] - places[word]) <= LONGEST_WORD:
            return sizes[word]
        return sizes[word] + (sizes[word + 1] - sizes[word]) * (place - places[word]) // length

    def place_after(self, size: int) -> int:
        places, sizes = self._places, self._sizes
        word = bisect_right(sizes, max(size, 0)) - 1
        if word == self._words:
            return places[word]
        length, tokens = places[word + 1] - places[word], sizes[word + 1] - sizes[word]
        return places[word] + length * (size - sizes[word]) // tokens


class TokenCounter:
    """Counts tokens, without the special ones that go around a text."""

    def __init__(self, tokenizer: PretrainedTokenizer) -> None:
        self._tokenizer = tokenizer
        # Llama 2's kind of tokenizer gives a word one more token by itself than within a text.
        first, second, both = self.counts(["a", " a", "a a"]).tolist()
        self._surplus = first + second - both

    def counts(self, texts: list[str] | pa.Array) -> Numbers:
        return np.diff(self._tokenizer.encode(texts)[1])

    def rulers(self, texts: pa.Array) -> Iterator[Ruler]:
        """One for each of the texts, of which none is empty."""
        words, firsts = _words(texts)
        places, sizes = np.zeros((2, len(words) + 1), np.int64)
        np.cumsum(pc.utf8_length(words).to_numpy(), out=places[1:])
        for start in range(0, len(words), _WORDS_AT_ONCE):
            some = slice(start, start + _WORDS_AT_ONCE)
            sizes[1:][some] = np.maximum(self.counts(words[some]) - self._surplus, 0)
        np.cumsum(sizes, out=sizes)
        for first, last in pairwise(firsts.tolist()):
            own = slice(first, last + 1)
            yield TokenRuler(places[own] - places[first], sizes[own] - sizes[first])


def _words(texts: pa.Array) -> tuple[pa.Array, Numbers]:
    """The texts' words, each with the spaces before it, and the number of each text's first."""
    texts = texts.cast(pa.large_string())
    _, offsets, data = texts.buffers()
    edges = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)
    data, edges = data[edges[0] : edges[-1]], edges - edges[0]
    is_space = np.frombuffer(data, np.uint8) <= ord(" ")
    starts_word = np.empty(len(data) + 1, np.bool_)
    np.greater(is_space[1:], is_space[:-1], out=starts_word[1:-1])
    starts_word[edges] = True
    starts = np.flatnonzero(starts_word)
    words = pa.LargeStringArray.from_buffers(len(starts) - 1, pa.py_buffer(starts), data)
    return words, starts.searchsorted(edges)
