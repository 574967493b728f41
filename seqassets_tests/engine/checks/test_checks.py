import errno
import json
import shutil

import pytest

from seqassets import SeqassetsError
from seqassets.engine.checks.checker import Checker
from seqassets.stage_api.output import Output
from seqassets.store import durable
from seqassets_tests.lab import numbered


def results(lab, stage):
    checks = lab.project.build()["assets"][f"p/{stage}"]["checks"]
    return {check["name"]: (check["passed"], check["message"]) for check in checks}


def leaky(lab, **checks):
    lab.write("train.csv", numbered(9))
    lab.write("test.csv", numbered(4, start=7))
    source = {"path": {"train": "train.csv", "test": "test.csv"}, "shard_rows": 4}
    return lab.define(source, kept={"use": "filter", "column": "text", "checks": checks})


def test_a_row_in_two_splits_is_a_warning_that_build_prints(lab):
    out = leaky(lab).run("build").stdout
    assert "leakage check of p/raw, p/kept: 2 of the 4 rows of test also occur in train." in out
    assert "The first is row 0, and there row 7." in out
    assert "Checks passed: 1 accounting." in out
    assert lab.asset("kept").arrow("test").num_rows == 4


def test_with_json_a_warning_goes_to_standard_error(lab):
    done = leaky(lab).run("build", "--json")
    assert "Warning from the leakage check of p/raw, p/kept: 2 of the 4 rows" in done.stderr
    assert json.loads(done.stdout)["assets"]["p/kept"]["rows"] == 13


@pytest.mark.parametrize(
    ("stage", "empty"),
    [
        ({"use": "filter", "where": "id < '7'"}, None),
        ({"use": "filter", "where": "id::int < 7"}, "test"),
    ],
)
def test_a_split_that_a_stage_leaves_empty_is_named_once(lab, stage, empty):
    lab.write("train.csv", numbered(9))
    lab.write("test.csv", numbered(4, start=9))
    source = {"path": {"train": "train.csv", "test": "test.csv"}}
    lab.define(source, made=stage, later={"use": "filter", "column": "text"}).build()
    said = [line.partition(". ")[0] for line in lab.said if "no rows" in line]
    assert said == ([f"Warning: p/made has no rows in the split {empty}"] if empty else [])


@pytest.mark.parametrize(
    "stage",
    [
        {"use": "shuffle", "seed": 0, "splits": {"train": "rest", "test": 0.01}},
        {"use": "split", "method": "order", "splits": {"train": 6, "test": "rest"}},
        {"use": "split", "group_by": "shop", "splits": {"train": 0.999, "test": 0.001}},
    ],
)
def test_a_new_split_that_gets_no_rows_is_refused(lab, stage):
    lab.write_rows("a.jsonl", [{"n": n, "shop": n % 2} for n in range(6)])
    with pytest.raises(SeqassetsError, match=r"no rows to the split test\..*method: balanced"):
        lab.define("a.jsonl", made=stage).build()
    assert not (lab.store / "p/made").exists()
    balanced = {"use": "split", "method": "balanced", "splits": {"train": 0.999, "test": 0.001}}
    lab.define("a.jsonl", made=balanced | {"group_by": "shop"}).build()
    assert lab.version("made").split_rows == {"train": 3, "test": 3}


def test_a_check_with_nothing_to_look_at_is_skipped(lab):
    body = "value_checks = ('vocabulary', 'truncation')\n def transform(self, batch): return batch"
    lab.write("bare.py", f"import seqassets\nclass Bare(seqassets.Stage):\n {body}")
    lab.write_rows("a.jsonl", [{"input_ids": [n]} for n in range(3)])
    one = {"use": "filter", "where": "false", "only_splits": ["test"]}
    source = {"path": {"train": "a.jsonl", "test": "a.jsonl"}}
    lab.define(source, one=one, bare={"use": "bare:Bare"}, sizes={"use": "lengths"}).build()
    outcomes = {
        (stage, check.name): check.outcome
        for stage in ("bare", "sizes")
        for check in Checker(lab.graph, lab.version(stage)).run()
    }
    assert outcomes.pop(("bare", "accounting")) == "passed"
    assert list(outcomes.values()) == ["skipped"] * 4


