"""A folder and a bucket give the same answers, and a bucket fetches and keeps little."""

import errno
import multiprocessing
import os
import pickle
import random
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from seqassets.errors import SeqassetsError
from seqassets.store.storage.base import DamagedObject
from seqassets.store.storage.bucket import BucketStorage
from seqassets.store.storage.folder import FolderStorage
from seqassets_tests.store.buckets import BUCKET, KEY, READER_KEY, SECRET, raw_client

MB = 1 << 20


@pytest.fixture
def bucket(bucket_url):
    return BucketStorage(bucket_url, "private")


@pytest.fixture(params=["folder", "bucket"])
def storage(request, tmp_path):
    is_folder = request.param == "folder"
    return FolderStorage(tmp_path / "keys") if is_folder else request.getfixturevalue("bucket")


@pytest.fixture
def put_file(tmp_path):
    def put(storage, key, content, cuts=()):
        (draft := tmp_path / "draft").write_bytes(content)
        storage.put_file(key, draft, cuts)
        assert not draft.exists()

    return put


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def read_whole(storage, key):
    with storage.local_file(key) as path:
        return path.read_bytes()


def disk_usage(folder):
    return sum(path.stat().st_blocks * 512 for path in folder.rglob("*") if path.is_file())


def test_keys_are_put_listed_and_deleted(storage):
    assert (storage.get("a/x"), storage.stat("a/x")) == (None, None)
    assert (storage.list("a"), storage.children("a")) == ([], [])
    contents = {"a/b/c": b"deep", "a/b/é [1]*": b"odd", "a/empty": b"", "a/x": b"1", "ab/y": b"no"}
    for key, content in contents.items():
        storage.put(key, b"replaced")
        storage.put(key, content)
    assert storage.each(storage.get, contents) == list(contents.values())
    listed = storage.list("a")
    assert [(e.key, e.size) for e in listed] == [(k, len(v)) for k, v in contents.items()][:4]
    assert all(abs(entry.modified - time.time()) < 60 for entry in listed)
    assert storage.stat("a/b/c")[:2] == ("a/b/c", 4)
    assert (storage.children("a"), storage.children("a/x")) == (["b", "empty", "x"], [])
    storage.delete(["a/b/é [1]*", "a/x", "a/never"])
    assert [entry.key for entry in storage.list("a")] == ["a/b/c", "a/empty"]
    with pytest.raises(FileNotFoundError, match="a/x"):
        read_whole(storage, "a/x")


def test_one_of_many_racing_puts_wins(storage, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.EPERM, "no hard links")

    for key in ("race/with-hard-links", "race/without"):
        with ThreadPoolExecutor(3) as threads:
            won = list(threads.map(storage.put_if_absent, [key] * 3, [b"0", b"1", b"2"]))
        assert won.count(True) == 1
        assert storage.get(key) == b"%d" % won.index(True)
        monkeypatch.setattr(Path, "hardlink_to", refuse)
    assert storage.children("race") == ["with-hard-links", "without"]


def test_any_range_of_a_file_comes_back(storage, put_file, another_machine):
    content, numbers = noise(MB + 77) + b"text " * MB + bytes(2 * MB), random.Random(1)
    put_file(storage, "objects/big", content, [0, 10, 10, 5000, 3 * MB, len(content)])
    put_file(storage, "objects/empty", b"")
    another_machine()
    for _ in range(12):
        start = numbers.randrange(len(content))
        stop = start + numbers.choice([0, 1, 9000, 2 * MB])
        assert storage.get_range("objects/big", start, stop) == content[start:stop]
    assert read_whole(storage, "objects/big") == storage.get("objects/big") == content
    assert read_whole(storage, "objects/empty") == b""


def test_a_bucket_compresses_and_fetches_only_the_ranges_asked_for(
    bucket, proxy, put_file, another_machine
):
    content = noise(2 * MB).hex().encode()
    put_file(bucket, "objects/a", content, range(0, len(content), 100_000))
    assert bucket.stat("objects/a").size < 0.6 * len(content)
    proxy.requests.clear()
    assert read_whole(bucket, "objects/a") == content
    assert proxy.requests == []
    cache = another_machine()
    for _ in range(2):
        assert bucket.get_range("objects/a", 700_000, 900_000) == content[700_000:900_000]
    assert len(proxy.requests) == 2
    assert sum(request.received for request in proxy.requests) < 140_000
    assert disk_usage(cache) < 250_000


