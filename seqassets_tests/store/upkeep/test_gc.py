import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from types import SimpleNamespace

import pytest

from seqassets import SeqassetsError
from seqassets.store.upkeep import gc, leases
from seqassets.store.upkeep.gc import collect
from seqassets.store.versions import Versions
from seqassets_tests.faults.project import STAGES, damage, define
from seqassets_tests.lab import numbered, wait_until

DAY = 86_400
on_either_store = pytest.mark.usefixtures("either_store")


def build(folder, rows):
    """Gives the versions. It opens none, which would hold them while the tests run."""
    (lab := define(folder, rows)).build()
    return lab, {stage: Versions(lab.graph.store, f"p/{stage}").current_id() for stage in STAGES}


def freed(lab, grace=0, dry_run=False):
    report = collect(lab.graph.store, grace, dry_run=dry_run)
    return {name.split("@")[0].removeprefix("p/") for name in report["versions"]}


def bytes_on_disk(folder):
    files = [path.lstat() for path in folder.rglob("*") if path.is_file()]
    return sum({status.st_ino: status.st_size for status in files}.values())


def test_it_frees_what_a_dry_run_names_and_nothing_that_is_needed(tmp_path):
    _, old = build(tmp_path, 9)
    lab, _ = build(tmp_path, 12)
    source, before = (lab.folder / "a.jsonl").stat(), bytes_on_disk(lab.store)
    assert "Freed 0 B: 0 versions, 0 shards." in lab.run("gc").stdout
    dry = lab.json("gc", "--grace", "0", "--dry-run")
    assert bytes_on_disk(lab.store) == before
    assert lab.json("gc", "--grace", "0") == dry | {"dry_run": False}
    assert dry["versions"] == sorted(f"p/{stage}@{version}" for stage, version in old.items())
    assert before - bytes_on_disk(lab.store) == dry["bytes"] > 0
    assert (damage(lab), any(lab.build().values())) == ([], False)
    assert (lab.folder / "a.jsonl").stat().st_ctime_ns == source.st_ctime_ns
    with pytest.raises(SeqassetsError, match="was freed by gc"):
        lab.asset("kept", version=old["kept"])
    assert build(tmp_path, 9)[1] == old
    assert damage(lab) == []


def test_grace_runs_from_when_a_version_was_replaced(tmp_path, monkeypatch):
    build(tmp_path, 9)
    for path in (tmp_path / "store").rglob("*"):
        os.utime(path, (0, 0), follow_symlinks=False)
    lab, _ = build(tmp_path, 12)
    assert (freed(lab, DAY), damage(lab)) == (set(), [])
    tomorrow = time.time() + DAY + 60
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert freed(lab, DAY) == set(STAGES)


@on_either_store
def test_a_version_that_is_replaced_during_a_sweep_has_its_grace(lab, monkeypatch):
    lab.write("a.csv", numbered(3))
    for shortest in (1, 2):
        lab.define("a.csv", kept={"use": "filter", "column": "text", "min_length": shortest})
        lab.build()
    versions, history = Versions(lab.graph.store, "p/kept"), Versions.history
    before = iter([versions.history()[:1]])

    def published_after_the_first_look(self):
        return (self.asset == versions.asset and next(before, None)) or history(self)

    monkeypatch.setattr(Versions, "history", published_after_the_first_look)
    assert (len(versions.stored()), freed(lab, DAY)) == (2, set())


@on_either_store
def test_a_pin_keeps_a_version_and_its_ancestors(tmp_path):
    lab, old = build(tmp_path, 9)
    lab.run("pin", "p/mixed")
    build(tmp_path, 12)
    assert freed(lab) == {"lengths"}
    assert lab.project.trace("p/mixed", row=0, version=old["mixed"])["sources"]
    assert damage(lab) == []


@on_either_store
def test_a_reader_holds_its_version_until_it_ends(tmp_path):
    lab, _ = build(tmp_path, 9)
    script = "import seqassets; a = seqassets.open().asset('p/kept'); input('open\\n')"
    script += "; print(len(a.arrow()))"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    reader, killed = (
        subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **pipes) for _ in range(2)
    )
    assert reader.stdout.readline() == killed.stdout.readline() == "open\n"
    build(tmp_path, 12)
    assert freed(lab) == {"mixed", "lengths"}
    assert reader.communicate("\n")[0] == "8\n"
    killed.kill()
    killed.communicate()
    assert freed(lab) == {"raw", "kept"}


