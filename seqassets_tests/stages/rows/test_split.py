import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles
from xxhash import xxh3_128_digest

from seqassets import UsageError
from seqassets.columns.row_hashes import row_hashes
from seqassets_tests.lab import numbered
from seqassets_tests.store.test_hashing import VALUES

SHARES = {"train": 0.8, "valid": 0.1, "test": "rest"}


def split(lab, source, column="id", **settings):
    lab.define(source, cut={"use": "split", "splits": SHARES, **settings}).build()
    return {name: lab.column("cut", column, name) for name in lab.asset("cut").splits}


def test_a_growing_source_never_moves_a_row(lab):
    lab.write("a.csv", numbered(2000))
    before = split(lab, {"path": "a.csv", "shard_rows": 700})
    assert [round(len(ids) / 2000, 1) for ids in before.values()] == [0.8, 0.1, 0.1]
    assert all(ids == sorted(ids, key=int) for ids in before.values())
    assert split(lab, "a.csv", seed=1) != before
    lab.write("a.csv", numbered(2500, start=-300))
    after = split(lab, "a.csv")
    assert {name: [n for n in ids if 0 <= int(n) < 2000] for name, ids in after.items()} == before


def test_a_group_stays_in_the_split_that_its_documented_hash_gives(lab):
    lab.write("a.csv", "id,donor\n" + "".join(f"{n},d{n % 50}\n" for n in range(200)) + "200,\n")
    found = split(lab, {"path": "a.csv", "shard_rows": 64}, "donor", group_by="donor", seed=7)
    for name, low, high in (("train", 0, 0.8), ("valid", 0.8, 0.9), ("test", 0.9, 1)):
        assert found[name]
        for donor in found[name]:
            assert (
                low
                <= int.from_bytes(xxh3_128_digest(donor.encode(), 7)[:8], "little") / 2**64
                < high
            )
    assert lab.version("cut").set_aside == {"empty": 1}


def test_a_scaffold_stays_in_one_split(lab, data):
    lines = (data / "molecules/moleculenet/bbbp.csv").read_text().splitlines()[:500]
    lab.write("a.csv", "\n".join([*lines, "0,open ring,0,C1CC"]))
    found = split(
        lab, {"path": "a.csv", "shard_rows": 200}, "smiles", group_by={"scaffold": "smiles"}
    )
    scaffolds = [set(map(MurckoScaffoldSmiles, smiles)) for smiles in found.values()]
    assert all(scaffolds) and sum(map(len, scaffolds)) == len(set().union(*scaffolds)) < 450
    assert lab.version("cut").set_aside["invalid_smiles"] >= 1


@pytest.mark.parametrize("shard_rows", [3, 100])
def test_order_takes_consecutive_runs(lab, shard_rows):
    lab.write("a.csv", numbered(10))
    source = {"path": {"train": "a.csv", "test": "a.csv"}, "shard_rows": shard_rows}
    sizes = {"valid": 0.25, "train": 5}
    found = split(lab, source, method="order", splits=sizes, from_split="train")
    assert {name: "".join(ids) for name, ids in found.items()} == {
        "valid": "01",
        "train": "23456",
        "test": "0123456789",
    }
    assert lab.version("cut").unselected == 3


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"splits": {"a": 5}}, "a hash cannot give exact numbers"),
        ({"method": "order", "group_by": "id"}, "Remove group_by"),
        ({"group_by": {"scafold": "id"}}, "{scaffold: COLUMN}"),
    ],
)
def test_impossible_settings_are_refused(lab, wrong, message):
    with pytest.raises(UsageError, match=message):
        split(lab, "a.csv", **wrong)


HASHED = VALUES | {pa.list_(pa.int16()): st.lists(st.none() | st.integers(0, 1), max_size=2)}


@pytest.mark.parametrize("kind", HASHED, ids=str)
@settings(max_examples=25)
@given(st.data())
def test_rows_hash_alike_exactly_when_equal_whatever_their_batch(kind, data):
    values = data.draw(st.lists(st.none() | HASHED[kind], min_size=2, max_size=6))
    batch = pa.record_batch({"x": pa.array(values, kind)})
    together = row_hashes(batch, ["x"]).tolist()
    assert together == [row_hashes(batch[n : n + 1], ["x"]).tolist()[0] for n in range(len(values))]
    assert [together.index(found) for found in together] == [values.index(v) for v in values]
