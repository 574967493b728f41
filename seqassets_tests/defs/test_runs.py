"""What Dagster records of a build."""

import shutil

import dagster as dg
import pytest

import seqassets
from seqassets.config.project_file import ProjectFile
from seqassets.defs.instance import open_instance
from seqassets.defs.mirror import mirror
from seqassets.defs.partitions import range_tags, ranges_to_run
from seqassets_tests.lab import numbered

GATE = dg.AssetKey(["p", "gate"])
KEYS = ["00000", "00001", "00002"]


@pytest.fixture
def instance(lab, own_stages):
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


def statuses(instance, key=GATE):
    keys = instance.get_dynamic_partitions("p_shards")
    partitions = dg.DynamicPartitionsDefinition(name="p_shards")
    found = instance.get_status_by_partition(key, keys, partitions)
    return [found[key] and found[key].name for key in keys]


def launch(lab, instance, shards, **options):
    job = seqassets.definitions(lab.file).resolve_job_def("p")
    return job.execute_in_process(instance=instance, tags=range_tags(shards), **options)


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
        event.partition: (event.metadata["rows"].value, event.metadata["fingerprint"].value)
        for event in events
    } == {key: (shard.manifest.rows, shard.manifest.fingerprint) for key, shard in shards}

    (lab.folder / "a.csv").rename(lab.folder / "b.csv")
    lab.file.write_text(lab.file.read_text().replace("a.csv", "b.csv"))
    assert lab.project.build()["runs"] == []
    assert lab.version("rare").input_versions["p/gate"] == lab.asset("gate").version
    assert instance.get_runs_count() == 1


def test_a_run_covers_only_what_is_due_and_keys_follow_the_source(lab, instance):
    lab.project.build("p/gate")
    lab.write("a.csv", numbered(17))
    run = instance.get_run_by_id(lab.project.build("p/gate")["runs"][0])
    assert run.tags.items() >= range_tags(range(2, 4)).items()
    assert statuses(instance) == ["MATERIALIZED"] * 4
    lab.write("a.csv", numbered(7))
    lab.project.build("p/gate")
    assert instance.get_dynamic_partitions("p_shards") == KEYS[:2]


def test_shards_far_apart_get_a_run_each():
    assert ranges_to_run([0, 3, 900, 901], 4) == [range(4), range(900, 902)]


def test_a_failure_leaves_the_finished_shards_green(lab, instance):
    lab.write("shut", "raise")
    with pytest.raises(seqassets.SeqassetsError, match="p/gate, shard 2: ValueError"):
        lab.project.build()
    assert statuses(instance) == ["MATERIALIZED", "MATERIALIZED", "FAILED"]


def test_a_first_run_from_the_ui_finds_its_own_shards(lab, instance):
    mirror(instance, ProjectFile.load(lab.file))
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
        mirror(fresh, ProjectFile.load(lab.file))
        assert statuses(fresh) == ["MATERIALIZED"] * 3


def test_the_user_s_dagster_home_is_respected(lab, instance, tmp_path, monkeypatch):
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))
    lab.project.build("p/gate")
    with dg.DagsterInstance.get() as own:
        assert (own.get_runs_count(), instance.get_runs_count()) == (1, 0)


def test_a_schedule_runs_what_is_due_and_otherwise_skips(lab, instance):
    lab.file.write_text(lab.file.read_text() + '    schedule: "0 2 * * *"\n')
    schedule = seqassets.definitions(lab.file).resolve_schedule_def("p_schedule")

    def tick():
        result = schedule(dg.build_schedule_context(instance))
        if isinstance(result, dg.RunRequest):
            job = seqassets.definitions(lab.file).resolve_job_def("p")
            return job.execute_in_process(instance=instance, tags=result.tags).success
        return result.skip_message

    assert [tick(), tick()] == [True, "Nothing is due."]
    lab.write("a.csv", numbered(17))
    assert [tick(), tick()] == [True, "Nothing is due."]
    assert lab.asset("rare").arrow().num_rows == 17
