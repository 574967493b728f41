"""What people who have a Dagster project of their own can set."""

import importlib
import re
import tomllib
from datetime import UTC, datetime

import dagster as dg
import pytest
import yaml
from dagster.components.core import package_entry

import seqassets
from seqassets.defs.partitions import tags_for_shards
from seqassets_tests.lab import Lab, numbered
from seqassets_tests.manual import CLONE

KEPT = {"use": "filter", "column": "text"}
GPU = {"container_config": {"resources": {"limits": {"nvidia.com/gpu": 1}}}}


def specs(definitions):
    return {spec.key.to_user_string(): spec for spec in definitions.resolve_all_asset_specs()}


def test_two_projects_with_the_same_names_share_a_location_under_prefixes(lab, instance, tmp_path):
    other = Lab(tmp_path / "other")
    for project, rows in ((lab, 12), (other, 7)):
        project.write("a.csv", numbered(rows))
        source = {"path": "a.csv", "shard_rows": 5, "deps": ["crawl/pages"]}
        project.define_all(
            p={"source": source, "schedule": "0 2 * * *"},
            q={"stages": {"kept": KEPT | {"input": "p/raw"}}},
        )
    both = dg.Definitions.merge(
        seqassets.definitions(lab.file, key_prefix="one"),
        seqassets.definitions(other.file, key_prefix=["lab", "two"]),
    )
    dg.Definitions.validate_loadable(both)
    edges = {n: [d.asset_key.to_user_string() for d in s.deps] for n, s in specs(both).items()}
    assert edges == {
        "crawl/pages": [],
        "one/p/raw": ["crawl/pages"],
        "one/q/kept": ["one/p/raw"],
        "lab/two/p/raw": ["crawl/pages"],
        "lab/two/q/kept": ["lab/two/p/raw"],
    }
    lab.build_all()
    for name in ("one_p_store_sync", "lab_two_p_store_sync"):
        both.resolve_sensor_def(name)(dg.build_sensor_context(instance))
    job = both.resolve_job_def("lab_two_p")
    assert job.execute_in_process(instance=instance, tags=tags_for_shards(range(1))).success
    shown = {
        key.to_user_string(): len(instance.get_materialized_partitions(key))
        for key in instance.all_asset_keys()
    }
    assert {key: count for key, count in shown.items() if count} == {
        "one/p/raw": 3,
        "one/q/kept": 3,
        "lab/two/p/raw": 2,
    }


@pytest.mark.parametrize("prefix", ["a b", "", ["a", 1]])
def test_a_prefix_that_cannot_start_a_name_is_refused(lab, prefix):
    with pytest.raises(seqassets.UsageError, match="key_prefix is"):
        seqassets.definitions(lab.define("a.csv").file, key_prefix=prefix)


def test_a_stage_s_settings_go_over_its_pipeline_s_and_make_nothing_due(lab):
    lab.write("a.csv", numbered(2))
    lab.define("a.csv", kept=KEPT, last=KEPT).build()
    versions = [lab.version(stage).id for stage in ("raw", "kept", "last")]
    for_all = {
        "owners": ["team:chem"],
        "tags": {"tier": "gold", "lab/site": "a"},
        "kinds": ["arrow"],
        "automation_condition": "eager",
        "job_tags": {"dagster/max_runtime": 600},
    }
    own = {
        "owners": ["ada@example.org"],
        "tags": {"tier": "silver"},
        "kinds": ["pytorch"],
        "automation_condition": None,
        "op_tags": {"dagster-k8s/config": GPU},
    }
    nightly = {"automation_condition": {"on_cron": "0 2 * * *", "timezone": "Asia/Tokyo"}}
    source, stages = {"path": "a.csv", "dagster": nightly}, {"kept": KEPT}
    stages["last"] = KEPT | {"dagster": own}
    lab.define_all(p={"source": source, "stages": stages, "dagster": for_all})
    assert (lab.reasons(), lab.build_all()) == ({}, {})
    assert [lab.version(stage).id for stage in ("raw", "kept", "last")] == versions

    definitions = seqassets.definitions(lab.file)
    raw, kept, last = (specs(definitions)[f"p/{stage}"] for stage in ("raw", "kept", "last"))
    assert (kept.owners, kept.kinds, kept.tags["tier"]) == (["team:chem"], {"arrow"}, "gold")
    assert (last.owners, last.kinds) == (["ada@example.org"], {"pytorch"})
    assert (last.tags["tier"], last.tags["lab/site"]) == ("silver", "a")
    assert raw.automation_condition == dg.AutomationCondition.on_cron("0 2 * * *", "Asia/Tokyo")
    assert kept.automation_condition == dg.AutomationCondition.eager()
    assert last.automation_condition is None
    tags = {asset.key.path[1]: asset.op.tags for asset in definitions.assets}
    assert yaml.safe_load(tags["last"]["dagster-k8s/config"]) == GPU
    assert "dagster-k8s/config" not in tags["kept"]
    job = definitions.resolve_job_def("p")
    assert job.run_tags["dagster/max_runtime"] == "600"


