import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from seqassets.defs.instance import open_instance
from seqassets_tests.lab import numbered

# Without these, Chromium calls its maker's servers.
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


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
