import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from seqassets.encoder.batches import plan_batches


@given(st.lists(st.integers(1, 12)), st.integers(1, 40), st.booleans())
def test_each_row_is_in_one_batch_within_the_budget(lengths, budget, mix_lengths):
    lengths = np.array(lengths, np.int64)
    seen = []
    for rows in plan_batches(lengths, budget, mix_lengths=mix_lengths):
        assert lengths[rows].sum() <= budget or len(rows) == 1
        assert (np.diff(lengths[rows]) <= 0).all()
        assert mix_lengths or len(set(lengths[rows])) == 1
        seen.extend(rows)
    assert sorted(seen) == list(range(len(lengths)))


def test_shorter_rows_fill_a_batch():
    batches = plan_batches(np.array([2, 4, 2, 4, 2, 4]), 10, mix_lengths=True)
    assert [rows.tolist() for rows in batches] == [[1, 3], [5, 0, 2, 4]]
