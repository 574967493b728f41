"""Bringing each split near its size in every class, with single rows or with whole groups."""

from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise
from math import lcm

import numpy as np
from numpy.typing import NDArray

from seqassets.stage_api.columns import Numbers

# From so many equal groups on, placing them together is quicker than one by one.
_LONG_RUN = 32


def share_out(sizes: Numbers, wanted: Sequence[int]) -> Numbers:
    """By class and split, how many rows to take, of classes of these `sizes`.

    Each split gets just what is `wanted`, and its share of each class to within one row.
    """
    whole = int(sizes.sum())
    columns = [*wanted, whole - sum(wanted)]
    # Counts of tokens would overflow when they are multiplied.
    exact = np.outer(sizes.astype(object), columns)
    taken, remainders = (
        each.astype(np.int64) for each in (exact // max(whole, 1), exact % max(whole, 1))
    )
    for split, size in enumerate(columns):
        # Rounding up the classes with the most rows to spare leaves enough for the later splits.
        order = np.lexsort([-remainders[:, split], taken.sum(axis=1) - sizes])
        taken[order[: size - taken[:, split].sum()], split] += 1
    return np.asarray(taken[:, :-1])


def balance(
    groups: Numbers, classes: Numbers, sizes: Numbers, targets: Sequence[Fraction], held: Numbers
) -> NDArray[np.int16]:
    """For each group, its split's number. Groups of one size go in the order of their numbers.

    The first three have an item for each class that a group has rows of, and `groups` rises from 0.
    `held` has, by class and split, the rows that are there already. `targets` has one more item
    than there are splits: the number of rows to leave in none.
    """
    totals = held.sum(axis=1) + np.bincount(classes, sizes, len(held)).astype(np.int64)
    whole, scale = max(1, int(totals.sum())), lcm(*(target.denominator for target in targets))
    # By class and split, the rows that are still to come, scaled so that they are exact.
    wanted, scale = [int(target * scale) for target in targets], scale * whole
    lacks = [
        [target * total - has * scale for target, has in zip(wanted, [*own, 0], strict=True)]
        for total, own in zip(totals.tolist(), held.tolist(), strict=True)
    ]
    splits = range(len(targets) if targets[-1] else len(targets) - 1)
    empty = np.flatnonzero(held.sum(axis=0) == 0).tolist()
    # A class counts as much as any other, however rare it is.
    shares = sizes / totals.clip(1)[classes]
    order = np.argsort(-np.bincount(groups, shares), kind="stable")
    starts = groups.searchsorted(np.arange(len(order) + 1))
    runs = _runs_of_equals(order, starts, classes, sizes, len(targets))
    firsts, stops = starts[order[runs[:-1]]].tolist(), starts[order[runs[:-1]] + 1].tolist()
    pulls = (shares / totals.clip(1)[classes]).tolist()
    class_lacks, amounts = [lacks[number] for number in classes.tolist()], sizes.tolist()
    chosen = np.empty(len(order), np.int16)
    for (done, end), first, stop in zip(pairwise(runs.tolist()), firsts, stops, strict=True):
        need = class_lacks[first]
        if end - done > 1:
            chosen[done:end] = turns = _turns(need, len(splits), amounts[first] * scale, end - done)
            empty = [split for split in empty if split not in turns]
            continue
        items = range(first, stop)
        if len(items) > 1:
            need = [sum(pulls[i] * class_lacks[i][n] for i in items) for n in range(len(targets))]
        split = max(empty if len(order) - done <= len(empty) else splits, key=need.__getitem__)
        chosen[done] = split
        for item in items:
            class_lacks[item][split] -= amounts[item] * scale
        if split in empty:
            empty.remove(split)
    chosen[order] = chosen.copy()
    return chosen


def _runs_of_equals(
    order: Numbers, starts: Numbers, classes: Numbers, sizes: Numbers, kept_apart: int
) -> Numbers:
    """Where each long run of groups of one class and size starts in `order`, and the end.

    Any other group is a run by itself, as are the last few, which may have to fill empty splits.
    """
    firsts, is_plain = starts[order], np.diff(starts)[order] == 1
    is_plain &= sizes[firsts] > 0
    is_plain[-kept_apart:] = False
    goes_on = is_plain[1:] & is_plain[:-1]
    goes_on &= (np.diff(classes[firsts]) == 0) & (np.diff(sizes[firsts]) == 0)
    is_first = np.append(True, ~goes_on)[: len(order)]
    run = is_first.cumsum() - 1
    return np.append(np.flatnonzero(is_first | (np.bincount(run)[run] < _LONG_RUN)), len(order))


def _turns(lacks: list[int], splits: int, amount: int, count: int) -> Numbers:
    """The splits of `count` equal groups, each of which goes to the split that then lacks most.

    It takes their amounts off `lacks`.
    """
    steps, rests = zip(*(divmod(lack, amount) for lack in lacks[:splits]), strict=True)
    # Of splits that lack as many whole groups, the larger rest goes first, then the lower number.
    by_rest = np.array(sorted(range(splits), key=lambda split: -rests[split]))
    waits = np.array([min(max(steps) - steps[split], count) for split in by_rest])
    turns = by_rest[np.nonzero(np.arange(count)[:, None] >= waits)[1][:count]]
    for split, taken in enumerate(np.bincount(turns).tolist()):
        lacks[split] -= taken * amount
    return np.asarray(turns)