@pytest.mark.parametrize(("op_tags", "executor"), [({}, "in_process"), ({"a": "b"}, "pods")])
def test_a_job_with_op_tags_takes_the_executor_of_the_location(lab, op_tags, executor):
    lab.define("a.csv", kept=KEPT | {"dagster": {"op_tags": op_tags}})
    pods = dg.multiprocess_executor.configured({}, name="pods")
    merged = dg.Definitions.merge(seqassets.definitions(lab.file), dg.Definitions(executor=pods))
    assert merged.resolve_job_def("p").executor_def.name == executor


@pytest.mark.filterwarnings("ignore::dagster.BetaWarning")
def test_an_eager_stage_is_asked_for_the_shards_that_its_input_gains(lab, instance):
    source = {"path": "a.csv", "shard_rows": 5}
    lab.define(source, kept=KEPT | {"dagster": {"automation_condition": "eager"}}).build()
    definitions, cursor = seqassets.definitions(lab.file), None

    def requested():
        nonlocal cursor
        definitions.resolve_sensor_def("p_store_sync")(dg.build_sensor_context(instance))
        result = dg.evaluate_automation_conditions(
            definitions, instance, evaluation_time=datetime.now(UTC), cursor=cursor
        )
        cursor = result.cursor
        return result.get_requested_partitions(dg.AssetKey(["p", "kept"]))

    assert not requested()
    lab.write("a.csv", numbered(17))
    lab.build_all("p/raw")
    assert requested() == {"00002", "00003"}
    assert not requested()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"owners": ["ada"]}, 'dagster.owners: "ada" is no owner'),
        ({"owner": ["team:a"]}, 'dagster.owner: there is no such setting. Did you mean "owners"'),
        ({"tags": {"a b": "c"}}, 'dagster.tags: "a b" is no key of a tag'),
        ({"tags": {"a": "b c"}}, 'dagster.tags: Dagster does not take "b c"'),
        ({"kinds": ["c++"]}, 'dagster.kinds: Dagster does not take "c++"'),
        ({"automation_condition": "always"}, "dagster.automation_condition: expected eager, on_"),
        ({"automation_condition": {"on_cron": "2am"}}, "on_cron: expected five cron fields"),
        ({"job_tags": {"a": "b"}}, "dagster.job_tags: there is no such setting"),
    ],
)
def test_a_bad_setting_is_refused_with_its_line(lab, settings, message):
    lab.define("a.csv", kept=KEPT | {"dagster": settings})
    with pytest.raises(seqassets.UsageError, match=rf"line 1\d: .*kept\..*{re.escape(message)}"):
        seqassets.open(lab.file)


def test_dg_finds_the_component_and_scaffolds_one_that_loads(lab, monkeypatch):
    points = tomllib.loads((CLONE / "pyproject.toml").read_text())["project"]["entry-points"]
    (module,) = points[package_entry.DG_PLUGIN_ENTRY_POINT_GROUP].values()
    found = dict(package_entry.get_package_objects_in_module(importlib.import_module(module)))
    assert (module, found) == ("seqassets", {"ProjectComponent": seqassets.ProjectComponent})

    from dagster.components.component_scaffolding import scaffold_object

    lab.define("a.csv")
    lab.write("scaffolded/__init__.py", "")
    folder = lab.write("scaffolded/defs/__init__.py", "").with_name("data")
    lab.write("pyproject.toml", '[tool.dg.project]\nroot_module = "scaffolded"\n')
    monkeypatch.chdir(lab.folder)
    monkeypatch.syspath_prepend(lab.folder)
    options = '{"key_prefix": "chem"}'
    scaffold_object(folder, "seqassets.ProjectComponent", options, "yaml", lab.folder)
    assert list(specs(dg.load_from_defs_folder(path_within_project=lab.folder))) == ["chem/p/raw"]
