"""Cutting very long texts before they are encoded, where only their first or last ids are kept."""

import json
import re
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.stage_api import PretrainedTokenizer

if TYPE_CHECKING:
    import tokenizers

# An excerpt goes through the slow reference, so it pays only for a text of so many bytes an id.
_LONG_BYTES_AN_ID = 512
_EXCERPT_BYTES_AN_ID = 8
# An added token that a cut divides looks like several words, so the text near a cut is not trusted.
_MARGIN = 1024
_GAP = re.compile(r"(?<=\S)\s+(?=\S)")
_SPACE = "\u2581"


class LongTexts:
    """Replaces a long text by an excerpt that gives exactly the same `room` ids, and a few more.

    Ids can depend on text far away, but not across a space at which the tokenizer always divides.
    An excerpt grows until it has such a space between the kept ids and the cut. A text with none
    is left whole.
    """

    def __init__(self, tokenizer: PretrainedTokenizer, room: int) -> None:
        self._facts, self._room = tokenizer.facts, room

    def shortened(self, texts: pa.Array) -> pa.Array:
        is_long = pc.greater(pc.binary_length(texts), _LONG_BYTES_AN_ID * (self._room + 32))
        if not (is_long.true_count and self._facts.encodes):
            return texts
        pairs = zip(texts, is_long.to_pylist(), strict=True)
        short = [self._excerpt(text.as_buffer()) if long else text.as_py() for text, long in pairs]
        return pa.array(short, texts.type)

    def _excerpt(self, text: pa.Buffer) -> str:
        length = _EXCERPT_BYTES_AN_ID * self._room + 2 * _MARGIN
        while length <= len(text) // 8:
            piece = text[-length:] if self._facts.truncates_left else text[:length]
            # The cut may go through a character.
            if self._is_enough(excerpt := str(piece, "utf-8", "ignore")):
                return excerpt
            length *= 4
        return str(text, "utf-8")

    def _is_enough(self, excerpt: str) -> bool:
        encoding = self._reference.encode(excerpt, add_special_tokens=False)
        if len(encoding) <= self._room:
            return False
        tokens, words, starts = encoding.tokens, encoding.word_ids, np.array(encoding.offsets)[:, 0]
        # From `low` to `high` lies the text that gives no kept id and is not near the cut.
        if self._facts.truncates_left:
            low, high = _MARGIN, starts[-self._room - 1]
        else:
            low, high = starts[self._room] + 1, len(excerpt) - _MARGIN
        for gap in _GAP.finditer(excerpt, low, max(low, high)):
            for n in range(*starts.searchsorted([gap.start(), gap.end() + 1])):
                if n and (words[n - 1] != words[n] or self._never_merge(tokens[n - 1], tokens[n])):
                    return True
        return False

    def _never_merge(self, first: str, second: str) -> bool:
        """Llama's kind of BPE sees a text as one word, but no token goes on over a space."""
        return (
            second.startswith(_SPACE)
            and self._before_spaces is not None
            and first[-1] not in self._before_spaces
        )

    @cached_property
    def _before_spaces(self) -> set[str] | None:
        """The characters that some token has before a space. None for other models than BPE."""
        model = json.loads(self._facts.definition)["model"]
        if model["type"] != "BPE":
            return None
        return {c for token in model["vocab"] for c in re.findall(f"(?s).(?={_SPACE})", token)}

    @cached_property
    def _reference(self) -> "tokenizers.Tokenizer":
        backend = self._facts.backend()
        # It would trim the spaces from the offsets.
        backend.post_processor = None
        return backend
