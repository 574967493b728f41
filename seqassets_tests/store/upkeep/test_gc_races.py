"""`gc` at the worst moment of a build or a reader, and beside processes that look like others."""

import errno
import os
import time
from importlib import import_module

import pytest

from seqassets import SeqassetsError
from seqassets.engine import build as engine
from seqassets.store.layout import process_name
from seqassets.store.shards import writer
from seqassets.store.storage.folder import FolderStorage
from seqassets.store.upkeep import gc, leases
from seqassets_tests.faults.project import STAGES, damage
from seqassets_tests.lab import numbered
from seqassets_tests.store.upkeep.test_gc import DAY, build, freed, on_either_store


def once_before(monkeypatch, owner, name, action):
    """The next call of the function does `action` first."""
    function = getattr(owner, name)

    def replacement(*arguments, **options):
        monkeypatch.setattr(owner, name, function)
        action()
        return function(*arguments, **options)

    monkeypatch.setattr(owner, name, replacement)


@on_either_store
def test_a_version_that_a_build_stores_during_a_sweep_stays(lab, monkeypatch):
    for rows in (2, 3):
        lab.write("a.csv", numbered(rows))
        lab.define("a.csv", kept={"use": "filter", "where": "id != '0'"}).build()
    lab.define("a.csv", kept={"use": "filter", "where": "true"})
    publish, enter = engine.publish, leases.Sweep.__enter__

    def publish_inside_a_sweep(*arguments):
        def entered(sweep):
            once_before(monkeypatch, gc._Finder, "_unneeded", lambda: publish(*arguments))
            return enter(sweep)

        if arguments[1].version.asset == "p/raw":
            return publish(*arguments)
        monkeypatch.setattr(leases.Sweep, "__enter__", entered)
        return freed(lab)

    monkeypatch.setattr(engine, "publish", publish_inside_a_sweep)
    lab.build()
    assert (lab.column("kept", "text"), damage(lab)) == (["word0", "word1", "word2"], [])


@on_either_store
@pytest.mark.parametrize("before", ["the manifest", "the version"])
def test_a_build_that_slept_through_gc_names_nothing_that_went(lab, monkeypatch, before):
    lab.write("a.csv", numbered(3))
    lab.define("a.csv").build()
    lab.write("a.csv", numbered(4))
    store, clock, put = lab.graph.store, time.time, writer.put_object

    def sleep():
        # Another machine's gc finds the leases lapsed, and this machine wakes a day later.
        store.storage.delete([entry.key for entry in store.storage.list("leases")])
        freed(lab, -DAY)
        monkeypatch.setattr(time, "time", lambda: clock() + DAY)

    def put_and_sleep(*arguments):
        monkeypatch.setattr(writer, "put_object", put)
        put(*arguments)
        sleep()

    if before == "the manifest":
        monkeypatch.setattr(writer, "put_object", put_and_sleep)
    else:
        once_before(monkeypatch, engine, "publish", sleep)
    with pytest.raises(SeqassetsError, match=r"gc freed some of this build's work.*Build again"):
        lab.build()
    assert (len(lab.rows("p/raw")), damage(lab)) == (3, [])
    lab.build()
    assert (len(lab.rows("p/raw")), damage(lab)) == (4, [])


def test_a_lease_that_a_full_disk_refused_is_not_trusted(tmp_path, monkeypatch):
    def refuse():
        raise OSError(errno.ENOSPC, "No space left on device")

    store = build(tmp_path, 9)[0].graph.store
    store.storage.put("objects/ab/abc", b"")
    once_before(monkeypatch, FolderStorage, "put", refuse)
    (lease := leases.Lease(store)).hold(["objects/ab/abc"])
    gc.collect(store, 0, dry_run=False)
    with pytest.raises(SeqassetsError, match="gc freed"):
        lease.require_kept(["objects/ab/abc"])


def test_another_machine_of_the_same_name_keeps_its_lease(tmp_path, monkeypatch):
    lab, old = build(tmp_path, 9)
    build(tmp_path, 12)
    # No process here has this number.
    namesake = process_name().replace(f"@{os.getpid()}", "@99999999")
    with monkeypatch.context() as patch:
        patch.setattr(leases, "process_name", lambda: namesake)
        patch.setattr(leases, "_boot", lambda: "other")
        lease = leases.Lease(lab.graph.store)
        lease.hold([leases.version_entry("p/lengths", old["lengths"])])
    assert freed(lab) == set()
    lease.release()
    assert freed(lab) == set(STAGES)


def test_a_lease_ends_though_a_later_process_has_its_holder_s_number(tmp_path):
    lab, _ = build(tmp_path, 9)
    build(tmp_path, 12)
    with leases.blocking_gc(lab.graph.store):
        assert freed(lab) == set()
        (key,) = (lab.store / ".seqassets/leases").iterdir()
        os.utime(key, (time.time() - DAY,) * 2)
        assert freed(lab) == set(STAGES)


def test_a_sweep_that_wakes_from_sleep_deletes_no_more(tmp_path, monkeypatch):
    lab, _ = build(tmp_path, 9)
    build(tmp_path, 12)
    clock, delete, deleted = time.time, FolderStorage.delete, []

    def delete_and_sleep(storage, keys):
        delete(storage, keys := list(keys))
        deleted.extend(key for key in keys if key.startswith("objects/"))
        if deleted:
            monkeypatch.setattr(time, "time", lambda: clock() + DAY)

    monkeypatch.setattr(FolderStorage, "delete", delete_and_sleep)
    with pytest.raises(SeqassetsError, match="out of touch"):
        freed(lab)
    assert len(deleted) == 1


@pytest.mark.parametrize("module", ["project", "catalog.connection"])
def test_a_reader_whose_version_goes_before_it_is_held_gets_the_next(tmp_path, monkeypatch, module):
    lab, _ = build(tmp_path, 9)

    def replace_and_free():
        assert freed(build(tmp_path, 12)[0]) == set(STAGES)

    owner = import_module(f"seqassets.{module}")
    once_before(monkeypatch, owner, "hold_for_reading", replace_and_free)
    assert len(lab.rows("p/kept") if module == "project" else lab.project.sql("from p.kept")) == 11


def test_keys_that_gc_freed_elsewhere_are_put_again_for_other_machines(in_bucket, lab, monkeypatch):
    def keys():
        return {entry.key for entry in storage.list("cache/parts") if "/keys-" in entry.key}

    lab.write("a.csv", numbered(4))
    lab.define({"path": "a.csv", "shard_rows": 2}, once={"use": "dedupe", "column": "text"}).build()
    storage = lab.graph.store.storage
    with monkeypatch.context() as patch:
        patch.setenv("SEQASSETS_CACHE", str(lab.folder / "elsewhere"))
        storage.delete(first := keys())
    lab.write("a.csv", numbered(6))
    lab.build()
    assert keys() > first != set()
