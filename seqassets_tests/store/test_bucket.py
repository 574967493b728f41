"""A store in a bucket gives what one in a folder does, in few requests."""

import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import seqassets
from seqassets import SeqassetsError
from seqassets.store.layout import Store, manifest_key
from seqassets.store.upkeep.gc import collect
from seqassets.store.upkeep.verify import repair
from seqassets_tests.faults.project import STAGES, damage, define
from seqassets_tests.lab import Lab, numbered
from seqassets_tests.released.stores import facts
from seqassets_tests.store.buckets import BUCKET, KEY, READER_KEY, SECRET, raw_client


def stored(endpoint, url):
    """Every key's bytes, as another client finds them."""
    client, prefix = raw_client(endpoint), url.split("/", 3)[3]
    keys = [e["Key"] for e in client.list_objects_v2(Bucket=BUCKET, Prefix=prefix)["Contents"]]
    return {key: client.get_object(Bucket=BUCKET, Key=key)["Body"].read() for key in keys}


def test_the_commands_give_what_they_do_on_a_folder(
    tmp_path, request, s3_endpoint, another_machine
):
    (on_disk := define(tmp_path / "disk")).build()
    request.getfixturevalue("in_bucket")
    lab = define(tmp_path / "bucket")
    assert lab.json("build")["assets"]["p/mixed"]["rows"] == 8
    assert {path.name for path in lab.folder.iterdir()} == {"a.jsonl", "seqassets.yaml"}
    another_machine()
    assert facts(seqassets.open(lab.url)) == facts(on_disk.project)
    for query in ("select * from rejects", "select * from p.mixed", "select * from origins"):
        assert lab.project.sql(f"{query} order by all") == on_disk.project.sql(
            f"{query} order by all"
        )
    assert lab.project.trace("p", file="a.jsonl", line=4) == on_disk.project.trace(
        "p", file="a.jsonl", line=4
    )
    assert (lab.reasons(), damage(lab)) == ({}, [])
    lab.project.report().write(tmp_path / "report.html")
    assert "word7" in (tmp_path / "report.html").read_text()
    for stage in ("kept", "lengths"):
        folders = [tmp_path / f"{stage}-{each.folder.name}" for each in (lab, on_disk)]
        lab.project.push(f"p/{stage}", folders[0])
        on_disk.project.push(f"p/{stage}", folders[1])
        ours, theirs = (
            {f.name: f.read_bytes() for f in folder.rglob("*.p[ak]*")} for folder in folders
        )
        assert ours == theirs != {}
    assert len(list((lab.asset("kept").path / "train").glob("*.arrow"))) == 2
    assert lab.json("sql", "select count(*) as n from p.kept", "-f", lab.url) == [{"n": 8}]
    storage = lab.project._store.storage
    for key, content in stored(s3_endpoint, lab.url).items():
        content += storage.get(key.partition("/.seqassets/")[2]) or b""
        assert not any(secret.encode() in content for secret in (KEY, SECRET)), key


def test_the_requests_of_a_build_do_not_grow_with_its_shards(
    in_bucket, proxy, tmp_path, another_machine
):
    def requests(files):
        lab = Lab(tmp_path / str(files))
        for number in range(files):
            lab.write(f"in/{number:02d}.csv", numbered(2, start=2 * number))
        lab.define("in/*.csv", kept={"use": "filter", "where": "text != 'word1'"}).build()
        assert len(lab.version("kept").shards) == files
        another_machine()
        proxy.requests.clear()
        assert lab.build() == {"raw": [], "kept": []}
        idle = len(proxy.requests)
        lab.write("in/00.csv", numbered(3, start=100))
        assert lab.build() == {"raw": [0], "kept": [0]}
        return idle, sum("/manifest.json" in request.path for request in proxy.requests)

    (few_idle, few_manifests), (idle, manifests) = requests(2), requests(30)
    # A listing is asked for again after two seconds, so a busy machine may make a few more.
    assert idle <= few_idle + 5 <= 35
    assert manifests == few_manifests


def test_one_column_or_one_row_fetches_little_else(in_bucket, proxy, lab, another_machine):
    numbers = random.Random(0)
    rows = [{"n": n, "text": numbers.randbytes(100).hex()} for n in range(60_000)]
    lab.write_rows("a.jsonl", rows)
    lab.define({"path": "a.jsonl", "shard_rows": 10_000}).build()

    def fetched(read):
        another_machine()
        proxy.requests.clear()
        return read(), sum(request.received for request in proxy.requests)

    def column():
        files = lab.asset("raw")._snapshot.files
        return [n for file in files for n in file.table(["n"])["n"].to_pylist()]

    everything, whole = fetched(lambda: lab.rows("p/raw"))
    assert everything == rows
    found, size = fetched(column)
    assert found == list(range(60_000)) and size < whole / 20
    found, size = fetched(lambda: lab.project.sql("select sum(n) as n from p.raw"))
    assert found["n"][0].as_py() == sum(range(60_000)) and size < whole / 20
    found, size = fetched(lambda: lab.project.trace("p/raw", row=31_234))
    assert found["sources"][0]["line"] == 31_235 and size < whole / 5


