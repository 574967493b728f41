"""The real web server and daemon, driven by a real browser."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import TimeoutError as PlaywrightTimeout
from playwright.sync_api import expect

from seqassets_tests.defs.servers import graphql, run_statuses, stopped_afterwards, ui
from seqassets_tests.lab import has_ended, numbered, wait_until
from seqassets_tests.sources.files.servers import free_port

CLONE = Path(__file__).parents[2]
expect.set_options(timeout=120_000)


def partition_keys(port):
    found = graphql(port, "{ assetNodes { assetKey { path } partitionKeys } }") or {}
    return {
        "/".join(n["assetKey"]["path"]): n["partitionKeys"] for n in found.get("assetNodes", [])
    }


def finished(port, count):
    def statuses():
        found = run_statuses(port)
        return len(found) >= count and set(found) <= {"SUCCESS", "FAILURE", "CANCELED"} and found

    return wait_until(statuses)


def launch_all(page):
    page.get_by_role("button", name="Materialize all").click()
    page.get_by_role("button", name="All", exact=True).click()
    launch(page)


def launch(page):
    """A click is lost if the dialog is just then swapping its button for another."""
    button = page.get_by_role("button", name=re.compile("^Launch"))
    for _ in range(4):
        button.click()
        with suppress(PlaywrightTimeout):
            return page.get_by_text("Launch runs to materialize").wait_for(
                state="hidden", timeout=20_000
            )
    raise AssertionError(page.get_by_role("dialog").inner_text())


@pytest.mark.slow
def test_molecules_build_from_the_job_s_page(lab, data, tiny_model, page):
    model = tiny_model("roberta")
    source = {"path": str(data / "molecules/rdkit/wehi_mols.csv"), "names": ["smiles", "id"]}
    lab.define(
        {**source, "shard_rows": 4_000},
        filtered={"use": "filter", "column": "smiles", "min_length": 6, "max_length": 89},
        tokens={"use": "tokenize", "column": "smiles", "tokenizer": model},
        embeddings={"use": "embed", "model": model},
    )
    (earlier_run,) = lab.project.build("p/filtered", shards=[0])["runs"]
    with ui(lab) as (port, job_page):
        keys = wait_until(lambda: partition_keys(port))["p/embeddings"]
        assert keys == ["00000", "00001", "00002"]
        page.goto(f"{job_page}/runs")
        expect(page.get_by_text(earlier_run[:8])).to_be_visible()

        page.goto(f"http://127.0.0.1:{port}/locations/seqassets/asset-groups/p")
        page.get_by_text("filtered", exact=True).first.click()
        page.get_by_role("button", name="Materialize selected").click()
        page.get_by_text("Select a partition").click()
        page.get_by_text("00002", exact=True).filter(visible=True).last.click()
        page.get_by_text("Launch runs to materialize").click()
        launch(page)
        assert finished(port, 2) == ["SUCCESS"] * 2
        assert lab.reasons()["filtered"].keys() == {1}

        page.goto(job_page)
        launch_all(page)
        assert finished(port, 3) == ["SUCCESS"] * 3

        page.goto(f"http://127.0.0.1:{port}/assets/p/embeddings")
        for text in ("one vector pooled", 'asset("p/embeddings")', "float32[", "rows in train"):
            expect(page.get_by_text(text).first).to_be_visible()
        page.get_by_role("row", name="projection").get_by_text("Markdown").click()
        expect(page.get_by_role("img", name="projection")).to_be_visible()
    assert lab.asset("embeddings").dataset().num_rows == 10_000


@pytest.mark.slow
def test_cancelling_a_run_stops_its_workers_and_keeps_its_shards(lab, own_stages, page):
    lab.write("a.csv", numbered(20))
    gate = {"use": "my_stages:Gate", "at": "17", "shut": str(lab.write("shut", "wait"))}
    lab.define({"path": "a.csv", "shard_rows": 5}, gate=gate)
    lab.file.write_text(lab.file.read_text() + "compute: {workers: 2}\n")
    pid = lab.folder / "shut.pid"

    def cancel_at_the_gate(port, earlier_runs):
        worker = psutil.Process(int(wait_until(lambda: pid.exists() and pid.read_text())))
        wait_until(lambda: len(lab.reasons()["gate"]) == 1)
        pid.unlink()
        run = graphql(port, "{ runsOrError { ... on Runs { results { id } } } }")
        page.goto(f"http://127.0.0.1:{port}/runs/{run['runsOrError']['results'][0]['id']}")
        page.get_by_role("button", name="Terminate").click()
        page.get_by_role("button", name="Terminate 1 run").click()
        assert finished(port, earlier_runs + 1) == ["CANCELED"] * (earlier_runs + 1)
        wait_until(lambda: has_ended(worker.pid))

    with ui(lab) as (port, job_page):
        wait_until(lambda: partition_keys(port))
        page.goto(job_page)
        launch_all(page)
        cancel_at_the_gate(port, 0)
        own_home = {"DAGSTER_HOME": str(lab.project._store.dagster_home)}
        command = lab.start("build", env=os.environ | own_home)
        cancel_at_the_gate(port, 1)
        assert "Traceback" not in command.communicate()[1]
    (lab.folder / "shut").unlink()
    assert lab.build()["gate"] == [3]


def test_a_busy_port_is_named(lab):
    lab.write("a.csv", numbered(1))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        error = lab.define("a.csv").run("ui", "--port", port, status=1).stderr
    assert f"Port {port} is in use" in error


@pytest.mark.slow
def test_dagster_dev_in_a_clone_shows_the_demo(tmp_path):
    for name in ("workspace.yaml", "dagster.yaml"):
        shutil.copy(CLONE / name, tmp_path)
    port = free_port()
    command = [sys.executable, "-m", "dagster", "dev", "--host", "127.0.0.1", "--port", str(port)]
    # A shell's background job ignores Ctrl-C, and the server would inherit that.
    interruptible = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    server = subprocess.Popen(command, cwd=tmp_path, preexec_fn=interruptible)
    with stopped_afterwards(server):
        wait_until(lambda: partition_keys(port).get("molecules/embeddings"))
