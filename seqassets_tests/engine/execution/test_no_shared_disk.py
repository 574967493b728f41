"""Dask workers in mount namespaces, where the project's folder and the build's cache are empty."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from seqassets import SeqassetsError
from seqassets.engine.build import Build
from seqassets.engine.execution import cluster
from seqassets.engine.ingest.read_task import ReadTask
from seqassets.graph.operation import Compute
from seqassets.store.upkeep.gc import collect
from seqassets_tests.engine.execution.servers import dask_cluster, dask_worker, hiding
from seqassets_tests.lab import Lab, WithoutProgress, numbered, wait_until
from seqassets_tests.sources.files.servers import Web
from seqassets_tests.store.buckets import KEY, READER_KEY, SECRET, environment

STAGES = '''
import os, time
from pathlib import Path

import pyarrow as pa

import seqassets
from counting import rules


class Mentions(seqassets.Stage):
    words: seqassets.File
    lists: seqassets.Pretrained

    def transform(self, batch):
        from later import WEIGHT

        words = self.locate("words").read_text().split()
        words += (self.locate("lists") / "more/words.txt").read_text().split()
        counts = [WEIGHT * rules.count(text, words) for text in batch["text"].to_pylist()]
        return batch.append_column("mentions", pa.array(counts))


@seqassets.per_row
def sees(text: str, *, path: str, api_key: str) -> bool:
    return os.path.exists(path)


@seqassets.per_row
def folder(text: str, *, tokenizer: seqassets.Pretrained) -> str:
    return tokenizer if os.path.exists(f"{tokenizer}/tokenizer.json") else ""


class Slow(seqassets.Stage):
    """The shard with the row 0 stays half done, while a file `shut` lies in `notes`."""

    notes: seqassets.RunOnly[str]

    def build(self, task, out):
        notes = Path(self.notes)
        for batch in task.batches():
            try:
                while "0" in batch.rows["id"].to_pylist() and (notes / "shut").exists():
                    (notes / f"{os.getpid()}.began").touch()
                    task.report(0.5)
                    time.sleep(0.02)
            except seqassets.SeqassetsError:
                (notes / "stopped").touch()
                raise
            out.write_with(batch)
'''
RULES = """
from pathlib import Path

EXTRA = (Path(__file__).parent / "extra.txt").read_text().split()


def count(text, words):
    return sum(word in {*words, *EXTRA} for word in text.split())
