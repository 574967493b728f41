import os

import pytest

from seqassets.sources.files.remote import reader, server
from seqassets_tests.sources.files.places import Place
from seqassets_tests.sources.files.servers import KEY, SECRET, Web, rclone, s3_server


@pytest.fixture(autouse=True)
def only_local_servers(monkeypatch):
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "NETRC"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setattr(server, "FIRST_WAIT_SECONDS", 0)
    monkeypatch.setattr(reader, "BLOCK_BYTES", 4000)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")


@pytest.fixture
def web():
    with Web() as served:
        yield served
        served.shutdown()


@pytest.fixture(scope="package")
def s3(tmp_path_factory):
    if not rclone():
        pytest.skip("install rclone 1.65 or later, which serves S3 for these tests")
    folder = tmp_path_factory.mktemp("buckets")
    with s3_server(folder) as server:
        yield folder, server


class Bucket:
    def __init__(self, folder, address, forget_listings):
        self.folder, self.url = folder, f"s3://{folder.name}"
        self.options = {"endpoint_url": address, "key": KEY, "secret": SECRET}
        self._forget_listings = forget_listings
        folder.mkdir()
        forget_listings()

    def put(self, name, content):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        self._forget_listings()

    def source(self, path, **options):
        return {"path": f"{self.url}/{path}", "storage_options": self.options | options}


@pytest.fixture
def bucket(s3):
    folder, server = s3
    return Bucket(folder / f"bucket{len(list(folder.iterdir()))}", *server)


@pytest.fixture
def disk(lab):
    return Place(lab, lab.write)


@pytest.fixture(params=["disk", "s3", "hf"])
def place(request, lab, disk, web):
    if request.param == "s3":
        bucket = request.getfixturevalue("bucket")
        return Place(lab, bucket.put, f"{bucket.url}/", bucket.options)
    options = {"endpoint": web.url, "token": False}
    hub = Place(lab, web.files.__setitem__, "hf://datasets/a/b/", options)
    return hub if request.param == "hf" else disk
