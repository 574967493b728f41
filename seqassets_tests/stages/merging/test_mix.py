import random
from collections import Counter
from fractions import Fraction
from itertools import accumulate, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqassets import SeqassetsError
from seqassets.stages.merging.shares import interleave
from seqassets_tests.lab import Lab


def define(lab, lengths, weights, source_shard_rows=1000, **settings):
    """A source for each list of lengths, whose rows have so many ids, and their mix."""
    sources = {}
    for name, own in lengths.items():
        rows = [{"id": n, "input_ids": [n] * length} for n, length in enumerate(own)]
        lab.write_rows(f"{name}.jsonl", rows)
        sources[name] = {"source": {"path": f"{name}.jsonl", "shard_rows": source_shard_rows}}
    inputs = {f"{name}/raw": weight for name, weight in zip(lengths, weights, strict=True)}
    stages = {"mixed": {"use": "mix", "inputs": inputs, **settings}}
    return lab.define_all(**sources, p={"stages": stages})


def shares_of(weights):
    exact = [Fraction(str(weight)) for weight in weights]
    return [weight / sum(exact) for weight in exact]


def largest_remainder(total, shares):
    counts = [int(total * share) for share in shares]
    while sum(counts) < total:
        counts[max(range(len(shares)), key=lambda n: total * shares[n] - counts[n])] += 1
    return counts


def random_case(seed):
    rng = random.Random(seed)
    names = "abc"[: rng.randint(2, 3)]
    lengths = {name: [rng.randint(1, 9) for _ in range(rng.randint(5, 60))] for name in names}
    return lengths, [rng.choice([0.1, 0.29, 0.7, 1, 3]) for _ in names], rng.randint(1, 3)


def drawn(lab, lengths):
    """The mix's rows, and for each input its ids in order, which come in whole passes."""
    rows = lab.rows("p/mixed")
    ids = [[row["id"] for row in rows if row["from_asset"] == f"{n}/raw"] for n in lengths]
    for own, sizes in zip(ids, lengths.values(), strict=True):
        passes = [own[start : start + len(sizes)] for start in range(0, len(own), len(sizes))]
        assert all(len(set(each)) == len(each) for each in passes)
    for row in rows:
        assert row["input_ids"] == [row["id"]] * lengths[row["from_asset"][0]][row["id"]]
    return rows, ids


