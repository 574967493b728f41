"""Races, kills and a bad network lose nothing of a store in a bucket, and mix nothing.

Each process stands for a machine, and has a cache of its own.
"""

import multiprocessing
import os
import random
import re
import signal
import sys
import time
from collections import Counter
from itertools import count

import pyarrow as pa
import pytest

import seqassets
from seqassets import SeqassetsError
from seqassets.store.layout import Store
from seqassets.store.storage import bucket
from seqassets.store.upkeep import leases
from seqassets.store.upkeep.gc import collect
from seqassets.store.upkeep.verify import Verifier
from seqassets.store.versions import Versions
from seqassets_tests.faults.test_kills_on_old_stores import CHANGES
from seqassets_tests.lab import Lab
from seqassets_tests.store.buckets import KEY, SECRET

pytestmark = pytest.mark.slow

KILLS = int(os.environ.get("SEQASSETS_TEST_KILLS", "4"))
KILLS_A_STORE = 10
STAGES = {
    "once": {"use": "dedupe", "column": "text"},
    "titled": {"use": "derive", "columns": {"title": "upper(text)"}},
}
PROCESSES = multiprocessing.get_context("forkserver")


def rows_of(edition):
    """The first shard is the same in each edition, and the second repeats one of its texts."""
    texts = ["a", "b", "c", "d", "b", f"e{edition}", f"f{edition}"]
    raw = [{"id": n, "text": text} for n, text in enumerate(texts)]
    once = raw[:4] + raw[5:]
    titled = [row | {"title": row["text"].upper()} for row in once]
    return {"raw": raw, "once": once, "titled": titled}


def project(folder, store, edition):
    (lab := Lab(folder)).url = store
    lab.write_rows("a.jsonl", rows_of(edition)["raw"])
    return lab.define({"path": "a.jsonl", "shard_rows": 4}, **STAGES)


def assert_rows(store, editions):
    """Each asset has all the rows of one of these editions. The reader then lets go of them."""
    reader = seqassets.open(store)
    for stage in rows_of(0):
        rows = reader.asset(f"p/{stage}").arrow().to_pylist()
        assert rows in [rows_of(edition)[stage] for edition in editions]
    leases._readers_lease(Store.at(store), os.getpid()).release()
    leases._readers_lease.cache_clear()


def assert_whole(store, editions):
    assert_rows(store, editions)
    assert Verifier(Store.at(store)).run() == []


def on_machine(variables, function, *arguments):
    os.environ.clear()
    os.environ.update(variables)
    leases.NOTICE_SECONDS = 0.2
    function(*arguments)


def start(machine, function, *arguments):
    PROCESSES.set_forkserver_preload(["duckdb", "filelock", "s3fs", "tenacity", __name__])
    variables = os.environ | {"SEQASSETS_CACHE": str(machine / "cache")}
    process = PROCESSES.Process(target=on_machine, args=(variables, function, *arguments))
    process.daemon = True
    process.start()
    return process


def exit_codes(*processes):
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


@pytest.fixture
def store(either_store, request, tmp_path):
    is_bucket = either_store == "bucket"
    return request.getfixturevalue("bucket_url") if is_bucket else str(tmp_path / "store")


def race(folder, store, edition, barrier):
    lab = project(folder, store, edition)
    barrier.wait()
    try:
        lab.build(workers=1)
    except SeqassetsError as error:
        assert "was not published, because its settings or its input changed" in str(error)


def test_builds_that_race_from_an_empty_store_publish_whole_versions(store, tmp_path):
    editions, barrier = (0, 0, 1), PROCESSES.Barrier(3)
    machines = [tmp_path / name for name in "abc"]
    pairs = zip(machines, editions, strict=True)
    racers = [start(machine, race, machine, store, edition, barrier) for machine, edition in pairs]
    assert exit_codes(*racers) == [0, 0, 0]
    assert_whole(store, editions)
    # The same files make one version, which is published once, whoever is first.
    published = Versions(Store.at(store), "p/raw").history()
    assert len(published) == len({entry.version for entry in published})
    project(tmp_path / "a", store, 0).build()
    assert_whole(store, [0])


def build_editions(folder, store, editions):
    for edition in editions:
        project(folder, store, edition).build(workers=1)
        # Without a pause, gc would seldom find a moment at which no source is being read.
        time.sleep(0.3)


def collect_until(done, store, freed):
    while not done.wait(0.1):
        freed.value += len(collect(Store.at(store), 0, dry_run=False)["versions"])


def read_until(done, store):
    for turn in count():
        os.environ["SEQASSETS_CACHE"] += str(turn)
        assert_rows(store, [0, 1, 2])
        if done.wait(0.2):
            return


