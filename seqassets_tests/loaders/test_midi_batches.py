import json
import pickle
import subprocess
import sys

import pytest
import torch
from torch.utils.data import DataLoader

from seqassets import UsageError
from seqassets.midi import MidiBatches

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture
def loader(corpus):
    asset = corpus.asset("splits")
    return lambda *split, **options: MidiBatches(
        asset, *split, **{"batch_size": 8, "batches_per_epoch": 5, **options}
    )


def real_rows(batch):
    pairs = zip(batch["input_ids"], batch["attention_mask"], strict=True)
    return [tuple(ids[mask == 1].tolist()) for ids, mask in pairs]


def epochs(batches, count=1):
    return [real_rows(batch) for _ in range(count) for batch in batches]


def joined(ranks, count=1):
    """The global batches."""
    steps = zip(*(epochs(rank, count) for rank in ranks), strict=True)
    return [[row for part in parts for row in part] for parts in steps]


def test_batches_are_int64_tensors(loader):
    batches = loader(accum_steps=2)
    assert len(batches) == len(found := list(batches)) == 5
    assert list(found[0]) == ["input_ids", "attention_mask", "labels"]
    assert {(len(tensor), tensor.dtype) for tensor in found[0].values()} == {(4, torch.int64)}


def test_each_pass_is_fresh_except_in_evaluation(loader):
    both = epochs(loader(), 2)
    assert len({row for batch in both for row in batch}) == 80
    later = loader()
    later.set_epoch(1)
    assert epochs(later) == both[5:]
    assert epochs(loader("valid"), 2) == epochs(loader("valid")) * 2


def test_threads_workers_and_ranks_change_nothing(loader):
    expected = epochs(loader(), 2)
    assert epochs(loader(threads=3), 2) == expected
    assert epochs(pickle.loads(pickle.dumps(loader())), 2) == expected
    for workers in (1, 3):
        assert epochs(DataLoader(loader(), batch_size=None, num_workers=workers), 2) == expected
    for size in (2, 4):
        ranks = [loader(batch_size=8 // size, rank=n, world_size=size) for n in range(size)]
        assert joined(ranks, 2) == expected


def test_a_spawned_worker_opens_the_corpus_for_itself(loader):
    spawned = DataLoader(loader(), batch_size=None, num_workers=1, multiprocessing_context="spawn")
    assert epochs(spawned) == epochs(loader())


def test_a_run_resumes_at_every_step_on_other_ranks(loader):
    expected, original = epochs(loader(), 2), loader()
    for step, _ in enumerate(original, 1):
        ranks = [loader(accum_steps=2, rank=rank, world_size=2) for rank in range(2)]
        for rank in ranks:
            rank.load_state_dict(json.loads(json.dumps(original.state_dict())))
        assert joined(ranks, 2) == expected[step:]


@pytest.mark.parametrize("other", [{"seed": 1}, {"batch_size": 4}, {"split": "valid"}])
def test_a_state_for_other_batches_is_refused(loader, other):
    with pytest.raises(UsageError, match="its batches are others"):
        loader(**other).load_state_dict(loader().state_dict())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_bar": 4}, 'no setting "num_bar". Did you mean "num_bars"'),
        ({"max_seq_len": 9}, 'no setting "max_seq_len"'),
        ({"max_length": 0}, "max_length=0"),
        ({"resolution": 24}, "resolution=24"),
        ({"accum_steps": 3}, "must divide"),
        ({"split": 1}, "Give a name"),
        ({"split": "test"}, 'no split "test"'),
        ({"threads": 0}, "threads is 0"),
        ({"min_tracks": 5}, 'split "train" of p/splits.* Lower min_tracks to 4'),
    ],
)
def test_mistakes_are_refused_at_once(loader, options, message):
    with pytest.raises(UsageError, match=message):
        loader(**options)


def test_only_parsed_pieces_will_do(corpus):
    with pytest.raises(UsageError, match="as parse_midi writes it"):
        MidiBatches(corpus.asset("raw"))
    with pytest.raises(UsageError, match="reads an asset, not a str"):
        MidiBatches("corpus.arr")


def test_reading_and_building_need_no_torch():
    modules = "seqassets.midi, seqassets.stages.midi.midi_batches"
    code = f"import sys, {modules}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_tiny_gpt2_learns_from_the_batches(loader):
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    batches = loader(batch_size=4, batches_per_epoch=25, max_length=256)
    held_out = next(iter(loader("valid", max_length=256)))
    shape = {"n_positions": 256, "n_embd": 32, "n_layer": 1, "n_head": 2}
    config = GPT2Config(
        vocab_size=batches.encoder.vocab_size, bos_token_id=None, eos_token_id=None, **shape
    )
    model = GPT2LMHeadModel(config).eval()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    before = model(**held_out).loss.item()
    for batch in batches:
        model(**batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    assert model(**held_out).loss.item() < 0.7 * before
