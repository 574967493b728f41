"""A build that is cut short keeps its finished shards, and the next one completes it."""

import random
import signal
import string
import subprocess
import sys
from functools import partial

import psutil
import pytest

from seqassets_tests.lab import Lab, has_ended, numbered, wait_until


def define(lab, shut):
    lab.write("a.csv", numbered(20))
    return lab.define(
        {"path": "a.csv", "shard_rows": 5},
        gate={"use": "my_stages:Gate", "at": "17", "shut": str(shut)},
        dealt={"use": "my_stages:Deal"},
    )


def start_and_wait_at_the_gate(lab, *options):
    define(lab, lab.write("shut", "wait"))
    build = lab.start("build", *options)
    pid = lab.folder / "shut.pid"
    wait_until(lambda: pid.exists() and pid.read_text())
    wait_until(lambda: len(lab.reasons()["gate"]) == 1)
    return build, psutil.Process(int(pid.read_text()))


@pytest.mark.parametrize(("stop", "workers"), [("SIGKILL", 1), ("SIGKILL", 2), ("SIGINT", 2)])
def test_a_stopped_build_resumes_to_the_same_data(lab, own_stages, tmp_path, stop, workers):
    build, at_the_gate = start_and_wait_at_the_gate(lab, "--workers", workers)
    assert lab.asset("gate", partial=True).arrow().num_rows == 15
    build.send_signal(getattr(signal, stop))
    assert "Traceback" not in build.communicate()[1]
    wait_until(lambda: has_ended(at_the_gate.pid))
    assert not (lab.store / "p/gate").exists()

    (lab.folder / "shut").unlink()
    report = lab.json("build")["assets"]
    assert (report["p/gate"]["built"], report["p/gate"]["reused"]) == (1, 3)
    assert not list((lab.store / ".seqassets/scratch").iterdir())

    unbroken = Lab(tmp_path / "unbroken")
    unbroken.write("my_stages.py", own_stages.read_text())
    define(unbroken, "absent").build()
    assert unbroken.asset("dealt").version == report["p/dealt"]["version"]
    assert unbroken.asset("dealt").arrow().equals(lab.asset("dealt").arrow())


def test_a_worker_that_dies_is_reported(lab, own_stages):
    define(lab, lab.write("shut", "die"))
    assert "A worker process died" in lab.run("build", "--workers", 2, status=1).stderr


def test_a_build_that_was_overtaken_does_not_publish(lab, own_stages):
    slow, _ = start_and_wait_at_the_gate(lab)
    lab.write("a.csv", numbered(15))
    lab.build()
    (lab.folder / "shut").unlink()
    assert "p/gate was not published" in slow.communicate()[1]
    assert lab.asset("gate").arrow().num_rows == 15


STUCK = """
import ctypes, pathlib, signal, seqassets

class Stuck(seqassets.Stage):
    def transform(self, batch):
        pathlib.Path("stuck").touch()
        # PyDLL keeps the interpreter's lock, and locking a mutex twice never returns.
        libc, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(64)
        libc.pthread_mutex_lock(mutex)
        libc.pthread_mutex_lock(mutex)
"""


@pytest.mark.parametrize("command", ["build --workers 1", "build --workers 2", "plan --sample 4"])
def test_ctrl_c_ends_a_stage_that_never_returns_to_python(lab, command):
    lab.write("stuck.py", STUCK)
    lab.write("a.csv", numbered(4))
    lab.define({"path": "a.csv", "shard_rows": 2}, stuck={"use": "stuck:Stuck"})
    as_in_the_background = partial(signal.signal, signal.SIGINT, signal.SIG_IGN)
    build = lab.start(*command.split(), preexec_fn=as_in_the_background)
    try:
        wait_until((lab.folder / "stuck").exists)
        family = psutil.Process(build.pid).children(recursive=True)
        build.send_signal(signal.SIGINT)
        assert "Traceback" not in build.communicate(timeout=60)[1] and build.returncode
        wait_until(lambda: all(has_ended(process.pid) for process in family))
    finally:
        build.kill()
    if command.startswith("build"):
        assert lab.asset("raw").arrow().num_rows == 4


TRAINING = """
import signal, threading, time, seqassets
from seqassets.stages.tokens.train_tokenizer import TrainTokenizer

texts, passes, sent = TrainTokenizer._texts, [], []

def interrupt():
    sent.append(time.monotonic())
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

def texts_then_ctrl_c(self, task):
    yield from texts(self, task)
    passes.append(task)
    if len(passes) == 2:  # The first pass counts the rows, and the trainer has read the second.
        threading.Timer(0.2, interrupt).start()

TrainTokenizer._texts = texts_then_ctrl_c
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    seqassets.open().build()
except KeyboardInterrupt:
    print(time.monotonic() - sent[0])
"""


def test_ctrl_c_in_python_does_not_wait_for_unigram_training(lab):
    chance = random.Random(0)
    words = ("".join(chance.choices(string.ascii_lowercase, k=12)) for _ in range(400_000))
    lab.write("a.csv", "\n".join(["text", *words]))
    settings = {"column": "text", "model": "unigram", "vocab_size": 500}
    lab.define({"path": "a.csv"}, vocab={"use": "train_tokenizer", **settings})
    command = [sys.executable, "-c", TRAINING]
    done = subprocess.run(command, cwd=lab.folder, capture_output=True, text=True, check=True)
    assert float(done.stdout) < 5
    assert not (lab.store / "p/vocab").exists()