"""
MENTIONS = {"use": "stages:Mentions", "words": "words.txt", "lists": "lists"}


@pytest.fixture(scope="module")
def site(tmp_path_factory, s3_endpoint):
    """`home` is the build's machine, and `away` the workers'. `join` starts another of them."""
    home, away = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("away")
    try:
        subprocess.run([*hiding(home), "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.skip(f"mount namespaces are not permitted here: {error}")
    variables = dict.fromkeys(name for name in os.environ if name.startswith("AWS_"))
    variables |= environment(s3_endpoint) | {"no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}
    variables |= {"SEQASSETS_CACHE": str(away / "cache"), "HF_HUB_CACHE": str(away / "hub")}
    with ExitStack() as stack:
        address = stack.enter_context(dask_cluster(away, prefix=hiding(home), **variables))

        def join():
            stack.enter_context(dask_worker(address, away, hiding(home), **variables))

        yield SimpleNamespace(home=home, away=away, address=address, join=join)


@pytest.fixture
def lab(site, in_bucket, monkeypatch):
    monkeypatch.setenv("SEQASSETS_CACHE", str(site.home / uuid.uuid4().hex))
    return with_own_files(Lab(site.home / uuid.uuid4().hex))


def with_own_files(lab):
    files = {"stages.py": STAGES, "later.py": "WEIGHT = 1", "words.txt": "river"}
    files |= {"counting/__init__.py": "", "counting/rules.py": RULES, "counting/extra.txt": "mill"}
    # This one is too large to travel inside a job.
    files["lists/more/words.txt"] = "bridge" + " " * (2 << 20)
    for name, content in files.items():
        lab.write(name, content)
    return lab


def build_on(address, lab, reporter=None):
    reporter = reporter or WithoutProgress(lab.said.append)
    with Build(lab.graph, reporter, compute=Compute(scheduler=address)) as build:
        return build.run()


def test_the_web_recipe_and_a_user_s_stage_give_the_rows_and_ids_of_a_local_build(
    site, lab, tmp_path
):
    local = with_own_files(Lab(tmp_path / "local"))
    for each, store in ((local, "store"), (lab, lab.url)):
        each.run("init", "web")
        project = yaml.safe_load(each.file.read_text()) | {"store": store}
        stages = list(project["pipelines"]["web"]["stages"].items())
        stages.insert(2, ("mentions", MENTIONS))
        project["pipelines"]["web"]["stages"] = dict(stages)
        each.file.write_text(yaml.safe_dump(project, sort_keys=False))
    local.build_all(workers=1)
    lab.run("build", "--scheduler", site.address)

    assert not lab.store.exists()
    for asset in local.graph.nodes:
        assert lab.project._version(asset).id == local.project._version(asset).id
        assert lab.rows(asset) == local.rows(asset) != []
    for row in lab.rows("web/mentions"):
        words = row["text"].split()
        assert row["mentions"] == sum(map(words.count, ("river", "mill", "bridge")))
    assert {"stages.py", "words.txt"} < {path.name for path in site.away.glob("cache/received/*/*")}


def test_edits_reach_running_workers_and_a_large_file_is_sent_once(site, lab, proxy):
    lab.write("a.csv", "text\n" + "river mill bridge bridge barn\n" * 8)
    lab.define({"path": "a.csv", "shard_rows": 1}, counted=MENTIONS)
    edits = [
        ("words.txt", "river", 4),
        ("later.py", "WEIGHT = 2", 8),
        ("counting/rules.py", RULES.replace("*EXTRA", "*EXTRA, 'barn'"), 10),
        ("words.txt", "tower", 8),
        ("stages.py", STAGES.replace("WEIGHT *", "WEIGHT +"), 6),
    ]
    for name, content, expected in edits:
        lab.write(name, content)
        build_on(site.address, lab)
        assert lab.column("counted", "mentions") == [expected] * 8
    assert (
        sum(
            r.method == "PUT" and "/sent/" in r.path and "probe" not in r.path
            for r in proxy.requests
        )
        == 1
    )


def test_an_asset_that_a_setting_names_and_a_notebook_s_function_reach_workers(site, lab, tmp_path):
    local = Lab(tmp_path / "local")
    local.url = None
    for each in (lab, local):
        each.write("a.csv", numbered(12))
        each.define(
            {"path": "a.csv", "shard_rows": 4},
            words={"use": "split_words", "column": "text", "splitter": "whitespace"},
            vocab={"use": "vocab", "min_count": 1},
            ids={"use": "encode_words", "input": "words", "vocab": "vocab"},
        )
    build_on(site.address, lab)
    local.build()
    assert lab.rows("p/ids") == local.rows("p/ids") != []

    script = f"""
import seqassets, later

@seqassets.per_row
def weight(text: str) -> int:
    return later.WEIGHT + len(text)

