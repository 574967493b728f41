"""Cutting texts into passages. native/tokens/passages.cpp chooses the places, given the sizes."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets import _tokens
from seqassets.stage_api import PretrainedTokenizer
from seqassets.stage_api.columns import Numbers, text_bytes

_NONE = np.empty(0, np.int64)
_NATIVE_FIELDS = 8


class Passages(NamedTuple):
    """Those of several texts. After `texts`, these are the fields of the native `Passage`."""

    texts: pa.Array
    rows: Numbers
    first_bytes: Numbers
    stop_bytes: Numbers
    starts: Numbers
    ends: Numbers
    first_lines: Numbers
    last_lines: Numbers
    text_lines: Numbers

    @staticmethod
    def of(fields: Numbers, data: NDArray[np.uint8], offsets: Numbers) -> "Passages":
        columns = fields.reshape(-1, _NATIVE_FIELDS).T.copy()
        return Passages(_as_texts(data, offsets), *columns)


class Cutter:
    """Sizes are in tokens, without the special ones around a text, or else in characters."""

    def __init__(self, tokenizer: PretrainedTokenizer | None, size: int, overlap: int) -> None:
        self._tokenizer, self._size, self._overlap = tokenizer, size, overlap

    def cut(self, texts: pa.Array) -> Passages:
        """A blank text gives none, and nor does one with a character that is over the size."""
        data, offsets = text_bytes(texts)
        cut = partial(_tokens.passages, data, offsets, self._size, self._overlap)
        if not self._tokenizer:
            return Passages.of(*cut(_NONE, _NONE, None, _NONE))
        # The words' tokens give only an estimate, so each passage is then encoded by itself.
        words = self._word_sizes(self._tokenizer, data, offsets)
        found = Passages.of(*cut(*words, None, _NONE))
        fits = self._counts(found.texts) <= self._size
        if fits.all():
            return found

        def excess(start: int, stop: int) -> int:
            return int(self._counts(_as_texts(data, np.array([start, stop])))[0]) - self._size

        # A passage that gets shorter moves the next few, and most others come out as before.
        fitting = np.stack([found.first_bytes, found.stop_bytes], axis=1)[fits]
        return Passages.of(*cut(*words, excess, fitting.ravel()))

    def _counts(self, texts: pa.Array) -> Numbers:
        assert self._tokenizer
        return np.diff(self._tokenizer.encode(texts)[1])

    def _word_sizes(
        self, tokenizer: PretrainedTokenizer, data: NDArray[np.uint8], offsets: Numbers
    ) -> tuple[Numbers, Numbers]:
        """Where each word starts, with the spaces before it, and the tokens that come before it."""
        if known := tokenizer.words(_as_texts(data, offsets)):
            return np.frombuffer(known.words.buffers()[1], np.int64), known.ids[1]
        is_space, starts_word = data <= ord(" "), np.empty(len(data) + 1, np.bool_)
        np.greater(is_space[1:], is_space[:-1], out=starts_word[1:-1])
        starts_word[offsets] = True
        starts = np.flatnonzero(starts_word)
        words = _as_texts(data, starts).dictionary_encode()
        # Llama 2's kind of tokenizer gives a word one more token by itself than within a text.
        first, second, both = self._counts(pa.array(["a", " a", "a a"]))
        counts = np.maximum(self._counts(words.dictionary) - (first + second - both), 0)
        return starts, np.append(0, counts[words.indices.to_numpy()].cumsum())


def _as_texts(data: NDArray[np.uint8], offsets: Numbers) -> pa.Array:
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, *map(pa.py_buffer, (offsets, data)))
