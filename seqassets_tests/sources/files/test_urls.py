import base64
import gzip
import io
import os
import random
import sys
import traceback

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqassets import SeqassetsError
from seqassets.engine.ingest import ingest, read_task
from seqassets.engine.progress import Reporter
from seqassets.graph.asset_graph import AssetGraph
from seqassets.sources.files.finding import find_files
from seqassets.sources.reading import read_file
from seqassets.sources.secrets import public_url
from seqassets.sources.settings import Source
from seqassets_tests.lab import numbered
from seqassets_tests.sources.files.servers import KEY, SECRET, free_port
from seqassets_tests.stages.genes.handmade import gene, write_h5ad

ROWS = 2000
IDS = [str(n) for n in range(ROWS)]


@pytest.fixture
def reads(monkeypatch):
    """The names of the files that are read."""
    names, read_file = [], read_task.read_file
    monkeypatch.setattr(
        read_task, "read_file", lambda f, **o: names.append(f.path.name) or read_file(f, **o)
    )
    return names


def sample(name, folder):
    table, sink = pa.table({"id": IDS}), io.BytesIO()
    if name == "a.parquet":
        pq.write_table(table, sink, row_group_size=700)
    elif name in ("a.arrow", "a.arrows"):
        new = pa.ipc.new_file if name == "a.arrow" else pa.ipc.new_stream
        with new(sink, table.schema) as writer:
            writer.write_table(table, 700)
    elif name == "a.h5ad":
        counts = np.ones((ROWS, 1))
        return write_h5ad(folder / "own", counts, [gene(10)], obs={"id": IDS}).read_bytes()
    else:
        text = numbered(ROWS).encode()
        return gzip.compress(text) if name.endswith(".gz") else text
    return sink.getvalue()


def failure(lab):
    """All that a log could show of the build's error."""
    with pytest.raises(SeqassetsError) as caught:
        lab.build()
    assert caught.value.__context__ is None
    return "".join(traceback.format_exception_only(caught.value))


def stored(lab):
    return b"".join(path.read_bytes() for path in lab.store.rglob("*") if path.is_file())


NAMES = ["a.csv", "a.csv.gz", "a.parquet", "a.arrow", "a.arrows", "a.h5ad"]


@pytest.mark.parametrize("name", NAMES)
def test_every_kind_of_file_from_s3(lab, bucket, name):
    bucket.put(name, sample(name, lab.folder))
    lab.define(bucket.source(name)).build()
    assert list(lab.asset("raw").dataset()["id"]) == IDS
    assert lab.version("raw").readings[0].files == [f"{bucket.url}/{name}"]


@pytest.mark.parametrize("lacks", [None, "ranges", "lengths"])
@pytest.mark.parametrize("name", NAMES)
def test_every_kind_of_file_from_any_web_server(lab, web, name, lacks):
    web.ranges, web.lengths = lacks is None, lacks != "lengths"
    web.files[name] = sample(name, lab.folder)
    lab.define(f"{web.url}/{name}").build()
    assert lab.column("raw", "id") == IDS
    assert lab.build() == {"raw": []}


@pytest.mark.parametrize("ranges", [True, False])
def test_any_seeks_and_reads_give_the_files_bytes(tmp_path, web, ranges):
    draw, url = random.Random(0), f"{web.url}/a"
    web.ranges, web.files["a"] = ranges, (content := draw.randbytes(30_000))
    (found,) = find_files(Source(path=url), tmp_path, "source")
    with found.remote.open() as file:
        for _ in range(100):
            start = file.seek(draw.choice([file.tell(), draw.randrange(31_000)]))
            size = draw.choice([0, 1, 999, 9000])
            assert file.read(size) == content[start : start + size]


@pytest.mark.parametrize("pattern", ["data", "data/", "data/**/*.csv", "d*"])
def test_folders_and_globs_follow_the_local_rules(lab, bucket, pattern):
    for number, name in enumerate(["2.csv", "10.csv", "more/1.csv", ".hidden.csv", ".old/1.csv"]):
        bucket.put(f"data/{name}", numbered(1, number))
    bucket.put("data/README.txt", "notes")
    lab.define(bucket.source(pattern)).build()
    assert lab.column("raw", "id") == ["0", "1", "2"]


def test_a_saved_dataset_keeps_its_splits_and_features(lab, bucket):
    rows = datasets.Dataset.from_dict({"label": ["b", "a", "b"]}).class_encode_column("label")
    datasets.DatasetDict(train=rows, test=rows.select([1])).save_to_disk(bucket.folder / "d/saved")
    lab.define(bucket.source("d/saved")).build()
    assert lab.version("raw").split_rows == {"train": 3, "test": 1}
    assert lab.asset("raw").dataset("test").features["label"].names == ["a", "b"]
    assert "holds the saved dataset s3://" in failure(lab.define(bucket.source("d")))


