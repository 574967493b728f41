"""Files and folders that are named for splits, such as `train.jsonl` and `test/0.csv`.

A split's word must be a whole word of a name, and even then it can mean something else, as in
`blood_test_results.csv`. So each name is judged by itself and by the names beside it.
"""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import PurePosixPath

from seqassets.errors import SeqassetsError
from seqassets.sources.formats import COMPRESSION_SUFFIXES, FORMATS

TRAIN = "train"
# By each word, the split that it names. The order is that of the splits in a version.
_SPLITS = {
    **dict.fromkeys(("train", "training", "trn"), TRAIN),
    **{word: word for word in ("validation", "valid", "val", "dev", "devtest", "eval")},
    "validate": "validation",
    # CoNLL calls its held-out files testa and testb.
    **dict.fromkeys(("devel", "testa"), "dev"),
    "evaluation": "eval",
    "holdout": "holdout",
    "heldout": "heldout",
    **dict.fromkeys(("test", "testing", "testb", "newstest", "tst"), "test"),
}
_SPLIT_WORD = re.compile(f"({'|'.join(_SPLITS)})(?:set|data|split)?")
_HELD_OUT = re.compile(r"\b(hold|held) out\b")
_QUICK_LOOK = re.compile("|".join([*_SPLITS, "hold", "held"]))
_FILLERS = frozenset(("of", "part", "shard", "chunk", "set", "split", "data", "dataset", "v"))
_SUFFIXES = {*COMPRESSION_SUFFIXES, *(end for kind in FORMATS.values() for end in kind.suffixes)}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
_HASH = re.compile(r"(?<![A-Za-z0-9])(?=[a-f-]*\d)[0-9a-f]{8,}(?:-[0-9a-f]{4,})*(?![A-Za-z0-9])")
_HUB_SHARD = re.compile(r"(?:.*/)?([A-Za-z]\w{0,63})-\d{5}-of-\d{5}[^/]*", re.ASCII)


