"""Cutting a column of text into a column of lists of words."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.stage_api import import_extra
from seqassets.stage_api.columns import Numbers

# spaCy keeps every word that it has seen, so it is started afresh at this many.
_MOST_WORDS = 300_000


class SpacySplitter:
    """spaCy's blank English tokenizer."""

    def __init__(self) -> None:
        self._spacy = import_extra("spacy", "text")
        self._tokenizer = self._new_tokenizer()

    def __call__(self, texts: pa.Array) -> pa.Array:
        if len(self._tokenizer.vocab) > _MOST_WORDS:
            self._tokenizer = self._new_tokenizer()
        tokenizer, spelling = self._tokenizer, [self._spacy.attrs.ORTH]
        # Sources repeat from row to row, and hashes spare a Python object for each word.
        distinct = texts.dictionary_encode()
        rows = [tokenizer(text).to_array(spelling) for text in distinct.dictionary.to_pylist()]
        hashes = pa.array(np.concatenate(rows).ravel()).dictionary_encode()
        words = [tokenizer.vocab.strings[key] for key in hashes.dictionary.to_pylist()]
        offsets = np.cumsum([0, *map(len, rows)], dtype=np.int32)
        lists = pa.ListArray.from_arrays(offsets, pa.array(words, pa.string()).take(hashes.indices))
        return lists.take(distinct.indices)

    def _new_tokenizer(self) -> Any:
        tokenizer = self._spacy.blank("en").tokenizer
        tokenizer.max_cache_size = _MOST_WORDS
        return tokenizer


def on_whitespace(texts: pa.Array) -> pa.Array:
    """As `str.split()`, for texts that are not blank."""
    return pc.utf8_split_whitespace(pc.utf8_trim_whitespace(texts))


def on_spaces(texts: pa.Array) -> pa.Array:
    return pc.split_pattern(texts, " ")


def lowered(texts: pa.Array) -> pa.Array:
    """As `str.lower()`, from which Arrow's own differs on a few letters, such as a final sigma."""
    others = pc.invert(pc.string_is_ascii(texts))
    exact = pa.array([text.lower() for text in texts.filter(others).to_pylist()], texts.type)
    return pc.replace_with_mask(pc.ascii_lower(texts), others, exact)


def sentences(words: pa.Array, chosen: pa.Array) -> tuple[pa.Array, Numbers]:
    """Cut the chosen rows after each run of full stops. Also gives each new row's old number."""
    items, rows = words.flatten(), pc.list_parent_indices(words).to_numpy()
    stops = pc.and_(pc.equal(items, "."), chosen.take(rows)).to_numpy(zero_copy_only=False)
    begins = np.diff(rows, prepend=-1) != 0
    begins[1:] |= stops[:-1] & ~stops[1:]
    starts = np.flatnonzero(begins)
    offsets = np.append(starts, len(items)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, items), rows[starts]
