"""The project that the tests in a browser share, and ways to use its UI."""

import json
import os
import re
import shutil
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import dagster as dg
import pytest
import yaml
from playwright.sync_api import TimeoutError as PlaywrightTimeout
from playwright.sync_api import expect, sync_playwright

from seqassets_tests.defs.servers import REPOSITORY, graphql, launch_run
from seqassets_tests.defs.test_previews import write_songs
from seqassets_tests.graph.corpora import PROJECT, write_corpora
from seqassets_tests.lab import Lab, numbered, wait_until

expect.set_options(timeout=120_000)

GREEN, RED = "MATERIALIZED", "FAILED"
UPPER = {"use": "my_stages:Upper", "column": "text"}


def rows_of(pipeline, count, start=0):
    """Pipelines with the same rows and stages would share their shards."""
    return numbered(count, start).replace("word", pipeline)


def write_project(lab, model):
    write_corpora(lab).write(
        "my_stages.py", (Path(__file__).parents[1] / "my_stages.py").read_text()
    )

    def pipeline(name, rows=12, **stages):
        lab.write(f"{name}/b.csv", rows_of(name, rows))
        return {"source": {"path": f"{name}/*.csv", "shard_rows": 5}, "stages": stages}

    def gated(name, at="6", **later):
        gate = {"use": "my_stages:Gate", "at": at, "shut": str(lab.folder / f"{name}_shut")}
        return pipeline(name, gate=gate, **later)

    def kept(limit):
        return {"use": "filter", "column": "text", "max_length": limit}

    letters, rare = {"use": "my_stages:Letters"}, {"use": "my_stages:Rarity", "letters": "letters"}
    molecules = {
        "source": {"path": "molecules.csv", "names": ["smiles", "id"], "shard_rows": 4_000},
        "stages": {
            "filtered": {"use": "filter", "column": "smiles", "min_length": 6, "max_length": 89},
            "tokens": {"use": "tokenize", "column": "smiles", "tokenizer": model},
            "embeddings": {"use": "embed", "model": model},
        },
    }
    return lab.define_all(
        plain=pipeline("plain", kept=kept(201), upper=UPPER),
        grown=gated("grown", at="106", upper=UPPER),
        shrunk=pipeline("shrunk", rows=40, upper=UPPER),
        partly=pipeline("partly", upper=UPPER, letters=letters, rare=rare),
        failing=gated("failing", upper=UPPER),
        mended=gated("mended", upper=UPPER),
        beside=gated("beside", other=UPPER | {"input": "raw"}),
        command=gated("command", upper=UPPER),
        refused=gated("refused"),
        cancelled=gated("cancelled"),
        going=gated("going", upper=UPPER),
        waiting=pipeline("waiting", kept=kept(301), upper=UPPER),
        stale=pipeline("stale", kept=kept(101), upper=UPPER),
        reader={"stages": {"upper": UPPER | {"input": "stale/kept"}}},
        moved=pipeline("moved", upper=UPPER),
        eager=pipeline("eager", upper=UPPER | {"dagster": {"automation_condition": "eager"}}),
        molecules=molecules,
        songs=write_songs(lab),
        **yaml.safe_load(PROJECT)["pipelines"],
    )


def prepare(lab):
    """What is built before the UI starts shows at once, where a test would wait for the sensor."""
    new_file = lab.write("grown/c.csv", rows_of("grown", 5, start=200))
    lab.project.build("grown")
    new_file.unlink()
    lab.build_all("grown", "shrunk", "songs", "stale", "reader", "moved")
    lab.write("command_shut", "raise")
    lab.run("build", "command", status=1)


def start_slow_scenarios(site, page):
    """The daemon looks at backfills and conditions every 30 s. That passes during other tests."""
    lab = site.lab
    # The shard that fails has the number 3, which was green before the source shrank.
    wait_until(lambda: site.colours("grown/gate") == [GREEN] * 3)
    lab.write("grown_shut", "raise")
    lab.write("grown/c.csv", rows_of("grown", 10, start=105))
    site.materialize_all(page, "grown")

    wait_until(lambda: site.colours("shrunk/upper") == [GREEN] * 8)
    lab.write("shrunk/b.csv", rows_of("shrunk", 30))
    site.materialize_all(page, "shrunk")

    selector = f'{{partitionSetName: "partly_partition_set", repositorySelector: {{{REPOSITORY}}}}}'
    part = f'backfillParams: {{selector: {selector}, partitionNames: ["00000", "00001"]}}'
    graphql(site.port, f"mutation {{ launchPartitionBackfill({part}) {{ __typename }} }}")

    lab.write("moved/a.csv", rows_of("word", 1, start=50))
    # A condition acts on what changes after it was first looked at.
    wait_until(lambda: site.ticks("automation_conditions"))
    lab.write("eager/b.csv", rows_of("again", 12))
    lab.build_all("moved", "eager/raw")


