"""The rules of `near_dedupe` and `decontaminate` in plain Python, to compare the stages with."""

import re

UNSPACED = "\u0e01-\u0e30\u3041-\u3096\u30a1-\u30fa\u30fc\u3005\u4e00-\u9fff"
WORD = re.compile(rf"[{UNSPACED}]|[^\W_{UNSPACED}]+")


def words(value):
    if isinstance(value, str):
        return WORD.findall(value.replace("İ", "i").lower().replace("ς", "σ"))  # noqa: RUF001
    return value or []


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
