"""The token ids of words that were seen before. Built from `native/tokens`."""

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
        /,
    ) -> _Flat:
        """`encode_words` is called once, with the words that are new."""
