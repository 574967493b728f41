import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from seqassets import UsageError
from seqassets_tests.loaders.conftest import ROWS, ids_of, rows_in, write_rows


@pytest.mark.parametrize("side", ["left", "right"])
def test_rows_are_padded_with_a_mask(asset, side):
    loader = asset.loader(batch_size=8, pad_id=500, padding_side=side)
    for step, batch in enumerate(loader):
        rows = loader.rows(step)
        width = max(len(ids_of(row)) for row in rows)

        def padded(values, filler, width=width):
            gap = [filler] * (width - len(values))
            return gap + values if side == "left" else values + gap

        assert {name: values.tolist() for name, values in batch.items()} == {
            "input_ids": [padded(ids_of(row), 500) for row in rows],
            "attention_mask": [padded([1] * len(ids_of(row)), 0) for row in rows],
            "labels": [padded(ids_of(row), -100) for row in rows],
            "vector": [[row, -row] for row in rows],
        }
        assert (batch["input_ids"].dtype, batch["vector"].dtype) == (torch.int64, torch.float32)
    assert step + 1 == len(loader) == ROWS // 8


def test_columns_choose_what_a_batch_holds(asset):
    batch = next(iter(asset.loader(batch_size=2, shuffle=False, columns=["name", "score", "even"])))
    assert batch["name"] == ["row 0", "row 1"]
    assert batch["even"].tolist() == [True, False]
    torch.testing.assert_close(batch["score"], torch.tensor([torch.nan, 0.5]), equal_nan=True)


def test_a_stored_mask_is_honoured(lab):
    rows = [
        '{"input_ids": [5, 9], "attention_mask": [1, 0]}',
        '{"input_ids": [6], "attention_mask": [1]}',
    ]
    lab.write("a.jsonl", "\n".join(rows))
    lab.define("a.jsonl").build()
    (batch,) = lab.asset("raw").loader(batch_size=2, shuffle=False, pad_id=9, columns=["input_ids"])
    assert batch["attention_mask"].tolist() == [[1, 0], [1, 0]]


@pytest.mark.parametrize("ranks", [1, 4])
@pytest.mark.parametrize("size", [{"batch_size": 5}, {"max_tokens": 40}])
def test_evaluation_is_one_whole_pass_in_order(asset, ranks, size):
    options = {**size, "shuffle": False, "drop_last": False, "world_size": ranks}
    loaders = [asset.loader(rank=rank, **options) for rank in range(ranks)]
    steps = range(len(loaders[0]))
    assert [row for s in steps for loader in loaders for row in loader.rows(s)] == list(range(ROWS))
    for _ in range(2):
        seen = [row for loader in loaders for batch in loader for row in rows_in(batch)]
        assert sorted(seen) == list(range(ROWS))


def test_each_pass_is_a_new_epoch_and_the_seed_decides_the_order(asset):
    loader = asset.loader(batch_size=10)
    first, second = (list(map(rows_in, loader)) for _ in range(2))
    assert first != second
    assert (loader.epoch, loader.rows(3), loader.rows(3, epoch=0)) == (1, second[3], first[3])
    loader.set_epoch(0)
    assert list(map(rows_in, loader)) == first
    assert list(map(rows_in, asset.loader(batch_size=10, seed=1))) not in (first, second)


def test_grouping_and_a_token_budget_cut_padding(asset):
    def padding(**options):
        masks = [batch["attention_mask"] for batch in asset.loader(**options)]
        assert max(mask.numel() for mask in masks) <= options.get("max_tokens", 8 * 13)
        return 1 - sum(mask.sum() for mask in masks) / sum(mask.numel() for mask in masks)

    assert padding(batch_size=8, group_by_length=True) < 0.1 < 0.3 < padding(batch_size=8)
    assert padding(max_tokens=64, group_by_length=True) < 0.15


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 60, "rank": 0, "world_size": 2}, "103 rows, fewer than one batch"),
        ({"max_tokens": 12}, "has 13 tokens, more than max_tokens"),
        ({"columns": ["lables"]}, 'Did you mean "labels"'),
        ({"rank": 2, "world_size": 2}, "rank is 2"),
        ({"split": "test"}, 'no split "test"'),
    ],
)
def test_impossible_settings_are_explained(asset, options, message):
    with pytest.raises(UsageError, match=message):
        asset.loader(**options)


def test_a_pad_id_is_never_made_up(lab):
    with pytest.raises(UsageError, match="Pass pad_id="):
        list(write_rows(lab, pad_id=None).loader())


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_vector_for_each_token_is_padded_like_the_ids(lab, side):
    ids = [[5], [6, 7, 8], [9, 4]]
    kind = pa.list_(pa.list_(pa.float16(), 2))
    vectors = pa.array([[[n, -n] for n in row] for row in ids]).cast(kind)
    pq.write_table(pa.table({"input_ids": ids, "states": vectors}), lab.folder / "a.parquet")
    lab.define({"path": "a.parquet", "shard_rows": 2}).build()
    options = {"batch_size": 3, "pad_id": 0, "padding_side": side}
    (whole,) = lab.asset("raw").loader(**options)
    (alone,) = lab.asset("raw").loader(columns=["states"], **options)
    expected = torch.stack([whole["input_ids"], -whole["input_ids"]], dim=2).half()
    for batch in (whole, alone):
        assert batch["states"].dtype == torch.float16 and batch["states"].equal(expected)
        assert batch["attention_mask"].equal((whole["input_ids"] != 0).long())
        assert batch["states_mask"].equal(batch["attention_mask"])
