"""What Dagster records of a build."""

import shutil

import dagster as dg
import pytest

import seqassets
from seqassets.defs.instance import open_instance
from seqassets.defs.mirror import mirror
from seqassets.defs.partitions import sync_keys, tags_for_shards
from seqassets.defs.run_ranges import ranges_to_run
from seqassets.engine.checks.checker import DESCRIPTIONS
from seqassets_tests.lab import numbered

GATE = dg.AssetKey(["p", "gate"])
KEYS = ["00000", "00001", "00002"]


def statuses(instance, key=GATE):
    keys = instance.get_dynamic_partitions("p_shards")
    partitions = dg.DynamicPartitionsDefinition(name="p_shards")
    found = instance.get_status_by_partition(key, keys, partitions)
    return [found[key] and found[key].name for key in keys]


def launch(lab, instance, shards, **options):
    job = seqassets.definitions(lab.file).resolve_job_def("p")
    return job.execute_in_process(instance=instance, tags=tags_for_shards(shards), **options)


def test_the_graph(lab, instance):
    definitions = seqassets.definitions(lab.file)
    dg.Definitions.validate_loadable(definitions)
    graph = {
        spec.key.to_user_string(): (
            sorted(dep.asset_key.to_user_string() for dep in spec.deps),
            spec.partitions_def and spec.partitions_def.name,
        )
        for spec in definitions.resolve_all_asset_specs()
    }
    assert graph == {
        "p/raw": ([], "p_shards"),
        "p/gate": (["p/raw"], "p_shards"),
        "p/letters": (["p/gate"], None),
        "p/rare": (["p/gate", "p/letters"], "p_shards"),
    }
    assert [job.name for job in definitions.jobs] == ["p"]


def test_a_build_is_one_run_with_metadata_for_each_shard(lab, instance):
    (run_id,) = lab.project.build()["runs"]
    assert instance.get_run_by_id(run_id).job_name == "p"
    events = [r.asset_materialization for r in instance.fetch_materializations(GATE, 9).records]
    shards = zip(KEYS, lab.version("gate").shards, strict=True)
    assert {
        event.partition: (event.metadata["shard rows"].value, event.metadata["fingerprint"].value)
        for event in events
    } == {key: (shard.manifest.rows, shard.manifest.fingerprint) for key, shard in shards}

    (lab.folder / "a.csv").rename(lab.folder / "b.csv")
    lab.file.write_text(lab.file.read_text().replace("a.csv", "b.csv"))
    assert lab.project.build()["runs"] == []
    assert lab.version("rare").input_versions["p/gate"] == lab.asset("gate").version
    assert instance.get_runs_count() == 1


@pytest.mark.parametrize("most_keys", [3, 2])
def test_a_run_from_the_ui_gives_each_shard_its_metadata(lab, instance, monkeypatch, most_keys):
    monkeypatch.setattr("seqassets.defs.steps._MOST_KEYS_FOR_METADATA", most_keys)
    instance.add_dynamic_partitions("p_shards", KEYS)
    assert launch(lab, instance, range(3)).success
    records = instance.fetch_materializations(GATE, 9, ascending=True).records
    latest = {record.partition_key: record.asset_materialization.metadata for record in records}
    expected = [shard.manifest.fingerprint for shard in lab.version("gate").shards]
    assert [latest[key]["fingerprint"].value for key in KEYS] == expected


def test_a_run_covers_only_what_is_due_and_keys_follow_the_source(lab, instance):
    lab.project.build("p/gate")
    lab.write("a.csv", numbered(17))
    run = instance.get_run_by_id(lab.project.build("p/gate")["runs"][0])
    assert run.tags.items() >= tags_for_shards(range(2, 4)).items()
    assert statuses(instance) == ["MATERIALIZED"] * 4
    lab.write("a.csv", numbered(7))
    lab.project.build("p/gate")
    assert instance.get_dynamic_partitions("p_shards") == KEYS[:2]


def test_a_key_that_someone_added_is_taken_out(lab, instance):
    instance.add_dynamic_partitions("p_shards", ["00000", "mine", "00001"])
    lab.project.build("p/gate", shards=[1])
    assert instance.get_dynamic_partitions("p_shards") == KEYS
    assert statuses(instance) == [None, "MATERIALIZED", None]


def test_shards_far_apart_get_a_run_each():
    assert ranges_to_run([0, 3, 900, 901], 4) == [range(4), range(900, 902)]
    assert len(ranges_to_run(range(0, 100_000, 200), 4)) == 1


