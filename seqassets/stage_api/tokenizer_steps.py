"""What the steps in a tokenizer's definition are known to do, which decides the fast paths."""

import re
import unicodedata
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Step = dict[str, Any]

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

_DROP_SPACES = ("BertPreTokenizer", "Whitespace", "WhitespaceSplit")
# Each of these changes a character, with its accents, whatever stands beyond the next space.
_LOCAL_NORMALIZERS = (
    *("NFC", "NFD", "NFKC", "NFKD"),
    *("BertNormalizer", "Lowercase", "Nmt", "Precompiled", "StripAccents"),
)
# The scripts that are written with spaces, common punctuation, and Hangul.
_WORD_ENDS = (range(0x21, 0x2100), range(0xAC00, 0xD7A4))
# This letter forms one grapheme with whatever follows it, even a space.
_DOT_REPH = "\u0d4e"
_SPACE_MARK = "\u2581"


class WordCuts(NamedTuple):
    """Where a text can be cut, so that its ids are those of its pieces end to end."""

    ends_word: NDArray[np.uint8]
    """By code point, whether that is so between this character and a space after it."""
    at_line_breaks: bool
    """Whether a line break counts as a space."""


def steps_of(part: Step | None) -> list[Step]:
    """The steps of a normalizer or a pre-tokenizer in a tokenizer's definition."""
    if not part or part["type"] != "Sequence":
        return [part] if part else []
    inner = part.get("pretokenizers") or part.get("normalizers") or []
    return [step for item in inner for step in steps_of(item)]