@dataclass(frozen=True)
class _Mention:
    """A split's word in the name of one file or folder, and the other words that have a meaning."""

    split: str
    before: tuple[str, ...]
    after: tuple[str, ...]

    @property
    def stands_alone(self) -> bool:
        return not self.before and not self.after

    @property
    def context(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """What `imdb_train_clean` shares with `imdb_test`, or `train_en` with `test_en`."""
        return (self.before, ()) if self.before else ((), self.after)


class UnclearSplits(Exception):
    """Some names say that there are splits, and these others do not say which is theirs."""

    def __init__(self, guesses: dict[str, str], named: str, other: str) -> None:
        self.guesses, self.named, self.other = guesses, named, other


def splits_by_name(names: Sequence[str], *, are_titles: bool = False) -> dict[str, str]:
    """The split of each of these paths, or nothing if they belong together.

    With `are_titles` each file is one song or document, so a word in its name counts only if every
    file has one.

    >>> splits_by_name(["qa_train.csv", "qa_dev.csv"])
    {'qa_train.csv': 'train', 'qa_dev.csv': 'dev'}
    >>> splits_by_name(["contest.csv", "blood_test_results.csv"])
    {}
    """
    names = list(dict.fromkeys(names))
    if len(names) < 2 or not _QUICK_LOOK.search("/".join(names).lower()):
        return {}
    if hub := _hub_splits(names):
        return hub
    # The folders that all files share tell none from another.
    levels = zip(*(name.split("/")[:-1] for name in names), strict=False)
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    parts = {name: name.split("/")[shared:] for name in names}
    if not are_titles:
        return _judged(parts)
    if by_folder := _judged({name: own[:-1] for name, own in parts.items()}):
        return by_folder
    try:
        return _judged(parts) if all(map(mentions_split, names)) else {}
    except UnclearSplits:
        return {}


def split_order(split: str) -> int:
    """Training splits come first, and test splits last."""
    word = split.partition("_")[0].lower()
    return list(_SPLITS).index(word) if word in _SPLITS else len(_SPLITS)


def mentions_split(path: str) -> bool:
    return any(_mentions(part) for part in path.split("/"))


def unclear_files(unclear: UnclearSplits, path: object, place: str) -> SeqassetsError:
    """The error for a source's files. `path` is its setting as it was written."""
    lists: dict[str, list[str]] = defaultdict(list)
    for name, split in sorted(unclear.guesses.items(), key=lambda item: split_order(item[1])):
        lists[split].append(name)
    shown = {split: own if len(own) <= 8 else [*own[:2], "..."] for split, own in lists.items()}
    return SeqassetsError(
        f"{unclear.named} is named like a held-out split, but it is unclear which split "
        f"{unclear.other} belongs to. In {place}, name the splits:\n"
        f"  path: {json.dumps(shown, ensure_ascii=False)}\n"
        "or put all of the files in one:\n"
        f"  path: {json.dumps({TRAIN: path}, ensure_ascii=False)}"
    )


def _hub_splits(names: Sequence[str]) -> dict[str, str]:
    """The Hub writes `SPLIT-00000-of-00002.parquet`, where a split can be called anything."""
    found = {name: match[1] for name in names if (match := _HUB_SHARD.fullmatch(name))}
    splits = set(found.values())
    has_known = any(split.partition("_")[0] in _SPLITS for split in splits)
    return found if len(found) == len(names) and len(splits) > 1 and has_known else {}


def _judged(parts: dict[str, list[str]]) -> dict[str, str]:
    """`parts` has for each file those of its folders and its name that may tell its split."""
    by_part = {part: _mentions(part) for part in {p for own in parts.values() for p in own}}
    mentions = {name: [m for part in own for m in by_part[part]] for name, own in parts.items()}
    if not any(mentions.values()):
        return {}
    splits_in = defaultdict(set)
    for mention in {mention for own in by_part.values() for mention in own}:
        splits_in[mention.context].add(mention.split)
    # `reviews.csv` beside `reviews_test.csv` shows that the word is set apart from the subject.
    subjects = {_words(own[-1]) for name, own in parts.items() if own and not mentions[name]}

    def is_paired(mention: _Mention) -> bool:
        return len(splits_in[mention.context]) > 1 or mention.before + mention.after in subjects

    sure, likely, possible = {}, {}, {}
    for name, own in mentions.items():
        if strong := [m for m in own if m.stands_alone] or list(filter(is_paired, own)):
            sure[name] = _most_held_out(strong)
        elif at_an_end := [m for m in own if not (m.before and m.after)]:
            likely[name] = _most_held_out(at_an_end)
        elif own:
            possible[name] = _most_held_out(own)
    found = sure | likely
    # In a large collection, some names start or end with such a word by chance.
    if not sure and (TRAIN not in likely.values() or 2 * len(likely) <= len(parts)):
        return {}
    guesses = found | possible if sure else found
    held_out = [name for name, split in guesses.items() if split != TRAIN]
    if not held_out:
        return {}
    unclear = [name for name in parts if name not in (found if sure else ())]
    if unclear:
        other = next((name for name in unclear if name != held_out[0]), "it")
        raise UnclearSplits(dict.fromkeys(parts, TRAIN) | guesses, held_out[0], other)
    return {name: found[name] for name in parts} if len(set(found.values())) > 1 else {}


def _most_held_out(mentions: Sequence[_Mention]) -> str:
    """Both `training/val.csv` and `test/train.csv` are held out. Of several, the last counts."""
    return next((m.split for m in reversed(mentions) if m.split != TRAIN), TRAIN)


def _mentions(name: str) -> list[_Mention]:
    words = _words(name) if _QUICK_LOOK.search(name.lower()) else ()
    return [
        _Mention(_SPLITS[match[1]], words[:place], words[place + 1 :])
        for place, match in enumerate(map(_SPLIT_WORD.fullmatch, words))
        if match
    ]


def _words(name: str) -> tuple[str, ...]:
    """The words of a name, without its suffixes, numbers, hashes and words such as `part`."""
    while (suffix := PurePosixPath(name).suffix).lower() in _SUFFIXES:
        name = name.removesuffix(suffix)
    spaced = " ".join(_WORD.findall(_HASH.sub("", name))).lower()
    return tuple(word for word in _HELD_OUT.sub(r"\1out", spaced).split() if word not in _FILLERS)