def test_only_another_etag_or_size_has_an_object_read_again(lab, bucket, reads):
    bucket.put("1.csv", numbered(2))
    bucket.put("2.csv", numbered(2, 2))
    lab.define(bucket.source("*.csv")).build()
    bucket.put("1.csv", numbered(2))
    os.utime(bucket.folder / "1.csv", (2e9, 2e9))
    lab.define(bucket.source("*.csv", anon=False)).build()
    assert reads == ["1.csv", "2.csv"]
    project = lab.graph
    begun = ingest.Ingest(project, project.nodes["p/raw"], Reporter())
    assert (begun.last_change(), begun.changed_files()) == (2e9, [])
    bucket.put("2.csv", numbered(2, 4))
    assert begun.changed_files() == [f"{bucket.url}/2.csv"]
    lab.build()
    assert (reads[2:], lab.column("raw", "id")) == (["2.csv"], ["0", "1", "4", "5"])


def test_a_new_signature_reads_nothing_and_another_query_is_another_file(lab, web, reads):
    web.files = {"a.csv": numbered(1).encode(), "a.csv?id=2": numbered(1, 5).encode()}
    for signature in ("first", "second"):
        lab.define(f"{web.url}/a.csv?X-Amz-Signature={signature}").build()
    assert len(reads) == 1
    lab.define({"path": [f"{web.url}/a.csv?id={n}" for n in (1, 2, 1)]}).build()
    assert lab.column("raw", "id") == ["0", "5"]


@pytest.mark.parametrize("ranges", [True, False])
def test_without_an_etag_or_a_time_a_file_is_known_by_its_content(lab, web, reads, ranges):
    web.ranges, web.tags = ranges, False
    for first in (1, 1, 2):
        web.files["a.csv"] = numbered(1, first).encode()
        lab.define(f"{web.url}/a.csv").build()
    assert (len(reads), lab.column("raw", "id")) == (2, ["2"])


def test_the_hub(lab, web, reads):
    web.files = {"1.csv": numbered(2).encode(), "2.csv": numbered(2, 2).encode()}
    options = {"endpoint": web.url, "token": False}
    lab.define({"path": "hf://datasets/a/b/*.csv", "storage_options": options}).build()
    web.files["2.csv"] = numbered(2, 4).encode()
    lab.build()
    assert (reads, lab.column("raw", "id")) == (["1.csv", "2.csv", "2.csv"], ["0", "1", "4", "5"])


def test_a_file_that_changes_while_it_is_read_is_not_published(lab, web, monkeypatch):
    read_file = read_task.read_file

    def read_then_change(file, **options):
        yield from read_file(file, **options)
        web.files["a.csv"] = numbered(1, 1).encode()

    monkeypatch.setattr(read_task, "read_file", read_then_change)
    web.files["a.csv"] = numbered(1).encode()
    assert "changed while it was being read" in failure(lab.define(f"{web.url}/a.csv"))


def test_parquet_fetches_only_the_columns_that_are_kept(lab, web):
    noise, sink = [random.Random(n).randbytes(500) for n in range(ROWS)], io.BytesIO()
    pq.write_table(pa.table({"noise": noise, "ID": IDS}), sink)
    web.files["a.parquet"] = sink.getvalue()
    lab.define({"path": f"{web.url}/a.parquet", "columns": ["id"]}).build()
    assert lab.asset("raw").arrow().to_pydict() == {"id": IDS}
    assert sum(web.gets) < len(sink.getvalue()) / 4


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("name", ["a.csv.gz", "a.parquet"])
def test_passing_faults_are_ridden_out(lab, web, name, ranges):
    web.ranges, web.files[name] = ranges, sample(name, lab.folder)
    web.faults = [503, "cut", None, 429, None, "cut", 500, None, "cut", None, "cut"]
    lab.define(f"{web.url}/{name}").build()
    assert lab.column("raw", "id") == IDS


@pytest.mark.parametrize("name", ["a.csv.gz", "a.parquet", "a.arrow", "a.h5ad"])
def test_retries_are_bounded_and_the_file_is_not_blamed(lab, web, name):
    web.files[name], web.faults = sample(name, lab.folder), [None] * 2 + [503] * 100
    assert "(HTTP 503). Check the address" in failure(lab.define(f"{web.url}/{name}"))
    assert len(web.faults) == 95


