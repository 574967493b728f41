"""Doing to rows of ids what sentence-transformers does to texts: adding a prompt, and cutting."""

from itertools import takewhile
from operator import eq

import numpy as np
from numpy.typing import NDArray

from seqassets.encoder.batches import TokenRows
from seqassets.stage_api import SeqassetsError, StoredTokenizer
from seqassets.stage_api.columns import Numbers, flat_rows
from seqassets.stages.embeddings.own_tokenizer import OwnTokenizer

# So many of a row's tokens are encoded again behind the prompt. If fewer than the second number
# come out unchanged at the end, the prompt may reach further, and the whole row is.
_HEAD, _UNCHANGED = 16, 8


class SentenceInputs:
    """Works with the model's own tokenizer, and so needs no text. Messages call it `model`."""

    def __init__(self, tokenizer: OwnTokenizer, model: str, lowers_case: bool) -> None:
        if not tokenizer.exists:
            raise SeqassetsError(
                f"{model} has no tokenizer, which a prompt, windows, pooling: residues and the "
                "settings of sentence-transformers need. Save it with the model, or set pooling: "
                "mean and no prompt: or long: to embed the ids as they are."
            )
        self._tokenizer, self._model, self._lowers_case = tokenizer, model, lowers_case
        self._prefix, self._suffix = tokenizer.special_ends()

    def prompt_length(self, prompt: str) -> int:
        """As sentence-transformers counts it: with all special tokens but a last one."""
        ids = self._prefix + self._encode([self._cased(prompt)])[0] + self._suffix
        return len(ids) - (ids[-1] in self._tokenizer.loaded.all_special_ids)

    def prompt_ids(self, prompt: str) -> list[int]:
        """Without its last space, which in many tokenizers belongs to the text's first word."""
        return self._encode([self._cased(prompt).rstrip()])[0]

    def special_counts(self, tokens: TokenRows) -> tuple[Numbers, Numbers]:
        """How many special tokens each row has before its text, and how many after it."""
        openings = _has_at(tokens, self._prefix, tokens.offsets[:-1])
        closings = _has_at(tokens, self._suffix, tokens.offsets[1:] - len(self._suffix))
        return len(self._prefix) * openings, len(self._suffix) * closings

    def with_prompt(self, tokens: TokenRows, prompt: str, *, once: bool) -> TokenRows:
        """The ids of each row's text behind the prompt. With `once`, not if it starts with it."""
        prompt, ends = self._cased(prompt), tokens.offsets[1:]
        openings, closings = self.special_counts(tokens)
        starts = tokens.offsets[:-1] + openings
        is_due = tokens.lengths > 0
        if once and (own := self.prompt_ids(prompt)):
            is_due &= ~_has_at(tokens, own, starts)
        due = np.flatnonzero(is_due)
        if not len(due):
            return tokens
        bodies = [tokens.ids[a:b] for a, b in zip(starts[due], (ends - closings)[due], strict=True)]
        dropped, added = zip(*self._seams(prompt, bodies, _HEAD), strict=True)
        new_ids, new_offsets = flat_rows(added)
        # A row is three ranges: its opening, its new ids (put after all old ones) and its rest.
        firsts = np.stack([tokens.offsets[:-1], np.zeros_like(starts), starts], axis=1)
        counts = np.stack([openings, np.zeros_like(starts), ends - starts], axis=1)
        firsts[due, 1], counts[due, 1] = len(tokens.ids) + new_offsets[:-1], np.diff(new_offsets)
        firsts[due, 2] += dropped
        counts[due, 2] -= dropped
        types = None if tokens.types is None else np.pad(tokens.types, (0, len(new_ids)))
        joined = TokenRows(np.concatenate([tokens.ids, new_ids]), tokens.offsets, types)
        return joined.splice(firsts, counts)

    def cut(self, tokens: TokenRows, limit: int) -> TokenRows:
        """Rows of at most `limit` tokens, cut on the tokenizer's side, within the special ones."""
        starts, ends, lengths = tokens.offsets[:-1], tokens.offsets[1:], tokens.lengths
        if tokens.types is not None and tokens.types[ends[lengths > limit] - 1].any():
            raise SeqassetsError(
                f"A pair of texts has more than the {limit} tokens at which sentence-transformers "
                f"cuts for {self._model}. Set this on the tokenize stage:\n  max_length: {limit}"
            )
        kept = np.minimum(lengths, limit)
        openings, closings = self.special_counts(tokens)
        front = openings if self._tokenizer.cuts_left() else kept - closings
        firsts = np.stack([starts, ends - (kept - front)], axis=1)
        return tokens.splice(firsts, np.stack([front, kept - front], axis=1))

    def refuse_capitals(self, tokens: TokenRows, maker: StoredTokenizer | None) -> None:
        """Ids cannot be lower-cased, since a capital may have made a whole word unknown."""
        normalizer = maker.backend().normalizer if maker else None
        if normalizer and "A" not in normalizer.normalize_str("A"):
            return
        ids = np.setdiff1d(tokens.ids, list(self._tokenizer.loaded.added_tokens_decoder))
        pieces = self._tokenizer.loaded.batch_decode(ids[:, None].tolist()) if len(ids) else []
        if piece := next((piece for piece in pieces if piece != piece.lower()), None):
            raise SeqassetsError(
                f"sentence-transformers lower-cases each text for {self._model}, but a row has the "
                f"token {piece!r}. Make the ids in a tokenize stage with this setting:\n"
                f"  tokenizer: {self._model}"
            )

    def _seams(
        self, prompt: str, bodies: list[NDArray[np.integer]], head: int | None
    ) -> list[tuple[int, list[int]]]:
        """For each row, how many of its first ids go, and which take their place.

        The prompt's ids cannot just be put in front: its last space belongs to the text's first
        word in many tokenizers. So the row's start is decoded, and encoded with and without it.
        """
        heads = [body[:head].tolist() for body in bodies]
        texts = self._tokenizer.loaded.batch_decode(heads, clean_up_tokenization_spaces=False)
        alone, behind = self._encode(texts), self._encode([prompt + text for text in texts])
        seams = []
        for body, old, new in zip(bodies, alone, behind, strict=True):
            same = sum(takewhile(bool, map(eq, reversed(old), reversed(new))))
            gone = old[: len(old) - same]
            if gone and head and len(body) > head and same < _UNCHANGED:
                seams += self._seams(prompt, [body], None)
            elif gone == body[: len(gone)].tolist():
                seams.append((len(gone), new[: len(new) - same]))
            else:
                raise SeqassetsError(
                    f"Cannot put the prompt {prompt!r} before a row whose ids the tokenizer of "
                    f"{self._model} does not give for their own text. Put it before the texts, in "
                    'a derive stage before tokenize, and set this on the stage:\n  prompt: ""'
                )
        return seams

    def _cased(self, text: str) -> str:
        return text.lower() if self._lowers_case else text

    def _encode(self, texts: list[str]) -> list[list[int]]:
        encoded = self._tokenizer.loaded(texts, add_special_tokens=False, verbose=False)
        return list(encoded["input_ids"])


def _has_at(tokens: TokenRows, ids: list[int], places: Numbers) -> NDArray[np.bool_]:
    """Whether each row has these ids, from its place in `places` on."""
    found = (places >= tokens.offsets[:-1]) & (places + len(ids) <= tokens.offsets[1:])
    for step, wanted in enumerate(ids):
        found[found] = tokens.ids[places[found] + step] == wanted
    return found