def test_a_failure_leaves_the_finished_shards_green(lab, instance):
    lab.write("shut", "raise")
    with pytest.raises(seqassets.SeqassetsError, match="p/gate, shard 2: ValueError"):
        lab.project.build()
    assert statuses(instance) == ["MATERIALIZED", "MATERIALIZED", "FAILED"]


def test_a_first_run_from_the_ui_finds_its_own_shards(lab, instance):
    mirror(instance, lab.graph)
    assert instance.get_dynamic_partitions("p_shards") == KEYS[:1]
    assert launch(lab, instance, range(1)).success
    assert statuses(instance, dg.AssetKey(["p", "rare"])) == ["MATERIALIZED"] * 3
    assert lab.reasons() == {}


def test_a_run_over_some_shards_skips_what_needs_them_all(lab, instance):
    instance.add_dynamic_partitions("p_shards", KEYS)
    assert launch(lab, instance, range(1, 2)).success
    assert statuses(instance) == [None, "MATERIALIZED", None]
    assert instance.get_latest_materialization_event(dg.AssetKey(["p", "letters"])) is None


def test_a_partition_whose_input_is_not_built_fails(lab, instance):
    lab.define(
        "a.csv", first={"use": "filter", "column": "id"}, gate={"use": "filter", "column": "id"}
    )
    instance.add_dynamic_partitions("p_shards", KEYS[:1])
    with pytest.raises(dg.Failure, match="needs shards 0 of p/first"):
        launch(lab, instance, range(1), asset_selection=[GATE])


def test_a_new_dagster_home_is_filled_from_the_store(lab, instance):
    lab.project.build()
    shutil.rmtree(lab.store / ".seqassets/dagster")
    with open_instance(lab.project._store) as fresh:
        mirror(fresh, lab.graph)
        assert statuses(fresh) == ["MATERIALIZED"] * 3


def test_the_user_s_dagster_home_is_respected(lab, instance, tmp_path, monkeypatch):
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))
    lab.project.build("p/gate")
    with dg.DagsterInstance.get() as own:
        assert (own.get_runs_count(), instance.get_runs_count()) == (1, 0)


def test_a_partition_that_failed_turns_green_only_once_it_is_built(lab, instance):
    lab.project.build()
    lab.write("shut", "raise")
    lab.file.write_text(lab.file.read_text().replace("at: '11'", "at: '10'"))
    with pytest.raises(seqassets.SeqassetsError):
        lab.project.build()
    mirror(instance, lab.graph)
    assert statuses(instance)[2] == "FAILED"
    (lab.folder / "shut").unlink()
    lab.build()
    mirror(instance, lab.graph)
    assert statuses(instance)[2] == "MATERIALIZED"


def test_the_overview_is_made_once_and_shows_data_as_plain_text(lab, instance):
    lab.write("a.csv", "id,text\n1,![x](y) | z\n2,\n3,w\n")
    longer = {"use": "derive", "columns": {"input_ids": "range(id::int)"}, "drop": ["embedding"]}
    kept = {"use": "filter", "column": "text"}
    lab.define("a.csv", ids={"use": "my_stages:Ids"}, longer=longer, kept=kept)
    lab.build()
    for _ in range(2):
        mirror(instance, lab.graph)
    (record,) = instance.fetch_materializations(dg.AssetKey(["p", "kept"]), 9).records
    shown = {key: value.value for key, value in record.asset_materialization.metadata.items()}
    assert (shown["dagster/row_count"], shown["set aside: empty"]) == (2, 1)
    assert r"\!\[x\]\(y\) \| z" in shown["preview"]
    assert shown["lengths"].startswith("![lengths](data:image/svg+xml;base64,")
    assert latest_checks(instance, "ids") == {
        "accounting": True,
        "vocabulary": True,
        "embeddings": True,
    }


def latest_checks(instance, stage):
    keys = [dg.AssetCheckKey(dg.AssetKey(["p", stage]), name) for name in DESCRIPTIONS]
    found = instance.event_log_storage.get_latest_asset_check_execution_by_key(keys)
    return {key.name: r.evaluation.passed for key, r in found.items() if r.evaluation}


