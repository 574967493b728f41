"""What the name of a split says about its rows: whether a model learns from them."""

import re
from collections.abc import Iterable

# The look-behind keeps "strain" and "latest" from matching.
_TRAINING = re.compile(r"(?<![a-z])((pre)?train|unsupervised|unlabell?ed)", re.IGNORECASE)
_TEST = re.compile(r"(?<![a-z])test", re.IGNORECASE)


def is_held_out(split: str) -> bool:
    """Whether a model is scored on a split. Every split is held out unless named for training.

    >>> [is_held_out(name) for name in ("train", "train_sft", "unsupervised", "valid", "ood")]
    [False, False, False, True, True]
    """
    return not _TRAINING.search(split)


def split_precedence(splits: Iterable[str], prefer: Iterable[str] | None = None) -> list[str]:
    """The splits in the order in which they keep a row that several of them have.

    Those in `prefer` come first, then test splits, the other held-out splits, and training splits.

    >>> split_precedence(["train", "valid", "test"])
    ['test', 'valid', 'train']
    """
    ranked = sorted(splits, key=lambda split: (not is_held_out(split), not _TEST.search(split)))
    return list(dict.fromkeys([*(prefer or []), *ranked]))
