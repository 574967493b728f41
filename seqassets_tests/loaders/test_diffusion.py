from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from seqassets import UsageError
from seqassets.loaders import diffusion_batches
from seqassets_tests.lab import Lab
from seqassets_tests.stages.words.steps import TOKENS, VOCAB, WORDS, matrix, packed


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("diffusion"))
    lab.write("a.txt", "".join(f"{'s ' * (1 + n % 2)}||w{n} {'a ' * (n % 5)}\n" for n in range(22)))
    lab.define(
        {"path": "a.txt", "format": "e2e", "shard_rows": 9},
        words=WORDS | {"source_column": "source"},
        vocab=VOCAB,
        tokens=TOKENS,
        blocks=packed("block", 8),
        rows=packed("pad", 9) | {"input": "tokens"},
        table={"use": "token_table", "vocab": "vocab", "dim": 5},
    ).build()
    return lab


def batches(lab, stage="rows", table=None, batch_size=4, **options):
    table = lab.asset("table") if table is None else table
    return diffusion_batches(lab.asset(stage), table, "train", batch_size, **options)


def first(pairs, count):
    return torch.stack([vectors for vectors, _ in islice(pairs, count)])


@pytest.mark.parametrize("transformed", [False, True])
@pytest.mark.parametrize("layout", ["transformer", "1d-unet", "conv-unet"])
def test_each_layout_holds_the_tables_vectors_and_decodes(built, layout, transformed):
    random = np.random.default_rng(0)
    eigen = {"mean": random.normal(size=(1, 45)), "map": random.normal(size=(45, 45))}
    loader = batches(
        built, layout=layout, deterministic=True, eigen_transform=eigen if transformed else None
    )
    vectors, ids = next(loader)
    assert vectors.dtype == torch.float32 and vectors.is_contiguous()
    assert list(ids) == ["input_ids", "src_ids", "src_mask"]
    for name, tensor in ids.items():
        assert tensor.dtype == torch.int64
        assert np.array_equal(tensor, matrix(built, "rows", name)[:4])
    table = torch.load(built.asset("table").path / "random_emb.torch")["weight"].numpy()
    for found, row in zip(vectors, ids["input_ids"], strict=True):
        sample = table[row]
        if transformed:
            sample = ((sample.reshape(1, -1) - eigen["mean"]) @ eigen["map"]).reshape(9, 5)
        grid = sample.reshape(3, 3, 5).transpose(2, 0, 1)
        expected = {"transformer": sample, "1d-unet": sample.T, "conv-unet": grid}[layout]
        np.testing.assert_allclose(found, expected, atol=1e-4)
    assert loader.decode(vectors + 1e-4).equal(ids["input_ids"])
    with pytest.raises(UsageError, match="Give a batch of"):
        loader.decode(vectors[0])


def test_epochs_follow_without_end_and_drop_their_partial_batch(built):
    def epochs(**options):
        rows = torch.cat([ids["input_ids"] for _, ids in islice(batches(built, **options), 10)])
        return rows[:20].tolist(), rows[20:].tolist()

    stored = built.column("rows", "input_ids")
    assert epochs(deterministic=True) == (stored[:20], stored[:20])
    one, two = epochs()
    assert one != two and epochs() == (one, two) != epochs(seed=1)
    assert sum(row in one for row in stored) == sum(row in two for row in stored) == 20


def test_noise_has_its_level_and_is_new_at_each_step_and_rank(built):
    zeros = torch.zeros(40, 100)
    ranks = [{"rank": rank, "world_size": 2} for rank in (0, 1)]
    noise = torch.cat([first(batches(built, table=zeros, noise_level=0.5, **r), 3) for r in ranks])
    assert noise.std() == pytest.approx(0.5, abs=0.01)
    assert (torch.corrcoef(noise.flatten(1)) - torch.eye(6)).abs().max() < 0.1


def test_ranks_workers_and_a_resume_give_the_same_batches(built):
    halves = [first(batches(built, batch_size=2, rank=rank, world_size=2), 8) for rank in (0, 1)]
    assert torch.cat(halves, 1).equal(first(batches(built), 8))
    whole = first(batches(built, noise_level=1), 12)
    alone, shared = batches(built, noise_level=1), batches(built, noise_level=1)
    assert first(alone, 3).equal(whole[:3]) and first(alone, 4).equal(whole[3:7])
    assert first(DataLoader(shared, batch_size=None, num_workers=2), 7).equal(whole[:7])
    for state in (alone.state_dict(), shared.state_dict(step=7)):
        resumed = batches(built, noise_level=1)
        resumed.load_state_dict(state)
        assert first(resumed, 5).equal(whole[7:])


def test_batches_follow_a_table_that_is_being_trained(built):
    embedding = torch.nn.Embedding(40, 2)
    loader = batches(built, "blocks", embedding.weight)
    torch.nn.init.ones_(embedding.weight)
    vectors, ids = next(loader)
    assert vectors.equal(torch.ones(4, 8, 2)) and list(ids) == ["input_ids"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"stage": "blocks", "layout": "conv-unet"},
            "a square, and p/blocks has 8. Pack to 4 or 9",
        ),
        ({"batch_size": 23}, "has 22 rows, fewer than one batch of 23"),
        ({"stage": "tokens"}, "differ in length"),
        ({"layout": "unet"}, 'no layout "unet"'),
        ({"table": torch.zeros(5, 2)}, "vocabulary of 28, and the table only 5"),
        ({"eigen_transform": {"mean": [0.0]}}, "A sample has 45 numbers"),
    ],
)
def test_what_cannot_be_batched_is_explained(built, options, message):
    with pytest.raises(UsageError, match=message):
        batches(built, **options)
