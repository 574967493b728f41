"""What the UI says when something is stale or has failed, in a real browser.

The tests share one web server and daemon, and each has a pipeline of its own.
"""

import json
import logging
import re
from dataclasses import dataclass
from pathlib import Path

import dagster as dg
import pytest
from playwright.sync_api import expect

from seqassets.defs.instance import open_instance
from seqassets_tests.defs.servers import graphql, ui
from seqassets_tests.defs.test_ui import launch_all, partition_keys
from seqassets_tests.lab import Lab, numbered, wait_until

pytestmark = pytest.mark.slow

GREEN, RED = "MATERIALIZED", "FAILED"
FAILURE = dg.DagsterRunStatus.FAILURE
UPPER = {"use": "my_stages:Upper", "column": "text"}
REPOSITORY = 'repositoryName: "__repository__", repositoryLocationName: "seqassets"'


@dataclass
class Site:
    lab: Lab
    port: int
    instance: dg.DagsterInstance

    def open(self, page, path):
        page.goto(f"http://127.0.0.1:{self.port}/{path}")

    def launch(self, page, pipeline):
        self.open(page, f"locations/seqassets/jobs/{pipeline}")
        launch_all(page)

    def ended(self, pipeline, count):
        """The runs that the UI launched, oldest first, once so many have ended."""

        def runs():
            found = self.instance.get_runs(dg.RunsFilter(job_name=pipeline), ascending=True)
            return [run for run in found if run.job_code_origin and run.is_finished]

        wait_until(lambda: len(runs()) == count)
        return runs()

    def colours(self, asset):
        name = f"{asset.partition('/')[0]}_shards"
        keys = self.instance.get_dynamic_partitions(name)
        found = self.instance.get_status_by_partition(
            dg.AssetKey(asset.split("/")), keys, dg.DynamicPartitionsDefinition(name=name)
        )
        return [found[key] and found[key].name for key in keys]

    def up_to_date(self, asset):
        """The check as the graph gets it: True, or its message."""
        key = f"{{path: {json.dumps(asset.split('/'))}}}"
        fields = "name executionForLatestMaterialization { evaluation { success description } }"
        checks = f"assetChecksOrError {{ ... on AssetChecks {{ checks {{ {fields} }} }} }}"
        query = f"{{ assetNodeOrError(assetKey: {key}) {{ ... on AssetNode {{ {checks} }} }} }}"
        node = graphql(self.port, query)["assetNodeOrError"]
        for check in node.get("assetChecksOrError", {}).get("checks", []):
            shown = (check["executionForLatestMaterialization"] or {}).get("evaluation")
            if check["name"] == "up_to_date" and shown:
                return shown["success"] or shown["description"]
        return None

    def wait_for_a_tick(self):
        """For one that both begins and ends after now."""
        selector = f'{{{REPOSITORY}, sensorName: "failing_store_sync"}}'
        ticks = "sensorState { ticks(limit: 1, statuses: [SKIPPED]) { timestamp } }"
        query = f"{{ sensorOrError(sensorSelector: {selector}) {{ ... on Sensor {{ {ticks} }} }} }}"
        now = self.lab.write("now", "").stat().st_mtime

        def has_ticked():
            state = graphql(self.port, query)["sensorOrError"].get("sensorState", {})
            return any(tick["timestamp"] > now for tick in state.get("ticks", []))

        wait_until(has_ticked)

    def edit(self, old, new):
        self.lab.file.write_text(self.lab.file.read_text().replace(old, new))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("site"))
    lab.write("my_stages.py", (Path(__file__).parents[1] / "my_stages.py").read_text())

    def pipeline(name, **stages):
        # Pipelines with the same rows and stages would share their shards.
        lab.write(f"{name}/b.csv", numbered(12).replace("word", name))
        return {"source": {"path": f"{name}/*.csv", "shard_rows": 5}, "stages": stages}

    def gate(name):
        return {"use": "my_stages:Gate", "at": "6", "shut": str(lab.folder / f"{name}_shut")}

    def kept(limit):
        return {"use": "filter", "column": "text", "max_length": limit}

    lab.define_all(
        failing=pipeline("failing", gate=gate("failing"), upper=UPPER),
        command=pipeline("command", gate=gate("command"), upper=UPPER),
        refused=pipeline("refused", gate=gate("refused")),
        stale=pipeline("stale", kept=kept(101)),
        reader={"stages": {"upper": UPPER | {"input": "stale/kept"}}},
        moved=pipeline("moved", upper=UPPER),
        plain=pipeline("plain", kept=kept(201), upper=UPPER),
    )
    with ui(lab) as (port, _), open_instance(lab.project._store) as instance:
        wait_until(lambda: partition_keys(port))
        yield Site(lab, port, instance)


def test_the_error_of_a_broken_project_file_takes_the_place_of_the_graph(site, page):
    valid = site.lab.file.read_text()
    line = 1 + next(n for n, text in enumerate(valid.splitlines()) if "max_length" in text)
    error = page.get_by_text(re.compile(f"line {line}.*max_lenght")).filter(visible=True).first
    site.open(page, "locations/seqassets/jobs/plain")
    expect(materialize := page.get_by_role("button", name="Materialize all")).to_be_visible()
    site.lab.file.write_text(valid.replace("max_length", "max_lenght", 1))
    try:
        expect(error).to_be_visible()
        expect(materialize).to_be_hidden()
        site.open(page, "assets/plain/kept")
        expect(error).to_be_visible()
    finally:
        site.lab.file.write_text(valid)
    wait_until(lambda: partition_keys(site.port).get("plain/kept"))


