"""Which GPU a worker takes. The locks are real, and a script stands in for `nvidia-smi`."""

import os
import socket
import tempfile

import pytest

from seqassets.engine.execution.gpus import claim_gpu, visible_gpus

VISIBLE = "CUDA_VISIBLE_DEVICES"
A, B, C, D = (f"GPU-{letter * 8}-0000-4000-8000-000000000000" for letter in "abcd")
MIG_1, MIG_2 = (f"MIG-{digit * 8}-0000-5000-8000-000000000000" for digit in "12")


def listing(*uuids):
    return "".join(f"GPU {n}: NVIDIA A100 (UUID: {uuid})\n" for n, uuid in enumerate(uuids))


WITH_MIG = f"""\
GPU 0: NVIDIA A100 (UUID: {A})
  MIG 3g.20gb     Device  0: (UUID: {MIG_1})
  MIG 3g.20gb     Device  1: (UUID: {MIG_2})
GPU 1: NVIDIA A100 (UUID: {B})
"""


@pytest.fixture
def start_worker(tmp_path, monkeypatch):
    """Claims a GPU as a new worker would, and gives what the worker then sees."""
    program, locks = tmp_path / "nvidia-smi", []
    program.write_text('#!/bin/sh\n[ "$*" = -L ] && printf %s "$LISTING"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def start(visible, installed):
        monkeypatch.setenv("LISTING", installed)
        monkeypatch.setenv(VISIBLE, visible or "")
        if visible is None:
            monkeypatch.delenv(VISIBLE)
        locks.append(claim_gpu.__wrapped__())
        return os.environ.get(VISIBLE)

    yield start
    for lock in filter(None, locks):
        lock.release()


def test_jobs_that_each_number_their_own_gpus_from_0_share_no_lock(start_worker):
    """So it is under Slurm, and in containers."""
    jobs = [listing(A, B), listing(C, D)] * 2
    assert [start_worker("0,1", job) for job in jobs] == ["0", "0", "1", "1"]


def test_machines_that_share_a_temporary_folder_share_no_lock(start_worker, monkeypatch):
    taken = []
    for host in ["node1", "node2"] * 2:
        monkeypatch.setattr(socket, "gethostname", lambda host=host: host)
        taken.append(start_worker("0,1", ""))
    assert taken == ["0", "0", "1", "1"]


@pytest.mark.parametrize("first", ["0,1", f"{A},{B}", "GPU-aa,GPU-bb", None, "0"])
@pytest.mark.parametrize(
    ("second", "expected"), [("0,1", "1"), ("GPU-aaaa,GPU-bbbb", "GPU-bbbb"), (None, B)]
)
def test_a_gpu_is_taken_under_all_its_names(start_worker, first, second, expected):
    start_worker(first, listing(A, B))
    assert start_worker(second, listing(A, B)) == expected


def test_each_mig_instance_gets_a_worker_before_any_gets_two(start_worker):
    taken = [start_worker(None, WITH_MIG) for _ in range(5)]
    assert taken == [MIG_1, MIG_2, B, MIG_1, MIG_2]


@pytest.mark.parametrize("whole", ["0", A])
def test_a_divided_gpu_stands_for_its_first_instance(start_worker, whole):
    assert start_worker(whole, WITH_MIG) == whole
    assert start_worker(f"{MIG_1},{MIG_2}", WITH_MIG) == MIG_2


def test_a_worker_with_no_gpu_is_left_as_it_is(start_worker):
    assert start_worker(None, "") is None
    assert start_worker("", listing(A, B)) == ""


@pytest.mark.parametrize(("value", "gpus"), [("-1", []), ("2, 0,", ["2", "0"]), ("0,-1,1", ["0"])])
def test_the_visible_gpus_end_at_a_negative_index(monkeypatch, value, gpus):
    monkeypatch.setenv(VISIBLE, value)
    assert visible_gpus() == gpus
