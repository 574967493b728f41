"""The ids of `tokenizers`, by two faster paths, each taken only where it is known to give them.

A tokenizer that encodes each word by itself is asked only for the words that are new. Plain BPE on
bytes is asked through fastokens. That runs another engine of regular expressions, which disagrees
on classes as common as the one for word characters, so only known patterns go to it. A sample of
its work is still compared, as a check on the merges.
"""

import json
import threading
import time
from typing import Any

import numpy as np
import pyarrow as pa

from seqassets import _tokens
from seqassets.columns.tokens import Flat, flat_rows
from seqassets.columns.values import text_bytes
from seqassets.stage_api.lost_characters import Words, ids_unless_refused
from seqassets.stage_api.tokenizer_steps import is_plain_byte_bpe, word_cuts
from seqassets.store.hashing import digest
from seqassets.store.layout import Store
from seqassets.store.tokenizers import StoredTokenizer

# It holds about a million words. When it is full, it starts afresh.
_CACHE_BYTES = 144 << 20

# Only `tokenizers` takes a long s for the s of a contraction.
_LONG_S = "\u017f"

# `tokenizers` is some 30 times as slow, so the sample has to stay a small share of a batch.
_SAMPLE_TEXTS = 12
_SAMPLE_CHARACTERS = 1024
_PROBE = " It's  1234567 e\u0301té,\tÉTÉ\r\n\n  \u00a0\ufb01 漢字 🙂 I'LL x_y=[0.5]; "
_PROBED_TOKENS = 64
_SECONDS_BETWEEN_LOOKS = 5


class FastTokenizer:
    """One difference turns fastokens off, in every worker and later build."""

    def __init__(self, stored: StoredTokenizer, store: Store) -> None:
        self._reference = stored.backend()
        # It would only add special tokens, and fastokens refuses some kinds, such as RoBERTa's.
        self._reference.post_processor = None
        self._store, self._disabled_flag = store, f"cache/fastokens/{digest(stored.name)}"
        self._next_look = 0.0
        self.warning: str | None = None
        spelled = self._reference.to_str()
        definition = json.loads(spelled)
        is_fit = is_plain_byte_bpe(definition) and not self._is_disabled()
        self._fast = _load(spelled) if is_fit else None
        added = list(self._reference.get_added_tokens_decoder().values())[:_PROBED_TOKENS]
        probes = [_PROBE, *(f"a {token.content} b{token.content}c" for token in added)]
        if self._fast and not self._agree(probes):
            self._fast = None
        self._cuts = word_cuts(definition, self._reference)
        self._cache, self._cache_lock = self._empty_cache(), threading.Lock()

    def encode(self, texts: pa.Array, *, by_word: bool = False) -> Flat:
        """`by_word` is for `words`, which has made sure that there is a cache."""
        if self._fast and self._is_disabled():
            self._stop_fastokens()
        if not (cache := self._cache):
            return self._encode_anew(texts.to_pylist())
        with self._cache_lock:
            rows = cache.encode(*text_bytes(texts), self._encode_anew, pa.cpu_count(), by_word)
        # If fastokens was stopped meanwhile, these rows hold words that it had encoded before.
        return rows if cache is self._cache else self.encode(texts, by_word=by_word)

    def words(self, texts: pa.Array) -> Words | None:
        """None if the ids of a word can depend on the other words."""
        if not self._cache:
            return None
        data, offsets = text_bytes(texts)
        edges = self._cache.word_offsets(data, offsets)
        words = pa.LargeStringArray.from_buffers(len(edges) - 1, *map(pa.py_buffer, (edges, data)))
        return Words(words, np.searchsorted(edges, offsets), self.encode(texts, by_word=True))

    def _empty_cache(self) -> _tokens.WordCache | None:
        return _tokens.WordCache(*self._cuts, _CACHE_BYTES) if self._cuts else None

    def _stop_fastokens(self) -> None:
        self._fast, self._cache = None, self._empty_cache()

    def _encode_anew(self, texts: list[str]) -> Flat:
        if not texts:
            return flat_rows([])
        if self._fast and (rows := self._with_fastokens(texts)):
            if self._sample_agrees(texts, rows):
                return rows
            self.warning = (
                "fastokens and tokenizers gave different ids, so this store now uses only "
                "tokenizers for this tokenizer. Rows encoded before then were checked by sample."
            )
            self._stop_fastokens()
            self._store.storage.put(self._disabled_flag, self.warning.encode())
        return self._with_tokenizers(texts)

    def _is_disabled(self) -> bool:
        if time.monotonic() < self._next_look:
            return False
        # A request to a bucket can take as long as a batch does.
        self._next_look = time.monotonic() + (_SECONDS_BETWEEN_LOOKS if self._store.url else 0)
        return self._store.storage.get(self._disabled_flag) is not None

    def _with_tokenizers(self, texts: list[str]) -> Flat:
        try:
            encodings = self._reference.encode_batch_fast(texts, add_special_tokens=False)
        except Exception:  # `tokenizers` has no class of error.
            return flat_rows([ids_unless_refused(self._reference, text) or [] for text in texts])
        return flat_rows([encoding.ids for encoding in encodings])

    def _with_fastokens(self, texts: list[str]) -> Flat | None:
        assert self._fast
        if f"'{_LONG_S}" in " ".join(texts):
            return None
        try:
            ids, offsets = self._fast.encode_batch_flat(texts)
        except ValueError:  # Its regular expressions have limits that a strange text can reach.
            return None
        return np.frombuffer(ids, "<i4"), np.frombuffer(offsets, "<i8")

    def _sample_agrees(self, texts: list[str], rows: Flat) -> bool:
        ids, offsets = rows
        if len(offsets) != len(texts) + 1:
            return False
        spread = np.linspace(0, len(texts) - 1, _SAMPLE_TEXTS).astype(int).tolist()
        # The text with the most ids to a character is the least like those already compared.
        sizes = np.fromiter(map(len, texts), np.int64, len(texts))
        chosen = sorted({*spread, int(np.argmax(np.diff(offsets) / (sizes + 16)))})
        whole = [n for n in chosen if sizes[n] <= _SAMPLE_CHARACTERS]
        given = flat_rows([ids[offsets[n] : offsets[n + 1]].tolist() for n in whole])
        excerpts = [
            texts[n][sizes[n] // 2 :][:_SAMPLE_CHARACTERS] for n in chosen if n not in whole
        ]
        return _equal(given, self._with_tokenizers([texts[n] for n in whole])) and self._agree(
            excerpts
        )

    def _agree(self, texts: list[str]) -> bool:
        rows = self._with_fastokens(texts)
        return rows is not None and _equal(rows, self._with_tokenizers(texts))


def _load(definition: str) -> Any:
    """None for a tokenizer that fastokens does not have."""
    from fastokens._native import Tokenizer

    try:
        return Tokenizer.from_json_str(definition)
    except ValueError:
        return None


def _equal(first: Flat, second: Flat) -> bool:
    return np.array_equal(first[0], second[0]) and np.array_equal(first[1], second[1])