def test_the_local_cache_keeps_its_limit_and_a_file_in_use(
    bucket, put_file, another_machine, monkeypatch
):
    monkeypatch.setenv("SEQASSETS_CACHE_LIMIT", "1MB")
    cache = another_machine()
    put_file(bucket, "objects/larger", noise(2 * MB))
    for seed in range(12):
        put_file(bucket, f"objects/{seed}", noise(200_000, seed))
        assert disk_usage(cache) <= 1_000_000
    with bucket.local_file("objects/0") as held:
        assert read_whole(bucket, "objects/larger") == noise(2 * MB)
        for seed in range(1, 12):
            assert read_whole(bucket, f"objects/{seed}") == noise(200_000, seed)
            assert disk_usage(cache) <= 1_000_000
        assert held.read_bytes() == noise(200_000, 0)
    monkeypatch.setenv("SEQASSETS_CACHE_LIMIT", "lots")
    with pytest.raises(SeqassetsError, match='SEQASSETS_CACHE_LIMIT is "lots"'):
        read_whole(bucket, "objects/0")


def test_a_damaged_copy_is_fetched_again_and_a_damaged_object_is_named(
    bucket, s3_endpoint, put_file, another_machine
):
    put_file(bucket, "objects/a", content := noise(50_000).hex().encode())
    cache = another_machine()
    read_whole(bucket, "objects/a")
    for copy in (cache / "copies").iterdir():
        copy.write_bytes(b"x" * 70)
    assert read_whole(bucket, "objects/a") == content
    client, key = raw_client(s3_endpoint), bucket.name("objects/a").split("/", 3)[3]
    packed = client.get_object(Bucket=BUCKET, Key=key)["Body"].read()
    flipped = [packed[:n] + bytes([packed[n] ^ 1]) + packed[n + 1 :] for n in (0, 14, 20, 9000)]
    for damaged in [*flipped, packed[:-1], b""]:
        client.put_object(Bucket=BUCKET, Key=key, Body=damaged)
        another_machine()
        with pytest.raises(DamagedObject, match=r"s3://.*objects/a is damaged"):
            read_whole(bucket, "objects/a")


def test_a_key_that_is_put_again_never_gives_a_mix_of_both_files(bucket, put_file, monkeypatch):
    put_file(bucket, "cache/a", noise(3 * MB))
    own = os.environ["SEQASSETS_CACHE"]
    monkeypatch.setenv("SEQASSETS_CACHE", f"{own}-reader")
    bucket.get_range("cache/a", 0, 10)
    monkeypatch.setenv("SEQASSETS_CACHE", own)
    put_file(bucket, "cache/a", second := noise(MB + 5, 1))
    monkeypatch.setenv("SEQASSETS_CACHE", f"{own}-reader")
    assert read_whole(bucket, "cache/a") == second


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_and_its_parent_both_go_on(bucket):
    bucket.put("a/parent", b"1")
    child = multiprocessing.get_context("fork").Process(
        target=lambda: bucket.put("a/child", bucket.get("a/parent") + b"2")
    )
    child.start()
    child.join(60)
    assert bucket.get("a/child") == b"12"
    assert SECRET.encode() not in pickle.dumps(bucket)


def test_requests_outlast_a_network_that_fails(bucket, proxy, put_file, another_machine):
    faults = [503, None, "lose", None, "drop", None, "cut", None]
    proxy.fault = lambda method, path: faults.pop(0) if faults else None
    put_file(bucket, "objects/a", noise(MB))
    bucket.put_if_absent("a/b", b"mine")
    assert bucket.get("a/b") == b"mine"
    another_machine()
    assert read_whole(bucket, "objects/a") == noise(MB)
    assert not faults


def test_each_refusal_names_its_remedy_and_no_key(bucket, proxy, monkeypatch):
    def message(action, *arguments, **variables):
        with monkeypatch.context() as patch, pytest.raises(SeqassetsError) as caught:
            for name, value in variables.items():
                patch.setenv(name, value) if value else patch.delenv(name)
            action(*arguments)
        assert not any(key in str(caught.value) for key in (KEY, SECRET, "wrong-key"))
        return str(caught.value)

    elsewhere = BucketStorage("s3://no-such-bucket/store", "private")
    assert 'The bucket "no-such-bucket" of' in message(elsewhere.get, "a")
    for keys in [
        {"AWS_ACCESS_KEY_ID": "wrong-key"},
        {"AWS_SECRET_ACCESS_KEY": "wrong-key"},
        {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None},
    ]:
        said = message(bucket.get, "a", **keys)
        assert said.startswith(f"No access to read the store {bucket.url} (")
        assert "Check AWS_ACCESS_KEY_ID" in said
    assert "No access to write to" in message(bucket.put, "a", b"", AWS_ACCESS_KEY_ID=READER_KEY)
    proxy.fault = lambda method, path: 500
    assert "Check AWS_ENDPOINT_URL" in message(bucket.get, "a", AWS_MAX_ATTEMPTS="1")