@contextmanager
def open_chromium():
    if not (chromium := shutil.which("chromium")):
        assert not os.environ.get("CI"), "CI installs chromium"
        pytest.skip("install chromium for the browser test")
    # Without these, Chromium calls its maker's servers.
    offline = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=offline)
        yield browser
        browser.close()


@contextmanager
def new_page(browser):
    with browser.new_context(viewport={"width": 1400, "height": 800}) as context:
        page = context.new_page()
        page.route(lambda url: "//127.0.0.1:" not in url, lambda route: route.abort())
        page.set_default_timeout(60_000)
        yield page


def click_launch(page):
    """A click is lost if the dialog is just then swapping its button for another."""
    button = page.get_by_role("button", name=re.compile("^Launch"))
    for _ in range(4):
        button.click()
        with suppress(PlaywrightTimeout):
            return page.get_by_text("Launch runs to materialize").wait_for(
                state="hidden", timeout=20_000
            )
    raise AssertionError(page.get_by_role("dialog").inner_text())


@dataclass
class Site:
    lab: Lab
    port: int
    printed: Path
    instance: dg.DagsterInstance

    def open(self, page, path):
        page.goto(f"http://127.0.0.1:{self.port}/{path}")

    def materialize_all(self, page, pipeline, *, confirm=False):
        """With several partitions this is a backfill, which waits for the daemon's next pass."""
        self.open(page, f"locations/seqassets/jobs/{pipeline}")
        page.get_by_role("button", name="Materialize all").click()
        if confirm:
            page.get_by_role("button", name="Confirm").click()
        page.get_by_role("button", name="All", exact=True).click()
        click_launch(page)

    def launch(self, pipeline):
        return launch_run(self.port, pipeline, range(3))

    def runs(self, pipeline):
        """Oldest first."""
        return self.instance.get_runs(dg.RunsFilter(job_name=pipeline), ascending=True)

    def ended(self, pipeline, count):
        """The runs that the UI launched, once so many have ended."""

        def runs():
            return [run for run in self.runs(pipeline) if run.job_code_origin and run.is_finished]

        wait_until(lambda: len(runs()) == count)
        return runs()

    def backfill_status(self, run):
        """Once the daemon has finished with the run's backfill."""

        def status():
            found = self.instance.get_backfill(run.tags["dagster/backfill"]).status.name
            return found not in ("REQUESTED", "FAILING") and found

        return wait_until(status)

    def colours(self, asset):
        name = f"{asset.partition('/')[0]}_shards"
        keys = self.instance.get_dynamic_partitions(name)
        found = self.instance.get_status_by_partition(
            dg.AssetKey(asset.split("/")), keys, dg.DynamicPartitionsDefinition(name=name)
        )
        return [(found or {}).get(key) and found[key].name for key in keys]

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

    def ticks(self, sensor):
        """The start of the last tick that went well, in a list that is empty if none has."""
        selector = f'{{{REPOSITORY}, sensorName: "{sensor}"}}'
        ticks = "sensorState { ticks(limit: 1, statuses: [SKIPPED, SUCCESS]) { timestamp } }"
        query = f"{{ sensorOrError(sensorSelector: {selector}) {{ ... on Sensor {{ {ticks} }} }} }}"
        state = graphql(self.port, query)["sensorOrError"].get("sensorState", {})
        return [tick["timestamp"] for tick in state.get("ticks", [])]

    def wait_for_a_tick(self):
        """For one that both begins and ends after now."""
        now = self.lab.write("now", "").stat().st_mtime
        wait_until(lambda: any(began > now for began in self.ticks("plain_store_sync")))

    def edit(self, old, new):
        """Save the project file, and give what the command prints once it has loaded that."""
        before = len(self.printed.read_text())
        self.lab.write("edited", self.lab.file.read_text().replace(old, new)).replace(self.lab.file)
        return wait_until(lambda: self.printed.read_text()[before:])
