"""Building and looking at assets through the real web server and daemon, in a real browser."""

import logging
import os
import shutil
from functools import partial

import dagster as dg
import psutil
import pytest
from playwright.sync_api import expect

from seqassets.engine.reports.status import stale_reasons
from seqassets_tests.defs.servers import partition_keys
from seqassets_tests.defs.site import GREEN, click_launch
from seqassets_tests.defs.test_previews import OPENING, SUMMARY
from seqassets_tests.graph.corpora import write_corpora
from seqassets_tests.lab import Lab, has_ended, wait_until

pytestmark = pytest.mark.slow


def test_molecules_build_from_the_job_s_page(data, site, page):
    lab = site.lab
    assert f":{site.port}/locations/seqassets/jobs/molecules\n" in site.printed.read_text()
    shutil.copy(data / "molecules/rdkit/wehi_mols.csv", lab.folder / "molecules.csv")
    (earlier_run,) = lab.project.build("molecules/filtered", shards=[0])["runs"]
    assert partition_keys(site.port)["molecules/embeddings"] == ["00000", "00001", "00002"]
    site.open(page, "locations/seqassets/jobs/molecules/runs")
    expect(page.get_by_text(earlier_run[:8])).to_be_visible()

    site.open(page, "locations/seqassets/asset-groups/molecules")
    page.get_by_text("filtered", exact=True).first.click()
    page.get_by_role("button", name="Materialize selected").click()
    page.get_by_text("Select a partition").click()
    page.get_by_text("00002", exact=True).filter(visible=True).last.click()
    page.get_by_text("Launch runs to materialize").click()
    click_launch(page)
    wait_until(lambda: site.colours("molecules/filtered") == [GREEN, None, GREEN])

    site.materialize_all(page, "molecules")
    assert site.ended("molecules", 1)[0].is_success
    site.open(page, "assets/molecules/embeddings")
    for text in (
        "One row of the input",
        'asset("molecules/embeddings")',
        "float32[",
        "rows in train",
    ):
        expect(page.get_by_text(text).first).to_be_visible()
    names = {}
    exec(page.locator("pre", has_text="import seqassets").first.inner_text(), names)
    assert names["rows"].num_rows == 10_000
    page.get_by_role("row", name="projection").get_by_text("Markdown").click()
    expect(page.get_by_role("img", name="projection")).to_be_visible()


def test_the_last_pipeline_builds_from_cold(site, page, tmp_path):
    # Dagster says that the other pipelines were never built. The run builds them.
    site.materialize_all(page, "blend", confirm=True)
    plain = write_corpora(Lab(tmp_path))
    plain.build_all()
    assert site.ended("blend", 1)[0].is_success
    assert site.lab.rows("blend/blocks") == plain.rows("blend/blocks")


def test_cancelling_a_run_stops_its_workers_and_keeps_its_shards(site, page):
    lab, shut = site.lab, site.lab.write("cancelled_shut", "wait")
    pid = shut.with_suffix(".pid")

    def cancel_at_the_gate():
        worker = psutil.Process(int(wait_until(lambda: pid.exists() and pid.read_text())))
        wait_until(lambda: "Due: 1 of" in due())
        pid.unlink()
        run_id = site.runs("cancelled")[-1].run_id
        site.open(page, f"runs/{run_id}")
        page.get_by_role("button", name="Terminate").click()
        page.get_by_role("button", name="Terminate 1 run").click()
        wait_until(lambda: site.instance.get_run_by_id(run_id).is_finished)
        assert site.instance.get_run_by_id(run_id).status == dg.DagsterRunStatus.CANCELED
        wait_until(lambda: has_ended(worker.pid))

    def due():
        return stale_reasons(lab.graph, ["cancelled/gate"])["cancelled/gate"]

    site.edit("pipelines:", "compute: {workers: 2}\npipelines:")
    try:
        site.launch("cancelled")
        cancel_at_the_gate()
        own_home = {"DAGSTER_HOME": str(lab.project._store.dagster_home)}
        command = lab.start("build", "cancelled", env=os.environ | own_home)
        cancel_at_the_gate()
        assert "Traceback" not in command.communicate()[1]
    finally:
        shut.unlink()
        site.edit("compute: {workers: 2}\n", "")
    assert lab.build_all("cancelled") == {"cancelled/gate": [1]}


def test_the_preview_of_music_names_instruments_meters_and_notes(site, page):
    wait_until(lambda: site.up_to_date("songs/pieces") is True)
    for asset, other in (("raw", "No notes can be read"), ("pieces", "3 of 3/4")):
        site.open(page, f"assets/songs/{asset}")
        preview = page.get_by_role("row", name="preview")
        # Dagster shows short Markdown in place, and the rest behind a link.
        if "Show Markdown" in preview.inner_text():
            preview.get_by_text("Show Markdown").click()
            preview = page.get_by_role("dialog")
        for text in (OPENING, SUMMARY, other):
            expect(preview).to_contain_text(text)
        assert "onset" not in preview.inner_text()
        page.reload()
        page.get_by_role("row", name="piano roll").get_by_text("Markdown").click()
        expect(page.get_by_role("img", name="piano roll")).to_be_visible()


def test_renumbered_shards_show_their_own_figures(site, page):
    """`start_slow_scenarios` has put a file before the others."""
    wait_until(lambda: site.colours("moved/upper") == [GREEN] * 4)
    # The figures of the first partition are the last to be reported.
    first = site.lab.project._version("moved/upper").shards[0].manifest.fingerprint
    latest = partial(
        site.instance.get_latest_materialization_event, dg.AssetKey(["moved", "upper"])
    )
    wait_until(lambda: latest().asset_materialization.metadata["fingerprint"].value == first)
    for number, shard in enumerate(site.lab.project._version("moved/upper").shards):
        site.open(page, f"assets/moved/upper?view=partitions&partition={number:05d}")
        expect(page.get_by_text(shard.manifest.fingerprint).first).to_be_visible()


def test_a_run_logs_no_warning_and_part_of_a_range_keeps_the_overview(site, page):
    site.launch("plain")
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
