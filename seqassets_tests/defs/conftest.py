import pytest

from seqassets.defs.instance import open_instance
from seqassets_tests.defs.servers import partition_keys, ui
from seqassets_tests.defs.site import (
    Site,
    new_page,
    open_chromium,
    prepare,
    start_slow_scenarios,
    write_project,
)
from seqassets_tests.lab import Lab, numbered, wait_until


@pytest.fixture(scope="package")
def browser():
    with open_chromium() as browser:
        yield browser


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
