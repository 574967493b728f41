"""The order in which rows come from a bucket. No store is needed to work it out."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqassets.loaders.order import Order


def planned(sizes, ranks=1, *, seed=0, epoch=0, rows=None, tokens=None, group=False, drop=False):
    """An epoch over runs of these sizes, each row's run, and each row's length."""
    edges = np.cumsum([0, *sizes])
    lengths = np.random.default_rng(1).integers(1, 100, edges[-1])
    order = Order(seed, True, drop, group, rows, tokens, tokens and Order.multiple_for(ranks))
    found = order.epoch(epoch, edges[-1], lengths, Order.cut_for(ranks), edges)
    return found, np.repeat(np.arange(len(sizes)), sizes), lengths


def batches(epoch, rank=0, ranks=1):
    return [epoch.own_rows(step, rank, ranks) for step in range(len(epoch.starts))]


SIZES = [{"rows": 8}, {"rows": 24}, {"rows": 200}, {"tokens": 800}, {"tokens": 5000}]


@settings(max_examples=60)
@given(
    sizes=st.lists(st.integers(1, 90), min_size=1, max_size=40),
    seed=st.integers(0, 2**40),
    size=st.sampled_from(SIZES),
    group=st.booleans(),
    drop=st.booleans(),
)
def test_each_row_comes_once_and_any_ranks_share_the_same_batches(sizes, seed, size, group, drop):
    options = {"seed": seed, "group": group, "drop": drop, **size}
    epoch, _, lengths = planned(sizes, **options)
    whole = [batch.tolist() for batch in batches(epoch)]
    seen = [row for batch in whole for row in batch]
    assert len(set(seen)) == len(seen)
    assert set(seen) <= set(range(sum(sizes)))
    assert sum(sizes) - len(seen) < (size.get("rows", 8) if drop else 1)
    if "tokens" in size:
        assert all(len(batch) * lengths[batch].max() <= size["tokens"] for batch in whole)
    for ranks in (2, 8):
        epoch = planned(sizes, ranks, **options)[0]
        parts = zip(*(batches(epoch, rank, ranks) for rank in range(ranks)), strict=True)
        assert [np.concatenate(each).tolist() for each in parts] == whole
        if steps := range(1, len(whole)):
            own = np.concatenate(batches(epoch, 1, ranks)[1:])
            assert sorted(epoch.own_rows_in(steps, 1, ranks)) == sorted(own)


@pytest.mark.parametrize("group", [False, True])
@pytest.mark.parametrize("size", SIZES[1:])
def test_a_rank_needs_its_own_share_of_the_runs_and_few_at_a_time(size, group):
    sizes = np.random.default_rng(2).integers(200, 600, 240)
    for ranks, most in [(2, 0.55), (3, 0.55), (8, 0.16)]:
        epoch, runs, _ = planned(sizes, ranks, group=group, drop=True, **size)
        for rank in (0, ranks // 2):
            needed = [runs[rows] for rows in batches(epoch, rank, ranks)]
            assert len(np.unique(np.concatenate(needed))) < most * len(sizes)
    steps = [runs[rows] for rows in batches(epoch)]
    first, last = np.full(len(sizes), len(steps)), np.zeros(len(sizes), int)
    for step, used in enumerate(steps):
        first[used], last[used] = np.minimum(first[used], step), step
    in_use = max(((first <= step) & (step <= last)).sum() for step in range(len(steps)))
    # Each of 8 lanes mixes two runs, and has the next two in a step in which it moves on. Sorting
    # by length mixes 64 batches, which may span more runs.
    assert in_use <= 32 + (64 * len(sizes) / len(steps) if group else 0)


def test_many_runs_are_spread_over_as_many_as_64_ranks():
    epoch, runs, _ = planned([16] * 5000, 64, rows=128)
    assert len(np.unique(runs[np.concatenate(batches(epoch, 37, 64))])) <= 5000 / 64 + 2


def test_batches_mix_runs_and_differ_by_seed_and_epoch():
    epoch, runs, _ = planned([500] * 100, rows=64)
    assert np.mean([len(set(runs[rows])) for rows in batches(epoch)]) > 13
    in_time = np.concatenate(batches(epoch))
    assert abs(np.corrcoef(in_time, np.arange(len(in_time)))[0, 1]) < 0.3
    assert np.mean(np.abs(np.diff(epoch.rows[::8])) == 1) < 0.02
    for other in ({"seed": 1}, {"epoch": 1}):
        first = planned([500] * 100, rows=64, **other)[0].batch(0)
        assert len(set(runs[first]) & set(runs[epoch.batch(0)])) < 8


def test_a_rank_draws_from_all_of_a_run_that_it_shares():
    rows = np.concatenate(batches(planned([8000], 8, rows=64)[0], 0, 8))
    assert np.bincount(rows // 1000).min() > 80


def test_grouping_by_length_saves_most_padding():
    epoch, _, lengths = planned([500] * 100, rows=32, group=True)
    widths = [lengths[rows].max() for rows in batches(epoch)]
    assert 32 * sum(widths) < 1.12 * lengths.sum()
    assert 0.35 < np.mean(np.diff(widths) > 0) < 0.65
