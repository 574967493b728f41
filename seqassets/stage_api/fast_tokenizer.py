"""fastokens, for the kinds of tokenizer on which it is known to give the ids of `tokenizers`.

The two libraries run different engines of regular expressions, which disagree on classes as common
as the one for word characters. A sample of each batch is still compared, as a check on the merges.
"""

import json
import time
from typing import Any

import numpy as np

from seqassets.columns.tokens import Flat, flat_rows
from seqassets.stage_api.lost_characters import ids_unless_refused, steps_of
from seqassets.store.hashing import digest
from seqassets.store.layout import Store
from seqassets.store.tokenizers import StoredTokenizer

_CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_CAPITAL, _SMALL = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_WORD, _SIGNS = rf"{_CONTRACTION}|{_LEAD}\p{{L}}+", r" ?[^\s\p{L}\p{N}]+"
KNOWN_PATTERNS = {
    "Llama 3": rf"{_WORD}|\p{{N}}{{1,3}}|{_SIGNS}[\r\n]*|{_SPACES}",
    "Qwen 2": rf"{_WORD}|\p{{N}}|{_SIGNS}[\r\n]*|{_SPACES}",
    "o200k": (
        rf"{_LEAD}{_CAPITAL}*{_SMALL}+{_CONTRACTION}?|{_LEAD}{_CAPITAL}+{_SMALL}*{_CONTRACTION}?"
        rf"|\p{{N}}{{1,3}}|{_SIGNS}[\r\n/]*|{_SPACES}"
    ),
}
"""Besides GPT-2's, which is built in. The tests compare each across Unicode."""
# Only `tokenizers` takes a long s for the s of a contraction.
_LONG_S = "\u017f"

# `tokenizers` is some 30 times as slow, so the sample has to stay a small share of a batch.
_SAMPLE_TEXTS = 12
_SAMPLE_CHARACTERS = 1024
_PROBE = " It's  1234567 e\u0301té,\tÉTÉ\r\n\n  \u00a0\ufb01 漢字 🙂 I'LL x_y=[0.5]; "
_PROBED_TOKENS = 64
_SECONDS_BETWEEN_LOOKS = 5


class FastTokenizer:
    """Encodes with fastokens. One difference turns that off, in every worker and later build."""

    def __init__(self, stored: StoredTokenizer, store: Store) -> None:
        self._reference = stored.backend()
        # It would only add special tokens, and fastokens refuses some kinds, such as RoBERTa's.
        self._reference.post_processor = None
        self._store, self._disabled_flag = store, f"cache/fastokens/{digest(stored.name)}"
        self._next_look = 0.0
        self.warning: str | None = None
        self._fast = None if self._is_disabled() else _load(self._reference.to_str())
        added = list(self._reference.get_added_tokens_decoder().values())[:_PROBED_TOKENS]
        probes = [_PROBE, *(f"a {token.content} b{token.content}c" for token in added)]
        if self._fast and not self._agree(probes):
            self._fast = None

    def encode(self, texts: list[str]) -> Flat:
        if self._fast and self._is_disabled():
            self._fast = None
        if self._fast and (rows := self._with_fastokens(texts)):
            if self._sample_agrees(texts, rows):
                return rows
            self.warning = (
                "fastokens and tokenizers gave different ids, so this store now uses only "
                "tokenizers for this tokenizer. Rows encoded before then were checked by sample."
            )
            self._fast = None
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
        if any(_LONG_S in text and f"'{_LONG_S}" in text for text in texts):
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
    """None for a tokenizer that fastokens does not have, or is not known to get right."""
    from fastokens._native import Tokenizer

    if not _is_known_kind(json.loads(definition)):
        return None
    try:
        return Tokenizer.from_json_str(definition)
    except ValueError:
        return None


def _is_known_kind(definition: dict[str, Any]) -> bool:
    """Whether it is plain BPE on bytes, over text that is cut in a known way."""
    model, steps = definition["model"], steps_of(definition["pre_tokenizer"])
    extras = ("dropout", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback")
    return (
        model["type"] == "BPE"
        and not any(map(model.get, extras))
        and all(step["type"] == "NFC" for step in steps_of(definition["normalizer"]))
        and [step["type"] for step in steps[-1:]] == ["ByteLevel"]
        and all(step["type"] == "Digits" or _is_known_split(step) for step in steps[:-1])
    )


def _is_known_split(step: dict[str, Any]) -> bool:
    is_plain = step["type"] == "Split" and step["behavior"] == "Isolated" and not step["invert"]
    return is_plain and step["pattern"].get("Regex") in KNOWN_PATTERNS.values()


def _equal(first: Flat, second: Flat) -> bool:
    return np.array_equal(first[0], second[0]) and np.array_equal(first[1], second[1])
