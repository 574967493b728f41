"""The token ids of words that were seen before, and passages. Built from `native/tokens`."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

_Bytes = NDArray[np.uint8]
_Offsets = NDArray[np.int64]
_Flat = tuple[NDArray[np.int32], _Offsets]

class WordCache:
    """One thread at a time may call it."""

    def __init__(self, ends_word: _Bytes, at_line_breaks: bool, most_bytes: int, /) -> None:
        """`ends_word` says by code point whether a space after that character starts a word."""

    def word_offsets(self, data: _Bytes, offsets: _Offsets, /) -> _Offsets:
        """The offsets that divide the same bytes into words."""

    def encode(
        self,
        data: _Bytes,
        offsets: _Offsets,
        encode_words: Callable[[list[str]], _Flat],
        threads: int,
        by_word: bool = False,
        /,
    ) -> _Flat:
        """`encode_words` is called once, with the words that are new.

        With `by_word`, there is a row of ids for each word of `word_offsets`.
        """

def passages(
    data: _Bytes,
    offsets: _Offsets,
    size: int,
    overlap: int,
    word_starts: _Offsets,
    tokens_before: _Offsets,
    excess: Callable[[int, int], int] | None,
    fitting: _Offsets,
    /,
) -> tuple[_Offsets, _Bytes, _Offsets]:
    """The fields of each `Passage` of native/tokens/passages.h, and their bytes with offsets.

    `excess` is not asked about the pairs of offsets in `fitting`.
    """
