"""Edges between pipelines, and from the user's own assets, as Dagster sees them."""

import dagster as dg
import pytest

import seqassets
from seqassets.defs.instance import open_instance
from seqassets.defs.partitions import tags_for_shards
from seqassets.defs.schedules import tick
from seqassets_tests.graph.corpora import PROJECT, write_book, write_corpora, write_pages


@pytest.fixture
def instance(lab):
    write_corpora(lab).project._store.create()
    with open_instance(lab.project._store) as instance:
        yield instance


def test_the_graph_has_the_edges(lab, instance):
    definitions = seqassets.definitions(lab.file)
    dg.Definitions.validate_loadable(definitions)
    edges = {
        spec.key.to_user_string(): sorted(dep.asset_key.to_user_string() for dep in spec.deps)
        for spec in definitions.resolve_all_asset_specs()
    }
    assert edges["web/raw"] == ["crawl/pages"]
    assert edges["books/tokens"] == ["books/raw", "web/vocab"]
    assert edges["blend/mixed"] == ["books/tokens", "web/tokens"]


def test_a_source_is_read_after_the_asset_that_writes_its_files(lab, instance):
    @dg.asset(key=["crawl", "pages"])
    def pages():
        write_pages(lab, 2, "crawled")

    lab.project.build("web")
    selection = dg.AssetSelection.groups("web") | dg.AssetSelection.assets(pages)
    job = dg.define_asset_job("crawl", selection, executor_def=dg.in_process_executor)
    own = dg.Definitions(assets=[pages], jobs=[job])
    everything = dg.Definitions.merge(seqassets.definitions(lab.file), own)
    tags = tags_for_shards(range(2))
    assert (
        everything.resolve_job_def("crawl").execute_in_process(instance=instance, tags=tags).success
    )
    assert len(lab.rows("web/tokens")) == 120


def test_a_schedule_follows_a_change_in_another_pipeline(lab, instance):
    lab.file.write_text(f'{PROJECT}    schedule: {{cron: "0 2 * * *", quiet_seconds: 0}}\n')
    job = seqassets.definitions(lab.file).resolve_job_def("blend__backfill")

    def run():
        request = tick(instance, lab.graph, "blend")
        assert job.execute_in_process(instance=instance, tags=request.tags).success
        assert tick(instance, lab.graph, "blend").skip_message == "Nothing is due."
        return lab.rows("blend/blocks")

    before = run()
    write_book(lab, 0, "edited")
    assert run() != before
