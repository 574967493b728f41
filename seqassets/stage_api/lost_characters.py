"""Finding the texts that their token ids do not stand for.

A tokenizer can leave a character out without a trace, or give one unknown token for any amount of
text. Quick tests over a whole batch pick the suspects, and only those are encoded again.
"""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from seqassets.columns.tokens import Flat
from seqassets.stage_api.tokenizer_steps import steps_of
from seqassets.store.tokenizers import StoredTokenizer

Flags = NDArray[np.bool_]

_MARKER = "<seqassets-unknown>"
_MAX_UNKNOWN_IN_PROSE = 0.1
_MAX_UNKNOWN_WITH_EMOJI = 0.5
_EMOJI = re.compile("[\u200d\u2300-\u27bf\u2b00-\u2bff\ufe0f\U0001f000-\U0001faff]")
_REMEMBERED_WORDS = 1 << 17
_SPACE = re.compile(r"\s")


class Words(NamedTuple):
    """Texts cut into words, each with the space before it, whose ids add up to the texts' ids."""

    words: pa.Array
    offsets: NDArray[np.int64]
    """Where each text's words start, and the end."""
    ids: Flat


class LostText:
    """Tests texts against their ids, which lack special tokens and may have been cut."""

    def __init__(
        self,
        tokenizer: StoredTokenizer,
        python_tokenizer: Any,
        words_of: Callable[[pa.Array], Words | None] | None,
    ) -> None:
        """`python_tokenizer` is transformers' object, for a tokenizer that has no other form."""
        self._stored, self._python_tokenizer = tokenizer, python_tokenizer
        self._words_of = words_of
        self._unknown_size = lru_cache(_REMEMBERED_WORDS)(self._unknown_size_of)
        definition = json.loads(tokenizer.definition)
        model, steps = definition["model"], steps_of(definition["pre_tokenizer"])
        # GPT-2 calls its end token unknown, so only the model can say which id is.
        self.unknown_id: int | None = model.get("unk_id")
        if model.get("unk_token"):
            self.unknown_id = model["vocab"].get(model["unk_token"])
        if not tokenizer.encodes:
            self.unknown_id = tokenizer.unknown_id
        self._drops_unknown = model["type"] == "BPE" and not model.get("unk_token")
        if self._drops_unknown and any(step["type"] == "ByteLevel" for step in steps):
            from tokenizers.pre_tokenizers import ByteLevel

            self._drops_unknown = not model["vocab"].keys() >= set(ByteLevel.alphabet())
        self._drops_unmatched = any(
            step.get("behavior") == "Removed" and step.get("invert") for step in steps
        )
        self._is_kept: dict[str, bool] = {}
        self._suspect = re.compile("(?s).")

    def lost_characters(self, column: pa.Array, rows: Flat) -> Flags:
        """Which texts have a character that no id stands for, not even the unknown one."""
        lost, sizes = np.zeros(len(column), np.bool_), np.diff(rows[1])
        if self._stored.encodes and self.unknown_id is None and not self._drops_unknown:
            for row in np.flatnonzero(sizes == 0).tolist():
                lost[row] = ids_unless_refused(self._with_marker, column[row].as_py()) is None
        if not (self._drops_unknown or self._drops_unmatched or self._python_tokenizer):
            return lost
        texts = column.to_pylist()
        suspects = [row for row, text in enumerate(texts) if self._suspect.search(text)]
        if new := set().union(*(texts[row] for row in suspects)) - self._is_kept.keys():
            # A piece of a word can be spelled otherwise at its start or end, so it is tried thrice.
            self._is_kept |= {c: not self._loses(c * 3, 3 * 4) for c in new}
            kept = "".join(re.escape(c) for c, is_kept in self._is_kept.items() if is_kept)
            self._suspect = re.compile(f"[^{kept}]") if kept else self._suspect
            suspects = [row for row in suspects if self._suspect.search(texts[row])]
        # A character may be lost by itself, and kept within a token such as "[MASK]" or "Cl".
        lost[suspects] = [self._loses(texts[row], int(sizes[row])) for row in suspects]
        return lost

    def unknown_tokens(self, texts: pa.Array, rows: Flat, max_share: float | None) -> Flags:
        """Which texts have more of their characters behind unknown tokens than `max_share`."""
        (ids, offsets), found = rows, np.zeros(len(texts), np.bool_)
        if self.unknown_id is None or max_share == 1:
            return found
        places = np.flatnonzero(ids == self.unknown_id)
        suspects, sizes = np.unique(np.searchsorted(offsets, places, "right") - 1), np.diff(offsets)
        if len(suspects) and self._words_of and (words := self._words_of(texts.take(suspects))):
            share = _MAX_UNKNOWN_IN_PROSE if max_share is None else max_share
            suspects = suspects[~self._is_mostly_known(words, sizes[suspects], share)]
        for row in suspects.tolist():
            text, unknown = self._unknown_text(texts[row].as_py(), int(sizes[row]))
            found[row] = _is_too_much(unknown, text, max_share)
        return found

    def _is_mostly_known(self, words: Words, id_counts: NDArray[np.int64], share: float) -> Flags:
        """Which texts are sure to keep within `share`, going by their words one at a time."""
        (ids, edges), word_counts = words.ids, np.diff(words.offsets)
        # Each word's ids are counted from that end of its text which is kept.
        if self._stored.truncates_left:
            stops = np.repeat(edges[words.offsets[1:]], word_counts) - edges[:-1]
        else:
            stops = edges[1:] - np.repeat(edges[words.offsets[:-1]], word_counts)
        starts, kept = stops - np.diff(edges), np.repeat(id_counts, word_counts)
        sizes, firsts = pc.utf8_length(words.words).to_numpy(), words.offsets[:-1]
        # The first and last words that have an id are left out, as the ids may cover only a part.
        covered = np.add.reduceat(sizes * ((starts > 0) & (stops < kept)), firsts)
        places = np.flatnonzero(ids == self.unknown_id)
        hidden = np.unique(np.searchsorted(edges, places, "right") - 1)
        hidden = hidden[starts[hidden] < kept[hidden] + len(self._stored.prefix)]
        texts = np.searchsorted(firsts, hidden, "right") - 1
        unknown = list(map(self._unknown_size, words.words.take(hidden).to_pylist()))
        is_known: Flags = np.bincount(texts, unknown, len(firsts)) < share * covered
        return is_known

    def _unknown_size_of(self, word: str) -> int:
        encoding = self._with_marker.encode(word, add_special_tokens=False)
        spans = zip(encoding.ids, encoding.offsets, strict=True)
        return sum(stop - start for number, (start, stop) in spans if number == self.unknown_id)

    def _loses(self, text: str, id_count: int) -> bool:
        if self._python_tokenizer:
            return _python_loses(self._python_tokenizer, text)
        if not self._drops_unknown and ids_unless_refused(self._with_marker, text) is None:
            return True
        encoding = self._with_marker.encode(text, add_special_tokens=False)
        # One more token is looked at, since a loss right at the cut could have changed the last id.
        kept = self._kept(len(encoding), id_count + 1)
        if _MARKER in encoding.tokens[kept]:
            return True
        if not self._drops_unmatched:
            return False
        spans = encoding.offsets[kept]
        start = spans[0][0] if kept.start else 0
        stop = spans[-1][1] if kept.stop < len(encoding) else len(text)
        edges = [start, *(edge for span in spans for edge in span), stop]
        return any(text[a:b].strip() for a, b in zip(edges[::2], edges[1::2], strict=True))

    def _unknown_text(self, text: str, id_count: int) -> tuple[str, str]:
        """The part of the text that the ids cover, and what the unknown tokens in it stand for."""
        if python := self._python_tokenizer:
            # Such a tokenizer has no offsets, so the known tokens are struck out of the text.
            ids = python.encode(text, add_special_tokens=False, verbose=False)
            known = python.convert_ids_to_tokens([n for n in ids if n != self.unknown_id])
            characters = Counter(text.replace(python.unk_token, "").lower())
            characters -= Counter(python.convert_tokens_to_string(known).lower())
            return text, _SPACE.sub("", "".join(characters.elements()))
        encoding = self._with_marker.encode(text, add_special_tokens=False)
        kept = self._kept(len(encoding), id_count)
        spans, spelling = encoding.offsets[kept], self._with_marker.id_to_token(self.unknown_id)
        places = np.flatnonzero(np.array(encoding.ids[kept]) == self.unknown_id)
        unknown = (text[slice(*spans[place])].strip() for place in places)
        # Some corpora spell the unknown token themselves, and that loses nothing.
        return text[spans[0][0] : spans[-1][1]], "".join(u for u in unknown if u != spelling)

    def _kept(self, total: int, count: int) -> slice:
        """The tokens that a row of `count` ids kept, with room for a spelled start token."""
        count = min(count + len(self._stored.prefix), total)
        return slice(total - count, total) if self._stored.truncates_left else slice(0, count)

    @cached_property
    def _with_marker(self) -> Any:
        """The tokenizer, with `_MARKER` as its unknown token if it has none."""
        from tokenizers import Tokenizer

        definition = json.loads(self._stored.definition)
        if self._drops_unknown:
            definition["model"]["vocab"][_MARKER] = self._stored.vocab_size
            definition["model"]["unk_token"] = _MARKER
        unset = dict.fromkeys(("truncation", "padding", "post_processor"))
        return Tokenizer.from_str(json.dumps(definition | unset))