@pytest.mark.parametrize("lacks", [None, "ranges", "lengths"])
def test_a_download_that_is_always_cut_off_is_an_error(lab, web, lacks):
    web.ranges, web.lengths = lacks != "ranges", lacks != "lengths"
    web.files["a.csv"], web.faults = sample("a.csv", None), ["cut"] * 100
    assert f"Cannot read {web.url}/a.csv" in failure(lab.define(f"{web.url}/a.csv"))


def test_what_is_missing_or_refused_is_named(lab, web, bucket, monkeypatch):
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    web.files = {"a.csv": b"<html>Log in</html>", "b.csv": numbered(1).encode(), "a.arr": b"x"}
    web.faults = [None, 403, None, 403]
    dead = f"http://127.0.0.1:{free_port()}"
    for source, message in [
        (f"{web.url}/none.csv", "none.csv is not on its server"),
        (f"{web.url}/a.csv", "is a web page"),
        (f"{web.url}/b.csv", "No access to"),
        (f"{web.url}/a.arr", "Download it and its .header file"),
        (f"{web.url}/*.csv", "cannot list files"),
        (f"{dead}/a.csv", "Check the address and the network"),
        (bucket.source("none.csv"), "none.csv is not on its server"),
        (bucket.source("*.csv"), "matches no file"),
        (bucket.source("a.csv", endpoint_url=dead), "Check the address and the network"),
        (bucket.source("a.csv", secret="wrong"), "No access to"),
        (bucket.source("a.csv", key=None, secret=None), "Check AWS_ACCESS_KEY_ID"),
        (
            bucket.source("a.csv", anonymous=True),
            "'anonymous'). Check path: in pipelines.p.source and storage_options:",
        ),
        (bucket.source("a.csv", secret="${UNSET_SECRET}"), "environment variable UNSET_SECRET"),
    ]:
        assert message in failure(lab.define(source))
    assert web.faults == [403]


@pytest.mark.parametrize(
    ("scheme", "client", "extra"), [("s3", "s3fs", "s3"), ("gs", "gcsfs", "gcs")]
)
def test_a_missing_client_names_its_extra(lab, monkeypatch, scheme, client, extra):
    monkeypatch.setitem(sys.modules, client, None)
    with pytest.raises(SeqassetsError, match=rf"pip install.*\[{extra}\]"):
        lab.define(f"{scheme}://bucket/a.csv").build()


def test_credentials_reach_the_server_and_nothing_else(lab, web, bucket, monkeypatch):
    monkeypatch.setenv("WEB_PASSWORD", base64.b64encode(f"me:{SECRET}".encode()).decode())
    web.authorization = f"Basic {os.environ['WEB_PASSWORD']}"
    web.files = {"a.csv": b"id,text\n0,a\nbad\n", "b.csv": numbered(1, 1).encode()}
    bucket.put("c.csv", numbered(1, 2))
    signed = web.url.replace("//", f"//me:{SECRET}@") + f"/a.csv?token={SECRET}"
    headers = {"headers": {"Authorization": "Basic ${WEB_PASSWORD}"}}
    paths = [signed, {"path": f"{web.url}/b.csv", "storage_options": headers}]
    lab.define({"path": [*paths, bucket.source("c.csv")]}).build()
    assert lab.column("raw", "id") == ["0", "1", "2"]
    shown = [stored(lab).decode(errors="ignore"), *lab.said]
    web.authorization = "another"
    shown.append(failure(lab))
    for source in [
        signed.replace(str(web.server_port), str(free_port())),
        signed.replace(str(web.server_port), "port"),
        {"path": f"{web.url}/b.csv", "storage_options": {"headers": {"Key": f"{SECRET}\n"}}},
        {"path": f"{web.url}/b.csv", "storage_options": {"headers": SECRET}},
    ]:
        shown.append(failure(lab.define(source)))
    for secret in (KEY, SECRET, os.environ["WEB_PASSWORD"]):
        assert not [text for text in shown if secret in text]


@pytest.mark.parametrize(
    "source",
    [
        f"https://me:{SECRET}@host/a.csv",
        f"{{path: 's3://{KEY}:{SECRET}/more@bucket/a.csv'}}",
        f"{{path: 'ftp://me:{SECRET}@host/a.csv'}}",
        f"{{path: [{{pth: 'https://host/a.csv?sig={SECRET}'}}]}}",
        f"{{path: s3://bucket/a.csv, storage_options: {SECRET}}}",
    ],
)
def test_a_mistake_in_the_project_file_does_not_show_them(lab, source):
    lab.write("seqassets.yaml", f"pipelines:\n  p:\n    source: {source}\n")
    with pytest.raises(SeqassetsError, match=r"line 3: pipelines\.p\.source") as caught:
        AssetGraph.load(lab.file)
    assert "dummy" not in str(caught.value)


