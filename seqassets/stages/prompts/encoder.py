"""Encoding text in which the template's special tokens count, and those in a field do not."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.stage_api import Batch, PretrainedTokenizer
from seqassets.stage_api.columns import Numbers, flatten, joined_ranges, offsets_of, unflatten
from seqassets.stages.prompts.ragged import lengths_of, replaced, shared_starts

# It follows each character of a spelling that must stay plain text. No value can hold it, since
# half a surrogate pair is not UTF-8.
_PLAIN = "\ud800"
NOT_CUT = -1
_NOT_PLAIN = "the tokenizer makes a special token out of a field's plain text"
_LOSSES = {
    "lost_characters": "the tokenizer leaves out some of its characters",
    "unknown_tokens": "the tokenizer turns too much of it into unknown tokens",
}


class Fault(NamedTuple):
    """The rows of a batch that have one problem."""

    reason: str
    problem: str
    rows: NDArray[np.bool_]
    lengths: NDArray[np.int64] | None = None
    """Each row's tokens, where the problem is that they are too many."""


class Tokens(NamedTuple):
    """What `prompt` makes of a batch."""

    batch: Batch
    prompts: list[str]
    targets: pa.Array | None
    ids: pa.Array
    labels: pa.Array | None
    prompt_lengths: Numbers
    cuts: Numbers
    """How many of a row's ids come before the place where something was left out, or `NOT_CUT`."""
    faults: list[Fault]


def is_escaped(text: str) -> bool:
    return _PLAIN in text


def unescaped(text: str) -> str:
    return text.replace(_PLAIN, "")


