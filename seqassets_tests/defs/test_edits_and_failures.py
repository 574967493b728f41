"""Runs during which, or before which, the source or the project file changes."""

import os
import time

import dagster as dg
import pytest

import seqassets
from seqassets.defs import location
from seqassets.defs.metadata import readable_text
from seqassets.defs.mirror import mirror
from seqassets.defs.partitions import tags_for_shards
from seqassets.defs.steps import SKIPPED_TAG
from seqassets_tests.defs.test_runs import GATE, KEYS, launch, statuses
from seqassets_tests.lab import numbered

GREEN, RED = "MATERIALIZED", "FAILED"
UPPER = {"use": "my_stages:Upper", "column": "text"}
SOURCE = {"path": "a.csv", "shard_rows": 5}


def gate(lab, at):
    return {"use": "my_stages:Gate", "at": at, "shut": str(lab.write("shut", "raise"))}


def test_a_new_shard_that_fails_is_red_though_its_number_was_once_green(lab, instance):
    lab.define(SOURCE, gate=gate(lab, "106"), upper=UPPER).build()
    mirror(instance, lab.graph)
    lab.write("a.csv", numbered(5))
    lab.build()
    mirror(instance, lab.graph)
    lab.write("a.csv", numbered(5) + numbered(12, start=105).partition("\n")[2])
    run_id = launch(lab, instance, range(1), raise_on_error=False).run_id
    for _ in range(2):
        for key in (GATE, dg.AssetKey(["p", "upper"])):
            assert statuses(instance, key) == [GREEN, RED, GREEN, GREEN]
            assert instance.get_latest_planned_materialization_info(key, KEYS[1]).run_id == run_id
        mirror(instance, lab.graph)
    assert instance.get_runs_count() == 1


def test_a_stage_that_fails_alone_on_a_mended_line_says_that_its_source_changed(lab, instance):
    lab.define(SOURCE, gate=gate(lab, "6")).build_all("p/raw")
    mirror(instance, lab.graph)
    with pytest.raises(dg.Failure, match=r"line 8\.$"):
        launch(lab, instance, range(3), asset_selection=[GATE])
    lab.write("a.csv", numbered(12).replace("6,", "60,"))
    with pytest.raises(dg.Failure, match=r"p/raw has changed since .* Launch the job p\."):
        launch(lab, instance, range(3), asset_selection=[GATE])


def test_the_job_s_latest_run_is_a_failed_one_while_a_failure_stands(lab, instance):
    lab.define(SOURCE, gate=gate(lab, "6"), beside=UPPER | {"input": "raw"})
    with pytest.raises(seqassets.SeqassetsError, match="shard 1"):
        lab.project.build()
    assert instance.get_runs()[0].is_success
    for _ in range(2):
        mirror(instance, lab.graph)
    latest, *earlier = instance.get_runs()
    assert latest.is_failure and sum(run.is_failure for run in earlier) == 1
    assert any("a.csv, line 8" in entry.message for entry in instance.all_logs(latest.run_id))
    assert statuses(instance) == [GREEN, RED, GREEN]


def test_a_failure_is_not_shown_again_once_its_shard_is_built(lab, instance):
    lab.define(SOURCE, gate=gate(lab, "6")).build_all("p/raw")
    mirror(instance, lab.graph)
    assert not launch(lab, instance, range(1, 2), raise_on_error=False).success
    (lab.folder / "shut").unlink()
    assert launch(lab, instance, range(1, 2)).success
    mirror(instance, lab.graph)
    assert instance.get_runs_count() == 2


def test_a_run_names_the_stages_that_it_skipped(lab, instance):
    instance.add_dynamic_partitions("p_shards", KEYS)
    first = instance.get_run_by_id(launch(lab, instance, range(1, 2)).run_id)
    assert first.tags[SKIPPED_TAG] == "p/letters, p/rare"
    job = seqassets.definitions(lab.file).resolve_job_def("p")
    inherited = {SKIPPED_TAG: first.tags[SKIPPED_TAG], **tags_for_shards(range(3))}
    again = job.execute_in_process(instance=instance, tags=inherited)
    assert instance.get_run_by_id(again.run_id).tags[SKIPPED_TAG] == "nothing"


def test_a_broken_file_stops_only_the_runs_that_are_launched_after_it(lab, instance, monkeypatch):
    valid = lab.define(SOURCE, upper=UPPER).file.read_text()
    monkeypatch.setenv(location.PROJECT_VARIABLE, str(lab.file))
    monkeypatch.setenv(location.LAST_VALID_VARIABLE, str(lab.write("last.yaml", valid)))
    instance.add_dynamic_partitions("p_shards", KEYS)

    def run(saved_at):
        lab.file.write_text(valid + "  other: {sourc: {}}\n")
        os.utime(lab.file, (saved_at, saved_at))
        job = location.defs().resolve_job_def("p")
        assert job.description.startswith("The project cannot be loaded. seqassets.yaml, line")
        return job.execute_in_process(instance=instance, tags=tags_for_shards(range(3)))

    with pytest.raises(dg.Failure, match="sourc: there is no such setting"):
        run(saved_at=time.time() - 3600)
    assert run(saved_at=time.time() + 3600).success
    assert statuses(instance, dg.AssetKey(["p", "upper"])) == [GREEN] * 3


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ('line 3: a.max_lenght: "x" (or y). `seqassets plan` says.', None),
        ("No file is data/*.csv or _a_", "No file is `data/*.csv` or `_a_`"),
        ("![x](http://127.0.0.1:9/a.png)\nnext", "`![x](http://127.0.0.1:9/a.png)`\n\nnext"),
        ("a`b ![x](y)", "`` a`b `` `![x](y)`"),
    ],
)
def test_a_message_reads_well_both_as_markdown_and_as_it_is(message, shown):
    assert readable_text(message) == (shown or message)


def test_the_code_on_an_asset_s_page_works_from_any_folder(lab, own_stages, tmp_path, monkeypatch):
    lab.write("a.csv", numbered(3))
    stages = {"upper": UPPER, "letters": {"use": "my_stages:Letters"}}
    lab.define("a.csv", **stages).build()
    file = lab.file.rename(lab.folder / 'a "b".yaml')
    in_python = seqassets.define({"p": {"source": {"path": "a.csv"}, "stages": stages}}, lab.folder)
    monkeypatch.chdir(tmp_path)
    for project in (file, in_python):
        names = {}
        for spec in seqassets.definitions(project).resolve_all_asset_specs():
            exec(spec.description.split("```")[1].removeprefix("python"), names)
        assert names["rows"]["text"] == ["word0", "word1", "word2"]
        assert "letters.json" in [path.name for path in names["files"]]
