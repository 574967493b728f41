"""Starting, asking and stopping real servers on 127.0.0.1."""

import json
import signal
import urllib.request
from contextlib import contextmanager, suppress

import psutil

from seqassets.defs.partitions import tags_for_shards
from seqassets_tests.lab import wait_until
from seqassets_tests.sources.files.servers import free_port

REPOSITORY = 'repositoryName: "__repository__", repositoryLocationName: "seqassets"'


def graphql(port, query):
    body, headers = json.dumps({"query": query}).encode(), {"Content-Type": "application/json"}
    with suppress(OSError):
        request = urllib.request.Request(f"http://127.0.0.1:{port}/graphql", body, headers)
        return json.load(urllib.request.urlopen(request))["data"]
    return None


def partition_keys(port):
    found = graphql(port, "{ assetNodes { assetKey { path } partitionKeys } }") or {}
    return {
        "/".join(n["assetKey"]["path"]): n["partitionKeys"] for n in found.get("assetNodes", [])
    }


def launch_run(port, job, shards):
    """Ask the web server for the run that a backfill would start up to 30 s later. Gives its id."""
    tags = [f'{{key: "{key}", value: "{value}"}}' for key, value in tags_for_shards(shards).items()]
    run = f'selector: {{{REPOSITORY}, jobName: "{job}"}}, '
    run += f"executionMetadata: {{tags: [{', '.join(tags)}]}}"
    answer = "__typename ... on LaunchRunSuccess { run { id } } ... on Error { message }"
    found = graphql(port, f"mutation {{ launchRun(executionParams: {{{run}}}) {{{answer}}} }}")
    assert "run" in found["launchRun"], found
    return found["launchRun"]["run"]["id"]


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
    """Run `seqassets ui`. Gives its port, and the file that has what it prints."""
    port, printed = free_port(), lab.folder / "printed.txt"
    with printed.open("w") as output:
        server = lab.start("ui", "--port", port, stderr=output)
    with stopped_afterwards(server):
        wait_until(lambda: "Ctrl-C stops it" in printed.read_text() or server.poll() is not None)
        assert f"The UI is at http://127.0.0.1:{port}" in printed.read_text()
        yield port, printed
