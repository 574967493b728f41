import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from seqassets.defs.instance import open_instance
from seqassets_tests.defs.servers import partition_keys, ui
from seqassets_tests.defs.site import Site, new_page, prepare, start_slow_scenarios, write_project
from seqassets_tests.lab import Lab, numbered, wait_until

# Without these, Chromium calls its maker's servers.
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="package")
def browser():
    if not (chromium := shutil.which("chromium")):
        assert not os.environ.get("CI"), "CI installs chromium"
        pytest.skip("install chromium for the browser test")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    with new_page(browser) as page:
        yield page


@pytest.fixture(scope="package")
def site(tmp_path_factory, tiny_model, browser):
    """One web server and daemon for all tests in a browser. Each has pipelines of its own."""
    lab = write_project(Lab(tmp_path_factory.mktemp("site")), tiny_model("roberta"))
    prepare(lab)
    with ui(lab) as (port, printed), open_instance(lab.project._store) as instance:
        wait_until(lambda: partition_keys(port))
        site = Site(lab, port, printed, instance)
        with new_page(browser) as page:
            start_slow_scenarios(site, page)
        yield site


@pytest.fixture
def instance(lab, own_stages):
    """The Dagster instance of a project with a stage of each shape, in three shards."""
    lab.write("a.csv", numbered(12))
    lab.define(
        {"path": "a.csv", "shard_rows": 5},
        gate={"use": "my_stages:Gate", "at": "11", "shut": str(lab.folder / "shut")},
        letters={"use": "my_stages:Letters"},
        rare={"use": "my_stages:Rarity", "letters": "letters"},
    )
    lab.project._store.create()
    with open_instance(lab.project._store) as instance:
        yield instance