def is_plain_byte_bpe(definition: dict[str, Any]) -> bool:
    """Whether it is plain BPE on bytes, over text that is cut in a known way."""
    model = definition["model"]
    extras = ("dropout", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback")
    return (
        model["type"] == "BPE"
        and not any(map(model.get, extras))
        and not _can_overlap(definition["added_tokens"])
        and all(step["type"] == "NFC" for step in steps_of(definition["normalizer"]))
        and _is_known_byte_level(steps_of(definition["pre_tokenizer"]))
    )


def word_cuts(definition: dict[str, Any], backend: Any) -> WordCuts | None:
    """None unless the tokenizer is known to encode each word without regard to the others.

    `backend` is the `tokenizers.Tokenizer` of the definition.
    """
    steps = steps_of(definition["pre_tokenizer"])
    normalize = backend.normalizer.normalize_str if backend.normalizer else str
    if not (
        _divides_at_spaces(steps)
        and all(map(_is_local, steps_of(definition["normalizer"])))
        and _always_encodes_alike(definition["model"])
        and not any(_reaches_over_a_space(token, normalize) for token in definition["added_tokens"])
        and normalize("a a")[1:2] == " "
    ):
        return None
    ends_word = np.zeros(_WORD_ENDS[-1].stop, np.uint8)
    for character in (chr(code) for codes in _WORD_ENDS for code in codes):
        if unicodedata.category(character)[0] in "LMNPS" and character != _DOT_REPH:
            # One that vanishes or becomes a space would let the spaces around it run together.
            last = normalize(character)[-1:]
            ends_word[ord(character)] = bool(last.strip()) and last != _SPACE_MARK
    # Llama 3's pattern joins a line break to the signs before it.
    is_like_gpt2 = steps[-1]["type"] == "ByteLevel" and not (
        steps[-1]["add_prefix_space"] or any(step["type"] == "Split" for step in steps)
    )
    at_line_breaks = is_like_gpt2 or steps[0]["type"] in _DROP_SPACES
    return WordCuts(ends_word, at_line_breaks and normalize("a\na")[1:2].isspace())


def with_special_tokens_as_text(definition: dict[str, Any]) -> dict[str, Any]:
    """The same tokenizer, except that it does not look for its special tokens in a text."""
    model, added = definition["model"], definition["added_tokens"]
    special = {token["id"] for token in added if token["special"]}
    if model["type"] == "Unigram":
        # It lists special tokens among its pieces, where SentencePiece never matches them.
        pieces = list(model["vocab"])
        for number in special & set(range(len(pieces))):
            pieces[number] = [_unspellable(number), pieces[number][1]]
        model, in_model = model | {"vocab": pieces}, set(range(len(pieces)))
    else:
        in_model = set(model["vocab"].values())
    # The added tokens that the model lacks are numbered in order, so each must keep its place.
    hidden = {"normalized": False, "lstrip": False, "rstrip": False, "single_word": False}
    added = [
        token | hidden | {"content": _unspellable(token["id"])} if token["special"] else token
        for token in added
        if not (token["special"] and token["id"] in in_model)
    ]
    return definition | {"model": model, "added_tokens": added}


def _unspellable(number: int) -> str:
    """Unicode keeps these two code points out of all text."""
    return f"\ufdd0{number}\ufdd1"


def _can_overlap(added: list[Step]) -> bool:
    """Whether two added tokens can claim the same text, so that libraries differ on which wins."""
    strips = any(token["lstrip"] or token["rstrip"] for token in added)
    if strips and any(token["content"] != token["content"].strip() for token in added):
        return True
    # `tokenizers` looks for the tokens that are not normalized first, fastokens for all at once.
    early = [token["content"] for token in added if not token["normalized"]]
    late = [token["content"] for token in added if token["normalized"]]
    return any(_runs_into(a, b) or _runs_into(b, a) for a in early for b in late)


def _runs_into(first: str, second: str) -> bool:
    """Whether `second` can start within `first`."""
    starts = (n for n, character in enumerate(first) if character == second[0])
    return any(second.startswith(first[n : n + len(second)]) for n in starts)


def _is_known_byte_level(steps: list[Step]) -> bool:
    return [step["type"] for step in steps[-1:]] == ["ByteLevel"] and all(
        step["type"] == "Digits" or _is_known_split(step) for step in steps[:-1]
    )


def _is_known_split(step: Step) -> bool:
    is_plain = step["type"] == "Split" and step["behavior"] == "Isolated" and not step["invert"]
    return is_plain and step["pattern"].get("Regex") in KNOWN_PATTERNS.values()


def _divides_at_spaces(steps: list[Step]) -> bool:
    """Whether the pre-tokenizer always divides between a visible character and a space."""
    if _is_known_byte_level(steps):
        return steps[-1].get("use_regex", True) or any(map(_is_known_split, steps))
    # Any other step sees only one piece, but this scheme asks whether a piece is the text's first.
    if not steps or any(step.get("prepend_scheme") == "first" for step in steps):
        return False
    first = steps[0]
    if first["type"] == "Metaspace":
        return bool(first.get("split", True) and first["replacement"] == _SPACE_MARK)
    return first["type"] in _DROP_SPACES


def _is_local(step: Step) -> bool:
    """Whether a normalizer gives for a text what it gives for its words, end to end."""
    if step["type"] == "Replace":
        return bool(step["pattern"] == {"Regex": " {2,}"} and step["content"] == " ")
    if step["type"] == "Strip":
        return not step["strip_left"]
    return step["type"] in _LOCAL_NORMALIZERS


def _always_encodes_alike(model: Step) -> bool:
    """False if it draws at random, or can refuse a whole text for want of an unknown token."""
    if model["type"] == "Unigram":
        return model.get("unk_id") is not None
    unknown = model.get("unk_token")
    return not model.get("dropout") and (unknown is None or unknown in model["vocab"])


def _reaches_over_a_space(token: Step, normalize: Any) -> bool:
    """Whether an added token can take the space after a word, or asks what stands before it."""
    spelling = normalize(token["content"]) if token["normalized"] else token["content"]
    return bool(token["rstrip"] or token["single_word"] or re.search(r"\S[ \n]", spelling))