def test_one_shard_fails_alone_and_re_executing_finishes_the_rest(site, page):
    shut = site.lab.write("failing_shut", "raise")
    site.launch(page, "failing")
    (run,) = site.ended("failing", 1)
    assert run.is_failure
    assert site.colours("failing/gate") == site.colours("failing/upper") == [GREEN, RED, GREEN]
    site.open(page, f"runs/{run.run_id}")
    expect(page.get_by_text("The row is from failing/b.csv, line 8.").first).to_be_visible()

    shut.write_text("wait")
    page.get_by_role("button", name="Re-execute all").click()
    # Dagster asks first if the run's backfill has been marked as ended by now.
    confirm, pid = page.get_by_role("button", name="Confirm"), shut.with_suffix(".pid")
    wait_until(lambda: pid.exists() or confirm.is_visible())
    if not pid.exists():
        confirm.click()
    wait_until(pid.exists)
    site.wait_for_a_tick()
    shut.unlink()
    again = site.ended("failing", 2)[1]
    assert (again.parent_run_id, again.is_success) == (run.run_id, True)
    assert site.colours("failing/upper") == [GREEN] * 3


def test_the_command_s_failure_is_red_and_can_be_re_executed(site, page):
    shut = site.lab.write("command_shut", "raise")
    site.lab.run("build", "command", status=1)
    site.wait_for_a_tick()
    (run,) = site.instance.get_runs(dg.RunsFilter(job_name="command", statuses=[FAILURE]))
    assert site.colours("command/gate") == site.colours("command/upper") == [GREEN, RED, GREEN]
    shut.unlink()
    site.open(page, f"runs/{run.run_id}")
    expect(page.get_by_text("The row is from command/b.csv, line 8.").first).to_be_visible()
    page.get_by_role("button", name="Re-execute all").click()
    (again,) = site.ended("command", 1)
    assert (again.parent_run_id, again.is_success) == (run.run_id, True)
    assert site.colours("command/upper") == [GREEN] * 3


def test_edits_show_as_stale_with_their_reason_in_every_pipeline(site, page):
    site.lab.build_all("reader")
    wait_until(lambda: site.up_to_date("reader/upper") is True)
    site.edit("max_length: 101", "max_length: 102")
    wait_until(lambda: "stale/kept" in str(site.up_to_date("reader/upper")))
    assert site.up_to_date("stale/raw") is True
    site.open(page, "assets/stale/kept?view=checks&checkDetail=up_to_date")
    expect(page.get_by_text("Shard 0-2: settings changed: max_length.").first).to_be_visible()

    site.lab.write("stale/b.csv", numbered(13).replace("word", "stale"))
    expected = "Due: 1 of 3 shards. Shard 2: rows added to stale/b.csv."
    wait_until(lambda: site.up_to_date("stale/raw") == expected)


def test_a_refused_version_is_red(site, page):
    shut = site.lab.write("refused_shut", "wait")
    site.launch(page, "refused")
    wait_until(shut.with_suffix(".pid").exists)
    site.lab.write("refused/b.csv", numbered(12).replace("word", "other"))
    site.lab.build_all("refused/raw")
    shut.unlink()
    (run,) = site.ended("refused", 1)
    site.open(page, f"runs/{run.run_id}")
    expect(page.get_by_text("refused/gate was not published").first).to_be_visible()
    site.wait_for_a_tick()
    assert (run.is_failure, site.colours("refused/gate")) == (True, [RED] * 3)
    assert site.up_to_date("refused/gate").startswith("Due: 3 of 3 shards.")


def test_renumbered_shards_show_their_own_figures(site, page):
    site.lab.run("build", "moved")
    site.lab.write("moved/a.csv", numbered(1, start=50))
    site.lab.run("build", "moved")
    site.wait_for_a_tick()
    for number, shard in enumerate(site.lab.project._version("moved/upper").shards):
        site.open(page, f"assets/moved/upper?view=partitions&partition={number:05d}")
        expect(page.get_by_text(shard.manifest.fingerprint).first).to_be_visible()


def test_a_run_logs_no_warning_and_part_of_a_range_keeps_the_overview(site, page):
    site.launch(page, "plain")
    (run,) = site.ended("plain", 1)
    log = site.instance.all_logs(run.run_id)
    assert any("plain/upper: built 3 shards" in entry.message for entry in log)
    assert [entry.message for entry in log if entry.level >= logging.WARNING] == []

    site.edit("max_length: 201", "max_length: 202")
    site.lab.run("build", "plain", "--shards", "1-2")
    site.wait_for_a_tick()
    site.open(page, "assets/plain/kept")
    for text in ("rows in train", "published version", "preview"):
        expect(page.get_by_text(text).first).to_be_visible()


def test_only_a_check_that_blocks_is_marked_so(site, page):
    for check, kind in (("accounting", "blocking"), ("up_to_date", "non-blocking")):
        site.open(page, f"assets/plain/kept?view=checks&checkDetail={check}")
        expect(page.get_by_text(f"This is a {kind} asset check.")).to_be_visible()
