"""`per_row` with `remember`, `concurrency`, `version` and `async`, and with NumPy's types."""

import asyncio
import threading
from datetime import date
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pytest
from numpy.typing import NDArray

import seqassets
from seqassets import SeqassetsError, UsageError
from seqassets.testing import run_stage
from seqassets_tests.lab import numbered
from seqassets_tests.manual import blocks

MODULE = """
from pathlib import Path
import seqassets
{more}

@seqassets.per_row({options})
{kind} size(text: str, *, scale: int = {default}) -> int:
    with Path(__file__).with_name("calls.txt").open("a") as file:
        print(text, file=file)
    if text == "word2":
        raise seqassets.SetAside("unlucky")
    return scale * len(text) // (text != "bad")
"""
ROWS = [{"n": number} for number in range(12)]


def calls(lab, options, kind="def", more="", shard_rows=4, workers=None, default=1, **settings):
    """The values that a build calls the function with."""
    lab.write("my_stages.py", MODULE.format(options=options, kind=kind, more=more, default=default))
    log = lab.write("calls.txt", "")
    source = {"path": "a.csv", "shard_rows": shard_rows}
    lab.define(source, sized={"use": "my_stages:size", **settings}).build(workers)
    return sorted(log.read_text().split())


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_results_are_remembered_until_the_version_or_a_setting_changes(lab, kind):
    options, words = "remember=True, concurrency=3, version=1", [f"word{n}" for n in range(7)]
    lab.write("a.csv", numbered(6) + "7,word0\n8,\n")
    assert calls(lab, options, kind) == words[:6]
    assert lab.version("sized").set_aside == {"unlucky": 1, "empty": 1}
    assert calls(lab, options, kind, "import os", concurrency=5) == []
    lab.write("a.csv", numbered(7))
    assert calls(lab, options, kind, shard_rows=3, output="length") == ["word2", "word6"]
    assert lab.column("sized", "length") == [5] * 6
    assert calls(lab, options, kind, scale=2) == words
    assert lab.column("sized", "size") == [10] * 6
    assert calls(lab, options.replace("version=1", "version=2"), kind) == words


def test_a_new_default_is_a_changed_setting_under_a_version(lab):
    options = "remember=True, version=1"
    lab.write("a.csv", numbered(2))
    assert len(calls(lab, options)) == 2 and calls(lab, options, scale=1) == []
    assert len(calls(lab, options, default=3, scale=3)) == 2
    assert lab.column("sized", "size") == [15, 15]
    assert calls(lab, options, default=3) == calls(lab, options, default=3, scale=1) == []
    assert lab.column("sized", "size") == [5, 5]


def test_a_key_from_the_environment_is_in_no_error(monkeypatch):
    monkeypatch.setenv("JUDGE_API_KEY", "dummy-key-of-the-judge")

    @seqassets.per_row(remember=True)
    def judged(n: int) -> int:
        raise RuntimeError("Bearer dummy-key-of-the-judge")

    with pytest.raises(SeqassetsError, match=r"RuntimeError: Bearer \*\*\* "):
        run_stage(judged, ROWS)


def test_without_a_version_an_edit_makes_results_stale_and_a_failure_loses_none(lab):
    lab.write("a.csv", numbered(2) + "2,bad\n")
    with pytest.raises(SeqassetsError, match=r"a\.csv, line 4: ZeroDivisionError.*my_stages\.py"):
        calls(lab, "remember=True")
    lab.write("a.csv", numbered(2) + "2,good\n3,fine\n")
    assert calls(lab, "remember=True", shard_rows=2, workers=2) == ["fine", "good"]
    assert calls(lab, "remember=True", shard_rows=1) == []
    assert len(calls(lab, "remember=True", more="import os")) == 4
    assert len(calls(lab, "version=1")) == 4 and calls(lab, "version=1", more="import os") == []


def test_so_many_calls_run_at_once_and_rows_keep_their_order():
    barrier, threads, waiting, peaks = threading.Barrier(4, timeout=120), set(), [], []

    @seqassets.per_row(concurrency=4, version=1)
    def plain(n: int) -> int:
        threads.add(threading.get_ident())
        barrier.wait()
        return -n

    @seqassets.per_row(concurrency=4, version=1)
    async def awaited(n: int) -> int:
        waiting.append(n)
        peaks.append(len(waiting))
        async with asyncio.timeout(120):
            while max(peaks) < 4:
                await asyncio.sleep(0.001)
        await asyncio.sleep((12 - n) / 1000)
        waiting.remove(n)
        return -n

    for function in (plain, awaited):
        assert run_stage(function, ROWS, output="m").rows["m"].to_pylist() == [
            -n for n in range(12)
        ]
    assert len(threads) == max(peaks) == 4


def test_the_manual_s_function_runs():
    page = {"__name__": "__main__", "seqassets": seqassets}
    page["run_in_sandbox"] = lambda code: asyncio.sleep(0, "+" in code)
    exec(blocks("docs/generate.md", "python")[1], page)
    result = run_stage(page["tests_pass"], [{"code": "1 + 1"}, {"code": "1"}])
    assert result.rows["tests_pass"].to_pylist() == [True, False]


class Compact(TypedDict):
    small: np.int8
    half: np.float16
    flag: np.bool_
    vector: NDArray[np.float32]
    bits: NDArray[np.uint8] | None
    day: date


@pytest.mark.parametrize("options", [{}, {"remember": True}])
def test_numpy_types_give_compact_columns(options):
    @seqassets.per_row(**options)
    def compact(n: int) -> Compact:
        bits = np.arange(4)[::2] * n if n else None
        scalars = {"small": np.int64(n), "half": n / 2, "flag": np.int8(n) > 0}
        return {**scalars, "vector": np.full(2, n / 4), "bits": bits, "day": date(2020, 1, 1)}

    rows = run_stage(compact, ROWS[:2], drop=["n"]).rows
    kinds = [pa.int8(), pa.float16(), pa.bool_(), pa.list_(pa.float32()), pa.list_(pa.uint8())]
    assert rows.schema.types == [*kinds, pa.date32()]
    assert [list(row.values()) for row in rows.to_pylist()] == [
        [0, 0.0, False, [0.0, 0.0], None, date(2020, 1, 1)],
        [1, 0.5, True, [0.25, 0.25], [0, 2], date(2020, 1, 1)],
    ]


@pytest.mark.parametrize("options", [{}, {"remember": True}])
@pytest.mark.parametrize("value", [np.array([300]), np.array([1.5]), np.zeros((2, 2), np.int8)])
def test_a_value_that_the_compact_type_cannot_hold_is_refused(options, value):
    @seqassets.per_row(**options)
    def small(n: int) -> NDArray[np.int8]:
        return value

    with pytest.raises(SeqassetsError, match=r"small returned .*, which is not list<item: int8>"):
        run_stage(small, ROWS[:1])


def test_a_function_that_runs_out_of_items_fails_its_row():
    @seqassets.per_row(concurrency=2)
    def first(n: int) -> int:
        return next(iter(range(n)))

    with pytest.raises(SeqassetsError, match="line 1: StopIteration"):
        run_stage(first, ROWS)


def test_a_concurrency_of_nothing_is_refused():
    with pytest.raises(UsageError, match="above 0"):
        seqassets.per_row(concurrency=0)(lambda n: n)
