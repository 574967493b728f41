"""What a release has promised. Add to the files beside this one, and never take from them."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from seqassets import SeqassetsError
from seqassets_tests.faults.project import damage
from seqassets_tests.lab import Lab
from seqassets_tests.released.records import stage_defaults, update
from seqassets_tests.released.stores import facts
from seqassets_tests.released.surface import surface

HERE = Path(__file__).parent
# Their shards from 0.1.0 can be wrong. docs/store.md says how.
CORRECTED_STAGES = {"filter", "pack", "parse_midi", "prompt"}


def test_public_names_and_options_are_those_on_record():
    released, now = set((HERE / "surface.txt").read_text().splitlines()), set(surface())
    assert not released - now, "users rely on these"
    assert not now - released, "if these are meant to last, run: make records"


def test_defaults_are_frozen():
    """A default is left out of fingerprints, so changing one would reuse shards that are wrong."""
    assert stage_defaults() == json.loads((HERE / "stage_defaults.json").read_text())


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("surface.txt", "format csv", "format gone", "format gone"),
        ("stage_defaults.json", '"min_count": 11', '"min_count": 5', "default of vocab"),
    ],
)
def test_the_records_can_only_be_added_to(tmp_path, file, old, new, message):
    for name in ("surface.txt", "stage_defaults.json"):
        shutil.copy(HERE / name, tmp_path)
    (tmp_path / file).write_text((HERE / file).read_text().replace(old, new))
    with pytest.raises(SystemExit, match=message):
        update(tmp_path)


@pytest.fixture(params=["store-0.1.0.tar.xz"])
def released(request, tmp_path):
    with tarfile.open(HERE / request.param) as archive:
        archive.extractall(tmp_path, filter="tar")
    return Lab(tmp_path)


def without_versions(found):
    return {asset: fact | {"version": None} for asset, fact in found.items()}


def test_a_released_store_opens_whole_and_rebuilds_only_corrected_stages(released):
    expected = json.loads((released.folder / "facts.json").read_text())
    assert {fact["use"] for fact in expected.values()} > {"embed", "pack", "midi_batches"}
    assert facts(released.project) == expected
    assert damage(released) == []
    built = {name for name, asset in released.project.build()["assets"].items() if asset["built"]}
    # So `embed` is not among them, and no vector was encoded again.
    assert {expected[name]["use"] for name in built} == CORRECTED_STAGES
    upgraded = facts(released.project)
    assert without_versions(upgraded) == without_versions(expected)
    assert upgraded["cells/lengths"] == expected["cells/lengths"]
    assert released.project.build()["runs"] == []
    # Without its versions every fingerprint is worked out afresh, and must still find its shard.
    shutil.rmtree(released.store / ".seqassets/assets")
    assert not any(asset["built"] for asset in released.project.build()["assets"].values())
    assert facts(released.project) == upgraded


def test_a_newer_format_is_refused(released):
    released.write("store/.seqassets/store.json", '{"format": 2}')
    with pytest.raises(SeqassetsError, match=r"has format 2.* Upgrade seqassets"):
        released.build()
