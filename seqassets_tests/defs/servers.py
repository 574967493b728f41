"""Starting, asking and stopping real servers on 127.0.0.1."""

import json
import signal
import urllib.request
from contextlib import contextmanager, suppress

import psutil

from seqassets_tests.sources.files.servers import free_port


def graphql(port, query):
    body, headers = json.dumps({"query": query}).encode(), {"Content-Type": "application/json"}
    with suppress(OSError):
        request = urllib.request.Request(f"http://127.0.0.1:{port}/graphql", body, headers)
        return json.load(urllib.request.urlopen(request))["data"]
    return None


def run_statuses(port):
    runs = graphql(port, "{ runsOrError { ... on Runs { results { status } } } }")
    return [run["status"] for run in runs["runsOrError"]["results"]]


@contextmanager
def stopped_afterwards(server):
    """Ask the server to stop, and check that nothing it started is left."""
    family = []
    try:
        yield
        family = psutil.Process(server.pid).children(recursive=True)
    finally:
        server.send_signal(signal.SIGINT)
        server.wait(60)
    _, alive = psutil.wait_procs(family, 30)
    assert not [process for process in alive if process.status() != "zombie"]


@contextmanager
def ui(lab):
    """Run `seqassets ui`. Gives its port, and the first job's page as it prints it."""
    port = free_port()
    server = lab.start("ui", "--port", port)
    with stopped_afterwards(server):
        assert any(f"The UI is at http://127.0.0.1:{port}" in line for line in server.stderr)
        yield port, server.stderr.readline().strip()
