"""SIGKILL, at each step that changes the store and at random moments."""

import multiprocessing
import os
import random
import shutil
import signal
import sys
import time
from contextlib import suppress
from itertools import count
from unittest import mock

import psutil
import pytest

from seqassets import SeqassetsError
from seqassets.sources import ranges
from seqassets_tests.faults.project import assert_whole, content, define
from seqassets_tests.lab import Lab

KILLS = int(os.environ.get("SEQASSETS_TEST_KILLS", "6"))
# Each kill is followed by a check of the whole store, so a long test moves on to new ones.
KILLS_A_STORE = 20


@pytest.fixture(scope="module")
def processes():
    """New processes that start with the imports done, so that a kill lands in the work."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["seqassets.defs.dagster_runs", "duckdb", "filelock", __name__])
    return context


def build_until_step(folder, last):
    steps = count(1)

    def on_event(event, arguments):
        # All that readers or later builds can see arrives by a rename or a link.
        if event in ("os.rename", "os.link") and next(steps) == last:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(on_event)
    Lab(folder).build()


def build_with_dagster(folder):
    Lab(folder).project.build()


def unbroken(folder, rows):
    lab = define(folder, rows)
    lab.build()
    return content(lab)


@pytest.mark.slow
def test_a_kill_before_each_rename_of_a_build(tmp_path, processes):
    old, new = unbroken(tmp_path / "old", 9), unbroken(tmp_path / "new", 10)
    for step in count(1):
        folder = shutil.copytree(tmp_path / "old", tmp_path / str(step), symlinks=True)
        lab = define(folder, 10)
        process = processes.Process(target=build_until_step, args=(folder, step))
        process.start()
        process.join()
        assert_whole(lab, old, new)
        lab.build()
        assert_whole(lab, new)
        assert not list((lab.store / ".seqassets/scratch").iterdir())
        if process.exitcode != -signal.SIGKILL:
            break
    assert (process.exitcode, step > 25) == (0, True)


def ingest_in_parallel_until(folder, step, victim):
    """Kill the build or a worker at this one of the build's renames and loads of a range."""
    ranges.RANGE_BYTES, steps = 300, count(1)

    def on_event(event, arguments):
        if event not in ("os.rename", "os.remove"):
            return
        workers = [p.pid for p in psutil.Process().children() if "popen" in str(p.cmdline())]
        if workers and next(steps) == step:
            os.kill(os.getpid() if victim == "build" else workers[0], signal.SIGKILL)

    sys.addaudithook(on_event)
    with suppress(SeqassetsError):
        Lab(folder).build(workers=2)


@pytest.mark.parametrize(("victim", "step"), [("build", 2), ("build", 9), ("worker", 2)])
def test_a_kill_while_workers_read_ranges(tmp_path, processes, victim, step):
    old = unbroken(tmp_path / "project", 9)
    with mock.patch.object(ranges, "RANGE_BYTES", 300):
        new = unbroken(tmp_path / "new", 70)
        lab = define(tmp_path / "project", 70)
        process = processes.Process(
            target=ingest_in_parallel_until, args=(lab.folder, step, victim)
        )
        process.start()
        process.join()
        assert process.exitcode == (-signal.SIGKILL if victim == "build" else 0)
        assert_whole(lab, old)
        lab.build()
    assert_whole(lab, new)


@pytest.mark.parametrize("done", range(0, KILLS, KILLS_A_STORE))
def test_kills_at_random_moments(tmp_path, processes, done):
    chance, lab = random.Random(done), define(tmp_path / "project")

    def start():
        process = processes.Process(target=build_with_dagster, args=(lab.folder,))
        process.start()
        return process, time.monotonic()

    process, started = start()
    process.join()
    whole_run, before, kills = time.monotonic() - started, content(lab), 0
    for rows in count(10):
        shutil.rmtree(tmp_path / "unbroken", ignore_errors=True)
        after = unbroken(tmp_path / "unbroken", rows)
        define(lab.folder, rows)
        process, _ = start()
        process.join(chance.uniform(0, whole_run))
        process.kill()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
        assert_whole(lab, before, after)
        lab.project.build()
        assert_whole(lab, before := after)
        if (kills := kills + (process.exitcode != 0)) == min(KILLS - done, KILLS_A_STORE):
            break
