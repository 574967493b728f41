"""The rules of `near_dedupe` and `decontaminate` in plain Python, to compare the stages with."""

import unicodedata
from collections import Counter

import regex

UNSPACED = (
    "\u0e01-\u0e30\u0e32\u0e33\u0e40-\u0e46\u3041-\u3096\u30a1-\u30fa\u30fc\u3005\u4e00-\u9fff"
)
LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[0-9{UNSPACED}]]"
PLAIN_FORMS = r"[^\p{dt=super}\p{dt=sub}\p{dt=fraction}\p{dt=circle}\p{dt=square}\p{Sk}]+"
# A dash is punctuation if a letter follows it, a word is beside it, and it is no sign.
DASH = regex.compile(
    rf"(?<={LETTER}{{2}}\s*|[^\W\x00-\x7f]\s*)(?:(?<=\w)-{{1,3}}\s*|-{{1,3}}\s+)(?={LETTER})"
    rf"|(?:(?<=[^\W_])-{{1,3}}\s*|-{{1,3}}\s+)(?={LETTER}{{2}}|[{LETTER}--[a-z]])",
    regex.V1,
)
OPERATOR = (
    r"[-+*/=<>^%&|~]|!(?==)|(?<![^\W_])!(?=[a-z(])|(?<=[a-z])#|[[\p{Sm}\p{Sc}\p{So}]--[$\ufffd]]"
)
WORD = regex.compile(
    rf"[{UNSPACED}]\p{{M}}*|(?:[[\p{{L}}\p{{N}}]--[{UNSPACED}]]\p{{M}}*)+|{OPERATOR}|\p{{M}}+"
    rf"|(?<=(?:{OPERATOR})\s*)\(|\)(?=\s*(?:{OPERATOR}))",
    regex.V1,
)


def words(value):
    """Of ordinary text, and not of a SMILES or a sequence."""
    if not isinstance(value, str):
        return value or []
    text = regex.sub(r"[\p{Cf}\p{Variation_Selector}]", "", value)
    text = regex.sub(PLAIN_FORMS, lambda run: unicodedata.normalize("NFKD", run[0]), text)
    text = text.casefold().replace("i\u0307", "i")
    text = regex.sub("[\u2010\u2012\u2013\u2212]", "-", text.replace("\u0131", "i"))
    text = regex.sub(r"""['"]|(?![\0-\x7f])[\p{P}\p{Sk}]""", " ", text)
    return WORD.findall(DASH.sub(" ", text))


def ngrams(items, length):
    return [tuple(items[n : n + length]) for n in range(len(items) - length + 1)]


def shingles(value, length=5):
    items = words(value)
    return set(ngrams(items, min(length, len(items))) if items else [])


def jaccard(a, b):
    shared = len(a & b)
    return shared / (len(a) + len(b) - shared) if shared else 0


def dropped_by_every_pair(sets, threshold):
    kept, dropped = [], []
    for number, own in enumerate(sets):
        if any(jaccard(own, other) >= threshold for other in kept):
            dropped.append(number)
        else:
            kept.append(own)
    return dropped


def coverage(row, item, length):
    """The share of the item's words that lie in an n-gram which the row has too."""
    own, items = set(ngrams(words(row), length)), words(item)
    starts = [n for n, ngram in enumerate(ngrams(items, length)) if ngram in own]
    return len({start + n for start in starts for n in range(length)}) / max(1, len(items))


def coverages(row, items, length):
    """The row's coverage of each item of a benchmark, less what many items share."""
    row, items = words(row), [tuple(words(item)) for item in items]
    distinct = set(filter(None, items))
    many = 2 if len(distinct) == 2 else min(11, max(3, -(-len(distinct) // 20)))
    holders = Counter(ngram for item in distinct for ngram in set(ngrams(item, length)))

    def places(item, is_wanted):
        starts = [n for n, ngram in enumerate(ngrams(item, length)) if is_wanted(ngram)]
        return {start + n for start in starts for n in range(length)}

    def share(item):
        own = set(range(len(item))) - places(item, lambda ngram: holders[ngram] >= many)
        if not own or 3 <= len(item) < length:
            is_instruction = sum(item in ngrams(other, len(item)) for other in distinct) >= many
            is_telling = len(item) >= min(length, 5) or 2 * len(item) >= len(row)
            is_held = is_telling and not is_instruction and item in ngrams(row, len(item))
            return tuple(row) == item or is_held
        if len(row) < length:
            starts = [n for n, run in enumerate(ngrams(item, len(row))) if run == tuple(row)]
            return any(own <= set(range(start, start + len(row))) for start in starts)
        covered = len(own & places(item, lambda ngram: ngram in ngrams(row, length)))
        return covered / len(own) if covered >= min(length, len(own)) else 0

    return [float(share(item)) if item else 0 for item in items]