@pytest.mark.parametrize(
    "url", ["hf://datasets/a/b@v1/*.csv", "s3://b/me@home/?.csv", "http://host:80/a@b", "a?.csv"]
)
def test_a_url_without_secrets_is_shown_whole(url):
    assert public_url(url) == url


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("head_length", [0, 30])
@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_what_a_server_answers_to_head_does_not_count(lab, web, name, head_length, ranges):
    web.ranges, web.head_length, web.files[name] = ranges, head_length, sample(name, lab.folder)
    lab.define(f"{web.url}/{name}").build()
    assert lab.column("raw", "id") == IDS
    web.files[name] = numbered(1, 7).encode() if name == "a.csv" else sample("a.arrow", None)
    lab.build()
    assert lab.column("raw", "id") == (["7"] if name == "a.csv" else IDS)
    assert lab.version("raw").readings[0].sizes == [len(web.files[name])]


def test_a_file_on_the_web_may_really_be_empty(lab, web):
    web.files = {"a.csv": b"", "b.csv": numbered(1).encode()}
    lab.define({"path": [f"{web.url}/a.csv", f"{web.url}/b.csv"]}).build()
    assert lab.column("raw", "id") == ["0"]
    assert not any("ETag" in line for line in lab.said)


def on(web, scheme, name):
    """The source that reaches the file `b/name` of the local server through a scheme's client."""
    url, options = {
        "http": (f"{web.url}/b", {}),
        "s3": ("s3://b", {"endpoint_url": web.url, "key": KEY, "secret": SECRET}),
        "hf": ("hf://datasets/a/b/b", {"endpoint": web.url, "token": False}),
    }[scheme]
    return {"path": f"{url}/{name}", "storage_options": options}


@pytest.mark.parametrize("name", NAMES)
def test_a_named_object_needs_no_right_to_list(lab, web, name):
    web.missing_status, web.files[f"b/{name}"] = 403, sample(name, lab.folder)
    lab.define(on(web, "s3", name)).build()
    assert lab.column("raw", "id") == IDS
    for path in (f"typo/{name}", "*.csv"):
        assert "Without s3:ListBucket" in failure(lab.define(on(web, "s3", path)))


def api_calls(web):
    calls = [path for _, path in web.requests if path.startswith("/api/")]
    web.requests.clear()
    return len(calls)


@pytest.mark.parametrize("form", ["glob", "list", "saved"])
def test_calls_to_the_hubs_api_do_not_grow_with_the_files(lab, web, form):
    counts = []
    for files in (2, 9):
        rows, folder = datasets.Dataset.from_dict({"id": IDS[:files]}), lab.folder / str(files)
        rows.save_to_disk(folder, num_shards=files)
        web.files = {f"b/{path.name}": path.read_bytes() for path in folder.iterdir()}
        names = [on(web, "hf", path.name)["path"] for path in sorted(folder.glob("*.arrow"))]
        source = on(web, "hf", "*.arrow" if form == "glob" else "")
        lab.define(source | {"path": names} if form == "list" else source).build()
        assert lab.column("raw", "id") == IDS[:files]
        assert sum(path.endswith("state.json") for _, path in web.requests) <= 3
        counts.append(api_calls(web))
    assert counts[0] == counts[1]


@pytest.mark.parametrize("revision", ["", "@v1", "@refs%2Fconvert%2Fparquet"])
def test_the_hubs_files_are_read_as_they_were_listed(tmp_path, web, revision):
    web.files["a.csv"], url = numbered(2).encode(), f"hf://datasets/a/b{revision}"
    source = Source(**on(web, "hf", "") | {"path": f"{url}/*.csv"})
    (file,) = find_files(source, tmp_path, "source")
    web.files["a.csv"] = numbered(2, 6).encode()
    assert next(read_file(file)).rows["id"].to_pylist() == ["0", "1"]
    assert file.name == f"{url}/a.csv"


@pytest.mark.parametrize("scheme", ["s3", "hf"])
def test_a_busy_bucket_or_hub_is_asked_again(lab, web, monkeypatch, scheme):
    monkeypatch.delenv("AWS_MAX_ATTEMPTS")
    faults = web.api_faults if scheme == "hf" else web.faults
    web.files["b/a.csv"] = numbered(1).encode()
    faults.append(503)
    lab.define(on(web, scheme, "a.csv")).build()
    assert (faults, lab.column("raw", "id")) == ([], ["0"])