def ids_unless_refused(tokenizer: Any, text: str) -> list[int] | None:
    """None where a `tokenizers.Tokenizer` needs an unknown token for the text, and has none."""
    try:
        return list(tokenizer.encode(text, add_special_tokens=False).ids)
    except Exception as error:
        if "unk" not in str(error).lower():
            raise
        return None


def _python_loses(tokenizer: Any, text: str) -> bool:
    """Whether the tokens lack a letter, digit or sign for which the tokenizer gives nothing."""
    tokens = tokenizer.tokenize(text)
    if tokenizer.unk_token in tokens:
        return False  # It may stand for what is missing, and `unknown_tokens` judges that.
    missing = Counter(text) - Counter("".join(tokens))
    # Spaces, accents, control characters and U+FFFD are what a tokenizer cleans away on purpose.
    visible = (c for c in missing if unicodedata.category(c)[0] in "LNPS" and c != "\ufffd")
    return not all(map(tokenizer.tokenize, visible))


def _is_too_much(unknown: str, text: str, max_share: float | None) -> bool:
    if max_share is not None:
        return len(unknown) > max_share * len(text)
    # Prose survives an unknown word. A sequence, such as a molecule or a protein, becomes another
    # one. It has no spaces and, unlike Chinese or Thai, is mostly ASCII.
    is_sequence = not _SPACE.search(text.strip()) and len(text.encode()) < 1.5 * len(text)
    allowed = 0 if is_sequence else _MAX_UNKNOWN_IN_PROSE * len(text)
    is_mostly_unknown = len(unknown) > _MAX_UNKNOWN_WITH_EMOJI * len(text)
    return is_mostly_unknown or len(_EMOJI.sub("", unknown)) > allowed
