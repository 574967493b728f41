"""Buckets for tests: SeaweedFS on 127.0.0.1, and a proxy that watches or misbehaves."""

import http.client
import json
import os
import shutil
import socket
import subprocess
import threading
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import pytest

KEY, SECRET = "dummy-store-key", "dummy-store-secret"
READER_KEY = "dummy-reader-key"
"""With `SECRET`, it may only read and list."""
BUCKET = "stores"


def weed():
    """The SeaweedFS program that `.ci/run` installs, or else the one on the path."""
    own = Path(__file__).parents[2] / "build/seaweedfs/bin"
    return shutil.which("weed", path=f"{own}{os.pathsep}{os.environ['PATH']}")


def environment(endpoint):
    """Variables that keep a client to this server, with no real key and no metadata service."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


def raw_client(endpoint):
    """A client that shares no code with the store's, to see and to damage what a bucket holds."""
    import botocore.session

    return botocore.session.Session().create_client(
        "s3",
        "us-east-1",
        endpoint_url=endpoint,
        aws_access_key_id=KEY,
        aws_secret_access_key=SECRET,
    )


def _free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.socket()) for _ in range(count)]
        for probe in probes:
            probe.bind(("127.0.0.1", 0))
        return [probe.getsockname()[1] for probe in probes]


@contextmanager
def seaweedfs(folder):
    """Runs a server that has the bucket `BUCKET`, and gives its endpoint."""
    identities = [
        {"name": key, "credentials": [{"accessKey": key, "secretKey": SECRET}], "actions": actions}
        for key, actions in [(KEY, ["Admin"]), (READER_KEY, ["Read", "List"])]
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    services = ("s3", "master", "volume", "filer")
    names = [f"-{service}.port{kind}" for service in services for kind in ("", ".grpc")]
    ports = _free_ports(len(names))
    command = [weed(), "server", "-s3", "-dir=.", "-s3.config=s3.json", "-master.telemetry=false"]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1"]
    command += ["-s3.port.iceberg=0", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]
    command += ["-master.peers=none", "-volume.max=64", "-volume.minFreeSpace=0"]
    command += ["-master.volumeSizeLimitMB=1024"]
    command += [f"{name}={port}" for name, port in zip(names, ports, strict=True)]
    # By default the server makes seven volumes for each bucket.
    variables = {**os.environ, "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log) as process,
    ):
        try:
            deadline = time.monotonic() + 120
            while not _is_listening(ports[0]):
                is_starting = process.poll() is None and time.monotonic() < deadline
                assert is_starting, (folder / "log").read_text()
                time.sleep(0.1)
            raw_client(endpoint := f"http://127.0.0.1:{ports[0]}").create_bucket(Bucket=BUCKET)
            yield endpoint
        finally:
            process.kill()
            for port in ports:
                for left in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                    left.unlink()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Request(NamedTuple):
    method: str
    path: str
    received: int
    """The size of the answer's body."""


class Proxy(ThreadingHTTPServer):
    """Passes requests on to `endpoint`, and keeps a list of them."""

    request_queue_size = 256

    def __init__(self, endpoint):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.target = endpoint.removeprefix("http://")
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.delay = 0
        """Seconds that are added to each request."""
        self.ignores_conditions = False
        self.fault = lambda method, path: None
        """Gives a status to answer with, "drop" to hang up at once, "lose" to hang up once the
        server has done the work, "cut" to hang up half way through the answer, or None."""
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, request, address):
        """Clients are killed, and hang up."""


class _Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def forward(self):
        proxy, length = self.server, int(self.headers["Content-Length"] or 0)
        body = self.rfile.read(length)
        time.sleep(proxy.delay)
        fault = proxy.fault(self.command, self.path)
        if isinstance(fault, int):
            return self._answer(fault, {"Content-Length": "0"}, b"")
        self.close_connection = fault is not None or len(body) < length
        if fault == "drop" or len(body) < length:
            return None
        status, headers, content = self._ask(self.command, body)
        if status == 412 and proxy.ignores_conditions:
            status, headers, content = 200, {"Content-Length": "0", "ETag": '"0"'}, b""
        proxy.requests.append(Request(self.command, self.path, len(content)))
        if fault != "lose":
            self._answer(status, headers, content[: len(content) // 2] if fault else content)
        return None

    do_GET = do_PUT = do_HEAD = do_POST = do_DELETE = forward

    def _ask(self, method, body):
        connection = http.client.HTTPConnection(self.server.target)
        headers = {name: value for name, value in self.headers.items() if name.lower() != "expect"}
        connection.request(method, self.path, body, headers)
        answer = connection.getresponse()
        content = answer.read()
        connection.close()
        headers = {k: v for k, v in answer.getheaders() if k.lower() != "transfer-encoding"}
        if method != "HEAD":
            headers["Content-Length"] = str(len(content))
        return answer.status, headers, content

    def _answer(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(content)


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory):
    if not weed():
        pytest.skip("install SeaweedFS 4.18 or later, which serves S3 for these tests")
    with seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as endpoint:
        yield endpoint


@pytest.fixture(scope="session", autouse=True)
def _early_server(request):
    """A new server holds puts back for 15 seconds, in which other tests can run."""
    needed = (name for item in request.session.items for name in item.fixturenames)
    if weed() and not {"s3_endpoint", "either_store"}.isdisjoint(needed):
        request.getfixturevalue("s3_endpoint")


@pytest.fixture
def bucket_url(s3_endpoint, monkeypatch, tmp_path):
    """The URL of an empty place for a store. The environment leads to it, with an empty cache."""
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name, value in environment(s3_endpoint).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("SEQASSETS_CACHE", str(tmp_path / "machine"))
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture
def in_bucket(bucket_url, monkeypatch):
    """Every `Lab` that is made from here on has its store in a bucket."""
    monkeypatch.setenv("SEQASSETS_TEST_BUCKET", bucket_url)
    monkeypatch.setattr("seqassets.store.upkeep.leases.NOTICE_SECONDS", 0.2)


@pytest.fixture(params=["folder", "bucket"])
def either_store(request):
    """Runs a test twice. Name it before `lab`, or in `usefixtures`."""
    if request.param == "bucket":
        request.getfixturevalue("in_bucket")
    return request.param


@pytest.fixture
def proxy(bucket_url, s3_endpoint, monkeypatch):
    """From here on, requests to the bucket go through this `Proxy`."""
    with Proxy(s3_endpoint) as served:
        monkeypatch.setenv("AWS_ENDPOINT_URL", served.url)
        yield served
        served.shutdown()


@pytest.fixture
def another_machine(monkeypatch, tmp_path):
    """A function that makes this process go on with an empty cache. It gives the cache's folder."""

    def move():
        monkeypatch.setenv("SEQASSETS_CACHE", str(folder := tmp_path / uuid.uuid4().hex))
        return folder

    return move
