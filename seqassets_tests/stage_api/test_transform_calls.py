"""How the engine calls a user's `transform` and `per_row`: progress, second tries and workers."""

import os

import pyarrow as pa
import pytest

import seqassets
from seqassets.engine.execution import stage_run
from seqassets.stage_api.task import Task
from seqassets.testing import run_stage
from seqassets_tests.lab import numbered

ROWS = [{"n": n} for n in range(4000)]
CALLS = []


@pytest.fixture(autouse=True)
def _no_calls():
    CALLS.clear()


class Noted(seqassets.Stage):
    version = 1

    def transform(self, batch):
        CALLS.append(len(batch))
        # The first rows alone would give this column the null type, and the next ones int64.
        values = [None if n < 500 else n if n < 3000 else n / 2 for n in batch["n"].to_pylist()]
        return pa.record_batch({"value": values})


class Whole(Noted):
    batch_rows = 3000


class Busy(seqassets.Stage):
    version = 1
    errors: list[str]

    def transform(self, batch):
        CALLS.append(len(batch))
        if len(CALLS) <= len(self.errors):
            raise ConnectionError(self.errors[len(CALLS) - 1])
        return pa.record_batch({"call": [len(CALLS)] * len(batch)})


@seqassets.per_row
def double(n: int) -> int:
    return 2 * n


@pytest.mark.parametrize("stage", [Noted, double])
def test_progress_moves_within_one_batch(stage, monkeypatch):
    shares = []
    monkeypatch.setattr(Task, "report", lambda self, share: shares.append(share))
    run_stage(stage, ROWS)
    assert shares == sorted(shares) and len(set(shares)) >= 20 and shares[-1] == 1


def test_parts_of_a_batch_get_the_type_that_the_whole_would():
    values = run_stage(Noted, ROWS).rows["value"]
    assert (values.type, values[0].as_py(), values[501].as_py()) == (pa.float64(), None, 501)
    assert CALLS == [200] * 20


def test_a_stage_that_sets_batch_rows_gets_whole_batches():
    run_stage(Whole, ROWS[500:3000] * 2)
    assert CALLS == [3000, 2000]


def test_the_answers_of_a_second_try_are_kept():
    assert run_stage(Busy, ROWS[:8], errors=["busy"]).rows["call"].to_pylist() == [2] * 8
    assert CALLS == [8, 8]


def test_an_error_that_does_not_repeat_is_not_searched_for():
    with pytest.raises(seqassets.SeqassetsError, match="ConnectionError: request 1"):
        run_stage(Busy, ROWS[:8], errors=["request 1", "request 2"])
    assert CALLS == [8, 8]


PIDS = """
import os, seqassets

@seqassets.per_row
def pid(text: str) -> int:
    return os.getpid()
"""


def test_a_user_s_slow_stage_spreads_by_itself(lab, monkeypatch):
    monkeypatch.setattr(stage_run, "_SLOW_SECONDS", 0)
    monkeypatch.setattr(stage_run, "core_count", lambda: 2)
    lab.write("pids.py", PIDS)
    lab.write("a.csv", numbered(6))
    lab.define({"path": "a.csv", "shard_rows": 1}, first={"use": "pids:pid"}).build()
    first, *others = lab.column("first", "pid")
    assert first == os.getpid() and first not in others


def test_users_stages_share_one_pool(lab):
    lab.write("pids.py", PIDS)
    lab.write("a.csv", numbered(6))
    stages = {name: {"use": "pids:pid", "output": name} for name in ("a", "b", "c")}
    lab.define({"path": "a.csv", "shard_rows": 1}, **stages).build(workers=2)
    pids = {pid for name in stages for pid in lab.column("c", name)}
    assert len(pids) <= 2 and os.getpid() not in pids