@pytest.mark.parametrize("seed", range(10))
def test_by_rows_gives_what_plain_python_does_for_any_shards_and_workers(lab, tmp_path, seed):
    lengths, weights, repeats = random_case(seed)
    shares, limits = shares_of(weights), [len(own) * repeats for own in lengths.values()]
    fits = (t for t in range(999) if all(map(int.__le__, largest_remainder(t, shares), limits)))
    total = max(fits)
    define(lab, lengths, weights, max_repeats=repeats).build_all()
    rows, ids = drawn(lab, lengths)
    assert list(map(len, ids)) == largest_remainder(total, shares)
    unused = sum(len(own) - len(set(used)) for own, used in zip(lengths.values(), ids, strict=True))
    assert lab.version("mixed").unselected == unused

    other = Lab(tmp_path / "other")
    define(other, lengths, weights, 7, max_repeats=repeats, shard_rows=11)
    other.build_all(workers=2 if seed < 2 else 1)
    assert other.rows("p/mixed") == rows
    assert len(other.version("mixed").shards) == -(-total // 11)
    (source,) = other.project.trace("p/mixed", row=total - 1)["sources"]
    assert (source["file"][0], source["line"]) == (rows[-1]["from_asset"][0], rows[-1]["id"] + 1)
    with pytest.raises(SeqassetsError, match=f"the most is {total}. Lower total:, or raise max_r"):
        define(lab, lengths, weights, max_repeats=repeats, total=total + 1).build_all()


@pytest.mark.parametrize("seed", range(6))
def test_by_tokens_is_within_one_row_in_total_and_on_the_way(lab, seed):
    lengths, weights, repeats = random_case(seed)
    shares = shares_of(weights)
    limits = [sum(own) * repeats for own in lengths.values()]
    total = int(min(limit / share for limit, share in zip(limits, shares, strict=True)))
    asked = {"total": (total := total // 2)} if seed % 2 else {}
    define(lab, lengths, weights, 7, by="tokens", max_repeats=repeats, **asked).build_all()
    rows, ids = drawn(lab, lengths)
    everything = list(accumulate(len(row["input_ids"]) for row in rows))
    for name, share, own in zip(lengths, shares, ids, strict=True):
        assert max(Counter(own).values()) <= repeats
        tokens = list(accumulate(len(r["input_ids"]) * (r["from_asset"][0] == name) for r in rows))
        assert -1 < tokens[-1] - total * share < lengths[name][own[-1]]
        reached = tokens[-1] / everything[-1]
        assert max(abs(a - b * reached) for a, b in zip(tokens, everything, strict=True)) < 2 * 9


@pytest.mark.parametrize(
    ("lengths", "weights"),
    [([900], [4, 1]), ([30], [99, 1])],
)
def test_rows_too_long_for_their_share_are_refused_until_they_are_cut(lab, lengths, weights):
    define(lab, {"a": [5] * 200, "b": lengths}, weights, by="tokens", total=500)
    with pytest.raises(SeqassetsError, match=rf"b/raw should give .* rows of {lengths[0]} tokens"):
        lab.build_all()
    define(lab, {"a": [5] * 200, "b": [5] * (lengths[0] // 5)}, weights, by="tokens", total=500)
    lab.build_all()
    assert lab.column("mixed", "from_asset").count("b/raw") == 100 * weights[1] // sum(weights)


@given(st.lists(st.integers(0, 300), min_size=1, max_size=6).filter(any))
def test_every_prefix_has_the_right_shares(counts):
    turns = interleave([np.ones(count, np.int64) for count in counts])
    for number, count in enumerate(counts):
        due = np.arange(1, len(turns) + 1) * count / len(turns)
        seen = np.cumsum(turns == number)
        assert seen[-1] == count
        assert np.abs(seen - due).max() <= (1 if len(counts) <= 3 else 1.5)


def test_the_seed_decides_the_draw_and_a_loader_resumes_exactly(lab):
    lengths = {"a": [3] * 40, "b": [5] * 40}
    define(lab, lengths, [3, 1], seed=1).build_all()
    before = lab.rows("p/mixed")
    define(lab, lengths, [3, 1], shard_rows=9).build_all()
    assert lab.rows("p/mixed") != before

    def loader():
        return lab.asset("mixed").loader(batch_size=4, pad_id=0, columns=["input_ids"])

    whole, stopped, resumed = [b["input_ids"].tolist() for b in loader()], loader(), loader()
    assert len(list(islice(stopped, 5))) == 5
    resumed.load_state_dict(stopped.state_dict())
    assert [batch["input_ids"].tolist() for batch in resumed] == whole[5:] != []


def test_a_mix_too_large_for_one_bucket_has_the_same_rows_in_shards_of_bounded_size(
    lab, monkeypatch
):
    lengths = {"a": [3] * 400, "b": [5] * 400}
    before = define(lab, lengths, [3, 1], by="tokens").build_all() and lab.rows("p/mixed")
    monkeypatch.setattr("seqassets.engine.exchange.buckets.BUCKET_BYTES", 500)
    monkeypatch.setattr("seqassets.stages.merging.mix._SHARD_BYTES", 4000)
    define(lab, lengths, [3, 1], 100, by="tokens").build_all()
    assert lab.rows("p/mixed") == before and len(lab.version("mixed").shards) > 3


def test_other_splits_are_concatenated(lab):
    sources = {}
    for name in "ab":
        files = {split: f"{name}_{split}.jsonl" for split in ("train", "test")}
        for file in files.values():
            lab.write_rows(file, [{"text": f"{file} {n}"} for n in range(4)])
        sources[name] = {"source": {"path": files, "shard_rows": 3}}
    mix = {"use": "mix", "inputs": {"b/raw": 1, "a/raw": 3}, "total": 4, "shard_rows": 3}
    lab.define_all(**sources, p={"stages": {"mixed": mix}}).build_all()
    assert Counter(lab.column("mixed", "from_asset")) == {"a/raw": 3, "b/raw": 1}
    tests = [f"{name}_test.jsonl {n}" for name in "ba" for n in range(4)]
    assert lab.column("mixed", "text", "test") == tests
    assert lab.project.trace("p/mixed", row=7, split="test")["sources"][0]["file"] == "a_test.jsonl"

    sources["a"]["source"]["path"].pop("train")
    with pytest.raises(SeqassetsError, match='Only the split "train" is mixed, and a/raw has no r'):
        lab.define_all(**sources, p={"stages": {"mixed": mix}}).build_all()


@pytest.mark.parametrize("weight", [0, -1, float("nan"), "most"])
def test_a_weight_is_a_positive_number(lab, weight):
    with pytest.raises(SeqassetsError, match=r"mixed\.inputs\.a/raw"):
        define(lab, {"a": [1], "b": [1]}, [weight, 1]).build_all()