def test_filters_on_any_type_give_what_they_do_on_a_folder(tmp_path, request):
    table = pa.table(
        {
            "n": [1, 2, None],
            "a.b c": pa.array(["x", "é'", None], pa.large_string()),
            'q"\n': [True, False, None],
            "half": pa.array(np.array([0.5, np.nan, 2], np.float16)),
            "kind": pa.array(["p", "q", "p"]).dictionary_encode(),
            "at": pa.array([0, 10**6, None], pa.timestamp("us", "Asia/Tokyo")),
            "price": pa.array([Decimal("1.50"), Decimal(2), None], pa.decimal128(5, 2)),
            "raw": [b"a", b"\xff", None],
            "inner_": [{"x": 1}, {"x": 2}, None],
            "ids": [[1], [], None],
        }
    )
    conditions = [
        *("n is null", "n in (1, 5) or n > 1", "\"a.b c\" = 'é'''", '"q""\n"', "half > 1"),
        *("kind = 'p'", "\"at\" > '1970-01-01 00:00:00+00'", "price = 1.5", "raw = 'a'"),
        *("inner_.x = 2", "len(ids) = 1", "_split = 'train' and n = 2", "n = 7"),
    ]
    queries = [f"select kind, half::text from p.raw where {each}" for each in conditions]
    queries += ["select count(*) from p.raw", "select _split from p.raw", "from p.raw limit 1"]
    queries += ["select a.n from p.raw a join p.raw b using (kind) order by 1"]

    def answers(folder):
        pq.write_table(table, (lab := Lab(folder)).folder / "a.parquet")
        lab.define("a.parquet").build()
        with lab.project.connect() as connection:
            return [connection.sql(query).to_arrow_table() for query in queries]

    expected = answers(tmp_path / "disk")
    request.getfixturevalue("in_bucket")
    assert answers(tmp_path / "bucket") == expected


def test_an_object_that_gc_freed_elsewhere_is_put_again(in_bucket, tmp_path, monkeypatch):
    (lab := define(tmp_path, 9)).build()
    define(tmp_path, 4).build()
    with monkeypatch.context() as patch:
        patch.setenv("SEQASSETS_CACHE", str(tmp_path / "elsewhere"))
        assert len(collect(Store.at(lab.url), 0, dry_run=False)["versions"]) == len(STAGES)
    define(tmp_path, 9).build()
    assert damage(lab) == []


def test_damage_in_the_bucket_is_found_past_the_cache_and_undone(in_bucket, tmp_path):
    (lab := define(tmp_path)).build()
    expected, store = facts(lab.project), lab.project._store
    raw, mixed = lab.version("raw"), lab.version("mixed")
    for key, content in [
        (raw.shards[0].manifest.parts[0].pieces[0].object.key, b"other bytes"),
        (mixed.shards[0].manifest.files[0].key, None),
        (manifest_key(mixed.shards[0].manifest.fingerprint), b"{"),
        (raw.readings[0].lines_file.key, None),
        (f"assets/p/mixed/{mixed.id}/version.json", b"{"),
        ("assets/p/kept/commits/0000000001.json", b"{"),
    ]:
        store.storage.put(key, content) if content else store.storage.delete([key])
        found = damage(lab)
        assert [each.path for each in found] == [f"{lab.url}/.seqassets/{key}"]
        repair(store, found)
        lab.build()
        assert damage(lab) == [], key
    assert facts(lab.project) == expected


def test_one_who_may_only_read_can_read_and_is_told_why_not_build(
    in_bucket, tmp_path, monkeypatch, another_machine
):
    (lab := define(tmp_path)).build()
    expected = facts(lab.project)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", READER_KEY)
    another_machine()
    assert facts(seqassets.open(lab.url)) == expected
    assert not any(lab.build().values())
    with pytest.raises(SeqassetsError, match=r"No access to write to the store s3://.*AWS_ACC"):
        define(tmp_path, 12).build()


def test_a_place_that_cannot_hold_a_store_is_refused(in_bucket, proxy, lab, monkeypatch):
    lab.write("a.csv", numbered(2))
    with pytest.raises(SeqassetsError, match=f"There is no store at {lab.url}"):
        seqassets.open(lab.url)
    proxy.ignores_conditions = True
    with pytest.raises(SeqassetsError, match="ignores the condition"):
        lab.define("a.csv").build()
    assert not Store.at(lab.url).exists
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    said = lab.run("build", status=1).stderr
    assert "No access to read the store" in said and "not-the-secret" not in said
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    for lab.url, words in [
        ("s3://no-such-bucket/store", 'The bucket "no-such-bucket" of the store'),
        ("s3://me:hunter2@stores/store", "line 1.*keys come from the environment"),
        ("s3://", "is the form of a store's URL"),
        ("az://box/store", "az:// cannot hold a store"),
    ]:
        with pytest.raises(SeqassetsError, match=words) as caught:
            lab.define("a.csv").build()
        assert "hunter2" not in str(caught.value)
    assert {path.name for path in lab.folder.iterdir()} == {"a.csv", "seqassets.yaml"}