def test_gc_with_no_grace_takes_nothing_from_a_build_or_a_reader(store, tmp_path):
    project(tmp_path / "builder", store, 0).build()
    done, freed = PROCESSES.Event(), PROCESSES.Value("i")
    collector = start(tmp_path / "collector", collect_until, done, store, freed)
    reader = start(tmp_path / "reader", read_until, done, store)
    # Going back to an edition makes a build want just what gc is about to free.
    editions = [1, 0, 2, 0] * max(1, KILLS // 20)
    builder = start(tmp_path / "builder", build_editions, tmp_path / "builder", store, editions)
    builder.join()
    done.set()
    assert exit_codes(builder, collector, reader) == [0, 0, 0]
    assert freed.value > 0
    assert_whole(store, [0])


# Each with about how many requests and changes to local files it makes.
ACTIONS = {
    "build": (lambda lab: lab.build(workers=1), 360),
    "gc": (lambda lab: collect(lab.graph.store, 0, dry_run=False), 120),
    "path": (lambda lab: lab.asset("once").path, 90),
}


def act_until(folder, action, last):
    steps, request = count(1), bucket.request

    def step():
        if next(steps) == last:
            os.kill(os.getpid(), signal.SIGKILL)

    def on_event(event, arguments):
        if event in CHANGES and (event != "open" or arguments[2] & os.O_CREAT):
            step()

    bucket.request = lambda *arguments, **options: step() or request(*arguments, **options)
    sys.addaudithook(on_event)
    ACTIONS[action][0](Lab(folder))


@pytest.mark.parametrize("done", range(0, KILLS, KILLS_A_STORE))
def test_a_kill_at_any_step_loses_nothing(
    in_bucket, bucket_url, tmp_path, monkeypatch, another_machine, done
):
    chance, folder, edition, kills = random.Random(done), tmp_path / "victim", 0, 0
    project(folder, bucket_url, edition).build()
    while kills < min(KILLS_A_STORE, KILLS - done):
        action, before = chance.choice(["build", *ACTIONS]) if edition else "build", edition
        edition += action == "build"
        lab = project(folder, bucket_url, edition)
        step = chance.randint(1, ACTIONS[action][1])
        (code,) = exit_codes(start(folder, act_until, folder, action, step))
        assert code in (0, -signal.SIGKILL)
        kills += code != 0
        another_machine()
        assert_whole(bucket_url, [before, edition])
        # The machine that was killed goes on with what is left in its cache.
        monkeypatch.setenv("SEQASSETS_CACHE", str(folder / "cache"))
        lab.build()
        if action == "path":
            (file, _) = sorted((lab.asset("once").path / "train").glob("*.arrow"))
            assert pa.ipc.open_stream(file).read_all().to_pylist() == rows_of(0)["once"][:4]
    assert_whole(bucket_url, [edition])


def test_a_network_that_drops_delays_and_refuses_changes_no_result(
    in_bucket, proxy, bucket_url, tmp_path, another_machine
):
    chance, seen, failed = random.Random(0), Counter(), set()

    def fault(method, path):
        # The second try gets through, since the client's pauses would grow long.
        if (method, path) in failed or chance.random() > 0.08:
            return None
        failed.add((method, path))
        seen[kind := chance.choice([503, "drop", "lose", "cut", "delay"])] += 1
        return time.sleep(0.2) if kind == "delay" else kind

    proxy.fault = fault
    for edition in (0, 1):
        project(tmp_path, bucket_url, edition).build()
    assert len(collect(Store.at(bucket_url), 0, dry_run=False)["versions"]) == 3
    another_machine()
    assert_whole(bucket_url, [1])
    assert len(seen) == 5
    histories = [versions.history() for versions in Versions.of_all_assets(Store.at(bucket_url))]
    assert [len(history) for history in histories] == [2, 2, 2]


def test_no_file_and_no_message_holds_a_key(in_bucket, proxy, bucket_url, tmp_path, monkeypatch):
    (tmp_path / "dagster").mkdir()
    (tmp_path / "dagster/dagster.yaml").write_text("telemetry: {enabled: false}")
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path / "dagster"))
    said = [project(tmp_path / "p", bucket_url, 0).run("build").stderr]
    # A run that fails leaves its error in Dagster's records, and in the store.
    ledgers = re.compile("PUT.*/objects/.*parquet")
    proxy.fault = lambda method, path: 403 if ledgers.match(method + path) else None
    said.append(project(tmp_path / "p", bucket_url, 1).run("build", status=1).stderr)
    assert f"No access to write to the store {bucket_url}" in said[-1]
    storage = Store.at(bucket_url).storage
    assert b"No access" in storage.get(storage.list("cache/failures")[0].key)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert any(b"No access" in path.read_bytes() for path in files if ".db" in path.name)
    contents = [*map(str.encode, said), *(path.read_bytes() for path in files)]
    for prefix in ("runs", "cache", "leases"):
        contents += [storage.get(entry.key) for entry in storage.list(prefix)]
    assert not any(key.encode() in content for key in (KEY, SECRET) for content in contents)
    assert_whole(bucket_url, [0, 1])


def test_a_machine_with_no_keys_is_told_where_they_come_from(bucket_url, tmp_path, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("BOTO_CONFIG", os.devnull)
    with pytest.raises(SeqassetsError, match=r"No access to read .*Check AWS_ACCESS_KEY_ID"):
        project(tmp_path, bucket_url, 0).build()
