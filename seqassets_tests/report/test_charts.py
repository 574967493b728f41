"""The figures behind the charts."""

import numpy as np
import pytest

from seqassets.catalog.samples import sample_of
from seqassets.report.charts import charts_of


def snapshot_of(lab, source):
    lab.define(source).build()
    return lab.asset("raw")._snapshot


def chart_of(lab, values):
    lab.write_rows("a.jsonl", [{"v": value} for value in values])
    (chart,) = charts_of(snapshot_of(lab, "a.jsonl"))
    return chart


@pytest.mark.parametrize("sizes", [[50_000, 1400, 1400], [30, 20_000, 1, 9000], [25] * 20 + [5000]])
def test_each_file_has_its_share_of_the_sample(lab, sizes):
    for number, size in enumerate(sizes):
        lab.write_rows(f"in/{number:02}.jsonl", [{"file": number, "n": n} for n in range(size)])
    sample = sample_of(snapshot_of(lab, "in"))
    shares = np.bincount(sample["file"].to_numpy(), minlength=len(sizes)) / len(sample)
    assert np.cumsum(shares) == pytest.approx(np.cumsum(sizes) / sum(sizes), abs=0.02)
    assert len({tuple(row.values()) for row in sample.to_pylist()}) == len(sample) == 4000


@pytest.mark.parametrize("sizes", [[10] * 40 + [600], [1] + [300] * 40, [600] + [10] * 40])
def test_sixteen_files_stand_for_many(lab, sizes):
    for number, size in enumerate(sizes):
        lab.write_rows(f"in/{number:02}.jsonl", [{"file": number, "size": size}] * size)
    sample = sample_of(snapshot_of(lab, "in"))
    assert len(sample["file"].unique()) == 16
    assert len(sample) > 300
    true_mean = np.average(sizes, weights=sizes)
    assert sample["size"].to_numpy().mean() == pytest.approx(true_mean, rel=0.05)


def test_the_sample_of_a_few_small_files_is_all_of_them(lab):
    lab.write_rows("a.jsonl", [{"n": n} for n in range(333)])
    sample = sample_of(snapshot_of(lab, {"path": "a.jsonl", "shard_rows": 22}))
    assert sample["n"].to_pylist() == list(range(333))


def test_a_null_is_no_empty_list(lab):
    chart = chart_of(lab, [None, [1, 2], None, None, [1, 2, 3, 4]])
    assert (chart.rows, chart.low, chart.median, chart.high) == (2, "2", "3", "4")


@pytest.mark.parametrize(
    ("values", "figures"),
    [
        ([1, 1, 100, 100], ("1", "50.5", "100")),
        (
            [1_700_000_000_000 + n for n in (0, 500, 9000)],
            ("1,700,000,000,000", "1,700,000,000,500", "1,700,000,009,000"),
        ),
        ([52.520008, 52.520113, 52.520951], ("52.520008", "52.520113", "52.520951")),
        ([-1.7e308, 0.123456, 1.7e308], ("-1.7e+308", "0.1235", "1.7e+308")),
    ],
)
def test_a_histogram_s_figures_can_be_told_apart(lab, values, figures):
    chart = chart_of(lab, values)
    assert (chart.low, chart.median, chart.high) == figures
    assert len({label for label, _ in chart.bars}) == len(chart.bars)
