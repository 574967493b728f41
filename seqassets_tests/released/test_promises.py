"""What a release has promised: its stores open and build, and no wrong shard is reused."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

import seqassets
from seqassets import SeqassetsError
from seqassets_tests.faults.project import damage
from seqassets_tests.lab import Lab
from seqassets_tests.released.records import (
    RECORD,
    changed_under_one_version,
    stage_defaults,
    update,
)
from seqassets_tests.released.stores import facts

HERE = Path(__file__).parent


def test_a_changed_default_raises_its_stages_version():
    """A default is left out of fingerprints, so the version must tell old shards from new."""
    assert changed_under_one_version(json.loads(RECORD.read_text()), stage_defaults()) == []


def test_the_record_of_defaults_is_up_to_date():
    assert stage_defaults() == json.loads(RECORD.read_text()), "run: make records"


def test_the_record_takes_a_changed_default_only_with_a_higher_version(tmp_path):
    earlier, file = stage_defaults(), tmp_path / "record.json"
    earlier["vocab"]["defaults"]["min_count"] += 1
    earlier["quality"]["defaults"]["gopher"]["min_words"] += 1
    file.write_text(json.dumps(earlier))
    with pytest.raises(SystemExit, match=r"changed: quality.gopher.min_words, vocab.min_count\."):
        update(file)
    for use in ("vocab", "quality"):
        earlier[use]["version"] = str(int(earlier[use]["version"]) - 1)
    file.write_text(json.dumps(earlier))
    update(file)
    assert json.loads(file.read_text()) == stage_defaults()


def unpack(release, folder):
    with tarfile.open(HERE / f"store-{release}.tar.xz") as archive:
        archive.extractall(folder, filter="tar")
    return Lab(folder)


def build(lab):
    with lab.open_build() as build:
        return {asset: result.as_json() for asset, result in build.run().items()}


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_released_store_opens_whole_and_rebuilds_only_corrected_stages(release, tmp_path):
    lab = unpack(release, tmp_path)
    expected, graph = json.loads((lab.folder / "facts.json").read_text()), lab.graph
    assert {fact["use"] for fact in expected.values()} > {"embed", "pack", "midi_batches"}
    assert facts(lab.project) == expected
    assert damage(lab) == []
    corrected = {
        node.asset
        for node in graph.stages(graph.nodes)
        if lab.project._version(node.asset).recipe.code != node.code
    }
    # Its recipe held a nested RunOnly value.
    corrected |= {"pages/scored"} & graph.nodes.keys()

    results = build(lab)
    upgraded = facts(lab.project)
    built = {asset for asset, result in results.items() if result["built"]}
    changed = {a for a in expected if upgraded[a]["content"] != expected[a]["content"]}
    after_a_change = {a for a, node in graph.nodes.items() if changed & set(node.inputs)}
    # Every source is read again, which gives new shards only where a reader's rows changed.
    read_anew = changed & {source.asset for source in graph.sources(graph.nodes)}
    assert corrected <= built <= corrected | after_a_change | read_anew
    assert changed <= built
    assert "molecules/vectors" not in changed
    assert not results["molecules/vectors"]["counts"].get("encoded")
    assert damage(lab) == []

    assert not any(result["built"] for result in build(lab).values())
    # Without its versions every fingerprint is worked out afresh, and must still find its shard.
    shutil.rmtree(lab.store / ".seqassets/assets")
    assert not any(result["built"] for result in build(lab).values())
    assert facts(lab.project) == upgraded


def test_new_stages_share_the_files_of_format_1_and_gc_keeps_those(tmp_path):
    lab = unpack("0.2.0", tmp_path)
    lab.project.pin("pages/titled")
    pinned, expected = lab.project.asset("pages/titled").version, lab.rows("pages/titled")
    build(lab)
    assert json.loads((lab.store / ".seqassets/store.json").read_text()) == {"format": 2}
    titled = lab.project._version("pages/titled")
    assert titled.id != pinned and titled.is_shared
    # The pages' text is still only in the files that the source has had all along.
    objects = [shard.manifest.parts[0].pieces[0].object for shard in titled.shards]
    raw = lab.project._version("pages/raw").shards
    assert [file.folder for file in objects] == [shard.manifest.files[0].folder for shard in raw]
    assert all(file.folder for file in objects)
    assert lab.json("gc", "--grace", "0")["shards"]
    assert lab.project.asset("pages/titled", version=pinned).arrow().to_pylist() == expected
    assert (lab.rows("pages/titled"), damage(lab)) == (expected, [])


def test_an_old_version_shows_no_key_and_no_default_that_it_did_not_record(tmp_path):
    lab = unpack("0.2.0", tmp_path)
    record = next(lab.store.glob(".seqassets/assets/pages/scored/*/version.json")).read_text()
    assert "opens-the-door" in record and "also-private" in record
    lab.project.push("pages/scored", tmp_path / "shared")
    card = (tmp_path / "shared/README.md").read_text()
    # The store alone has no stage to say which settings are RunOnly.
    tables = seqassets.open(lab.store).sql("select settings from versions").to_pylist()
    for shown in (card, lab.project.report("pages/scored").html, str(tables)):
        assert "factor" in shown
        assert "opens-the-door" not in shown and "also-private" not in shown
        assert "threshold" not in shown


def test_a_newer_format_is_refused(tmp_path):
    lab = unpack("0.1.0", tmp_path)
    lab.write("store/.seqassets/store.json", '{"format": 3}')
    with pytest.raises(SeqassetsError, match=r"has format 3.* Upgrade seqassets"):
        lab.build()
