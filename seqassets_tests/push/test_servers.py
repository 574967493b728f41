"""Pushing to a real S3 server, and to a stand-in for the Hub."""

import shutil
from itertools import count

import datasets
import duckdb
import huggingface_hub
import pytest

from seqassets import SeqassetsError
from seqassets.push import hub as hub_destination
from seqassets.push.destinations import Bucket
from seqassets_tests.push.hub import Hub
from seqassets_tests.push.reading import build, by_the_card, files_by_split, listing, rows_of


def test_s3(lab, bucket, monkeypatch):
    import s3fs

    for variable, option in (("ACCESS_KEY_ID", "key"), ("SECRET_ACCESS_KEY", "secret")):
        monkeypatch.setenv(f"AWS_{variable}", bucket.options[option])
    monkeypatch.setenv("AWS_ENDPOINT_URL", bucket.options["endpoint_url"])
    url = f"{bucket.url}/sets/one"
    build(lab)
    lab.run("push", "p/kept", url)
    assert len(build(lab, rows=11, start=-3).push("p/kept", url)["sent"]) == 4
    expected = rows_of(lab)
    with pytest.raises(SeqassetsError, match=r"No access to s3://.*AWS_ACCESS_KEY_ID") as caught:
        lab.project.push("p/raw", url, storage_options=bucket.options | {"secret": "dummy-wrong"})
    assert "dummy-wrong" not in str(caught.value)
    with pytest.raises(SeqassetsError, match=r"s3://absent/x.* is not on its server"):
        lab.project.push("p/raw", "s3://absent/x")
    shutil.rmtree(lab.store)

    splits = files_by_split(bucket.folder / "sets/one")
    urls = {split: [f"{url}/{name}" for name in names] for split, names in splits.items()}
    loaded = datasets.load_dataset("parquet", data_files=urls, storage_options={**bucket.options})
    assert {split: rows.to_list() for split, rows in loaded.items()} == expected
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.register_filesystem(s3fs.S3FileSystem(**bucket.options))
        found = connection.sql(f"from '{url}/data/train/*.parquet'").to_arrow_table()
    assert found.to_pylist() == expected["train"]


def test_s3_holds_a_whole_version_after_each_change(lab, bucket, monkeypatch):
    def push():
        lab.project.push("p/files", bucket.url, storage_options=bucket.options)
        return by_the_card(bucket.folder)

    def watched(change):
        return lambda *arguments: (change(*arguments), seen.append(by_the_card(bucket.folder)))

    arrays, seen = {"use": "export", "format": "npy"}, []
    build(lab, files=arrays)
    old = push()
    build(lab, rows=9, files=arrays)
    for name in ("put", "copy", "remove"):
        monkeypatch.setattr(Bucket, name, watched(getattr(Bucket, name)))
    new = push()
    assert len(seen) > 7 and seen[0] == old != new
    assert all(state in (old, new) for state in seen)


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_XET", True)
    with Hub() as served:
        yield served
        served.shutdown()


@pytest.mark.parametrize("asset", ["p/kept", "p/files"])
def test_the_hub(lab, hub, tmp_path, monkeypatch, asset):
    numbers = count()

    def push(token="dummy-token", **options):
        access = {"endpoint": hub.url, "token": token}
        return lab.project.push(asset, "hf://datasets/a/b", storage_options=access, **options)

    def checkout(files):
        folder = tmp_path / str(next(numbers))
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return folder

    export = {"use": "export", "format": "parquet"}
    build(lab, files=export)
    with pytest.raises(SeqassetsError, match=r"No access to hf://datasets/a/b.*HF_TOKEN"):
        push("dummy-other")
    push(dry_run=True)
    assert hub.created is None
    hub.commit_faults = [503]
    push()
    assert (hub.created["visibility"], len(hub.commits)) == ("private", 3)
    assert not push()["sent"] and len(hub.commits) == 3

    monkeypatch.setattr(hub_destination, "_COMMIT_FILES", 2)
    build(lab, rows=11, start=-3, files=export).push(asset, tmp_path / "folder")
    hub.commit_faults = [None, 400]
    with pytest.raises(SeqassetsError, match="Cannot push to hf://datasets/a/b"):
        push()
    push()
    assert hub.commits[-1] == listing(tmp_path / "folder")
    old, *between, new = (by_the_card(checkout(files)) for files in hub.commits[2:])
    assert between and all(state in (old, new) for state in between)
    assert datasets.load_dataset(str(checkout(hub.commits[-1])))["train"].to_list() == lab.rows(
        "p/kept"
    )


def test_no_card_lists_a_file_that_the_hub_dropped(lab, hub, monkeypatch):
    def push():
        access = {"endpoint": hub.url, "token": "dummy-token"}
        return lab.project.push("p/files", "hf://datasets/a/b", storage_options=access)

    build(lab, files={"use": "export", "format": "jsonl"})
    with monkeypatch.context() as patch:
        patch.setattr("seqassets.push.push._MOST_FILES_IN_A_HUB_FOLDER", 5)
        with pytest.raises(SeqassetsError, match="has 5 files in the folder"):
            push()
    assert hub.created is None
    hub.ignored = {"test.jsonl"}
    with pytest.raises(SeqassetsError, match=r"test\.jsonl did not arrive.*\.gitignore"):
        push()
    assert "README.md" not in hub.commits[-1]
    hub.ignored = set()
    assert push()["sent"] == ["test.jsonl", "croissant.json", "README.md"]