def test_leakage_can_block_publishing_and_changing_that_rebuilds_nothing(lab):
    with pytest.raises(SeqassetsError, match="p/kept fails the leakage check, so it is not publ"):
        leaky(lab, leakage="block").build()
    assert not (lab.store / "p/kept").exists()
    assert leaky(lab, leakage="skip").build()["kept"] == []
    assert "leakage" not in results(lab, "kept")
    with pytest.raises(SeqassetsError, match=r"fails the leakage check\."):
        leaky(lab, leakage="block").build()


def test_a_group_in_two_splits_is_found(lab):
    lab.write("train.csv", "who,text\n" + "".join(f"{n % 20},a{n}\n" for n in range(100)))
    lab.write("test.csv", "who,text\n99,b\n")
    halves = {"use": "split", "from_split": "train", "group_by": "who"}
    halves["splits"] = {"train": 0.5, "valid": "rest"}
    lab.define({"path": {"train": "train.csv", "test": "test.csv"}}, halves=halves).build()
    assert results(lab, "halves")["leakage"][0]
    lab.write("test.csv", "who,text\n99,b\n3,c\n")
    lab.build()
    passed, message = results(lab, "halves")["leakage"]
    assert not passed
    assert message.startswith("1 of the 2 rows of test share their group with a row of")


def test_a_shuffle_s_rows_are_hashed_before_they_leave_the_page_cache(lab, monkeypatch):
    monkeypatch.setattr("seqassets.engine.execution.job._WORTH_UNCACHING_BYTES", 0)
    hashes, kept = lab.store / ".seqassets/cache/parts", []
    monkeypatch.setattr(
        "seqassets.engine.execution.job.drop_from_page_cache",
        lambda path: kept.append(len(list(hashes.glob("*/leakage-*")))),
    )
    lab.write("a.csv", "id,text\n" + "1,same\n" * 5)
    mixed = {"use": "shuffle", "seed": 0, "splits": {"train": 3, "test": 2}}
    lab.define("a.csv", mixed=mixed | {"checks": {"leakage": "warn"}}).build()
    assert set(kept) == {2}
    assert results(lab, "mixed")["leakage"][1].startswith("2 of the 2 rows of test")


def test_a_shuffle_s_rows_that_fail_to_be_written_keep_the_shard_out(lab, monkeypatch):
    monkeypatch.setattr("seqassets.engine.execution.job._WORTH_UNCACHING_BYTES", 0)
    lab.write("a.csv", numbered(5))
    lab.define("a.csv").build()
    lab.define("a.csv", mixed={"use": "shuffle", "seed": 0, "splits": {"train": 3, "test": 2}})
    sync, errors = durable.sync, [OSError(errno.EIO, "Input/output error")]

    def fail_once(path):
        if errors and path.is_file() and b"word3" in path.read_bytes():
            raise errors.pop()
        sync(path)

    monkeypatch.setattr("seqassets.store.storage.folder.sync", fail_once)
    with pytest.raises(SeqassetsError, match=r"p/mixed, shard 0.*Input/output error"):
        lab.build()
    assert lab.build()["mixed"] == [0]


def test_kept_hashes_give_the_same_answer(lab, monkeypatch):
    monkeypatch.setattr("seqassets.engine.exchange.for_checks._IN_MEMORY_ROWS", 0)
    monkeypatch.setattr("seqassets.engine.exchange.for_checks._BYTES_A_ROW", 1)
    leaky(lab).build()
    assert list((lab.store / ".seqassets/cache/parts").glob("*/keys-*"))
    lab.write("test.csv", numbered(5, start=6))
    lab.build()
    assert results(lab, "kept")["leakage"][1].startswith("3 of the 5 rows")


def test_an_id_beyond_the_vocabulary_keeps_the_old_version(lab, own_stages):
    lab.write("a.csv", numbered(10))
    lab.define({"path": "a.csv", "shard_rows": 5}, ids={"use": "my_stages:Ids"}).build()
    lab.write("a.csv", numbered(11))
    with pytest.raises(SeqassetsError, match=r'Shard 2 has the id 10 in "input_ids".* ends at 9'):
        lab.build()
    assert lab.asset("ids").arrow().num_rows == 10


