"""What the UI says when something is stale, skipped or broken, or has failed, in a real browser.

`prepare` and `start_slow_scenarios` in `site.py` take the first steps of several tests.
"""

import re

import pytest
from playwright.sync_api import expect

import seqassets
from seqassets_tests.defs.servers import graphql
from seqassets_tests.defs.site import GREEN, RED, rows_of
from seqassets_tests.lab import wait_until

pytestmark = pytest.mark.slow


def expect_node(page, name, colour):
    """The opening zoom varies. It shows only an asset's name and colour, or also its figures."""
    node = page.locator("[class*=assetNodeContainer]", has=page.get_by_text(name, exact=True))
    expect(node.locator(f"[style*=background-{colour}]").first).to_be_visible()


def re_execute(site, page, run, how="Re-execute all"):
    site.open(page, f"runs/{run.run_id}")
    button = page.get_by_role("button", name="Re-execute all")
    if how != "Re-execute all":
        button.locator("xpath=following::button[1]").click()
        button = page.get_by_role("menuitem", name=how)
    button.click()


def test_the_shard_of_a_new_file_that_fails_is_red_and_leads_to_its_error(site, page):
    (run,) = site.ended("grown", 1)
    assert site.colours("grown/gate") == site.colours("grown/upper") == [*[GREEN] * 3, RED, GREEN]
    site.open(page, "assets/grown/gate?view=partitions&partition=00003")
    banner = page.get_by_text("failed, and did not materialize this asset")
    banner.get_by_role("link", name=run.run_id[:8]).click()
    expect(page.get_by_text("The row is from grown/c.csv, line 3.").first).to_be_visible()


def test_a_backfill_that_skipped_stages_names_them(site, page):
    backfill = site.ended("partly", 1)[0].tags["dagster/backfill"]
    assert site.colours("partly/rare") == [None] * 3
    for path in ("runs?view=backfills", f"runs/b/{backfill}?tab=runs"):
        site.open(page, path)
        expect(page.get_by_text(re.compile("skipped: partly/letters, partly/rare"))).to_be_visible()


@pytest.mark.parametrize(
    ("pipeline", "how"), [("mended", "From failure"), ("failing", "From asset failure")]
)
def test_a_run_that_is_executed_again_reads_the_line_as_it_was_mended(site, page, pipeline, how):
    site.lab.write(f"{pipeline}_shut", "raise")
    site.launch(pipeline)
    (run,) = site.ended(pipeline, 1)
    assert run.is_failure
    for stage in ("gate", "upper"):
        assert site.colours(f"{pipeline}/{stage}") == [GREEN, RED, GREEN]
    site.lab.write(f"{pipeline}/b.csv", rows_of(pipeline, 17).replace("\n6,", "\n60,"))
    re_execute(site, page, run, how)
    again = site.ended(pipeline, 2)[1]
    assert (again.parent_run_id, again.is_success) == (run.run_id, True)
    assert site.colours(f"{pipeline}/upper") == [GREEN] * 4
    assert site.lab.rows(f"{pipeline}/upper")[6]["id"] == "60"


def test_the_command_s_failure_is_red_and_can_be_re_executed(site, page):
    (run,) = site.runs("command")
    wait_until(lambda: site.colours("command/upper") == [GREEN, RED, GREEN])
    assert site.colours("command/gate") == [GREEN, RED, GREEN]
    site.open(page, f"runs/{run.run_id}")
    expect(page.get_by_text("The row is from command/b.csv, line 8.").first).to_be_visible()

    # The new run inherits the old one's tags, and must outlast the sensor's look for dead runs.
    shut = site.lab.write("command_shut", "wait")
    re_execute(site, page, run)
    wait_until(shut.with_suffix(".pid").exists)
    site.wait_for_a_tick()
    shut.unlink()
    (again,) = site.ended("command", 1)
    assert (again.parent_run_id, again.is_success) == (run.run_id, True)
    assert site.colours("command/upper") == [GREEN] * 3