class PromptEncoder:
    """Encodes texts made of a template's own text, and of values that went through `escaped`."""

    def __init__(self, tokenizer: PretrainedTokenizer, escapes: bool) -> None:
        self._tokenizer, self._escapes = tokenizer, escapes
        self._backend: Any = tokenizer.facts.backend()
        added = self._backend.get_added_tokens_decoder()
        self._specials = {number: token for number, token in added.items() if token.special}
        self.special_ids = list(self._specials)
        self._numbers = {token.content: number for number, token in self._specials.items()}
        spellings = "|".join(map(re.escape, sorted(self._numbers, key=len, reverse=True)))
        self.special_token = re.compile(f"(?:{spellings or '(?!)'})(?!{_PLAIN})")

    def escaped(self, value: str) -> str:
        """The value, marked so that `encode` takes any special token's spelling for plain text."""
        return self.special_token.sub(_as_plain_text, value) if self._escapes else value

    def escaped_column(self, texts: pa.Array) -> list[str]:
        return list(map(self.escaped, texts.fill_null("").to_pylist()))

    def encode(self, texts: Sequence[str]) -> pa.Array:
        """A list of ids for each text, without the special tokens that go around one."""
        if not (rare := self._encoded_by_alias(texts)):
            return unflatten(*self._tokenizer.encode(texts))
        usual = self.encode(["" if _PLAIN in text else text for text in texts])
        real_ids = [self._aliasing[1][ids] for ids in rare.values()]
        return replaced(usual, list(rare), pa.array(real_ids, usual.type))

    def faults(self, texts: Sequence[str], ids: pa.Array) -> list[Fault]:
        """The ways in which `ids`, from `encode`, can fail to stand for the texts."""
        items, offsets = flatten(ids)
        plain = list(map(unescaped, texts))
        losses = self._tokenizer.losses(plain, (items.astype(np.int32, copy=False), offsets))
        # Some vocabularies, such as T5's, make a special token even out of plain text.
        controls = list(self._specials.keys() - {self._tokenizer.facts.unknown_id})
        is_forged = np.zeros(len(texts), np.bool_)
        for row, found in self._encoded_by_alias(texts).items():
            is_forged[row] = np.isin(found, controls).any()
        faults = [Fault(reason, _LOSSES[reason], rows) for reason, rows in losses.items()]
        return [*faults, Fault("special_token", _NOT_PLAIN, is_forged)]

    def spelling(self, special_id: int) -> str:
        return str(self._backend.id_to_token(special_id))

    def token_spans(
        self, texts: Sequence[str], ids: pa.Array, bounds: Sequence[Sequence[int]]
    ) -> Numbers:
        """Turn each text's start, stop, start, ... in characters into pairs in tokens.

        The pairs count through all of `ids`, which are those of the texts. A token that lies partly
        in a span belongs to it.
        """
        # The quick tokenizer gives no offsets. But where a text's pieces have the same ids as the
        # whole, as they do if no token lies across a bound, the pieces' lengths are the answer.
        pieces: list[str] = []
        indices: list[int] = []
        firsts = [0]
        for text, places in zip(texts, bounds, strict=True):
            edges = sorted({0, *places, len(text)})
            indices += [len(pieces) + bisect_left(edges, place) for place in places]
            pieces += [text[start:stop] for start, stop in pairwise(edges)]
            firsts.append(len(pieces))
        items, piece_starts = flatten(self.encode(pieces))
        rejoined, row_starts = unflatten(items, piece_starts[firsts]), offsets_of(ids)
        counts = np.array(list(map(len, bounds)))
        shifts = row_starts[:-1] - piece_starts[firsts[:-1]]
        found: Numbers = piece_starts[indices] + np.repeat(shifts, counts)
        if not rejoined.equals(ids):
            longer = np.maximum(lengths_of(ids), lengths_of(rejoined))
            rows = np.flatnonzero(shared_starts(ids, rejoined) < longer).tolist()
            exact = self._by_offsets([texts[row] for row in rows], [bounds[row] for row in rows])
            slots = joined_ranges((counts.cumsum() - counts)[rows], counts[rows])
            found[slots] = np.concatenate(exact) + np.repeat(row_starts[rows], counts[rows])
        return found.reshape(-1, 2)

    def _by_offsets(self, texts: list[str], bounds: list[Sequence[int]]) -> list[Numbers]:
        """Each text's start, stop, start, ... in its own tokens."""
        wholes, moved = [], []
        for text, places in zip(texts, bounds, strict=True):
            edges = sorted({0, *places, len(text)})
            pieces = [self._aliased(text[start:stop]) for start, stop in pairwise(edges)]
            now = dict(zip(edges, accumulate(map(len, pieces), initial=0), strict=True))
            wholes.append("".join(pieces))
            moved.append([now[place] for place in places])
        encodings = self._aliasing[0].encode_batch(wholes, add_special_tokens=False)
        spans = []
        for places, encoding in zip(moved, encodings, strict=True):
            starts, stops = np.array(encoding.offsets, np.int64).reshape(-1, 2).T
            first = np.searchsorted(stops, places[::2], "right")
            spans.append(np.stack([first, np.searchsorted(starts, places[1::2])], axis=1).ravel())
        return spans

    def _encoded_by_alias(self, texts: Sequence[str]) -> dict[int, list[int]]:
        """By row, the ids under `_aliasing` of the texts that have an escaped spelling."""
        if not (rare := {n: self._aliased(text) for n, text in enumerate(texts) if _PLAIN in text}):
            return {}
        found = self._aliasing[0].encode_batch_fast(list(rare.values()), add_special_tokens=False)
        return {row: encoding.ids for row, encoding in zip(rare, found, strict=True)}

    def _aliased(self, text: str) -> str:
        return unescaped(self.special_token.sub(lambda m: _alias(self._numbers[m[0]]), text))

    @cached_property
    def _aliasing(self) -> tuple[Any, NDArray[np.int32]]:
        """A tokenizer that knows special tokens only by aliases, and the real id of each of its.

        It lets a prompt be encoded in one piece, whatever its fields hold.
        """
        from tokenizers import AddedToken

        backend, flags = self._backend, ("single_word", "lstrip", "rstrip", "normalized")
        backend.encode_special_tokens = True
        backend.post_processor = None  # It would trim spaces off the offsets.
        backend.add_tokens(
            [
                AddedToken(_alias(number), **{flag: getattr(token, flag) for flag in flags})
                for number, token in self._specials.items()
            ]
        )
        aliases = [backend.token_to_id(_alias(number)) for number in self._specials]
        real_ids = np.arange(max([self._tokenizer.facts.vocab_size, *aliases]) + 1, dtype=np.int32)
        real_ids[aliases] = list(self._specials)
        return backend, real_ids


def _as_plain_text(spelling: re.Match[str]) -> str:
    return _PLAIN.join(spelling[0]) + _PLAIN


def _alias(number: int) -> str:
    """Lower-case ASCII, which every normaliser leaves alone."""
    return f"qz7seqassets0alias{number}x9vk"