pipelines = {{"q": {{"source": {{"path": "a.csv"}}, "stages": {{"w": {{"use": weight}}}}}}}}
project = seqassets.define(pipelines, store={lab.url!r})
project.build(scheduler={site.address!r})
print(project.asset("q/w").arrow()["weight"].to_pylist())
"""
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, cwd=lab.folder, capture_output=True, text=True, check=False)
    assert done.stdout.strip() == str([6] * 10 + [7] * 2), done.stderr


def test_a_worker_downloads_a_hub_model_itself(site, lab):
    lab.write("a.csv", numbered(1))
    lab.define("a.csv", found={"use": "stages:folder", "tokenizer": "distilbert/distilgpt2"})
    build_on(site.address, lab)
    assert Path(lab.column("found", "folder")[0]).is_relative_to(site.away / "hub")


def test_a_task_is_no_larger_where_there_are_more_shards(site, lab, monkeypatch):
    sizes, largest, pack = [], [], cluster._Call.__init__

    def measure(call, work, arguments):
        pack(call, work, arguments)
        if work.__name__ == "build_shard":
            sizes.append(len(pickle.dumps(call)))

    monkeypatch.setattr(cluster._Call, "__init__", measure)
    for shards in (2, 12):
        lab.write("a.csv", numbered(shards))
        unique = {"use": "dedupe", "column": "text"}
        build_on(
            site.address,
            lab.define({"path": "a.csv", "shard_rows": 1}, unique=unique, counted=MENTIONS),
        )
        largest.append(max(sizes))
    assert largest[1] < largest[0] + 30 < 3000


@contextmanager
def overheard(address):
    """Gives another address of the scheduler, and all the bytes that are sent there."""
    sent, port = bytearray(), int(address.rpartition(":")[2])

    def copy(source, target, record):
        with suppress(OSError), target:
            while block := source.recv(1 << 16):
                record.extend(block)
                target.sendall(block)

    def serve():
        with suppress(OSError):
            while near := server.accept()[0]:
                far = socket.create_connection(("127.0.0.1", port))
                for ends in ((near, far, sent), (far, near, bytearray())):
                    threading.Thread(target=copy, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield f"tcp://127.0.0.1:{server.getsockname()[1]}", sent


def test_workers_read_urls_and_are_sent_no_credential_but_a_stage_s_own(site, lab, monkeypatch):
    monkeypatch.setattr("seqassets.sources.ranges.RANGE_BYTES", 5000)
    sees = {"use": "stages:sees", "path": str(lab.file), "api_key": "dummy-stage-key"}
    here, run = [], ReadTask.run

    def run_here(task, *arguments):
        here.append(task.options["place"])
        return run(task, *arguments)

    monkeypatch.setattr(ReadTask, "run", run_here)
    lab.write("1.csv", numbered(5))
    lab.write("2.csv", numbered(2000))
    with Web() as web, overheard(site.address) as (address, sent):
        web.files = {"1.csv": numbered(3).encode(), "2.csv": numbered(2000).encode()}
        urls = [f"{web.url}/{name}" for name in web.files]
        options = {"headers": {"Authorization": "Bearer dummy-source-key"}}
        lab.define_all(
            p={"source": {"path": "*.csv"}, "stages": {"sees": sees}},
            public={"source": {"path": urls}},
            private={"source": {"path": urls, "storage_options": options, "shard_rows": 999}},
        )
        build_on(address, lab)
        web.shutdown()
    assert {place.split(".")[1] for place in here} == {"p", "private"}
    assert lab.column("sees", "sees") == [False] * 2005
    assert lab.rows("public/raw") == lab.rows("private/raw")
    assert [row["text"] for row in lab.rows("public/raw")[3:]] == [f"word{n}" for n in range(2000)]
    assert b"dummy-stage-key" in sent
    for secret in (KEY, SECRET, "dummy-source-key"):
        assert secret.encode() not in sent
    storage = lab.graph.store.storage
    keys = [
        entry.key for top in ("assets", "shards", "cache", "objects") for entry in storage.list(top)
    ]
    assert keys and not [key for key in keys if "/sent/" in key]
    assert not [content for content in storage.each(storage.get, keys) if b"dummy-" in content]


def test_ranges_of_a_file_that_workers_see_come_back_through_dask(site, lab, monkeypatch):
    monkeypatch.setattr("seqassets.sources.ranges.RANGE_BYTES", 2000)
    monkeypatch.setattr(ReadTask, "read_range", lambda *_: pytest.fail("read by the build"))
    (path := site.away / "shared.csv").write_text(numbered(2000))
    build_on(site.address, lab.define(path))
    assert lab.column("raw", "text") == [f"word{n}" for n in range(2000)]


def test_a_folder_that_workers_cannot_see_is_refused_with_the_remedy(site, lab):
    lab.url = None
    lab.write("a.csv", numbered(4))
    lab.define("a.csv", unique={"use": "dedupe", "column": "text"})
    with pytest.raises(SeqassetsError, match=r"cannot see the store .* Set store: to a bucket"):
        build_on(site.address, lab)


def test_workers_that_see_a_folder_store_but_not_the_project_are_sent_its_files(site, lab):
    lab.url = str(site.away / uuid.uuid4().hex)
    lab.write("a.csv", "text\nriver bridge\n")
    build_on(site.address, lab.define("a.csv", counted=MENTIONS))
    assert len(list(Path(lab.url).glob(".seqassets/cache/sent/*"))) == 1
    collect(lab.graph.store, 0, dry_run=False)
    assert not list(Path(lab.url).glob(".seqassets/cache/sent/*"))
    assert lab.column("counted", "mentions") == [2]


def test_a_worker_without_access_to_the_bucket_says_so(site, lab):
    from distributed import Client

    for name in ("1.csv", "2.csv"):
        lab.write(name, numbered(4))
    lab.define("*.csv")
    cases = [
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "read"),
        ({"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": "dummy-wrong"}, "read"),
        ({"AWS_ACCESS_KEY_ID": READER_KEY, "AWS_SECRET_ACCESS_KEY": SECRET}, "write to"),
    ]
    with Client(site.address, set_as_default=False) as client, ExitStack() as stack:
        use = partial(client.run, lambda keys: os.environ.update(keys))
        stack.callback(use, {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET})
        for keys, verb in cases:
            use(keys)
            with pytest.raises(
                SeqassetsError, match=r"The worker .* cannot use the store"
            ) as error:
                build_on(site.address, lab)
            assert f"No access to {verb} the store {lab.url}" in str(error.value)
            assert "from its own environment" in str(error.value)
            assert "dummy-" not in str(error.value)


@pytest.fixture
def notes(site, lab):
    """The folder of a stage whose first shard of two stays half done."""
    (folder := site.away / uuid.uuid4().hex).mkdir()
    (folder / "shut").touch()
    lab.write("a.csv", numbered(20))
    slow = {"use": "stages:Slow", "notes": str(folder)}
    lab.define({"path": "a.csv", "shard_rows": 10}, slow=slow)
    yield folder
    (folder / "shut").unlink(missing_ok=True)


def test_progress_comes_from_inside_a_shard(site, lab, notes):
    seen = []

    class Watching(WithoutProgress):
        @contextmanager
        def progress(self, title, total, unit):
            def update(done):
                seen.append((title, done, total))
                if seen[-1] == ("p/slow", 15, 20):
                    (notes / "shut").unlink(missing_ok=True)

            yield update

    # This only keeps a broken test from hanging.
    (timer := threading.Timer(60, (notes / "shut").unlink)).start()
    build_on(site.address, lab, Watching())
    timer.cancel()
    assert ("p/slow", 15, 20) in seen


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_build_stops_its_running_task_and_keeps_the_finished_shard(
    site, lab, notes, stop
):
    build = lab.start("build", "--scheduler", site.address)
    wait_until(lambda: list(notes.glob("*.began")) or build.poll() is not None)
    wait_until(lambda: lab.reasons()["slow"].keys() == {0}, 60)
    build.send_signal(stop)
    error = build.communicate()[1]
    assert build.returncode and "Traceback" not in error
    wait_until((notes / "stopped").exists, 60)
    (notes / "shut").unlink()
    assert build_on(site.address, lab)["p/slow"].built == {0}


def test_the_shard_of_a_killed_worker_goes_to_another(site, lab, notes):
    def kill():
        (began,) = wait_until(lambda: list(notes.glob("*.began")), 60)
        os.kill(int(began.stem), signal.SIGKILL)
        (notes / "shut").unlink()

    with ThreadPoolExecutor() as threads:
        killing = threads.submit(kill)
        build_on(site.address, lab)
        killing.result()
    assert lab.column("slow", "text") == [f"word{n}" for n in range(20)]
    site.join()