@on_either_store
def test_another_machine_s_lease_lasts_while_it_is_renewed(tmp_path, monkeypatch):
    lab, old = build(tmp_path, 9)
    build(tmp_path, 12)
    store, entry = lab.graph.store, leases.version_entry("p/lengths", old["lengths"])
    with monkeypatch.context() as patch:
        patch.setattr(leases, "process_name", lambda: "elsewhere@1")
        patch.setattr(leases, "TERM_SECONDS", 1)
        (lease := leases.Lease(store)).hold([entry])
    (first,) = store.storage.list("leases")
    wait_until(lambda: store.storage.list("leases")[0].modified > first.modified)
    assert freed(lab) == set()
    lease.release()
    store.storage.put(first.key, entry.encode())
    assert freed(lab) == set()
    monkeypatch.setattr(leases, "TERM_SECONDS", -1)
    assert (freed(lab), store.storage.list("leases")) == (set(STAGES), [])


def test_a_clock_that_runs_ahead_ends_no_lease(in_bucket, tmp_path, monkeypatch):
    lab, old = build(tmp_path, 9)
    build(tmp_path, 12)
    entry = leases.version_entry("p/lengths", old["lengths"])
    lab.graph.store.storage.put("leases/elsewhere@1@a", entry.encode())
    monkeypatch.setattr(
        leases, "time", SimpleNamespace(time=lambda: time.time() + DAY, sleep=time.sleep)
    )
    assert freed(lab) == set()


@on_either_store
def test_a_build_that_starts_during_a_sweep_waits_and_makes_again_what_went(tmp_path, monkeypatch):
    _, old = build(tmp_path, 9)
    lab, _ = build(tmp_path, 12)
    delete, started = gc._Garbage.delete, []

    def once_a_build_has_begun(garbage, sweep):
        if not started:
            started.append(threads.submit(build, tmp_path, 9))
            wait_until(lambda: lab.graph.store.storage.list("leases"))
            assert not wait(started, timeout=1).done
        delete(garbage, sweep)

    monkeypatch.setattr(gc._Garbage, "delete", once_a_build_has_begun)
    with ThreadPoolExecutor(1) as threads:
        assert freed(lab) == set(STAGES)
    assert (started[0].result()[1], damage(lab)) == (old, [])


@on_either_store
def test_a_sweep_that_has_lapsed_stops_and_holds_up_no_build(tmp_path, monkeypatch):
    lab, old = build(tmp_path, 9)
    lab.graph.store.storage.put("sweeps/elsewhere@1@a", b"")
    monkeypatch.setattr(leases, "SWEEP_TERM_SECONDS", 0.5)
    build(tmp_path, 12)
    monkeypatch.setattr(leases, "_RENEWALS_A_TERM", 0.001)
    monkeypatch.setattr(gc, "_report", lambda *arguments: time.sleep(0.3))
    with pytest.raises(SeqassetsError, match="out of touch"):
        freed(lab)
    assert len(lab.asset("kept", version=old["kept"]).arrow()) == 8


@on_either_store
def test_a_running_build_keeps_old_shards_that_it_reuses(lab, own_stages):
    shut = lab.folder / "shut"
    gate = {"use": "my_stages:Gate", "at": "17", "shut": str(shut)}
    lab.define({"path": "a.csv", "shard_rows": 5}, gate=gate)
    for rows in (numbered(15), numbered(5, start=100)):
        lab.write("a.csv", rows)
        lab.build()
    lab.write("a.csv", numbered(20))
    shut.write_text("wait")
    running = lab.start("build")
    wait_until((lab.folder / "shut.pid").exists)
    # The draft would keep these shards too, and this is a test of the lease.
    Versions(lab.graph.store, "p/gate").discard_draft()
    assert freed(lab) == {"raw", "gate"}
    shut.unlink()
    assert running.wait() == 0, running.communicate()[1]
    assert (lab.asset("gate").arrow().num_rows, damage(lab)) == (20, [])


@on_either_store
def test_an_unfinished_build_keeps_its_shards(tmp_path):
    (lab := define(tmp_path, 12)).build(shards=[0, 1])
    freed(lab)
    assert lab.build()["kept"] == [2]


@on_either_store
def test_nothing_goes_while_a_source_is_read(tmp_path):
    build(tmp_path, 9)
    lab, _ = build(tmp_path, 12)
    with leases.blocking_gc(lab.graph.store):
        assert "nothing was freed" in lab.run("gc", "--grace", "0").stdout
    assert freed(lab) == set(STAGES)


def test_a_link_never_leads_it_out_of_the_store(tmp_path):
    lab, _ = build(tmp_path / "project", 9)
    (outside := tmp_path / "outside/precious").mkdir(parents=True)
    (outside / "file").write_text("mine")
    shards = lab.store / ".seqassets/shards"
    (shards / "zz").symlink_to(outside.parent)
    (shards / "yy").mkdir()
    (shards / "yy/link").symlink_to(outside)
    freed(lab)
    assert (outside / "file").read_text() == "mine"
