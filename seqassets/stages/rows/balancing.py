"""Bringing each split near its size in every class, with single rows or with whole groups."""

from collections.abc import Sequence
from fractions import Fraction
from math import lcm

import numpy as np
from numpy.typing import NDArray

from seqassets.stage_api.columns import Numbers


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
    order = np.argsort(-np.bincount(groups, shares), kind="stable").tolist()
    starts = groups.searchsorted(np.arange(len(order) + 1)).tolist()
    pulls = (shares / totals.clip(1)[classes]).tolist()
    class_lacks, amounts = [lacks[number] for number in classes.tolist()], sizes.tolist()
    chosen = np.empty(len(order), np.int16)
    for done, group in enumerate(order):
        items = range(starts[group], starts[group + 1])
        need = class_lacks[items[0]]
        if len(items) > 1:
            need = [sum(pulls[i] * class_lacks[i][n] for i in items) for n in range(len(targets))]
        split = max(empty if len(order) - done <= len(empty) else splits, key=need.__getitem__)
        chosen[group] = split
        for item in items:
            class_lacks[item][split] -= amounts[item] * scale
        if split in empty:
            empty.remove(split)
    return chosen