def test_the_job_s_header_leads_to_a_failure_that_other_runs_followed(site, page):
    site.lab.write("beside_shut", "raise")
    with pytest.raises(seqassets.SeqassetsError, match="shard 1"):
        site.lab.project.build("beside")
    assert site.runs("beside")[1].is_success
    wait_until(lambda: site.runs("beside")[-1].is_failure)
    site.open(page, "locations/seqassets/jobs/beside")
    page.get_by_text("Latest run:").get_by_role("link").click()
    expect(page.get_by_text("The row is from beside/b.csv, line 8.").first).to_be_visible()


def test_edits_show_as_stale_at_a_glance_and_with_their_reason(site, page):
    wait_until(lambda: site.up_to_date("reader/upper") is True)
    site.edit("max_length: 101", "max_length: 102")
    wait_until(lambda: "stale/kept" in str(site.up_to_date("reader/upper")))
    site.open(page, "locations/seqassets/jobs/stale")
    expect_node(page, "raw", "green")
    expect_node(page, "kept", "red")
    site.open(page, "assets/stale/kept?view=checks&checkDetail=up_to_date")
    expect(page.get_by_text("Shard 0-2: settings changed: max_length.").first).to_be_visible()

    site.lab.write("stale/b.csv", rows_of("stale", 13))
    expected = "Due: 1 of 3 shards. Shard 2: rows added to stale/b.csv."
    wait_until(lambda: site.up_to_date("stale/raw") == expected)


def test_a_refused_version_is_red(site, page):
    shut = site.lab.write("refused_shut", "wait")
    site.launch("refused")
    wait_until(shut.with_suffix(".pid").exists)
    site.lab.write("refused/b.csv", rows_of("other", 12))
    site.lab.build_all("refused/raw")
    shut.unlink()
    (run,) = site.ended("refused", 1)
    site.open(page, f"runs/{run.run_id}")
    expect(page.get_by_text("refused/gate was not published").first).to_be_visible()
    site.wait_for_a_tick()
    assert (run.is_failure, site.colours("refused/gate")) == (True, [RED] * 3)
    assert site.up_to_date("refused/gate").startswith("Due: 3 of 3 shards.")


def test_a_typo_shows_on_every_page_and_stops_no_run_that_is_under_way(site, page):
    shut = site.lab.write("going_shut", "wait")
    site.launch("going")
    site.materialize_all(page, "waiting")
    wait_until(shut.with_suffix(".pid").exists)
    try:
        error = site.edit("max_length: 20", "max_lenght: 20").strip()
        shut.unlink()
        assert re.match(r"seqassets.yaml, line \d+: pipelines.plain.stages.kept.max_lenght", error)
        shown = page.get_by_text(error).filter(visible=True).first
        # The job's page has been open all along.
        expect_node(page, "raw", "red")
        for path in ("locations/seqassets/jobs/plain", "assets/plain/kept", "assets/stale"):
            site.open(page, path)
            expect(shown).to_be_visible()
        site.open(page, "deployment/locations")
        page.get_by_text("View error").click()
        expect(shown).to_be_visible()
        assert site.ended("going", 1)[0].is_success and site.ended("waiting", 1)[0].is_success
    finally:
        site.edit("max_lenght", "max_length")
    statuses = "locationEntries { locationOrLoadError { __typename } }"
    found = graphql(site.port, f"{{ workspaceOrError {{ ... on Workspace {{ {statuses} }} }} }}")
    assert str(found).count("RepositoryLocation") == 2
    assert site.colours("going/upper") == site.colours("waiting/upper") == [GREEN] * 3


def test_the_daemon_follows_an_automation_condition(site):
    wait_until(lambda: site.up_to_date("eager/upper") is True)
    assert site.lab.rows("eager/upper")[0]["upper"] == "AGAIN0"


def test_a_backfill_succeeds_though_its_source_has_shrunk(site):
    (run,) = site.ended("shrunk", 1)
    assert run.tags["dagster/asset_partition_range_end"] == "00007"
    assert site.backfill_status(run) == "COMPLETED_SUCCESS"
    wait_until(lambda: site.colours("shrunk/upper") == [GREEN] * 6)
