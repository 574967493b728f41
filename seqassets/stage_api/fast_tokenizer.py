"""fastokens, trusted only while a sample of each batch equals what `tokenizers` gives."""

from typing import Any

import numpy as np

from seqassets.columns.tokens import Flat, flat_rows
from seqassets.store.durable import write_file
from seqassets.store.hashing import digest
from seqassets.store.layout import Store
from seqassets.store.tokenizers import StoredTokenizer

# `tokenizers` is some 30 times as slow, so the sample has to stay a small share of a batch.
_SAMPLE_TEXTS = 12
_SAMPLE_CHARACTERS = 1024
_PROBE = " It's  1234567 e\u0301té,\tÉTÉ\r\n\n  \u00a0\ufb01 漢字 🙂 I'LL x_y=[0.5]; "
_PROBED_TOKENS = 64


class FastTokenizer:
    """Encodes with fastokens. One difference turns that off, in every worker and later build."""

    def __init__(self, stored: StoredTokenizer, store: Store) -> None:
        self._reference = stored.backend()
        # It would only add special tokens, and fastokens refuses some kinds, such as RoBERTa's.
        self._reference.post_processor = None
        self._disabled_flag = store.cache("fastokens") / digest(stored.name)
        self.warning: str | None = None
        self._fast = None if self._disabled_flag.exists() else _load(self._reference.to_str())
        added = list(self._reference.get_added_tokens_decoder().values())[:_PROBED_TOKENS]
        probes = [_PROBE, *(f"a {token.content} b{token.content}c" for token in added)]
        if self._fast and not self._agree(probes):
            self._fast = None

    def encode(self, texts: list[str]) -> Flat:
        if (
            self._fast
            and not self._disabled_flag.exists()
            and (rows := self._with_fastokens(texts))
        ):
            if self._sample_agrees(texts, rows):
                return rows
            self.warning = (
                "fastokens and tokenizers gave different ids, so this store now uses only "
                "tokenizers for this tokenizer. Rows encoded before then were checked by sample."
            )
            write_file(self._disabled_flag, self.warning)
        return self._with_tokenizers(texts)

    def _with_tokenizers(self, texts: list[str]) -> Flat:
        encodings = self._reference.encode_batch_fast(texts, add_special_tokens=False)
        return flat_rows([encoding.ids for encoding in encodings])

    def _with_fastokens(self, texts: list[str]) -> Flat | None:
        assert self._fast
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
    """None for the kinds that fastokens does not have, such as WordPiece and Unigram."""
    from fastokens._native import Tokenizer

    try:
        return Tokenizer.from_json_str(definition)
    except ValueError:
        return None


def _equal(first: Flat, second: Flat) -> bool:
    return np.array_equal(first[0], second[0]) and np.array_equal(first[1], second[1])