def test_a_vector_that_is_not_finite_blocks(lab, own_stages):
    lab.write("a.csv", numbered(3))
    with pytest.raises(SeqassetsError, match='Shard 0 has a value in "embedding" that is not fin'):
        lab.define("a.csv", ids={"use": "my_stages:Ids", "divide_by": 0}).build()


def test_the_share_of_truncated_rows(lab, tiny_model):
    lab.write("a.csv", "smiles\n" + "C\n" * 9 + "CNO" * 20 + "\n")
    tokens = {"use": "tokenize", "column": "smiles", "tokenizer": tiny_model("bert")}
    tokens["max_length"] = 8
    lab.define("a.csv", tokens=tokens).build()
    passed, message = results(lab, "tokens")["truncation"]
    assert not passed
    assert message.startswith("1 of 10 input rows (10.0%) were cut short.")
    lab.define("a.csv", tokens=tokens | {"checks": {"max_truncated": 0.1, "truncation": "block"}})
    assert results(lab, "tokens")["truncation"][0]
    with pytest.raises(SeqassetsError, match="fails the truncation check"):
        lab.define("a.csv", tokens=tokens | {"checks": {"truncation": "block"}}).build()


@pytest.mark.parametrize(
    ("stage", "left"),
    [
        ({"use": "shuffle", "seed": 0}, 0),
        ({"use": "shuffle", "seed": 0, "splits": {"train": 20, "test": 5}}, 15),
        ({"use": "split", "method": "order", "splits": {"train": 20, "test": 5}}, 15),
        ({"use": "split", "splits": {"train": 0.5, "test": "rest"}}, 0),
        ({"use": "split", "splits": {"train": 0.5, "test": 0.25}}, None),
    ],
)
def test_a_sampling_stage_is_held_to_the_rows_that_it_planned_to_leave(
    lab, monkeypatch, stage, left
):
    lab.write("a.csv", numbered(40))
    lab.define({"path": "a.csv", "shard_rows": 15}, made=stage).build()
    version = lab.version("made")
    assert version.taken["p/raw"].planned == 40 - version.rows
    assert left in (None, version.unselected)
    shutil.rmtree(lab.store)
    write, write_with, lost = Output.write, Output.write_with, []

    def losing_one(out, split, rows, origins):
        if len(rows) and not lost:
            lost.append(origins[0])
            rows, origins = rows[1:], origins[1:]
        write(out, split, rows, origins)

    def losing_one_of_a_batch(out, batch):
        if len(batch.origins) and not lost:
            lost.append(batch.origins[0])
            batch = batch.filter(batch.origins != lost[0])
        write_with(out, batch)

    monkeypatch.setattr(Output, "write", losing_one)
    monkeypatch.setattr(Output, "write_with", losing_one_of_a_batch)
    planned = f"planned to leave {version.unselected} of the 40 rows"
    with pytest.raises(
        SeqassetsError, match=f"accounting.*{planned}.* left {version.unselected + 1}"
    ):
        lab.build()
    assert not (lab.store / "p/made").exists()


@pytest.mark.parametrize(
    ("check", "column"), [("vocabulary", "input_ids"), ("embeddings", "embedding")]
)
def test_a_check_fails_if_its_column_is_absent_unless_it_was_dropped(
    lab, own_stages, check, column
):
    body = f"value_checks = ({check!r},)\n def transform(self, batch): return batch"
    lab.write("odd.py", f"import seqassets\nclass Odd(seqassets.Stage):\n {body}")
    lab.write("a.csv", numbered(3))
    with pytest.raises(SeqassetsError, match=f'fails the {check} check.*no column "{column}"'):
        lab.define("a.csv", odd={"use": "odd:Odd"}).build()
    lab.define("a.csv", ids={"use": "my_stages:Ids", "drop": [column]}).build()
    assert results(lab, "ids")[check] == (
        True,
        f'Skipped: drop: takes "{column}" away, so none is left.',
    )
