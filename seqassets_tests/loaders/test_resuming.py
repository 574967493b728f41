import json
import subprocess
import sys
from itertools import islice, zip_longest

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from seqassets import UsageError
from seqassets_tests.loaders.conftest import rows_in, write_rows

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.set_vital")


def epochs(loader, count=1):
    return [rows_in(batch) for _ in range(count) for batch in loader]


@settings(max_examples=15)
@given(
    seed=st.integers(0, 2**40),
    size=st.sampled_from(
        [("batch_size", 8), ("batch_size", 20), ("max_tokens", 64), ("max_tokens", 200)]
    ),
    grouped=st.booleans(),
)
def test_resuming_at_every_step_under_any_ranks_gives_the_same_batches(asset, seed, size, grouped):
    def loader(rank=0, ranks=1):
        options = {size[0]: size[1] // ranks, "seed": seed, "group_by_length": grouped}
        return asset.loader(rank=rank, world_size=ranks, columns=["input_ids"], **options)

    original = loader()
    states, whole = [original.state_dict()], []
    for batch in original:
        whole.append(rows_in(batch))
        states.append(json.loads(json.dumps(original.state_dict())))
    seen = [row for batch in whole for row in batch]
    assert len(seen) == len(set(seen)) > 90
    following = epochs(original)
    for ranks in (1, 2, 4):
        for step, state in enumerate(states):
            resumed = [loader(rank, ranks) for rank in range(ranks)]
            for one in resumed:
                one.load_state_dict(state)
            parts = list(zip(*(epochs(one, 2) for one in resumed), strict=True))
            assert all(len(set(map(len, each))) == 1 for each in parts)
            assert [[row for part in each for row in part] for each in parts] == whole[
                step:
            ] + following


def test_a_state_from_after_a_pass_starts_the_next_epoch(asset):
    original, resumed = asset.loader(batch_size=10), asset.loader(batch_size=10)
    epochs(original)
    resumed.load_state_dict(original.state_dict())
    assert epochs(resumed) == epochs(original)


def test_set_epoch_keeps_a_loaded_step(asset):
    expected = epochs(asset.loader(batch_size=10))
    loader = asset.loader(batch_size=10)
    loader.load_state_dict(loader.state_dict(step=4))
    loader.set_epoch(0)
    assert epochs(loader) == expected[4:]


def test_a_state_for_other_batches_is_refused(asset):
    state = asset.loader(batch_size=10).state_dict()
    with pytest.raises(UsageError, match="global_batch_size = 10, and the loader has 20"):
        asset.loader(batch_size=10, rank=0, world_size=2).load_state_dict(state)


@pytest.mark.parametrize("persistent", [False, True])
def test_data_loader_workers_give_the_same_epochs_and_resume(asset, persistent):
    expected = epochs(asset.loader(batch_size=10), 3)
    loader = asset.loader(batch_size=10)
    workers = DataLoader(loader, batch_size=None, num_workers=2, persistent_workers=persistent)
    assert epochs(workers) + list(map(rows_in, islice(workers, 3))) == expected[:13]
    with pytest.raises(UsageError, match=r"state_dict\(step="):
        loader.state_dict()
    resumed = asset.loader(batch_size=10)
    resumed.load_state_dict(loader.state_dict(step=3))
    assert epochs(DataLoader(resumed, batch_size=None, num_workers=3), 2) == expected[13:]
    loader.set_epoch(0)
    assert epochs(workers) == expected[:10]


@pytest.mark.parametrize("workers", [0, 2])
def test_stateful_data_loader_resumes_at_every_step(asset, workers):
    def stateful():
        return StatefulDataLoader(asset.loader(batch_size=20), batch_size=None, num_workers=workers)

    expected, original = epochs(asset.loader(batch_size=20), 3), stateful()
    epochs(original)
    states = [original.state_dict() for _ in original]
    for done, state in [*enumerate(states, 6), (None, original.state_dict())]:
        resumed = stateful()
        resumed.load_state_dict(state)
        assert epochs(resumed, 2 if done else 1) == expected[done or 10 :]


def test_spawned_workers_keep_their_version_through_a_new_build(lab):
    loader = write_rows(lab).loader(batch_size=10, shuffle=False)
    write_rows(lab, count=12)
    spawned = DataLoader(loader, batch_size=None, num_workers=2, multiprocessing_context="spawn")
    assert [row for batch in epochs(spawned) for row in batch] == list(range(100))


RANK = """
import json, sys
import seqassets, torch, torch.distributed as distributed

store, meeting, rank, state = sys.argv[1:]
loader = seqassets.open(store).asset("p/raw").loader(batch_size=4, seed=5)
distributed.init_process_group("gloo", f"file://{meeting}", rank=int(rank), world_size=2)
loader.load_state_dict(json.loads(state))
batches = []
for batch in loader:
    parts = [torch.empty(4, dtype=torch.int64) for _ in range(2)]
    distributed.all_gather(parts, batch["input_ids"][:, 0].contiguous() - 1)
    batches.append(torch.cat(parts).tolist())
distributed.destroy_process_group()
print(json.dumps(batches))
"""


def test_two_real_processes_on_gloo_agree(asset, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    alone = asset.loader(batch_size=8, seed=5)
    state = json.dumps(alone.state_dict(step=3))
    command = [sys.executable, "-c", RANK, asset._snapshot.store.root, tmp_path / "meeting"]
    ranks = [subprocess.Popen([*command, rank, state], stdout=subprocess.PIPE) for rank in "01"]
    outputs = [json.loads(rank.communicate(timeout=180)[0].splitlines()[-1]) for rank in ranks]
    assert outputs == [epochs(alone)[3:]] * 2


@pytest.mark.parametrize("sizes", [{"batch_size": 4}, {"batch_size": 64}, {"max_tokens": 9}])
@pytest.mark.parametrize("ranks", [1, 3])
def test_a_held_out_split_gives_every_row_once_across_ranks_and_a_resume(lab, sizes, ranks):
    lab.write_rows("a.jsonl", [{"input_ids": [n] * (n % 3 + 1)} for n in range(26)])
    lab.write_rows("b.jsonl", [{"input_ids": [n + 100]} for n in range(26)])
    lab.define({"path": {"valid": "a.jsonl", "train": "b.jsonl"}}).build()
    asset, seen = lab.asset("raw"), []
    for rank in range(ranks):
        first, resumed = (
            asset.loader("valid", **sizes, rank=rank, world_size=ranks, pad_id=0) for _ in range(2)
        )
        batches = [next(iter(first))]
        resumed.load_state_dict(first.state_dict())
        seen += [int(row[0]) for batch in [*batches, *resumed] for row in batch["input_ids"]]
    assert sorted(seen) == list(range(26))
    assert len(asset.loader("train", 4)) == len(asset.loader("valid", 4, drop_last=True)) == 6


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("all_ranks", [(1, 2, 4, 8), (3, 6, 12)])
def test_the_last_rows_under_a_token_budget_come_alike_on_any_ranks(asset, grouped, all_ranks):
    def steps(ranks, seed):
        options = {"max_tokens": 312 // ranks, "drop_last": False, "group_by_length": grouped}
        parts = [asset.loader(rank=n, world_size=ranks, seed=seed, **options) for n in range(ranks)]
        return [[row for one in parts for row in one.rows(step)] for step in range(len(parts[0]))]

    for seed in range(3):
        first, *others = (steps(ranks, seed) for ranks in all_ranks)
        assert sorted(row for step in first for row in step) == list(range(103))
        assert all(other == first for other in others)


def test_a_state_of_0_2_0_resumes_with_the_rows_that_it_would_have_given(asset):
    # Release 0.2.0 saved this on 4 ranks, and then gave steps of these sizes and last rows.
    order = {
        "content": "bcf5f069c72f5503",
        "seed": 0,
        "shuffle": True,
        "drop_last": False,
        "group_by_length": True,
        "global_batch_size": None,
        "global_max_tokens": 312,
        "row_multiple": 8,
    }
    rest = [(24, [7, 59, 33]), (8, [54, 41, 39]), (4, [52, 65, 0]), (3, [26, 91, 78])]
    following = [(8, [15, 93, 0]), (4, [26, 78, 65]), (24, [46, 7, 98]), (40, [17, 82, 67])]
    following += [(24, [40, 14, 66]), (3, [13, 52, 91])]

    def resumed(state, ranks):
        options = {"max_tokens": 312 // ranks, "drop_last": False, "group_by_length": True}
        parts = [asset.loader(rank=n, world_size=ranks, **options) for n in range(ranks)]
        for one in parts:
            one.load_state_dict(state)
        return parts

    def one_epoch(parts):
        steps = zip_longest(*map(epochs, parts), fillvalue=[])
        joined = ([row for part in step for row in part] for step in steps)
        return [(len(rows), rows[-3:]) for rows in joined]

    parts = resumed({"epoch": 0, "step": 2, "order": order}, 4)
    saved_again = json.loads(json.dumps(parts[0].state_dict()))
    for each in (parts, resumed(saved_again, 1)):
        assert [one_epoch(each), one_epoch(each)] == [rest, following]
