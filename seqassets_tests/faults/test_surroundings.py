"""A full disk, a read-only store, a second build, and a source that changes under a build."""

import shlex
import subprocess
import sys

import pytest

from seqassets.store.hashing import digest
from seqassets_tests.faults.project import assert_whole, content, define
from seqassets_tests.lab import Lab, numbered, wait_until

SEQASSETS = shlex.join([sys.executable, "-m", "seqassets"])


def with_own_mounts(lab, script):
    """Run a script whose mounts no other process sees."""
    unshare = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    if subprocess.run(f"{shlex.join(unshare)} 'mount -t tmpfs none .'", shell=True).returncode:
        pytest.skip("this needs a private mount namespace")
    done = subprocess.run([*unshare, script], cwd=lab.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    return done


def test_a_full_disk_at_any_stage_loses_nothing(tmp_path):
    (lab := define(tmp_path / "project")).build()
    old = content(lab)
    (unbroken := define(tmp_path / "unbroken", 30_000, 10_000)).build()
    define(lab.folder, 30_000, 10_000)
    script = f"""
        mv store before; mkdir store; mount -t tmpfs -o size=8m none store; cp -a before/. store
        for size in 700k 1300k 1900k; do
            mount -o remount,size=$size store
            if {SEQASSETS} build; then exit 1; fi
        done
        cp -a store after"""
    errors = [e for e in with_own_mounts(lab, script).stderr.splitlines() if e.startswith("Error")]
    assert len(errors) == 3
    assert all("space" in error for error in errors), errors
    (lab.folder / "after").replace(lab.store)
    assert_whole(lab, old, content(unbroken))
    lab.run("build")
    assert_whole(lab, content(unbroken))


def test_a_read_only_store_is_read_and_refuses_a_build(tmp_path):
    (lab := define(tmp_path)).build()
    old = content(lab)
    script = f"""
        mount --bind -o ro store store
        {SEQASSETS} sql 'select count(*) from rejects'; {SEQASSETS} show p/mixed
        {SEQASSETS} verify; {SEQASSETS} build
        echo '{{"text": "new", "input_ids": [1]}}' >> a.jsonl
        {SEQASSETS} plan
        if {SEQASSETS} build; then exit 1; fi"""
    done = with_own_mounts(lab, script)
    assert "Nothing was due" in done.stdout
    assert "rows added to a.jsonl" in done.stdout
    assert "Read-only file system. Put that right" in done.stderr
    assert_whole(lab, old)


def test_two_builds_at_once_agree(tmp_path):
    (unbroken := define(tmp_path / "unbroken", 200)).build()
    lab = define(tmp_path / "project", 200)
    builds = [lab.start("build"), lab.start("build")]
    errors = [build.communicate()[1] for build in builds]
    assert [build.returncode for build in builds] == [0, 0], errors
    assert_whole(lab, content(unbroken))


def test_a_build_keeps_to_the_rows_that_it_read(lab, own_stages):
    lab.write("a.csv", numbered(10))
    shut = lab.write("shut", "wait")
    gate = {"use": "my_stages:Gate", "at": "0", "shut": str(shut)}
    build = lab.define({"path": "a.csv", "shard_rows": 5}, gate=gate).start("build")
    wait_until((lab.folder / "shut.pid").exists)
    lab.write("a.csv", numbered(10, start=50))
    shut.unlink()
    assert build.wait() == 0
    assert lab.column("gate", "id") == [str(n) for n in range(10)]
    lab.build()
    assert lab.column("gate", "id") == [str(n) for n in range(50, 60)]


def test_a_full_disk_is_named(tmp_path, bucket_url):
    lab = Lab(tmp_path / "project")
    lab.write("a.csv", "text\n" + "".join(f"{digest(n) * 4}\n" for n in range(30_000)))
    lab.define("a.csv")
    lab.write("bucket.yaml", f"store: {bucket_url}/full\n{lab.file.read_text()}")
    script = f"""
        mkdir store small; mount -t tmpfs -o size=256k none store
        mount -t tmpfs -o size=256k none small
        if {SEQASSETS} build; then exit 1; fi
        if SEQASSETS_CACHE=$PWD/small {SEQASSETS} build -f bucket.yaml; then exit 1; fi
        rm -rf small/*; umount store; {SEQASSETS} build
        if TMPDIR=$PWD/small {SEQASSETS} push p/raw out; then exit 1; fi
        if TMPDIR=$PWD/small {SEQASSETS} plan --sample 30000 -f bucket.yaml; then exit 1; fi
        if {SEQASSETS} push p/raw small/out; then exit 1; fi"""
    errors = [e for e in with_own_mounts(lab, script).stderr.splitlines() if e.startswith("Error")]
    store, small = lab.store, lab.folder / "small"
    temporary = f"the disk at {small}, which holds the temporary folder ({small}), is full"
    expected = [
        f"the disk at {store}, which holds the store ({store}), is full",
        f"the disk at {small}, which holds the cache ({small}), is full",
        temporary,
        temporary,
        f"the disk at {small}, which holds {small}/out",
    ]
    for error, wanted in zip(errors, expected, strict=True):
        assert wanted in error