def test_checks_are_recorded_when_they_pass_and_when_they_block(lab, instance):
    lab.write("a.csv", numbered(9))
    lab.define("a.csv", ids={"use": "my_stages:Ids"}).project.build()
    assert latest_checks(instance, "ids")["vocabulary"]
    lab.write("a.csv", numbered(11))
    with pytest.raises(seqassets.SeqassetsError, match="fails the vocabulary check"):
        lab.project.build()
    assert latest_checks(instance, "ids") == {
        "accounting": True,
        "vocabulary": False,
        "embeddings": True,
    }


def test_checks_run_alone_on_the_published_version(lab, instance):
    lab.build()
    assets = seqassets.definitions(lab.file).assets
    only_checks = dg.AssetSelection.checks_for_assets(GATE)
    result = dg.materialize(assets, selection=only_checks, instance=instance)
    passed = {found.check_name: found.passed for found in result.get_asset_check_evaluations()}
    assert passed == {"accounting": True, "up_to_date": True}
    assert not result.get_asset_materialization_events()


def test_only_a_stage_that_may_use_a_gpu_or_asks_a_model_is_in_a_pool(lab):
    lab.define(
        "a.csv",
        anywhere={"use": "embed", "model": "m"},
        on_cpu={"use": "embed", "model": "m", "device": "cpu"},
        asked={
            "use": "generate",
            "url": "http://127.0.0.1:9/v1",
            "model": "org/m",
            "prompt": "{text}",
        },
    )
    pools = {asset.key.path[1]: asset.op.pool for asset in seqassets.definitions(lab.file).assets}
    assert pools == {"raw": None, "anywhere": "gpu", "on_cpu": None, "asked": "ask_org_m"}


def test_the_definitions_merge_into_a_user_s_own(lab, instance):
    @dg.asset(deps=[dg.AssetKey(["p", "letters"])])
    def model():
        pass

    merged = dg.Definitions.merge(seqassets.definitions(lab.file), dg.Definitions(assets=[model]))
    dg.Definitions.validate_loadable(merged)
    graph = merged.resolve_asset_graph()
    assert graph.get(model.key).parent_keys == {dg.AssetKey(["p", "letters"])}


def test_the_component_loads_from_a_defs_folder(lab, instance, monkeypatch):
    lab.write("theirs/__init__.py", "")
    lab.write("theirs/defs/__init__.py", "")
    component = "type: seqassets.ProjectComponent\nattributes: {path: ../../../seqassets.yaml}\n"
    lab.write("theirs/defs/data/defs.yaml", component)
    lab.write("pyproject.toml", '[tool.dg.project]\nroot_module = "theirs"\n')
    monkeypatch.syspath_prepend(lab.folder)
    loaded = dg.load_from_defs_folder(path_within_project=lab.folder)
    assert GATE in loaded.resolve_all_asset_keys()


def test_credentials_are_not_in_the_definitions(lab):
    options = {"secret": "hunter2", "endpoint_url": "http://127.0.0.1:1"}
    lab.define({"path": "s3://bucket/a.csv", "storage_options": options})
    (spec,) = seqassets.definitions(lab.file).resolve_all_asset_specs()
    assert "bucket/a.csv" in repr(spec)
    assert "hunter" not in repr(spec)


def test_a_pipeline_can_have_more_keys_than_a_statement_has_parameters(lab, instance):
    sync_keys(instance, lab.graph.pipelines["p"], 100_001)
    assert list(map(int, instance.get_dynamic_partitions("p_shards"))) == list(range(100_001))


def test_gc_deletes_old_runs_and_the_mirror_shows_the_store_again(lab, instance):
    def build(rows):
        lab.write("a.csv", numbered(rows))
        return lab.project.build("p/gate")["runs"][0]

    runs = [build(11), build(13)]
    assert statuses(instance) == ["MATERIALIZED"] * 3
    assert lab.json("gc")["runs"] == 0
    dry = lab.json("gc", "--grace", "0", "--dry-run")
    assert (dry["runs"], instance.get_runs_count()) == (2, 2)
    assert lab.json("gc", "--grace", "0") == dry | {"dry_run": False}
    assert not instance.get_runs() and not [f for r in runs for f in lab.store.rglob(f"{r}*")]
    mirror(instance, lab.graph)
    records = instance.fetch_materializations(GATE, 9).records
    assert sorted(record.partition_key for record in records) == KEYS
    instance.wipe_asset_cached_status([GATE])
    assert statuses(instance) == ["MATERIALIZED"] * 3
    assert latest_checks(instance, "gate") == {"accounting": True}
