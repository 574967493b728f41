"""Shards on a real Dask cluster, and local workers: their GPUs, failures and end."""

import os
import subprocess
import time
from itertools import islice

import psutil
import pytest

import seqassets
from seqassets import SeqassetsError
from seqassets.engine.execution.workers import ProcessPool
from seqassets.engine.failures import Attempts
from seqassets.engine.planning.planner import Planner
from seqassets.graph.operation import Schedule
from seqassets_tests.engine.execution.servers import TWO_GPUS, dask_cluster
from seqassets_tests.graph.corpora import write_corpora
from seqassets_tests.lab import Lab, has_ended, numbered, wait_until
from seqassets_tests.sources.files.servers import free_port


@pytest.fixture
def cluster(tmp_path):
    with dask_cluster(tmp_path) as address:
        yield address


def contents(lab, stage):
    return [part.content for shard in lab.version(stage).shards for part in shard.manifest.parts]


def gpus_and_loads(notes):
    workers = sorted(notes.glob("*.gpu"), key=lambda note: note.read_text())
    return [(note.read_text(), note.with_suffix(".loads").read_text()) for note in workers]


def test_a_cluster_gives_the_local_result_though_a_worker_is_killed(lab, own_stages, cluster):
    def define(lab, company):
        lab.write("a.csv", numbered(40))
        return lab.define(
            {"path": "a.csv", "shard_rows": 5},
            where={"use": "my_stages:Where", "notes": str(lab.folder), "company": company},
            gate={"use": "my_stages:Gate", "at": "22", "shut": str(lab.folder / "shut")},
            unique={"use": "dedupe", "column": "text"},
            mixed={"use": "shuffle", "seed": 1, "splits": {"train": "rest", "test": 7}},
        )

    shut, pid = lab.write("shut", "wait"), lab.folder / "shut.pid"
    build = define(lab, 2).start("build", "--scheduler", cluster)
    victim = psutil.Process(int(wait_until(lambda: pid.exists() and pid.read_text())))
    assert "worker" in victim.cmdline()
    victim.kill()
    shut.unlink()
    assert build.wait() == 0, build.communicate()[1]
    assert gpus_and_loads(lab.folder) == [("test-a", "load\n"), ("test-b", "load\n")]

    local = Lab(lab.folder.parent / "local")
    local.write("my_stages.py", own_stages.read_text())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        define(local, 1).build()
    assert contents(lab, "mixed") == contents(local, "mixed")

    lab.write("shut", "raise")
    lab.file.write_text(
        lab.file.read_text().replace("'22'", "'23'") + f"compute: {{scheduler: '{cluster}'}}\n"
    )
    assert "p/gate, shard 4: ValueError: the gate is shut" in lab.run("build", status=1).stderr


def test_several_pipelines_and_a_notebook_s_function_build_on_a_cluster(lab, tmp_path, cluster):
    write_corpora(lab).run("build", "--scheduler", cluster)
    other = write_corpora(Lab(tmp_path / "other"))
    other.build_all()
    assert lab.rows("blend/blocks") == other.rows("blend/blocks")

    @seqassets.per_row
    def worker(title: str) -> int:
        return os.getpid()

    stages = {"pids": {"use": worker}}
    project = seqassets.define({"p": {"source": {"path": "web/"}, "stages": stages}}, lab.folder)
    project.build(scheduler=cluster)
    assert os.getpid() not in project.asset("p/pids").arrow()["worker"].to_pylist()


@pytest.mark.parametrize("workers", [None, 3])
def test_each_visible_gpu_gets_one_process(lab, own_stages, monkeypatch, workers):
    monkeypatch.setenv(*next(iter(TWO_GPUS.items())))
    lab.write("a.csv", numbered(30))
    where = {"use": "my_stages:Where", "notes": str(lab.folder)}
    lab.define({"path": "a.csv", "shard_rows": 5}, where=where).build(workers)
    assert len(list(lab.folder.glob("*.loads"))) == 3, "this process, and one for each GPU"
    assert gpus_and_loads(lab.folder) == [("test-a", "load\n"), ("test-b", "load\n")]


@pytest.mark.parametrize("is_busy", [False, True])
def test_closing_a_pool_ends_its_workers_and_their_children_quietly(capfd, is_busy):
    def start_a_child(delay):
        time.sleep(delay)
        return os.getpid(), subprocess.Popen(["sleep", "600"]).pid

    pool = ProcessPool(2)
    results = pool.run(start_a_child, [(0,), (600 if is_busy else 0,)])
    pids = [pids for _, pids in islice(results, 1 if is_busy else None)]
    pool.close()
    assert all(has_ended(worker) for worker, _ in pids)
    wait_until(lambda: all(has_ended(child) for _, child in pids))
    assert capfd.readouterr().err == ""


def test_an_unreachable_scheduler_is_named_before_any_work(lab):
    lab.write("a.csv", numbered(1))
    address = f"tcp://127.0.0.1:{free_port()}"
    error = lab.define("a.csv").run("build", "--scheduler", address, status=1).stderr
    assert f"No Dask scheduler answers at {address}: Connection refused" in error
    assert "tcp://HOST:PORT" in lab.run("build", "--scheduler", "127.0.0.1", status=2).stderr
    assert not lab.store.exists()


def test_a_failing_shard_does_not_stop_the_later_ones(lab, own_stages):
    lab.write("a.csv", numbered(15))
    gate = {"use": "my_stages:Gate", "at": "0", "shut": str(lab.write("shut", "raise"))}
    with pytest.raises(SeqassetsError, match="shard 0"):
        lab.define({"path": "a.csv", "shard_rows": 5}, gate=gate).build()
    assert lab.reasons()["gate"].keys() == {0}


def test_shards_that_died_together_are_then_tried_last_and_alone(lab, own_stages):
    lab.write("a.csv", numbered(20))
    gate = {"use": "my_stages:Gate", "at": "0", "shut": str(lab.write("shut", "die"))}
    lab.define({"path": "a.csv", "shard_rows": 5}, gate=gate)
    lab.open_build().run("p/raw")
    planner = Planner(lab.graph)
    planner.start_from(lab.version("raw"))
    names = [shard.fingerprint for shard in planner.plan("p/gate").shards]
    attempts = Attempts(planner.store)
    for name in names[:2]:
        attempts.begin(name)
    with pytest.raises(SeqassetsError, match="A worker process died"):
        lab.build(2, schedule=Schedule(on_change=True, quiet_seconds=0))
    assert [len(attempts.errors(name)) for name in names] == [2, 1, 0, 0]
    assert lab.reasons()["gate"].keys() == {0, 1}
