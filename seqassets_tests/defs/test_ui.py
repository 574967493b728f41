"""The real web server and daemon, driven by a real browser."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from seqassets_tests.lab import numbered, wait_until

CLONE = Path(__file__).parents[2]
# Without these, Chromium calls its maker's servers.
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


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


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        assert not os.environ.get("CI"), "CI installs chromium"
        pytest.skip("install chromium for the browser test")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        page = browser.new_page(viewport={"width": 1400, "height": 800})
        page.route(lambda url: "//127.0.0.1:" not in url, lambda route: route.abort())
        page.set_default_timeout(120_000)
        yield page
        browser.close()


def test_molecules_build_from_the_job_s_page(lab, data, tiny_model, page):
    model, port = tiny_model("roberta"), free_port()
    source = {"path": str(data / "molecules/rdkit/wehi_mols.csv"), "names": ["smiles", "id"]}
    lab.define(
        {**source, "shard_rows": 4_000},
        filtered={"use": "filter", "column": "smiles", "min_length": 6, "max_length": 89},
        tokens={"use": "tokenize", "column": "smiles", "tokenizer": model},
        embeddings={"use": "embed", "model": model},
    )
    (earlier_run,) = lab.project.build("p/filtered", shards=[0])["runs"]
    server = lab.start("ui", "--port", port)
    with stopped_afterwards(server):
        assert f"http://127.0.0.1:{port}" in server.stderr.readline()
        job_page = server.stderr.readline().strip()
        assert wait_until(lambda: partition_keys(port))["p/embeddings"] == [
            "00000",
            "00001",
            "00002",
        ]
        page.goto(f"{job_page}/runs")
        expect(page.get_by_text(earlier_run[:8])).to_be_visible(timeout=120_000)
        page.goto(job_page)
        page.get_by_role("button", name="Materialize all").click()
        page.get_by_role("button", name="All", exact=True).click()
        page.get_by_test_id("launch-button").click()

        def statuses():
            runs = graphql(port, "{ runsOrError { ... on Runs { results { status } } } }")
            found = [run["status"] for run in runs["runsOrError"]["results"]]
            return len(found) > 1 and set(found) <= {"SUCCESS", "FAILURE"} and found

        assert wait_until(statuses, 300) == ["SUCCESS", "SUCCESS"]
    assert lab.asset("embeddings").dataset().num_rows == 10_000


def test_a_busy_port_is_named(lab):
    lab.write("a.csv", numbered(1))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        error = lab.define("a.csv").run("ui", "--port", port, status=1).stderr
    assert f"Port {port} is in use" in error


def test_dagster_dev_in_a_clone_shows_the_demo(tmp_path):
    for name in ("workspace.yaml", "dagster.yaml"):
        shutil.copy(CLONE / name, tmp_path)
    port = free_port()
    command = [sys.executable, "-m", "dagster", "dev", "--host", "127.0.0.1", "--port", str(port)]
    server = subprocess.Popen(command, cwd=tmp_path)
    with stopped_afterwards(server):
        wait_until(lambda: partition_keys(port).get("molecules/embeddings"))
